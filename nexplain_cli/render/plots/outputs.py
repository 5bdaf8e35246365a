"""Many outputs at once, such as a forecast's horizons: a map of scores with a line for each output."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.steps import Series, step_names
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.lines import largest_first
from nexplain_cli.render.plots.canvas import (
    INK,
    LINE_INCHES,
    SIZES,
    colour_key,
    feature_label,
    figure,
    label_lines,
    score_colours,
)
from nexplain_cli.render.plots.series import largest_variables, time_axis
from nexplain_cli.render.question import overall_question, title_of
from nexplain_cli.render.text import shortened, showing

MOST_NAMED, MOST_NAMED_DOWN = 24, 6  # Of more outputs, every second or third is named.


def outputs_by_feature(kept: Attributions, totals: Totals, top: int, about: str) -> Figure:
    """Draws a column of scores for each output. One row also has its outputs' values."""
    scores, about = _scores(kept, totals, about)
    shown = largest_first(abs(scores).sum(axis=0), top)[0]
    about += showing(len(shown), len(totals.names), "features")
    scores, heights = scores[:, shown], [*[1.2] * (totals.row_count == 1), LINE_INCHES * len(shown) + 0.3]
    canvas = figure(9, sum(heights) + 1, str(overall_question(totals)), about)
    *values, cells = canvas.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    if values:
        _draw_values(values[0], kept)
    cells.imshow(scores.T, aspect="auto", interpolation="nearest", **_key(canvas, [cells], scores, totals))
    label_lines(cells, [feature_label(totals.names[n]) for n in shown])
    cells.grid(False)
    _name_outputs(cells.xaxis, totals.targets, MOST_NAMED, rotation=45, ha="right", rotation_mode="anchor")
    return canvas


def outputs_over_time(kept: Attributions, totals: Totals, series: Series, about: str) -> Figure:
    """Draws a map of outputs by steps for each variable. One row also has its signals, and its outputs' values."""
    scores, about = _scores(kept, totals, about)
    scores = scores[:, series.grid]
    sizes = abs(scores).sum(axis=(0, 1))
    (shown, about), is_one = largest_variables(sizes, about), totals.row_count == 1
    heights = [1, *[0.7, 1.4] * len(shown)] if is_one else [1.4] * len(shown)
    canvas = figure(9, sum(heights) + 0.3 * len(shown) + 1.2, str(overall_question(totals)), about)
    panels = list(canvas.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    if is_one:
        _draw_values(values := panels.pop(0), kept)
        _name_outputs(values.xaxis, totals.targets, MOST_NAMED // 2)
    maps = panels[is_one :: 1 + is_one]
    colours = _key(canvas, panels, scores, totals)
    for variable, titled, cells in zip(shown, panels[:: 1 + is_one], maps, strict=True):
        share = sizes[variable] / (sizes.sum() or 1)
        titled.set_title(f"{shortened(series.variables[variable], 40)}: {share:.0%} of the scores")
        if is_one:
            titled.plot(series.window(kept.inputs[0])[:, variable], color=INK, lw=1.3)
            titled.grid(axis="y")
        cells.imshow(scores[:, :, variable], aspect="auto", interpolation="nearest", **colours)
        _name_outputs(cells.yaxis, totals.targets, MOST_NAMED_DOWN)
    for axes in panels[:-1]:
        axes.sharex(panels[-1])
        axes.tick_params(labelbottom=False)
    time_axis(panels[-1], kept.steps[0].tolist() if is_one and kept.steps is not None else step_names(scores.shape[1]))
    return canvas


def _scores(kept: Attributions, totals: Totals, about: str) -> tuple[Array, str]:
    """Returns one row's scores or the mean sizes of many, as (outputs, features), and the subtitle."""
    if totals.row_count == 1:
        return totals.means(), f"{title_of(kept)}. {about}"
    return totals.mean_sizes(), f"{about} Over {totals.extent}."


def _draw_values(axes: Axes, row: Attributions) -> None:
    axes.plot(row.values, color=INK, lw=1.3, marker="." * (len(row) <= 60))
    axes.set_ylabel("output")
    axes.grid(axis="y")


def _key(canvas: Figure, panels: Sequence[Axes], scores: Array, totals: Totals) -> dict[str, Any]:
    """Draws the key of colours, and returns the keywords that give a map those colours."""
    limit, word = float(abs(scores).max()) or 1, totals.metadata.score_word
    colours = score_colours(totals.metadata, limit)
    if totals.row_count > 1:
        colours, word = ScalarMappable(Normalize(0, limit), SIZES), f"mean absolute {word}"
    colour_key(canvas, colours, word, ax=panels, aspect=30)
    return {"cmap": colours.cmap, "norm": colours.norm}


def _name_outputs(axis: Axis, names: Sequence[str], most: int, **style: Any) -> None:
    places = range(0, len(names), math.ceil(len(names) / most))
    axis.set_ticks(places, [shortened(names[n], 16) for n in places], **style)
