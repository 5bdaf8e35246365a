"""Interactions as a matrix: one row's, or their mean size."""

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.digits import number
from nexplain_cli.render.plots.canvas import FAINT, INK, SIGNED, SIZES, figure, finish_key
from nexplain_cli.render.plots.one_row import feature_label
from nexplain_cli.render.question import overall_question, two_classes
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.tables.waterfall import largest_first

MOST_TARGETS, MOST_FEATURES, MOST_NUMBERED = 3, 40, 15


def pairs_figure(totals: Totals, top: int, about: str) -> Figure:
    """The diagonal is left grey, since it would take all the colour."""
    signed, names = totals.row_count == 1, totals.names
    matrices = totals.pair_sums[0 if signed else 1, :MOST_TARGETS] / totals.row_count
    apart = abs(matrices) * (1 - np.eye(len(names)))
    shown = largest_first(apart.sum(axis=(0, 1)), min(top, MOST_FEATURES))[0]
    about += "" if signed else f" Over {totals.row_count:,} rows."
    about += f" {len(shown)} of {len(names)} features." if len(shown) < len(names) else ""
    about += f" {len(matrices)} of {len(totals.targets):,} targets." if len(matrices) < len(totals.targets) else ""
    side, largest = 2.2 + (0.55 if len(shown) <= MOST_NUMBERED else 0.25) * len(shown), apart.max() or 1
    about = f"How features act together; grey is a feature alone. {about}"
    canvas = figure(side * len(matrices) + 1, side, str(overall_question(totals)), about)
    panels = canvas.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    labels, colours = [feature_label(names[n]) for n in shown], (SIGNED if signed else SIZES).with_extremes(bad=FAINT)
    for axes, target, matrix in zip(panels, totals.targets, matrices[:, shown[:, None], shown], strict=False):
        towards = overall_question(totals, target).side if signed else 1
        cells = np.ma.array(matrix * towards, mask=np.eye(len(shown), dtype=bool))
        image = axes.imshow(cells, cmap=colours, vmin=-largest * signed, vmax=largest)
        axes.set_xticks(range(len(shown)), labels, rotation=45, ha="right", rotation_mode="anchor", color=INK)
        axes.set_yticks(range(len(shown)), labels, color=INK)
        axes.set_title(shortened(target, 40) if len(totals.targets) > 1 else "")
        for (line, column), value in np.ndenumerate(matrix) if len(shown) <= MOST_NUMBERED else ():
            axes.text(column, line, number(float(f"{value:.2g}")), ha="center", va="center", size=7.5)
    bar = canvas.colorbar(image, ax=panels, shrink=0.7, label="interaction" if signed else "mean absolute interaction")
    finish_key(bar, two_classes(totals.metadata) if signed else ())
    return canvas
