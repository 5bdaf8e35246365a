"""The page's questions, answered by the same explainers as the commands use."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.choices import AGAINST_BASELINE
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, choose, counted
from nexplain_cli.explore.chart import chart
from nexplain_cli.explore.command_lines import CommandLines
from nexplain_cli.explore.editors import editor_for
from nexplain_cli.explore.least_change import goals, least_changes
from nexplain_cli.methods.answers import tracing
from nexplain_cli.methods.defaults import default_method, default_target
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.registry import example_finder
from nexplain_cli.methods.explainer import EVERY_ROW, Explainer
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.methods.registry import METHODS
from nexplain_cli.methods.targets import LABEL_FREE
from nexplain_cli.options.commands import (
    ContribOptions,
    CounterfactualOptions,
    ExampleImportanceOptions,
    FeatureImportanceOptions,
)
from nexplain_cli.options.schema import Options
from nexplain_cli.readers.tables.selection import with_changes
from nexplain_cli.render.explorer import frame
from nexplain_cli.render.files import to_json
from nexplain_cli.render.question import approximate, decision_rule
from nexplain_cli.render.spans import screening

OUTPUTS_SHOWN, MOST_TARGETS = 6, 1000
BEST_OTHER = "best other"
SENTENCES = [f"sentence {number}" for number in range(1, 13)]


class FieldError(InputError):
    def __init__(self, column: int, cause: str) -> None:
        super().__init__(f"{cause}. Try a value nearer the data.")
        self.column = column


class Question(NamedTuple):
    row: int
    method: str
    target: str | None
    versus: str | None
    assignments: list[str]  # each NAME=VALUE

    @property
    def view(self) -> dict[str, Any]:
        """The options that choose this row, and make its edits."""
        return {"rows": str(self.row), "set": tuple(self.assignments)}


def _first(default: str, targets: list[str]) -> list[str]:
    """Returns the targets with the default ahead, if it is one of them."""
    return sorted(targets, key=lambda target: target != default)


class WhatIf:
    def __init__(
        self,
        model: Model,
        rows: RowStore,
        explainer_for: Callable[[str, str | None, str | None], Explainer],
        train: RowStore | None,
        lines: CommandLines,
        title: str,
    ) -> None:
        self._model, self._rows, self._train, self._lines = model, rows, train, lines
        self._finder = None
        if train is not None and not model.is_black_box:  # Trees have no layer in which to compare rows.
            self._finder = example_finder(model, train, ExampleOptions(method="knn"))
        self._title, self._editor = title, editor_for(model)
        methods = [*AGAINST_BASELINE, *["cam", "grad-cam"] * model.medium.has_grid]
        self._methods = [name for name in methods if not (model.is_black_box and "layers" in METHODS[name].needs)]
        self._explainer = lru_cache(64)(explainer_for)

    def menus(self) -> dict[str, Any]:
        """Returns what the page offers to choose, and the defaults."""
        model = self._model
        classifies, named = model.task == "classifier", list(model.outputs[:MOST_TARGETS])
        outputs = ["predicted"] * classifies + named
        unlabelled = ["label-free", *["reconstruction-error"] * (model.task == "autoencoder")]
        method = default_method(model, FeatureImportanceOptions.of(self._lines.page))
        versus = default_target(model, method)[1]
        targets = {name: _first(default_target(model, name)[0], outputs + unlabelled) for name in self._methods}
        # A single logit is already the difference between its two classes.
        compares = len(named) > 1 and not model.head.is_binary
        if (target := default_target(model, "contrib")[0]) == LABEL_FREE:
            outputs, compares = [LABEL_FREE, *outputs], False
        return {
            "targets": targets if model.is_black_box else {"contrib": _first(target, outputs), **targets},
            "have_rivals": outputs,
            "goals": goals(model),
            "rivals": list(dict.fromkeys([*[BEST_OTHER] * classifies, "mean", *named])) if compares else [],
            "method": method,
            "versus": versus or "",
        }

    def describe(self) -> dict[str, Any]:
        model = self._model
        description = {
            "title": self._title,
            "task": model.task,
            "assumptions": model.assumptions,
            "rows": len(self._rows),
            "features": self._editor.fields(self._rows),
            "image": frame(model.schema) if model.schema.image else None,
            **self.menus(),
        }
        # A tab keeps its edits under this key, so they outlive a restart but never reach another model's fields.
        key = hashlib.sha256(to_json({**description, "command": self._lines.line(ContribOptions)})).hexdigest()
        return {**description, "key": key}

    def row(self, request: Any) -> dict[str, Any]:
        """Returns the row as the input has it. This never waits for an explanation, and never fails with one."""
        row = self._stored(self._understood(request))
        return {
            "values": self._editor.values(row),
            "id": None if row.ids is None else row.ids[0],
            "label": None if row.labels is None else ", ".join(row.labels[0]),
        }

    def answer(self, request: Any, pulse: Callable[[], None]) -> dict[str, Any]:
        question = self._understood(request)
        original = self._stored(question)
        row = self._editor.edited(original, question.assignments)
        before = None
        with suppress(InputError):  # an edit may mend the row
            before = self._outputs(original)
        try:
            now = self._outputs(row) if question.assignments or before is None else before
        except InputError:
            self._name_the_field(original, {} if before is None else self._editor.changes(question.assignments))
            raise
        explainer = self._explainer(question.method, question.target, None)
        if explainer.target.count > 1:
            raise InputError("the page shows one target at a time. Name one.")
        question = question._replace(versus=self._rival(question.versus, explainer.metadata.settings["target"], now))
        explainer = self._explainer(question.method, question.target, question.versus)
        explainer.shown = EVERY_ROW
        result = explainer.explain(row, lambda rows: pulse())
        found = next(self._finder.stream([row])) if self._finder else None
        examples = None if found is None else next(found.records())["examples"]
        warnings = [*result.warnings, *(() if found is None else found.warnings)]
        notes = [*result.metadata.notes, *([approximate(result.integral_error)] if result.integral_error else [])]
        return {
            **chart(result, question.method, lambda: self._values_of(examples)),
            "outputs": self._output_lines(now, now * np.nan if before is None else before),
            "examples": examples,
            "warnings": list(dict.fromkeys([*notes, *(warning.message for warning in warnings)])),
            "commands": self._commands(question, row),
        }

    def counterfactuals(self, request: Any, pulse: Callable[[], None]) -> dict[str, Any]:
        question, is_training = self._understood(request), self._train is not None
        reference = self._rows if self._train is None else self._train
        row = self._editor.edited(self._stored(question), question.assignments)
        reply, asked = least_changes(self._model, reference, is_training, row, request.get("goal"), pulse)
        return {**reply, "command": self._lines.line(CounterfactualOptions, **asked, **question.view)}

    def _understood(self, request: Any) -> Question:
        match request:
            case {"row": int(row), "method": str(method), "target": str(target), "set": list(assignments)} if all(
                isinstance(text, str) for text in [*assignments, request.get("versus", "")]
            ):
                if not 0 <= row < len(self._rows):
                    raise InputError(f"there is no row {row}. Rows count from 0 to {len(self._rows) - 1:,}.")
                method = choose("method", method, ["contrib", *self._methods])
                return Question(int(row), method, target, request.get("versus") or None, assignments)
        raise InputError("expected a row's number, a method, a target, and 'set' as a list of NAME=VALUE.")

    def _stored(self, question: Question) -> Rows:
        return self._rows.take(np.array([question.row]))

    def _outputs(self, row: Rows) -> np.ndarray:
        """Returns the logits where the model has them, and otherwise its outputs."""
        _, model = next(self._model.by_size(row))
        if model.head.has_logits:
            return model.run(model.head.logit_network, row).output[0]
        return next(iter(predictions(self._model, [row]))).outputs[0]

    def _name_the_field(self, row: Rows, changes: Mapping[int, float]) -> None:
        """Raises for the first change after which the model has no result."""
        for column, value in changes.items():
            try:
                self._outputs(row := with_changes(row, {column: value}))
            except InputError:
                is_defined = self._model.medium.are_defined(row)[0]
                cause = "result is not a finite number" if is_defined else "preprocessing has no value"
                written = self._model.schema.written(column, value)
                cell = "missing" if written is None else str(written).removesuffix(".0")
                raise FieldError(column, f"the model's {cause} when {self._model.features[column]} is {cell}") from None

    def _rival(self, versus: str | None, target: str, outputs: np.ndarray) -> str | None:
        """Returns the value for `versus`. The best other class becomes a name, since it depends on the row."""
        names = self._model.outputs
        if versus != BEST_OTHER or versus in names or len(outputs) < 2:
            return versus
        first, second = (names[n] for n in np.argsort(-outputs, kind="stable")[:2])
        return second if target == first or target not in names else first

    def _output_lines(self, now: np.ndarray, before: np.ndarray) -> dict[str, Any]:
        model, both = self._model, np.stack([now, before])
        names, values = (
            (model.head.classes, model.head.probabilities(both)) if model.head.has_logits else (model.outputs, both)
        )
        interest = values[0] if model.head.has_logits else abs(now - before)
        shown = np.sort(np.argsort(-interest, kind="stable")[:OUTPUTS_SHOWN])
        lines = [{"name": names[n], "now": float(values[0, n]), "before": float(values[1, n])} for n in shown]
        found = {"are_probabilities": model.head.has_logits, "count": len(names), "lines": lines}
        if (threshold := model.head.threshold) is None:
            return found
        return {**found, "threshold": threshold, "rule": decision_rule(threshold, model.task, names)}

    def _values_of(self, examples: Sequence[Mapping[str, Any]] | None) -> np.ndarray | None:
        if not (self._finder and examples):
            return None
        return self._finder.train.numbered(np.array([example["row"] for example in examples])).values

    def _commands(self, question: Question, row: Rows) -> list[str]:
        command = ContribOptions if question.method == "contrib" else FeatureImportanceOptions
        asked: dict[type[Options], dict[str, Any]] = {
            command: {"method": question.method, "target": question.target, "versus": question.versus},
            **({ExampleImportanceOptions: {}} if self._finder else {}),
        }
        if question.assignments and not self._editor.edits_by_option:
            texts = dict(zip(self._model.features, row.values[0], strict=True))
            return [self._lines.line_for_texts(each, texts, **own) for each, own in asked.items()]
        return [self._lines.line(each, **own, **question.view) for each, own in asked.items()]


class WhatIfAnswer(WhatIf):
    """The page for a language model: its answer to what is typed, and what one sentence of that rests on."""

    _last: tuple[tuple[str, ...], Attributions] | None = None  # Another sentence of it needs no further work.

    def menus(self) -> dict[str, Any]:
        targets = dict.fromkeys(["contrib", *tracing.METHODS], SENTENCES)
        return {"targets": targets, "goals": None, "have_rivals": [], "rivals": [], "method": "shapley", "versus": ""}

    def answer(self, request: Any, pulse: Callable[[], None]) -> dict[str, Any]:
        question = self._understood(request)
        place = SENTENCES.index(choose("target", question.target or "", SENTENCES))
        row = self._editor.edited(self._stored(question), question.assignments)
        asked, last = (question.method, str(question.row), *row.values[0]), self._last
        if last is None or last[0] != asked:
            explainer = self._explainer(question.method, None, None)
            explainer.shown = EVERY_ROW
            self._last = last = asked, explainer.explain(row, lambda rows: pulse())
        if place >= len(whole := last[1]):
            raise InputError(f"the answer has only {counted(len(whole), 'sentence')}. Choose an earlier one.")
        result = whole.take(slice(place, place + 1))
        pairs = zip(whole.targets, whole.values.tolist(), strict=True)
        lines = [{"name": text, "now": value, "before": None} for text, value in pairs]
        return {
            **chart(result, question.method, lambda: None),
            "outputs": {"are_probabilities": False, "count": len(lines), "lines": lines},
            "examples": None,
            "warnings": [*filter(None, [screening(result)]), *(warning.message for warning in result.warnings)],
            "commands": self._commands(question._replace(target=None, versus=None), row),
        }
