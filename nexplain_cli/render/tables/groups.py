"""Groups for the terminal: their rankings side by side, then each gap."""

from functools import partial

import numpy as np

from nexplain_cli.core.results.groups import FEWEST_ROWS, Gap, gaps_between, ordered_groups, why_no_gap
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.render.digits import Digits, number
from nexplain_cli.render.question import overall_question
from nexplain_cli.render.tables.explanation import fitting
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.ranking import show_sizes
from nexplain_cli.render.tables.waterfall import SCORE_WORDS

MOST_TARGETS, MOST_GAPS = 3, 6


def sizes_by_group(totals: Totals, target: int) -> Array:
    """`mean_abs`, as (groups, features). A word that a group lacks has 0."""
    by_name = (
        dict(zip(each.names, each.mean_sizes()[target], strict=True)) for each in ordered_groups(totals).values()
    )
    return np.array([[own.get(name, 0.0) for name in totals.names] for own in by_name])


def gap_lines(gap: Gap, top: int) -> list[tuple[str, float]]:
    """The features, the sum of any others, and the base where the groups differ in it."""
    lines = list(gap.scores.items())
    if rest := lines[top:]:
        lines[top:] = [(f"{len(rest):,} more", sum(score for _, score in rest))]
    return lines + [("(base)", gap.base)] * (abs(gap.base) > 1e-9 * sum(abs(score) for _, score in lines))


def widest_gaps(totals: Totals) -> list[Gap]:
    """Those of tiny groups come last, since chance alone makes them wide."""
    return sorted(gaps_between(totals), key=lambda gap: (bool(too_few(totals, gap)), -abs(gap.gap)))


def too_few(totals: Totals, gap: Gap) -> str:
    count = totals.groups[gap.group].row_count
    return f"With {counted(count, 'row')}, this gap is no evidence." if count < FEWEST_ROWS else ""


def show_groups(page: Page, totals: Totals, top: int) -> None:
    for target in range(min(len(totals.targets), MOST_TARGETS)):
        _show_rankings(page, totals, target, top)
        page.line()
    if len(totals.targets) > MOST_TARGETS:
        page.line(f"Showing {MOST_TARGETS} of {len(totals.targets):,} targets. Name one with --target.", "dim")
    if why := why_no_gap(totals):
        return page.line(why)
    gaps = widest_gaps(totals)
    for gap in gaps[:MOST_GAPS]:
        _show_gap(page, totals, gap, top)
        page.line()
    if len(gaps) > MOST_GAPS:
        page.line(f"Showing {MOST_GAPS} of {len(gaps):,} gaps. Get all with --format json.", "dim")
    page.line("This describes the model on these rows, not causes in the world.", "dim")


def _show_rankings(page: Page, totals: Totals, target: int, top: int) -> None:
    groups, metadata = ordered_groups(totals), totals.metadata
    name = "predicted" if totals.mixed else totals.targets[target][:40]
    page.line(f"Mean absolute {SCORE_WORDS[metadata.command]} by {metadata.settings['group_by'][:40]} ({name})", "bold")
    sizes, fit = list(zip(groups, sizes_by_group(totals, target), strict=True)), fitting(page, len(groups), 25)
    for some in (dict(sizes[first : first + fit]) for first in range(0, len(groups), fit)):
        counts = ["rows", *(f"{groups[name].row_count:,}" for name in some)]
        show_sizes(page, totals, some, totals.mean_sizes()[target], top, counts)


def _show_gap(page: Page, totals: Totals, gap: Gap, top: int) -> None:
    group, versus, lines = page.name(gap.group), page.name(gap.versus), gap_lines(gap, top)
    asked = overall_question(totals, gap.target)
    page.line(f"Gap in the {asked.subject}: {group} minus {versus}", "bold")
    page.line(f"Its mean is {number(gap.value)} for {group}, and {number(gap.versus_value)} for {versus}.")
    if doubt := too_few(totals, gap):
        page.line(doubt)
    digits = Digits([gap.gap, *(score for _, score in lines)])
    largest = max((abs(score) for _, score in lines), default=0)
    bar = partial(page.bar, largest=largest, width=13, side=asked.side)
    body: list[list[Cell]] = [
        [page.name(name), digits.signed(score), _percent(gap.share(score)), bar(score)] for name, score in lines
    ]
    sums = [["sum", digits.signed(gap.gap - gap.residual)], ["gap", digits.signed(gap.gap)]]
    kind = totals.metadata.settings.get("parts", "feature")
    page.table([kind, "part of gap", "share", page.axis(asked, 13)], [body, sums], "brrb")
    if gap.passed is not None:
        words = "add up" if gap.passed else "do NOT add up"
        page.verdict(gap.passed, f"The parts {words} to the gap: residual {abs(gap.residual):.2g}.")


def _percent(share: float | None) -> str:
    """Parts that cancel to a gap near 0 have no useful share."""
    return "" if share is None or abs(share) >= 100 else f"{share + 0.0:.1%}"
