"""The curves and rates of `evaluate`, and the correlations between the units' maps."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from nexplain_cli.core.results.evaluation import Evaluation
from nexplain_cli.render.plots.canvas import FAINT, INK, MUTED, PALETTE, SIGNED, colour_key, figure, label_lines
from nexplain_cli.render.plots.images import show_pixels
from nexplain_cli.render.tables.evaluation import meaning_of
from nexplain_cli.render.text import shortened

MARKERS = "osD^vPX*"
MOST_NUMBERED, MOST_NAMED, MAPS_ACROSS = 8, 30, 4


def evaluation_figure(evaluation: Evaluation) -> Figure:
    results, measure = evaluation.results, evaluation.measure
    if measure == "units":
        return _units(evaluation)
    height = 4.6 if measure == "masking" else 0.65 * len(results) + 1.1
    canvas = figure(
        8.5, height, f"{measure.capitalize()} over {evaluation.settings['rows']:,} rows", meaning_of(evaluation)
    )
    axes, places = canvas.subplots(), np.arange(len(results))
    if measure == "masking":
        percentages, styles = [0, *evaluation.settings["percentages"]], zip(cycle(PALETTE), MARKERS)
        for result in results:
            colour, marker = (MUTED, "") if result["method"] == "random" else next(styles)
            line = "-" if marker else "--"
            axes.plot(
                percentages, [0, *result["shifts"]], line + marker, color=colour, mfc="none", label=result["method"]
            )
        removed = f"parts {evaluation.settings['removal']}" if "removal" in evaluation.settings else "features masked"
        axes.set(xticks=percentages, xlabel=f"{removed}, %", ylabel="mean shift")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return canvas
    if measure == "similarity":
        for key, offset, colour in (("most", -0.19, PALETTE[0]), ("least", 0.19, FAINT)):
            bars = axes.barh(
                places + offset, [result[key] for result in results], 0.36, color=colour, label=f"{key} important"
            )
            axes.bar_label(bars, fmt="%.2f", padding=4, size=9, bbox={"fc": "white", "lw": 0, "pad": 1})
        axes.axvline(results[0]["chance"], color=INK, ls="--", lw=0.8, label="chance", zorder=0.9)
        axes.set(xlim=(0, 1.08), xlabel="share with the same label")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    else:
        values = [result["correlation"] for result in results]
        bars = axes.barh(places, [value or 0 for value in values], 0.6, color=PALETTE[0])
        axes.bar_label(bars, ["undefined" if value is None else f"{value:.2f}" for value in values], padding=4)
        axes.set(xlim=(-1.15 if min(value or 0 for value in values) < 0 else 0, 1.1), xlabel="correlation")
    label_lines(axes, [result["method"] for result in results])
    return canvas


def _units(evaluation: Evaluation) -> Figure:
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
    colour_key(panel, image, "correlation", ax=axes, shrink=0.7)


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
