"""The page's questions, answered by the same explainers as the commands use."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, choose
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.examples.request import Finder
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.importance import METHODS
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.readers.selection import parse_changes, with_changes
from nexplain_cli.render.attribution_files import explanation_records
from nexplain_cli.render.example_files import example_records
from nexplain_cli.render.waterfall import explained, waterfall

LINES_SHOWN, OUTPUTS_SHOWN, MOST_TARGETS = 12, 6, 1000


class WhatIf:
    def __init__(
        self,
        model: Model,
        rows: RowStore,
        feature_explainer: Callable[[str, str], Explainer],
        finder: Finder | None,
        arguments: Mapping[str, Sequence[str]],
    ) -> None:
        """`arguments` repeat, for each command, the options that this page was started with."""
        self._model, self._rows, self._finder, self._arguments = model, rows, finder, arguments
        self._explainer = lru_cache(64)(
            lambda method, target: (
                Contributions(model, target) if method == "contrib" else feature_explainer(method, target)
            )
        )

    def describe(self) -> dict[str, Any]:
        model = self._model
        outputs = ["predicted"] * (model.task == "classifier") + list(model.outputs[:MOST_TARGETS])
        unlabelled = ["label-free", *["reconstruction-error"] * (model.task == "autoencoder")]
        has_labels = model.task not in ("encoder", "autoencoder")
        targets = outputs + unlabelled if has_labels else unlabelled + outputs
        return {
            "title": model.files[0].name,
            "task": model.task,
            "assumptions": model.assumptions,
            "rows": len(self._rows),
            "features": self._controls(),
            "targets": {"contrib": outputs, **dict.fromkeys(METHODS, targets)},
            "method": "contrib" if has_labels else "integrated-gradients",
        }

    def _controls(self) -> list[dict[str, Any]]:
        layout = self._model.layout
        lows, highs, wholes = zip(
            *(
                (block.values.min(axis=0), block.values.max(axis=0), (block.values % 1 == 0).all(axis=0))
                for block in self._rows
            ),
            strict=True,
        )
        spans = zip(np.min(lows, axis=0).tolist(), np.max(highs, axis=0).tolist(), np.all(wholes, axis=0), strict=True)
        return [
            {"name": name} | ({"levels": layout.categories[n].levels} if n in layout.categories else _slider(*span))
            for n, (name, span) in enumerate(zip(layout.columns, spans, strict=True))
        ]

    def answer(self, question: Any) -> dict[str, Any]:
        """For a row, a method, a target, and `set`: a list of NAME=VALUE."""
        number, method, target, assignments = _understood(question, len(self._rows))
        original, layout = self._rows.take(np.array([number])), self._model.layout
        row = with_changes(original, parse_changes(assignments, layout))
        explainer = self._explainer(method, target)
        if explainer.target.count > 1:
            raise InputError("the page shows one target at a time. Name one.")
        result = explainer.explain(row)
        command = ["contrib"] if method == "contrib" else ["feature-importance", "--method", method]
        view = ["--rows", str(number), *(word for assignment in assignments for word in ("--set", assignment))]
        commands = [[*command, *self._arguments[command[0]], "--target", target, *view]]
        commands += [["example-importance", *self._arguments["example-importance"], *view]] if self._finder else []
        return {
            "explanation": next(explanation_records(result)),
            "original": layout.as_written(original.values)[0],
            "label": None if row.labels is None else ", ".join(row.labels[0]),
            "explained": explained(result),
            "quantity": result.heading.quantity,
            "tolerance": result.heading.tolerance,
            "waterfall": [line._asdict() for line in waterfall(result, LINES_SHOWN)],
            "outputs": self._outputs(Rows.join([row, original])),
            "examples": next(example_records(next(self._finder.stream([row]))))["examples"] if self._finder else None,
            "warnings": [*result.heading.notes, *(caution.message for caution in result.warnings)],
            "commands": [shlex.join(["nexplain", *words]) for words in commands],
        }

    def _outputs(self, both: Rows) -> dict[str, Any]:
        """Now, and before any change."""
        model = self._model
        if model.has_logits:
            names, values = model.classes, model.probabilities(model.run(model.logit_network, both).output)
            shown = np.sort(np.argsort(-values[0], kind="stable")[:OUTPUTS_SHOWN])
        else:
            names, values = model.outputs, np.vstack([block.outputs for block in predictions(model, [both])])
            shown = np.sort(np.argsort(-abs(values[0] - values[1]), kind="stable")[:OUTPUTS_SHOWN])
        lines = [{"name": names[n], "now": float(values[0, n]), "before": float(values[1, n])} for n in shown]
        return {"are_probabilities": model.has_logits, "count": len(names), "lines": lines}


def _slider(low: float, high: float, whole: bool) -> dict[str, float]:
    """Round steps, from 100 to 1,000 of them, over the range of the data."""
    if low == high:
        low, high = low - max(1, abs(low) / 2), high + max(1, abs(low) / 2)
    power = max(math.floor(math.log10(high / 2 - low / 2) + math.log10(2)) - 2, 0 if whole else -300)
    step = float(f"1e{power}")
    return {
        "min": float(f"{math.floor(low / step)}e{power}"),
        "max": float(f"{math.ceil(high / step)}e{power}"),
        "step": step,
    }


def _understood(question: Any, count: int) -> tuple[int, str, str, list[str]]:
    match question:
        case {"row": int(row), "method": str(method), "target": str(target), "set": list(assignments)} if all(
            isinstance(assignment, str) for assignment in assignments
        ):
            if not 0 <= row < count:
                raise InputError(f"there is no row {row}. Rows count from 0 to {count - 1:,}.")
            return int(row), choose("method", method, ["contrib", *METHODS]), target, assignments
    raise InputError("expected a row's number, a method, a target, and 'set' as a list of NAME=VALUE.")
