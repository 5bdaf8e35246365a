"""Each feature's part of a shift, beside the change of its scores or the stability of its population."""

from matplotlib.figure import Figure

from nexplain_cli.core.results.comparison import Comparison
from nexplain_cli.render.comparison import LARGE_PSI, MODERATE_PSI, beside_shifts, findings, shift_lines, title
from nexplain_cli.render.plots.canvas import (
    LINE_INCHES,
    MOST_LINES,
    MUTED,
    SIZE,
    feature_label,
    figure,
    signed_bars,
)


def comparison_figure(result: Comparison, top: int) -> Figure:
    top = min(top, MOST_LINES)
    (names, shifts), beside = zip(*shift_lines(result, top), strict=True), beside_shifts(result, top)
    about = " ".join(findings(result)[:2]) + " Completeness FAILED." * (not result.completeness.passed)
    canvas = figure(9, LINE_INCHES * len(names) + 1.2, title(result), about)
    left, right = canvas.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    is_first_of_two = len(result.old.rates) == 2 and result.settings["target"] == next(iter(result.old.rates))
    labels = list(map(feature_label, names))
    signed_bars(left, labels, shifts, -1 if is_first_of_two else 1, f"part of the shift of {result.shift:+.3g}")
    right.barh(range(len(beside)), beside, 0.68, color=SIZE)
    right.set_xlabel("mean absolute change of score" if result.has_same_rows else "population stability index")
    for limit in () if result.has_same_rows else (MODERATE_PSI, LARGE_PSI):
        right.axvline(limit, color=MUTED, lw=0.7, ls="--")
    right.set_xlim(left=0)
    right.grid(axis="x")
    return canvas
