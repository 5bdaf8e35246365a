"""A classifier's ROC, precision-recall and calibration curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from nexplain_cli.core.results.report import Performance
from nexplain_cli.render.plots.canvas import INK, MUTED, PALETTE, figure
from nexplain_cli.render.text import shortened


def performance_figure(found: Performance) -> Figure:
    """Draws each curve with a dot where the model decides, and what chance gives as a dashed line."""
    canvas = figure(8.5, 2.7, "Performance", "")
    roc, trade_off, calibration = canvas.subplots(1, 3)
    colours = dict(zip(found.curves, PALETTE, strict=False))
    for name, (precision, recall, false_positive) in found.curves.items():
        own, colour = {key: value or 0 for key, value in found.by_output[name].items()}, colours[name]
        roc.plot(np.r_[0, false_positive], np.r_[0, recall], color=colour)
        trade_off.plot(np.r_[0, recall], np.r_[precision[0], precision], color=colour, drawstyle="steps-pre")
        trade_off.axhline(own["rows"] / found.rows, color=colour, ls="--", lw=0.8)
        _dot(roc, own["predicted"] * (1 - own["precision"]) / (found.rows - own["rows"]), own["recall"], colour)
        if own["predicted"]:  # Otherwise precision is undefined.
            _dot(trade_off, own["recall"], own["precision"], colour)
    shown = {name: bands for name, bands in found.calibration.items() if name in colours or len(found.calibration) == 1}
    for name, bands in shown.items():
        calibration.plot(bands.predicted, bands.observed, ".-", color=colours.get(name, INK), clip_on=False)
    # A rare class's probabilities would fill only a corner.
    highest = max((max(*bands.predicted, *bands.observed) for bands in shown.values()), default=1)
    for axes, title, across, up, end in (
        (roc, "ROC curve", "false-positive rate", "recall", 1),
        (trade_off, "Precision-recall curve", "recall", "precision", 1),
        (calibration, "Calibration", "mean probability", "share with the label", min(1, 1.1 * highest) or 1),
    ):
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(0, end), ylim=(0, 1.02 * end))
        axes.grid()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, None if end < 0.1 else 0))
        axes.locator_params(nbins=4)
        if axes is not trade_off:
            axes.axline((0, 0), (end, end), color=MUTED, ls="--", lw=0.8)
    if len(colours) > 1:
        lines = [Line2D([], [], color=colour) for colour in colours.values()]
        canvas.legend(lines, [shortened(name, 20) for name in colours], loc="outside lower left", ncols=4)
    return canvas


def _dot(axes: Axes, across: float, up: float, colour: str) -> None:
    axes.plot(across, up, "o", ms=8, mfc=colour, mec=INK, mew=1.5, clip_on=False, zorder=3)
