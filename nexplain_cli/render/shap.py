"""Attributions as SHAP's own `Explanation`. Each row has `targets` explanations, which become its last axis."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.render.images import photograph

PICTURE_SIDE = 224


def of_features(result: Attributions, targets: int) -> Any:
    order, names = result.features_as_in_data()
    numbers, written = _inputs(result.take(slice(None, None, targets)), order)
    errors = None if result.errors is None else _by_target(result.errors[:, order], targets)
    own = {"data": numbers, "display_data": written, "feature_names": list(map(str, names)), "error_std": errors}
    return _explanation(result, targets, _by_target(result.scores[:, order], targets), **own)


def of_parts(result: Attributions, targets: int) -> Any:
    lines, labels = _lines(result, targets)
    if any(each != labels[0] for each in labels):
        raise InputError("SHAP's plots need series of one length. Take one row, or score them by variable.")
    return _explanation(result, targets, np.array(list(lines)), feature_names=labels[0])


def of_texts(result: Attributions, targets: int) -> Any:
    (lines, labels), tokens = _lines(result, targets), (_tokens(result, n) for n in range(0, len(result), targets))
    return _explanation(result, targets, lines, data=tuple(tokens), feature_names=labels)


def of_pictures(result: Attributions, targets: int) -> Any:
    pictures, maps = zip(*(_pixels(result, n) for n in range(len(result))), strict=True)
    return _explanation(result, targets, _by_target(np.array(maps), targets), data=np.array(pictures[::targets]))


def _explanation(result: Attributions, targets: int, scores: Array, **own: Any) -> Any:
    own |= {"output_names": result.targets[:targets].tolist()} if targets > 1 else {}
    return import_extra("shap", "shap").Explanation(scores, base_values=_by_target(result.bases, targets), **own)


def _by_target(array: Array, targets: int) -> Array:
    return array if targets == 1 else np.moveaxis(array.reshape(-1, targets, *array.shape[1:]), 1, -1)


def _lines(result: Attributions, targets: int) -> tuple[Array, list[Sequence[str]]]:
    """Returns each row's scores, as an array of arrays, and its parts' names."""
    labels = {n: result.names(n) for n in range(0, len(result), targets)}
    lines = (_by_target(result.scores[n : n + targets, : len(names)], targets)[0] for n, names in labels.items())
    return np.fromiter(lines, object), list(labels.values())


def _inputs(result: Attributions, order: Sequence[int]) -> tuple[Array, Array | None]:
    """Returns them as numbers, for colours and axes, and as written if there are levels. A group has no value."""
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
    """Returns a square copy of the image, and each patch's score spread evenly over its pixels and channels."""
    photo = photograph(result.inputs[index], result.metadata.schema, PICTURE_SIDE)
    down, across = (np.arange(PICTURE_SIDE) * side // PICTURE_SIDE for side in photo.pixels.shape[:2])
    scores = np.zeros((PICTURE_SIDE, PICTURE_SIDE, 3))
    for part in result.parts[index]:
        left, top, right, bottom = np.array(part["box"]) * PICTURE_SIDE // np.tile(photo.size, 2)
        left, top = min(left, PICTURE_SIDE - 1), min(top, PICTURE_SIDE - 1)
        box = scores[top : max(bottom, top + 1), left : max(right, left + 1)]
        box += part["score"] / box.size
    return photo.pixels[np.ix_(down, across)], scores
