"""Groups: their rankings side by side, and the widest gaps."""

import numpy as np
from matplotlib.figure import Figure

from nexplain_cli.core.results.groups import ordered_groups
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.plots.canvas import MUTED, PALETTE, figure, label_lines, name_ends, signed_colours
from nexplain_cli.render.plots.one_row import feature_label
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.safe_text import shortened
from nexplain_cli.render.tables.groups import gap_lines, sizes_by_group, widest_gaps
from nexplain_cli.render.tables.waterfall import SCORE_WORDS, largest_first

MOST_GAPS = 2


def groups_figure(totals: Totals, top: int, about: str) -> Figure:
    """Of the target with the widest gap."""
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
    labels = [f"{shortened(names[own], 20)} ({groups[names[own]].row_count:,})" for own in drawn]
    canvas.legend(bars, labels, loc="outside lower left", ncols=4 if gaps else 3)
    ranking.set_xlabel(f"mean absolute {SCORE_WORDS[metadata.command]}")
    label_lines(ranking, [feature_label(totals.names[n]) for n in shown])
    for axes, gap in zip(panels, gaps, strict=True):
        features, scores = zip(*gap_lines(gap, top), strict=True)
        axes.barh(range(len(scores)), scores, 0.68, color=signed_colours(scores, asked.side))
        axes.axvline(0, color=MUTED, lw=0.7)
        axes.set_title(f"{shortened(gap.group, 14)} minus {shortened(gap.versus, 14)}: {gap.gap:+.3g}")
        axes.set_xlabel("part of the gap")
        name_ends(axes, asked)
        label_lines(axes, list(map(feature_label, features)))
    return canvas
