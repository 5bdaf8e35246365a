"""Groups' rankings side by side with their widest gaps, and the matrix of pairs of features."""

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.groups import ordered_groups
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.lines import gap_lines, largest_first, sizes_by_group, widest_gaps
from nexplain_cli.render.plots.canvas import (
    FAINT,
    INK,
    PALETTE,
    SIGNED,
    SIZES,
    colour_key,
    feature_label,
    figure,
    label_lines,
    name_ends,
    signed_bars,
)
from nexplain_cli.render.question import overall_question, two_classes
from nexplain_cli.render.text import number, shortened, showing

MOST_GAPS = 2
MOST_TARGETS, MOST_FEATURES, MOST_NUMBERED = 3, 40, 15


def groups_figure(totals: Totals, top: int, about: str) -> Figure:
    """Draws the target with the widest gap."""
    gaps, groups, metadata = widest_gaps(totals), ordered_groups(totals), totals.metadata
    target = totals.targets.index(gaps[0].target) if gaps else 0
    gaps = [gap for gap in gaps if gap.target == totals.targets[target]][:MOST_GAPS]
    drawn = np.sort(largest_first(np.array([group.row_count for group in groups.values()]), len(PALETTE))[0])
    shown, sizes = largest_first(totals.mean_sizes()[target], top)[0], sizes_by_group(totals, target)
    about += f" The {len(drawn)} largest of {len(groups)} groups." if len(drawn) < len(groups) else ""
    asked = overall_question(totals, totals.targets[target])
    title, about = str(asked), f"By {metadata.settings['group_by']}. {about}"
    canvas = figure(5.5 + 4 * len(gaps), max(0.36, 0.12 * len(drawn)) * len(shown) + 1.6, title, about)
    ranking, *panels = canvas.subplots(1, 1 + len(gaps), squeeze=False)[0]
    thickness, names = 0.76 / len(drawn), list(groups)
    places = np.arange(len(shown)) - 0.38 + thickness / 2
    bars = [
        ranking.barh(places + n * thickness, sizes[own, shown], thickness, color=PALETTE[n])
        for n, own in enumerate(drawn)
    ]
    labels = [f"{shortened(names[own], 26)} ({groups[names[own]].row_count:,})" for own in drawn]
    canvas.legend(bars, labels, loc="outside lower left", ncols=4 if gaps else 3)
    ranking.set_xlabel(f"mean absolute {metadata.score_word}")
    label_lines(ranking, [feature_label(totals.names[n]) for n in shown])
    for axes, gap in zip(panels, gaps, strict=True):
        features, scores = zip(*gap_lines(gap, top), strict=True)
        signed_bars(axes, list(map(feature_label, features)), scores, asked.side, "part of the gap")
        group, versus = shortened(gap.group, 26), shortened(gap.versus, 26)
        space = " " if len(group + versus) <= 28 else "\n"
        axes.set_title(f"{group}{space}minus {versus}: {gap.gap:+.3g}")
        name_ends(axes, asked)
    return canvas


def pairs_figure(totals: Totals, top: int, about: str) -> Figure:
    """The diagonal is left grey, since it would take all the colour."""
    signed, names = totals.row_count == 1, totals.names
    matrices = totals.pair_sums[0 if signed else 1, :MOST_TARGETS] / totals.row_count
    apart = abs(matrices) * (1 - np.eye(len(names)))
    shown = largest_first(apart.sum(axis=(0, 1)), min(top, MOST_FEATURES))[0]
    about += "" if signed else f" Over {totals.row_count:,} rows."
    about += showing(len(shown), len(names), "features")
    about += showing(len(matrices), len(totals.targets), "targets")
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
            axes.text(column, line, number(value, 2), ha="center", va="center", size=7.5)
    meaning, classes = ("interaction", two_classes(totals.metadata)) if signed else ("mean absolute interaction", ())
    colour_key(canvas, image, meaning, classes, ax=panels, shrink=0.7)
    return canvas
