"""What `predict` lists for a head with positions: entities, an answer, steps, or each class's share of a picture."""

from typing import Any

import numpy as np

from nexplain_cli.core.head import EXTRACTIVE, Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.predictions import Listed, Predictions
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.spans import find_spans


def predicted_spans(model: Model, rows: Rows) -> Predictions:
    found, warnings = find_spans(model, rows)
    types = ["type"] * (model.task != EXTRACTIVE)
    lines = ([(*own[:3], *[own.name] * len(types), float(own.probability)) for own in spans] for spans in found)
    listed = Listed("spans", ("text", "start", "end", *types, "probability"), np.fromiter(lines, object))
    warnings += model.medium.warnings(rows.take(np.array(list(map(bool, found))))) if any(found) else ()
    return Predictions(model.task, (), rows, np.empty((len(rows), 0)), None, warnings, model.schema.kind, None, listed)


def listed_positions(head: Head, outputs: Array) -> Listed:
    by_step, names = head.by_position(outputs), head.outputs[-head.width :]
    logits = head.logits(by_step) if head.has_logits and head.link in ("sigmoid", "softmax") else by_step
    wins = head.winners(logits) if head.has_logits else None
    if wins is not None and len(head.grid) > 1:
        shares = wins.mean(axis=1)
        lines = ([(head.classes[n], own.item(n)) for n in np.argsort(-own, kind="stable") if own[n]] for own in shares)
        return Listed("classes", ("class", "share"), np.fromiter(lines, object))
    columns: dict[str, Any] = {"step": np.arange(by_step.shape[1])[None].repeat(len(outputs), axis=0)}
    if wins is not None and (head.is_binary or not head.has_own_sigmoids):
        columns["prediction"] = np.array(head.classes, object)[wins.argmax(axis=2)]
    for name, own in zip(names, np.moveaxis(by_step, 2, 0), strict=True):
        columns[f"output.{name}" if name in ("row", "id", "step", "prediction") else name] = own
    steps = (list(zip(*(each[n].tolist() for each in columns.values()), strict=True)) for n in range(len(outputs)))
    return Listed("steps", tuple(columns), np.fromiter(steps, object))
