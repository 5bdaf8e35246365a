"""Attributions as SHAP's own `Explanation`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.render.photographs import has_boxes, photograph

PICTURE_SIDE = 224


def shap_explanation(result: Attributions, targets: int, order: Sequence[int], names: list[str]) -> Any:
    """Each row has `targets` explanations, which become SHAP's last axis. `order` and `names` are the features'."""
    explanation = import_extra("shap", "shap").Explanation

    def by_target(array: Array) -> Array:
        return array if targets == 1 else np.moveaxis(array.reshape(-1, targets, *array.shape[1:]), 1, -1)

    shared: dict[str, Any] = {"base_values": by_target(result.bases)}
    if targets > 1:
        shared["output_names"] = result.targets[:targets].tolist()
    firsts = range(0, len(result), targets)
    if result.row_parts is None:
        numbers, written = _inputs(result.take(slice(None, None, targets)), order)
        errors = None if result.errors is None else by_target(result.errors[:, order])
        scores = by_target(result.scores[:, order])
        return explanation(scores, data=numbers, display_data=written, feature_names=names, error_std=errors, **shared)
    if has_boxes(result) and result.inputs.size:
        pictures, maps = zip(*(_pixels(result, n) for n in range(len(result))), strict=True)
        return explanation(by_target(np.array(maps)), data=np.array(pictures[::targets]), **shared)
    lines = np.empty(len(firsts), object)
    for place, n in enumerate(firsts):
        lines[place] = by_target(result.scores[n : n + targets, : len(result.row_parts[n])])[0]
    labels = [[part.name for part in result.row_parts[n]] for n in firsts]
    if result.metadata.schema.kind == "text":
        return explanation(lines, data=tuple(_tokens(result, n) for n in firsts), feature_names=labels, **shared)
    if any(each != labels[0] for each in labels):
        raise InputError("SHAP's plots need series of one length. Take one row, or score them by variable.")
    return explanation(np.array(list(lines)), feature_names=labels[0], **shared)


def _inputs(result: Attributions, order: Sequence[int]) -> tuple[Array, Array | None]:
    """As numbers, for colours and axes; and, if there are levels, as they are written. A group has no value."""
    schema = result.metadata.schema
    members = [schema.members[feature][1] for feature in order]
    columns, is_group = [each[0] for each in members], [len(each) > 1 for each in members]
    numbers = np.where(is_group, np.nan, schema.placed(result.inputs)[:, columns])
    if not schema.categories:
        return numbers, None
    written = np.array(schema.as_written(result.inputs), object)[:, columns]
    return numbers, np.where(is_group | np.equal(written, None), np.nan, written)  # type: ignore[call-overload]


def _tokens(result: Attributions, index: int) -> Array:
    """SHAP joins them as they are, so each keeps the spaces after it."""
    parts = [*result.parts[index], {"start": 0}]
    texts = dict(zip(result.metadata.schema.columns, result.inputs[index], strict=True))
    tokens = []
    for part, following in pairwise(parts):
        text = texts.get(part.get("column", ""), result.inputs[index][0])
        touches = following.get("column") == part.get("column") and following["start"] == part["end"]
        tokens.append(text[part["start"] : part["end"]] + " " * (not touches))
    return np.array(tokens, object)


def _pixels(result: Attributions, index: int) -> tuple[Array, Array]:
    """A square copy of the image, and each patch's score spread evenly over its pixels and channels."""
    photo = photograph(result.inputs[index], result.metadata.schema, PICTURE_SIDE)
    down, across = (np.arange(PICTURE_SIDE) * side // PICTURE_SIDE for side in photo.pixels.shape[:2])
    scores = np.zeros((PICTURE_SIDE, PICTURE_SIDE, 3))
    for part in result.parts[index]:
        left, top, right, bottom = np.array(part["box"]) * PICTURE_SIDE // np.tile(photo.size, 2)
        left, top = min(left, PICTURE_SIDE - 1), min(top, PICTURE_SIDE - 1)
        box = scores[top : max(bottom, top + 1), left : max(right, left + 1)]
        box += part["score"] / box.size
    return photo.pixels[np.ix_(down, across)], scores
