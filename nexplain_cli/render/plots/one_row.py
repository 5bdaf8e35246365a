"""Single rows: the waterfall, and classes side by side."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.digits import Digits, showing
from nexplain_cli.render.lines import SCORE_WORDS, largest_first, likeliest, raw_value, waterfall, with_the_rest
from nexplain_cli.render.plots.canvas import (
    INK,
    LINE_INCHES,
    MUTED,
    feature_label,
    figure,
    label_lines,
    name_ends,
    signed_colours,
)
from nexplain_cli.render.question import explained, overall_question, row_question, title_of
from nexplain_cli.render.safe_text import shortened

MOST_TARGETS = 5


def waterfalls(rows: Sequence[Attributions], totals: Totals, top: int, about: str) -> Figure:
    height = LINE_INCHES * (min(top + 1, len(rows[0].features)) + 2) + 0.8
    titles = [f"{title_of(row, with_prediction=True)}: {explained(row)}" for row in rows]
    about = f"{titles[0]}. {about}" if len(rows) == 1 else about
    canvas = figure(8.5, height * len(rows), str(overall_question(totals)), about)
    for axes, row, title in zip(canvas.subplots(len(rows), squeeze=False)[:, 0], rows, titles, strict=True):
        _waterfall(axes, row, top)
        axes.set_title(shortened(title, 100) if len(rows) > 1 else "")
    return canvas


def _waterfall(axes: Axes, row: Attributions, top: int) -> None:
    lines, complete, asked = waterfall(row, top), row.metadata.complete, row_question(row)
    scores, starts = np.array([(line.score, line.start) for line in lines]).T
    digits, places = Digits([*scores, row.bases[0], row.values[0]]), np.arange(len(lines)) + complete
    bars = axes.barh(places, scores, 0.68, starts, color=signed_colours(scores, asked.side))
    axes.bar_label(bars, list(map(digits.signed, scores)), padding=4, size=9)
    labels = [feature_label(line.feature, line.value) for line in lines]
    if complete:
        axes.vlines(
            [starts[0], *(starts + scores)], np.arange(len(lines) + 1), np.arange(len(lines) + 1) + 1, MUTED, lw=0.7
        )
        ends = [row.bases[0], row.values[0]]
        axes.scatter(ends, [0, len(lines) + 1], 45, INK, zorder=3)
        for end, place in zip(ends, (0, len(lines) + 1), strict=True):
            axes.annotate(
                digits.plain(end), (end, place), (7, 0), textcoords="offset points", va="center", weight="bold"
            )
        labels = ["base", *labels, asked.quantity]
    else:
        axes.axvline(0, color=MUTED, lw=0.7)
        axes.set_xlabel(f"score ({row.method} does not add up to the output)")
    name_ends(axes, asked)
    label_lines(axes, labels)
    for label in axes.get_yticklabels()[:: len(labels) - 1] if complete else ():
        label.set_fontweight("bold")
    axes.use_sticky_edges = False
    axes.margins(x=0.14)


def side_by_side(row: Attributions, top: int, about: str) -> Figure:
    count, title, about = len(row), str(overall_question(row)), f"{title_of(row, with_prediction=True)}. {about}"
    row = likeliest(row, MOST_TARGETS)
    about += showing(MOST_TARGETS, count, "targets")
    shown, rest = largest_first(abs(row.scores).max(axis=0), top)
    labels = [feature_label(row.features[n], raw_value(row, n)) for n in shown]
    scores, labels = with_the_rest(row.scores, labels, shown, rest)
    canvas = figure(2.5 + 2.6 * len(row), LINE_INCHES * len(labels) + 1.2, title, about)
    digits = Digits([*scores.ravel(), *row.values])
    for n, axes in enumerate(canvas.subplots(1, len(row), sharex=True, sharey=True, squeeze=False)[0]):
        asked = row_question(row, n)
        bars = axes.barh(range(len(labels)), scores[n], 0.68, color=signed_colours(scores[n], asked.side))
        axes.bar_label(bars, list(map(digits.signed, scores[n])), padding=3, size=8)
        axes.axvline(0, color=MUTED, lw=0.7)
        figures = f"{asked.quantity} {digits.plain(row.values[n])}"
        if row.probabilities is not None and row.metadata.quantity == "logit":
            figures += f", p = {row.probabilities[n]:.3g}"
        axes.set_title(f"{shortened(row.targets[n], 26)}\n{figures}", loc="center")
        axes.set_xlabel(SCORE_WORDS[row.metadata.command])
        axes.margins(x=0.4)
        axes.locator_params("x", nbins=4)
        name_ends(axes, asked)
        label_lines(axes, labels)
    return canvas
