"""Scores by feature: the waterfall, classes side by side, the beeswarm and ranked bars."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.summary import nothing_to_rank
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.lines import (
    MOST_PULLS,
    largest_first,
    likeliest,
    raw_value,
    waterfall,
    with_the_rest,
)
from nexplain_cli.render.plots.canvas import (
    FAINT,
    INK,
    LINE_INCHES,
    MUTED,
    PALETTE,
    SIZE,
    colour_key,
    feature_label,
    figure,
    label_lines,
    name_ends,
    signed_bars,
    signed_colours,
)
from nexplain_cli.render.question import explained, overall_question, row_question, title_of
from nexplain_cli.render.text import Digits, shortened, showing

MOST_TARGETS = 5
BINS = 90
CHARACTERS_ACROSS = 84  # of the labels' size, in the narrowest plot
LONGEST = 12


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
        if asked.cut is not None:
            axes.axvline(asked.cut, color=INK, ls="--", lw=0.8, zorder=0)
            axes.annotate("threshold", (asked.cut, 1), xycoords=("data", "axes fraction"), ha="center", va="bottom")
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
        bars = signed_bars(axes, labels, scores[n], asked.side, row.metadata.score_word)
        axes.bar_label(bars, list(map(digits.signed, scores[n])), padding=3, size=8)
        figures = f"{asked.quantity} {digits.plain(row.values[n])}"
        if row.probabilities is not None and row.metadata.quantity == "logit":
            figures += f", p = {row.probabilities[n]:.3g}"
        axes.set_title(f"{shortened(row.targets[n], 26)}\n{figures}", loc="center")
        axes.margins(x=0.4)
        axes.locator_params("x", nbins=4)
        name_ends(axes, asked)
    return canvas


def beeswarm(rows: Attributions, totals: Totals, top: int, about: str) -> Figure:
    schema, asked = totals.metadata.schema, overall_question(totals)
    shown, rest = largest_first(totals.mean_sizes()[0], top)
    scores, labels = with_the_rest(rows.scores, [feature_label(schema.reported[n]) for n in shown], shown, rest)
    sampled = f"; {len(rows):,} are drawn" if len(rows) < totals.row_count else ""
    columns = [members[0] if len(members := schema.members[n][1]) == 1 else None for n in shown]
    coded = {*schema.categories, *schema.indices}
    about += f" A dot for each of {totals.extent}{sampled}."
    canvas = figure(8.5, (0.5 if coded.intersection(columns) else 0.38) * len(labels) + 1, str(asked), about)
    axes, size = canvas.subplots(), float(np.clip(400 / len(rows) ** 0.55, 7, 26))
    dots: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": scores.size > 5000}
    axes.axvline(0, color=MUTED, lw=0.7, zorder=0)
    axes.update_datalim([(scores.min(), 0), (scores.max(), 0)])
    axes.autoscale_view()
    for line, (own, column) in enumerate(zip_longest(scores.T, columns)):
        offsets = _swarm(own, np.ptp(scores))
        points = np.column_stack([own, line + (offsets * 0.7 + 0.13 if column in coded else offsets)])
        if column is None:
            axes.scatter(*points.T, color=MUTED, alpha=0.6, **dots)
            continue
        gaps = np.isnan(values := rows.inputs[:, column])
        if column in coded:
            _draw_levels(axes, schema, column, values[~gaps], points[~gaps], line, dots)
        elif not gaps.all():
            axes.scatter(own[~gaps], points[~gaps, 1], c=_standing(values[~gaps]), vmin=0, vmax=1, **dots)
        if gaps.any():
            marks = axes.scatter(*points[gaps].T, color=INK, marker="x", **{**dots, "linewidths": 0.7})
            axes.legend([marks], ["missing"], loc="upper left", bbox_to_anchor=(1, 0), handletextpad=0)
    axes.set_xlabel(totals.metadata.score_word)
    name_ends(axes, asked)
    label_lines(axes, labels)
    key = axes.inset_axes((1.03, 1 - min(1, 6 / len(labels)), 0.018, min(1, 6 / len(labels))))
    bar = colour_key(canvas, axes.scatter([], [], c=[], vmin=0, vmax=1), "feature value", cax=key)
    bar.set_ticks([0, 1], labels=["low", "high"])
    return canvas


def _standing(values: Array) -> Array:
    """Returns 0 to 1 between the 5th and 95th percentiles, so that outliers do not take all the colours."""
    low, high = np.percentile(values, [5, 95])
    low, high = (low, high) if low < high else (values.min(), values.max())
    return (values - low) / (high - low) if low < high else np.full(len(values), 0.5)


def _swarm(scores: Array, span: float) -> Array:
    """Dots that would overlap go alternately above and below the line."""
    bins = np.floor(scores / (span or 1) * BINS)
    order, ranks = np.argsort(bins, kind="stable"), np.empty(len(bins))
    ranks[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    steps = np.ceil(ranks / 2) * (-1) ** ranks
    return steps * min(0.13, 0.4 / max(1, abs(steps).max()))


def ranked_bars(totals: Totals, top: int, about: str) -> Figure:
    if not (names := totals.names):
        raise nothing_to_rank()
    rankings, sizes = totals.rankings(), totals.mean_sizes()[:MOST_TARGETS]
    targets, is_counted = [ranking[0]["target"] for ranking in rankings], totals.metadata.parts_vary
    counts = {entry["feature"]: f"  ({entry['count']:,})" for entry in rankings[0] if is_counted}
    shown, rest = largest_first(sizes.sum(axis=0), top)
    labels = [feature_label(names[n]) + counts.get(names[n], "") for n in shown]
    # A whole vocabulary's sum would dwarf every word.
    lengths, labels = with_the_rest(sizes, labels, shown, rest[:0] if is_counted else rest)
    about += f" Over {totals.extent}."
    about += f" Showing {len(shown)} of {len(names):,}, with their counts." if is_counted else ""
    about += showing(len(sizes), len(targets), "targets")
    asked = overall_question(totals)
    pulls = totals.pulls(min(top, MOST_PULLS)) if asked.side else []
    width = 11 if pulls else max(8, 2.5 + 2.4 * len(sizes))
    canvas = figure(width, LINE_INCHES * max(len(labels), len(pulls)) + 1, str(asked), about)
    panels = canvas.subplots(1, len(sizes) + bool(pulls), sharex=not pulls, sharey=not pulls, squeeze=False)[0]
    if pulls:
        words = [feature_label(entry["feature"]) + counts[entry["feature"]] for entry in pulls]
        means = [entry["mean_when_present"] for entry in pulls]
        signed_bars(panels[-1], words, means, asked.side, f"mean {totals.metadata.score_word} where it occurs")
        name_ends(panels[-1], asked)
    for axes, target, bars, total in zip(panels, targets, lengths, sizes.sum(axis=1), strict=False):
        drawn = axes.barh(range(len(bars)), bars, 0.68, color=[SIZE] * len(shown) + [MUTED])
        axes.bar_label(drawn, [f"{share:.1%}" for share in bars / (total or 1)], padding=4, size=9)
        axes.set_title(shortened(target, 26) if len(targets) > 1 else "")
        axes.set_xlabel(f"mean absolute {totals.metadata.score_word}")
        axes.margins(x=0.1 if len(sizes) == 1 else 0.25)
        label_lines(axes, labels)
    return canvas


def _draw_levels(
    axes: Axes, schema: Schema, column: int, values: Array, points: Array, line: int, dots: Mapping[str, Any]
) -> None:
    """Colours and labels the commonest levels, once the limits are set. `points` has each row's score and height."""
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
    """Returns centres in the same order, as near as they can be without overlapping."""
    packed = np.cumsum(widths) - widths / 2
    slack = wanted - packed
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return packed + np.clip(slack, low, high - widths.sum())
