"""From the entries of a check file to rules that are ready to run."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from nexplain_cli.api.attributions import explainer_for
from nexplain_cli.api.baselines import approved_baseline, baseline_reader
from nexplain_cli.api.compare import both_sides
from nexplain_cli.api.run import Run
from nexplain_cli.checks import explanation_rules, trial_rules
from nexplain_cli.checks.drift import drift
from nexplain_cli.checks.evidence import Evidence
from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.checks.grounding import Grounding, grounded
from nexplain_cli.checks.max_share import max_share
from nexplain_cli.checks.outcome_rules import (
    MEASURES,
    GapRule,
    input_warnings,
    limited_flips,
    outcome_gap,
    require_classes,
    same_predictions,
)
from nexplain_cli.checks.trial_rules import trial_of
from nexplain_cli.checks.words import swap_words
from nexplain_cli.core.diagnostics import distinct_warnings
from nexplain_cli.core.head import LANGUAGE_MODEL
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex, find_name_or_index
from nexplain_cli.core.results.findings import CheckReport, Outcome, Verdict
from nexplain_cli.core.results.summary import read_summary
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, listed, located
from nexplain_cli.methods.decisions.one_hot import OneHots
from nexplain_cli.methods.defaults import default_method
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.baselines import Baselines, baseline_words
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.targets import LABEL_FREE, summed_if_asked
from nexplain_cli.options.commands import CheckOptions, ContribOptions, FeatureImportanceOptions, OldOptions
from nexplain_cli.options.kinds import Word
from nexplain_cli.readers.check_file import EXPLAIN, Entry
from nexplain_cli.readers.inputs.texts import holding
from nexplain_cli.readers.section import Section
from nexplain_cli.readers.tables.groups import EACH
from nexplain_cli.readers.tables.opening import open_table

ON_OUTPUTS = ("predictions", "swap", "monotonic", "outcome_gap", "flips")  # the rules that read no explanation


class Rules:
    """Making it prepares every rule, so that bad input is refused before any rule runs."""

    def __init__(self, run: Run, options: CheckOptions, path: Path, entries: list[Entry]) -> None:
        self.run, self._options, self._file, self._entries = run, options, path, entries
        if run.model.assumed_activations:
            raise InputError(
                f"{path}: a gate cannot rest on assumed activations. Give 'activation' and 'output-activation'."
            )
        if any(entry.explain.get("method") == "permutation" for entry in entries):
            run.input.require_labels()
        if run.train:
            run.train.rows()  # A bad file is refused, whether or not a baseline needs it.
        self._table, self._with_every_head = run.input.all_rows(), replace(run.model, heads=run.every_head)
        refuse_bare_logit(run.model, self._table)
        self.rows = run.input.chosen()
        self._made: dict[tuple[str, Path | None], Evidence] = {}
        self._baselines = cache(lambda given: baseline_reader(run, given, run.model))
        self._one_hots = cache(lambda: OneHots(run.model.schema, (rows.values for rows in run.input.all_rows())))
        self._judges = list(map(self._prepared, entries))

    def _prepared(self, entry: Entry) -> Judge:
        with located(f"{self._file}: {entry.place}"):
            if entry.check in ON_OUTPUTS and self.run.model.task == LANGUAGE_MODEL:
                raise InputError("it judges outputs that are numbers, and a language model writes text. Use grounded.")
            return getattr(self, f"_{entry.check}")(entry, entry.section)

    def report(self) -> CheckReport:
        outcomes: list[Outcome] = []
        for entry, judge in zip(self._entries, self._judges, strict=True):
            self.run.progress("rules", len(outcomes), len(self._entries))
            with located(f"{self._file}: {entry.place}"):
                outcomes.append(Outcome(entry.check, entry.name, judge()))
        found = [warning for evidence in self._made.values() for warning in evidence.warnings()]
        if any(entry.check in ON_OUTPUTS for entry in self._entries):
            found += input_warnings(self.run.model, self.rows)
        if (warnings := distinct_warnings(found)) and self._options.strict:
            codes = listed(warning.code for warning in warnings)
            outcomes.append(Outcome("strict", "no warnings", Verdict(False, len(warnings), 0, "count", codes)))
        return CheckReport(self._file.name, len(self.rows), outcomes, warnings=warnings)

    def _completeness(self, entry: Entry, section: Section) -> Judge:
        return explanation_rules.completeness(self._evidence(entry), self._tolerance(entry))

    def _max_share(self, entry: Entry, section: Section) -> Judge:
        return max_share(self._evidence(entry), section.text("feature"), section.share("share"), self._one_hots)

    def _top_features(self, entry: Entry, section: Section) -> Judge:
        include = section.texts("include")
        return explanation_rules.top_features(self._evidence(entry), include, section.integer("within", len(include)))

    def _drift(self, entry: Entry, section: Section) -> Judge:
        approved = read_summary(path := self._path(section, "against"))
        named, baselines = entry.explain.get("baseline"), None
        with located(path):
            entry = entry._replace(explain=_asked_before(approved.settings, self.run) | entry.explain)
            if entry.explain.get("command") != "contrib":
                baselines = approved_baseline(self.run, named, approved.settings, [path.parent, self._file.parent])
        evidence = self._evidence(entry, None if baselines is None else (path, baselines))
        return drift(evidence, approved, section.share("max_share_change"))

    def _predictions(self, entry: Entry, section: Section) -> Judge:
        path, tolerance = self._path(section, "file"), section.number("tolerance", 1e-5)
        expected, count = self._expected(path), len(self._table)
        with located(path):
            return same_predictions(self._with_every_head, self.rows, expected, count, tolerance)

    def _swap(self, entry: Entry, section: Section) -> Judge:
        limit, run = section.share("max_changed"), self.run
        if "words" not in section:
            return trial_rules.swap(self._sweep(section, run.model), limit)
        if "feature" in section:
            raise InputError("it takes one of 'feature' and 'words'. Leave the other out.")
        return swap_words(run.model, self.rows, section.texts("words"), limit, run.progress)

    def _monotonic(self, entry: Entry, section: Section) -> Judge:
        is_percentage = "tolerance" in section and section.text("tolerance").endswith("%")
        model, target = self.run.model, section.optional_text("target")
        return trial_rules.monotonic(
            self._sweep(section, replace(model, heads=(summed_if_asked(model.head, target),))),
            target,
            section.choice("direction", ["increasing", "decreasing"]),
            section.share("tolerance") if is_percentage else section.number("tolerance", 0),
            is_percentage,
            section.share("max_violated", 0),
        )

    def _outcome_gap(self, entry: Entry, section: Section) -> Judge:
        run, model = self.run, self.run.model
        limits = [key for key in ("max_difference", "min_ratio") if key in section]
        if len(limits) != 1:
            raise InputError("it takes one of 'max_difference' and 'min_ratio'. For both, write the rule twice.")
        require_classes(model)
        rule = GapRule(
            section.text("by"),
            find_name_or_index("class", section.text("class"), model.head.classes) if "class" in section else None,
            section.choice("measure", list(MEASURES), "selection"),
            section.share(limits[0]),
            limits[0] == "min_ratio",
            section.texts("groups") if "groups" in section else None,
        )
        if rule.measure != "selection" and "label" not in section and not run.input.table.columns.labels:
            raise InputError(f"{rule.measure} compares decisions with the truth. Name its column under 'label'.")
        place = run.table_options.groups.index

        def blocks() -> Iterator[Rows]:
            for rows in run.input.blocks():
                assert rows.groups is not None
                labels = rows.groups[:, [place(_label_column(section))]] if "label" in section else rows.labels
                yield replace(rows, labels=labels, groups=rows.groups[:, [place(rule.by)]])

        return outcome_gap(model, blocks, rule)

    def _flips(self, entry: Entry, section: Section) -> Judge:
        threshold = section.number("old_threshold") if "old_threshold" in section else None
        asked = OldOptions(old_weights=self._path(section, "old_weights"), old_threshold=threshold)
        old, new = both_sides(self.run, asked)
        if old.model.assumed_activations:
            raise InputError("a gate cannot rest on the old model's assumed activations. Give it a model file.")
        return limited_flips(old.model, new, self.rows, section.share("max_share"))

    def _grounded(self, entry: Entry, section: Section) -> Judge:
        name, run = section.optional_text("passage"), self.run
        passage = None if name is None else (name, run.table_options.groups.index(name))
        limits = section.share("min_support", 0.5), section.number("min_drop", 1), section.share("max_violated", 0)
        return grounded(run.model, self.rows, Grounding(*limits, passage), run.progress)

    def _tolerance(self, entry: Entry) -> float:
        default = self.run.model.default_tolerance if (given := entry.explain["tolerance"]) is None else given
        return entry.section.number("tolerance", default) if entry.check == "completeness" else default

    def _sweep(self, section: Section, model: Model) -> trial_rules.Sweep:
        if not model.schema.numeric or model.resize:
            raise InputError(
                f"it tries other values in a table's column, and this model reads {model.schema.kind} data. "
                "Use max_share, swap with 'words', or predictions on rows that you have changed."
            )
        trial = trial_of(model.schema, section.text("feature"), self._table, self._one_hots())
        return trial_rules.Sweep(model, self.rows, self._table, trial, self.run.progress)

    def _path(self, section: Section, key: str) -> Path:
        self.run.files.append(section.path(key, self._file.parent))
        return self.run.files[-1]

    def _expected(self, path: Path) -> RowStore:
        """Columns go by name if the header has any output's name, and otherwise in order.

        Of two classes, the second alone is enough, since that is all that a network with one output gives.
        """
        outputs, given = self._with_every_head.outputs, self.run.table_options
        others = [name for name in ("row", "id", given.id) if name and not NameIndex(outputs).matches(name)]
        options = replace(given, header=None, id=None, label=(), text_column=(), groups=(), ignore=tuple(others))
        by_name = Schema(outputs)
        try:
            table = open_table(path, by_name, options)
        except InputError:
            try:
                table, unwanted = open_table(path, Schema.numbered((len(outputs),)), options), outputs
            except InputError:
                if outputs != self._with_every_head.head.two_classes:
                    raise
                table, unwanted = open_table(path, Schema.numbered((1,)), options), outputs[:1]
            if any(map(NameIndex(table.columns.header).matches, unwanted)):
                table.close()
                raise InputError(f"{path}: names only some outputs. Head its columns {listed(outputs)}.") from None
        with closing(table):
            return RowStore(table.blocks())

    def _evidence(self, entry: Entry, approved: tuple[Path, Baselines] | None = None) -> Evidence:
        key = self._identity(entry), approved and approved[0]
        if key not in self._made:
            # An integral is taken as exactly as the strictest rule needs.
            sharing = [entry, *(other for other in self._entries if self._identity(other) == key[0])]
            given = self._with_defaults(entry) | {"tolerance": min(map(self._tolerance, sharing))}
            explainer = self._explainer(given, approved and approved[1])
            self._made[key] = Evidence(explainer, self.rows, self.run.progress)
        return self._made[key]

    def _explainer(self, given: dict[str, Any], approved: Baselines | None) -> Explainer:
        options = ContribOptions.of(given) if given["command"] == "contrib" else FeatureImportanceOptions.of(given)
        baselines = self._baselines(given.get("baseline")) if approved is None else lambda _: approved
        model = self.run.model.for_ranking().with_parts(given.get("parts"))
        return explainer_for(self.run, holding(model, given["hold"]) if "hold" in given else model, options, baselines)

    def _with_defaults(self, entry: Entry) -> dict[str, Any]:
        method = default_method(self.run.model, FeatureImportanceOptions.of(entry.explain))
        usual = {"command": "feature-importance", "method": method, "bias": "separate"}
        return usual | {"seed": self._options.seed} | entry.explain

    def _identity(self, entry: Entry) -> str:
        return repr(sorted((self._with_defaults(entry) | {"tolerance": None}).items()))


def _asked_before(settings: Mapping[str, Any], run: Run) -> dict[str, Any]:
    """Returns the options that ask what a summary asked. Those that follow from a model's size are left out."""
    model, options = run.model, run.options
    method, target, parts = settings.get("method"), str(settings.get("target")), settings.get("parts")
    keys = ["command", "versus", "bias", "space", "seed", "at"]
    keys += ["target"] * (method != "permutation" or target != "loss")
    keys += ["method"] * (settings.get("command") != "contrib")
    keys += ["samples"] * (method != "integrated-gradients")
    keys += ["baseline"] * (settings.get("baseline") in baseline_words(model))
    keys += ["layer"] * (target == LABEL_FREE or (target.isdecimal() and target not in model.outputs))
    keys += ["hold"] * (options.hold is None and "hold" in model.settings)
    was_chosen = parts != model.medium.parts or (model.medium.has_grid and "grid" not in settings)
    keys += ["parts"] * (options.parts is None and parts in model.medium.part_kinds and was_chosen)
    declared = FeatureImportanceOptions.declared() | ContribOptions.declared()
    kinds = {"command": Word(EXPLAIN)} | {name: each.kind for name, each in declared.items()}
    return {key: kinds[key].accept(key, settings[key]) for key in keys if settings.get(key) is not None}


def columns_named(entry: Entry) -> list[str]:
    """Returns the columns that the table must give as text, for this entry."""
    section = entry.section
    if entry.check != "outcome_gap" or "by" not in section:
        return []
    return [section.text("by"), *([_label_column(section)] if "label" in section else [])]


def _label_column(section: Section) -> str:
    """Classes are never cut in bands, however many numbers they are."""
    return f"{section.text('label')}:{EACH}"
