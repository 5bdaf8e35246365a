"""A beeswarm's line for a column of levels: a colour and a label for each of the commonest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.plots.canvas import FAINT, MUTED, PALETTE
from nexplain_cli.render.safe_text import shortened

CHARACTERS_ACROSS = 84  # of the labels' size, in the narrowest plot
LONGEST = 12


def draw_levels(
    axes: Axes, schema: Schema, column: int, values: Array, points: Array, line: int, dots: Mapping[str, Any]
) -> None:
    """`points` has each row's score and height. Call it once the horizontal limits are set."""
    levels, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    medians = {n: np.median(points[places == n, 0]) for n in np.argsort(-counts, kind="stable")[:50].tolist()}
    # The two ends say most, however rare they are.
    ends = [min(medians, key=medians.__getitem__), max(medians, key=medians.__getitem__)] if medians else []
    named = sorted(list(dict.fromkeys([*ends, *medians]))[: len(PALETTE) - 1], key=medians.__getitem__)
    axes.scatter(*points[~np.isin(places, named)].T, color=FAINT, edgecolors=MUTED, **{**dots, "linewidths": 0.3})
    written = [schema.written(column, levels[n]) for n in named]
    texts = [shortened(each, LONGEST) if isinstance(each, str) else f"{each:.0f}" for each in written]
    low, high = axes.get_xlim()
    widths = np.array([len(text) + 1.5 for text in texts]) * (high - low) / CHARACTERS_ACROSS
    centres = _spread_out(np.array([medians[n] for n in named]), widths, low, high)
    for n, text, centre, colour in zip(named, texts, centres, PALETTE, strict=False):
        axes.scatter(*points[places == n].T, color=colour, alpha=0.8, **dots)
        axes.text(centre, line - 0.2, text, color=colour, size=8, ha="center", va="bottom")


def _spread_out(wanted: Array, widths: Array, low: float, high: float) -> Array:
    """Centres in the same order, as near as they can be without overlapping."""
    packed = np.cumsum(widths) - widths / 2
    slack = wanted - packed
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return packed + np.clip(slack, low, high - widths.sum())
