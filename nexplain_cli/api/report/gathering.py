"""A report's parts, each from the code of its own command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nexplain_cli import __version__
from nexplain_cli.api.check import start_check, with_file_options
from nexplain_cli.api.compare import both_sides, comparison_of
from nexplain_cli.api.dependence import dependence_of
from nexplain_cli.api.report.cases import UNLABELLED, Cases, has_columns_to_vary, named_rows, telling_rows
from nexplain_cli.api.report.groups import group_outcomes
from nexplain_cli.api.report.ranking import Explainers, at_most
from nexplain_cli.api.rules import Rules
from nexplain_cli.api.run import Run
from nexplain_cli.core.diagnostics import Diagnostic, distinct_warnings, merge_warnings
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.description import describe_model
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.results.report import Group, Ingredient, Performance, Report
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.methods.comparison.matching import Translation
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.performance import Answers, answers_of, decisions_of, never_predicted, performance_of
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.methods.targets import SUM
from nexplain_cli.options.commands import CompareOptions, DependenceOptions, OldOptions, ReportOptions
from nexplain_cli.options.inputs import InputOptions, TrainOptions
from nexplain_cli.readers.check_file import CheckFile
from nexplain_cli.readers.digests import sha256_of
from nexplain_cli.readers.file_kinds import is_published

SWEPT_ROWS, SWEPT_FEATURES = 2000, 9


class Reporting:
    """Making it reads every file, so that bad input is refused before the work begins."""

    def __init__(self, run: Run, options: ReportOptions, command: str) -> None:
        self.run, self._options, self._command = run, options, command
        self._warnings: list[Diagnostic] = []
        self._left_out: dict[str, str] = {}
        self._rows = run.input.chosen_for(run.model, "report", passes=1)
        refuse_bare_logit(run.model, run.input.all_rows())
        self._named = None
        if options.explain is not None:
            self._named = named_rows(options.explain, np.concatenate([rows.numbers for rows in self._rows]))
        self._explainers = Explainers(run, options, self._rows)
        self._cases = Cases(run, options, self._explainers.target)
        self._gate = None if options.check is None else _prepared_gate(run, CheckFile(options.check))
        # The old side's files are read only as it is compared.
        self._comparison = comparison_of(run, CompareOptions.of(options)) if OldOptions.of(options).given() else None

    def report(self) -> Report:
        model, target = self.run.model, self._explainers.target
        answers = self._answers()
        last = self.run.input.table.last_values(self._rows)
        performance = None if answers is None else performance_of(model.head, answers, last)
        if answers is not None and performance is None:
            self._left_out.setdefault("Performance", f"No row has a label ({option('label')}).")
        decisions = None
        if answers is not None and model.head.has_logits:
            decisions = decisions_of(model.head, answers)
            self._warnings[:0] = never_predicted(model.head, answers)
        totals, scores = self._explainers.ranking()
        dependence, groups = self._dependence(totals), self._groups(answers)
        chosen = self._named or telling_rows(model.head, answers, target, len(self._rows))
        rows = self._rows.take(np.array(list(chosen)))
        cases = self._cases.of(rows, list(chosen.values()), self._explainers.for_cases, self._explainers.for_reasons)
        gate = self._gate.report() if self._gate else None
        if gate is None:
            self._left_out["Rules"] = f"No check file was given ({option('check')})."
        warnings = [*self._warnings, *totals.warnings, *self._cases.warnings]
        warnings += self._comparison.warnings if self._comparison else ()
        return Report(
            command=self._command,
            version=__version__,
            ingredients=list(self._ingredients()),
            model=describe_model(model),
            row_count=len(self._rows),
            decisions=decisions,
            performance=performance,
            comparison=self._comparison,
            old_performance=self._old_performance(answers) if answers and performance else None,
            importance=totals,
            scores=scores,
            dependence=dependence,
            groups=groups,
            cases=cases,
            constraints=self._cases.constraints,
            gate=gate,
            left_out=self._left_out | self._cases.left_out,
            warnings=distinct_warnings([*warnings, *(gate.warnings if gate else ())]),
            notices=list(self.run.notify.said),
        )

    def _answers(self) -> Answers | None:
        model, given = self.run.model, self._options
        has_named_labels = bool(given.label) or given.labels is not None
        if model.task == LANGUAGE_MODEL:
            self._left_out["Performance"] = "A language model's answers are not compared with labels."
            return None
        if model.task in UNLABELLED:
            if has_named_labels:
                self._left_out["Performance"] = f"An {model.task} predicts no label ({option('task')})."
            for _ in self._predictions():  # for the warnings about every row
                pass
            return None
        if not has_named_labels:  # folders' names, which need not be the model's classes
            with self._optional("Performance"):
                return answers_of(model, self._predictions(), with_labels=True)
        with located(self.run.input.table.name):
            return answers_of(model, self._predictions(), has_named_labels)

    @cached_property
    def _models(self) -> tuple[Model, Model] | None:
        """The old model and the new one in the same terms, if there are two."""
        if not (asked := OldOptions.of(self._options, old_input=None)).given():
            return None
        old, new = both_sides(self.run, asked)
        return old.model, new

    def _old_performance(self, answers: Answers) -> Performance | None:
        """Returns how the old model fares on the same rows, without which a worse successor would pass unnoticed."""
        if self._models is None:
            return None
        old, new = self._models
        rows = Translation(new.schema, old.schema, "the old model").of_all(self._rows)
        wanted = answers.wanted[:, [new.head.classes.index(name) for name in old.head.classes]]
        return performance_of(old.head, answers_of(old, predictions(old, rows), False)._replace(wanted=wanted))

    def _predictions(self) -> Iterator[Predictions]:
        done, warnings = 0, list[Diagnostic]()
        for block in predictions(self.run.model, self._rows):
            self.run.progress("predictions", done := done + len(block.rows), len(self._rows))
            warnings += block.warnings
            yield block
        self._warnings += merge_warnings(warnings)

    def _groups(self, answers: Answers | None) -> list[Group]:
        if self._options.group_by is None:
            self._left_out["Groups"] = f"No column to group by was given ({option('group_by')})."
            return []
        names = np.concatenate([np.asarray(rows.groups)[:, 0] for rows in self._rows])
        return group_outcomes(self.run.model.head, self._explainers.target, names, answers)

    def _dependence(self, totals: Totals) -> Dependence | None:
        model = self.run.model
        if not has_columns_to_vary(model):
            return None
        leading = [entry["feature"] for entry in totals.rankings()[0][:SWEPT_FEATURES]]
        target = self._explainers.target if self._explainers.target in (*model.outputs, SUM) else None
        options = DependenceOptions(feature=tuple(leading), target=target, group_by=self._options.group_by)
        sample = at_most(self._rows, SWEPT_ROWS, self._options.seed)
        rows = RowStore([replace(block, groups=None) for block in sample])  # one curve for all
        with self._optional("Dependence"):
            return dependence_of(self.run, options, rows, SWEPT_FEATURES)
        return None

    @contextmanager
    def _optional(self, part: str) -> Iterator[None]:
        """Leaves out a part that nobody asked for by name, if it is refused."""
        try:
            yield
        except InputError as error:
            self._left_out[part] = str(error)[:1].upper() + str(error)[1:]

    def _ingredients(self) -> Iterator[Ingredient]:
        run, weights = self.run, self._options.weights
        files, digests = run.model.files, run.digests()
        name = Path(weights).name if isinstance(weights, str | Path) else files[0].name if files else "model"
        yield Ingredient("Model", name, digests["model_sha256"] if files else None, files=_hashed(run.model))
        yield Ingredient("Data", run.input.dataset.source.title, digests["input_sha256"], len(self._rows))
        if compared := self._comparison:
            old, digest = compared.old, compared.settings.get
            if self._options.old_weights is not None and self._models:
                hashed = _hashed(self._models[0])
                yield Ingredient("Old model", old.model or "model", digest("old_model_sha256"), files=hashed)
            if self._options.old_input is not None:
                yield Ingredient("Old data", old.input or "rows", digest("old_input_sha256"), old.rows)
        if train := run.train:
            yield Ingredient(
                "Training rows", train.source.title, train.source.sha256(train.table, False), len(train.rows())
            )
        for each in (dataset for (name, _), dataset in run.datasets.items() if name == "baseline"):
            yield Ingredient("Baseline", each.source.title, each.source.sha256(each.table, False))
        if (check := self._options.check) is not None:
            yield Ingredient("Rules", check.name, sha256_of([check]))


def _hashed(model: Model) -> list[str]:
    """Returns the names of the files that the model's hash covers, unless it is a published one."""
    return [] if any(map(is_published, model.files)) else [file.name for file in model.files]


def _prepared_gate(run: Run, file: CheckFile) -> Rules:
    """Returns the rules for the report's model and rows. Its options win over the file's, as flags do in `check`."""
    if run.input.table.pipe is not None:
        raise InputError(
            f"{option('check')} reads the rows again, which a pipe does not allow. Give {option('input')} as a file.",
            "check",
        )
    given = InputOptions.of(run.options).given() | TrainOptions.of(run.options).given()
    for name, what in (("weights", "model"), ("input", "rows")):
        if name in file.options and not _is_same(file.options[name], given[name]):
            run.notify(f"{file.path}: its rules are judged on the report's {what}, in place of {file.options[name]}.")
    options = with_file_options(file, given | {"notify": run.notify, "progress": run.progress})
    with start_check(options, file, run.table_options.groups) as gate:
        run.files += gate.run.files
        return gate  # its rows are stored by now


def _is_same(path: Path, given: object) -> bool:
    return isinstance(given, str | Path) and path.resolve() == Path(given).resolve()
