"""The correlations between the units' maps, beside each unit's mean map."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from nexplain_cli.core.results.findings import Evaluation
from nexplain_cli.render.evaluation_report import meaning_of
from nexplain_cli.render.plots.canvas import FAINT, INK, SIGNED, figure
from nexplain_cli.render.plots.images import show_pixels
from nexplain_cli.render.safe_text import shortened

MOST_NUMBERED, MOST_NAMED, MAPS_ACROSS = 8, 30, 4


def units_figure(evaluation: Evaluation) -> Figure:
    results, settings = evaluation.results, evaluation.settings
    title = f"The units of {settings['layer']}, over {settings['rows']:,} rows"
    canvas = figure(11, 3.8 * len(results), title, meaning_of(evaluation))
    for result, panels in zip(results, canvas.subfigures(len(results), 2, False, width_ratios=(2, 3)), strict=True):
        _matrix(panels[0], result)
        if "features" in result:
            _strips(panels[1].subplots(), result)
        elif "maps" in result:
            _pictures(panels[1], result)
    return canvas


def _matrix(panel: SubFigure, result: Mapping[str, Any]) -> None:
    axes, matrix = panel.subplots(), np.array(result["matrix"], float)
    np.fill_diagonal(matrix, np.nan)
    image = axes.imshow(matrix, cmap=SIGNED.with_extremes(bad=FAINT), vmin=-1, vmax=1, interpolation="nearest")
    mean = "undefined" if result["correlation"] is None else f"{result['correlation']:.2f}"
    axes.set(title=f"{result['method']}: mean {mean}", xlabel="unit", ylabel="unit")
    if len(matrix) <= MOST_NUMBERED:
        axes.set(xticks=range(len(matrix)), yticks=range(len(matrix)))
        for line, column in np.argwhere(~np.isnan(matrix)):
            axes.text(column, line, f"{matrix[line, column]:.2f}", ha="center", va="center", size=8)
    panel.colorbar(image, ax=axes, shrink=0.7, label="correlation").outline.set_visible(False)


def _caption(result: Mapping[str, Any]) -> str:
    shown, units = len(result["maps"]), len(result["matrix"])
    return "Mean absolute score, each unit on its own scale" + f"; {shown} of {units:,} units" * (shown < units)


def _pictures(panel: SubFigure, result: Mapping[str, Any]) -> None:
    maps = np.array(result["maps"])
    across = min(len(maps), MAPS_ACROSS)
    panel.suptitle(_caption(result), size=10.5)
    for unit, sizes in enumerate(maps):
        axes = panel.add_subplot(-(-len(maps) // across), across, unit + 1)
        show_pixels(axes, sizes, cmap="viridis", vmin=0, vmax=sizes.max() or 1)
        axes.set_title(f"unit {unit}")


def _strips(axes: Axes, result: Mapping[str, Any]) -> None:
    maps, names = np.array(result["maps"]), result["features"]
    largest = maps.max(axis=1, keepdims=True)
    axes.imshow(maps / np.where(largest > 0, largest, 1), vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    named = range(0, len(names), -(-len(names) // MOST_NAMED))
    labels = [shortened(names[place], 20) for place in named]
    axes.set_xticks(named, labels, rotation=45, ha="right", rotation_mode="anchor", color=INK, size=8)
    axes.set(title=_caption(result), yticks=range(len(maps)), ylabel="unit")
