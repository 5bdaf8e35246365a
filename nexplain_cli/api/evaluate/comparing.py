"""The second model of a comparison."""

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, option


def comparable(first: Model, second: Model) -> Model:
    """With the first's names, if it has none of its own."""
    if len(second.features) == len(first.features) and first.schema.named:
        second = second.with_names(first.features)
    levels = [{n: each.levels for n, each in model.schema.categories.items()} for model in (first, second)]
    if (first.features, first.schema.members, levels[0]) != (second.features, second.schema.members, levels[1]):
        raise InputError(
            f"{second.files[0] if second.files else option('compare')}: must have the same features, levels and "
            f"groups as the first model, in the same order: {listed(first.features, 8)}."
        )
    return second


def matching_scores(first: Attributions, second: Attributions) -> tuple[Array, Array]:
    """Of the same features or parts, without the zeros that fill up short rows."""
    if first.row_parts is None or second.row_parts is None:
        return first.scores, second.scores
    for row, ours, theirs in zip(first.rows, first.row_parts, second.row_parts, strict=True):
        if ours != theirs:
            raise InputError(
                f"the two models divide row {row} into different parts, so their scores cannot be paired. "
                f"Compare their examples, with {option('train')} and {option('method', 'knn')}."
            )
    real = np.arange(first.scores.shape[1]) < np.array(list(map(len, first.row_parts)))[:, None]
    return first.scores[real], second.scores[real]
