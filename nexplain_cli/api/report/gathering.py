"""A report's parts, each from the code of its own command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nexplain_cli import __version__
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.dependence import dependence_of
from nexplain_cli.api.report import choosing
from nexplain_cli.api.report.cases import Cases
from nexplain_cli.api.report.gate import prepared_gate
from nexplain_cli.api.report.groups import group_outcomes
from nexplain_cli.api.report.ranking import Explainers
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.description import describe_model
from nexplain_cli.core.results.findings import distinct_cautions
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.results.report import Group, Ingredient, Report
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.performance import Answers, answers_of, performance_of
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.readers.digests import sha256_of
from nexplain_cli.readers.file_kinds import is_published

SWEPT_ROWS, SWEPT_FEATURES = 2000, 9


class Reporting:
    """Making it reads every file, so that bad input is refused before the work begins."""

    def __init__(self, context: Context, command: str) -> None:
        self._context, self._command, given = context, command, context.options
        self._notices: list[str] = []
        self._warnings: list[Diagnostic] = []
        self._left_out: dict[str, str] = {}
        self._keep_notices()
        context.open_model()
        source = Input(context)
        self._rows, self._whole = source.stored_for("report", passes=1), source.all_rows()
        self._train = None if given["train"] is None else context.training_rows()
        context.check_columns_exist()
        refuse_bare_logit(context.model, self._whole)
        self._named = None
        if given["explain"] is not None:
            numbers = np.concatenate([rows.numbers for rows in self._rows])
            self._named = choosing.named_rows(given["explain"], numbers)
        self._explainers = Explainers(context, source, self._rows)
        self._cases = Cases(context, self._whole, self._train, self._explainers.target)
        self._gate = None if given["check"] is None else prepared_gate(context)

    def _keep_notices(self) -> None:
        notify = self._context.notify

        def keep(notice: str) -> None:
            if notice not in self._notices:  # the gate reads the same files
                self._notices.append(notice)
                notify(notice)

        self._context.notify = keep

    def report(self) -> Report:
        model, target = self._context.model, self._explainers.target
        answers = self._answers()
        performance = None if answers is None else performance_of(model.head, answers)
        if answers is not None and performance is None:
            self._left_out.setdefault("Performance", f"No row has a label ({option('label')}).")
        totals, scores = self._explainers.ranking()
        dependence, groups = self._dependence(totals), self._groups(answers)
        output = model.outputs.index(target) if target in model.outputs else 0
        chosen = self._named or choosing.telling_rows(model, answers, output, len(self._rows))
        rows = self._rows.take(np.array(list(chosen)))
        cases = self._cases.of(rows, list(chosen.values()), self._explainers.for_cases, self._explainers.for_reasons)
        gate = self._gate.report() if self._gate else None
        if gate is None:
            self._left_out["Rules"] = f"No check file was given ({option('check')})."
        warnings = [*self._warnings, *totals.warnings, *self._cases.warnings]
        return Report(
            command=self._command,
            version=__version__,
            ingredients=list(self._ingredients()),
            model=describe_model(model),
            row_count=len(self._rows),
            performance=performance,
            importance=totals,
            scores=scores,
            dependence=dependence,
            groups=groups,
            cases=cases,
            constraints=self._cases.constraints,
            gate=gate,
            left_out=self._left_out | self._cases.left_out,
            warnings=distinct_cautions([*warnings, *(gate.warnings if gate else ())]),
            notices=self._notices,
        )

    def _answers(self) -> Answers | None:
        model, given = self._context.model, self._context.options
        has_named_labels = bool(given["label"]) or given["labels"] is not None
        if model.task in choosing.UNLABELLED:
            if has_named_labels:
                self._left_out["Performance"] = f"An {model.task} predicts no label ({option('task')})."
            for _ in self._predictions():  # for the warnings about every row
                pass
            return None
        if not has_named_labels:  # folders' names, which need not be the model's classes
            with self._optional("Performance"):
                return answers_of(model, self._predictions(), with_labels=True)
        with located(self._context.opened[0].table.name):
            return answers_of(model, self._predictions(), has_named_labels)

    def _predictions(self) -> Iterator[Predictions]:
        done, warnings = 0, list[Diagnostic]()
        for block in predictions(self._context.model, self._rows):
            self._context.progress("predictions", done := done + len(block.rows), len(self._rows))
            warnings += block.warnings
            yield block
        self._warnings += merge_warnings(warnings)

    def _groups(self, answers: Answers | None) -> list[Group]:
        if self._context.options["group_by"] is None:
            self._left_out["Groups"] = f"No column to group by was given ({option('group_by')})."
            return []
        names = np.concatenate([np.asarray(rows.groups)[:, 0] for rows in self._rows])
        return group_outcomes(self._context.model.head, self._explainers.target, names, answers)

    def _dependence(self, totals: Totals) -> Dependence | None:
        model, target = self._context.model, self._explainers.target
        if not choosing.has_columns_to_vary(model):
            return None
        leading = [entry["feature"] for entry in totals.rankings()[0][:SWEPT_FEATURES]]
        given = {"feature": leading, "target": target if target in model.outputs else None, "method": "pdp"}
        sample = choosing.at_most(self._rows, SWEPT_ROWS, self._context.options["seed"])
        rows = RowStore([replace(block, groups=None) for block in sample])  # one curve for all
        with self._optional("Dependence"):
            return dependence_of(self._context, rows, self._whole, {**self._context.options, **given}, SWEPT_FEATURES)
        return None

    @contextmanager
    def _optional(self, part: str) -> Iterator[None]:
        """For what nobody asked for by name."""
        try:
            yield
        except InputError as error:
            self._left_out[part] = str(error)[:1].upper() + str(error)[1:]

    def _ingredients(self) -> Iterator[Ingredient]:
        context, (data, *others) = self._context, self._context.opened
        files, digests = context.model.files, context.digests()
        weights = context.options["weights"]
        name = Path(weights).name if isinstance(weights, str | Path) else files[0].name if files else "model"
        joined = [] if any(map(is_published, files)) else [file.name for file in files]
        yield Ingredient("Model", name, digests["model_sha256"] if files else None, files=joined)
        yield Ingredient("Data", data.source.title, digests["input_sha256"], len(self._rows))
        if self._train is not None:
            source, table = others.pop(0)
            yield Ingredient("Training rows", source.title, source.sha256(table, False), len(self._train))
        for source, table in others:
            yield Ingredient("Baseline", source.title, source.sha256(table, False))
        if (check := context.options["check"]) is not None:
            yield Ingredient("Rules", Path(check).name, sha256_of([Path(check)]))
