"""What really happens when one part of a text is deleted alone: the evidence that is shown beside any scores."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from nexplain_cli.core.results.explanations import LEADING_PARTS, sources
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError

if TYPE_CHECKING:
    from nexplain_cli.methods.explainer import Block, Explainer


def measured_drops(explainer: "Explainer", block: "Block", scores: Array) -> Array:
    """Returns how far each target falls without each leading part of the rows that are shown, and NaN for the others.

    It is (seeds, rows, parts), as the scores are.
    """
    medium, seeds = explainer.whole.medium, explainer.target.at_spans(block.seeds, block.rows)
    drops, copies, places = np.full(scores.shape, np.nan), [], []
    for n, segmentation in enumerate(block.segmentations or ()):
        drops[:, n, (count := len(segmentation.parts)) :] = 0  # A short row ends in zeros, as its scores do.
        if count and block.rows.numbers.item(n) in explainer.shown:
            row = block.rows.take(slice(n, n + 1))
            leading = np.unique(np.argsort(-abs(scores[:, n, :count]), kind="stable")[:, :LEADING_PARTS])
            leading = sources(scores[:, n, :count]) if explainer.metadata.traces_sources else leading
            copies.append(medium.without(row, np.append(leading, -1)[:, None] == np.arange(count)))
            places.append((n, leading))
    # A target that has no value for a shorter text, such as a unit for each token, goes without this evidence.
    with suppress(InputError):
        outputs = explainer.outputs_of(Rows.join(copies), seeds.shape[2]) if copies else np.empty(0)
        for (n, leading), own in zip(places, np.split(outputs, np.cumsum(list(map(len, copies)))), strict=False):
            drops[:, n, leading] = seeds[:, n] @ (own[-1] - own[:-1]).T
    return drops
