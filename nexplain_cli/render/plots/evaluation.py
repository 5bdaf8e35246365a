"""The curves and rates of `evaluate`."""

from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.findings import Evaluation
from nexplain_cli.render.evaluation_report import meaning_of
from nexplain_cli.render.plots.canvas import FAINT, INK, MUTED, PALETTE, figure, label_lines
from nexplain_cli.render.plots.units import units_figure

MARKERS = "osD^vPX*"


def evaluation_figure(evaluation: Evaluation) -> Figure:
    results, measure = evaluation.results, evaluation.measure
    if measure == "units":
        return units_figure(evaluation)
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
