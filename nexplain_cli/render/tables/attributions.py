"""Attributions for the terminal: a few rows in full, then the ranking and the check over all."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.errors import counted, listed
from nexplain_cli.render.question import how, overall_question
from nexplain_cli.render.tables.explanation import show_row
from nexplain_cli.render.tables.groups import show_groups
from nexplain_cli.render.tables.page import Page, Screen
from nexplain_cli.render.tables.pairs import show_pairs
from nexplain_cli.render.tables.ranking import show_ranking
from nexplain_cli.render.tables.reasons import show_reasons
from nexplain_cli.render.tables.waterfall import FEATURES_SHOWN, approximate

# The heading's words stand for these settings, or else they say nothing to a reader.
UNSHOWN = {"task", "target", "versus", "layer", "space", "at", "bias", "black_box", "similar_to", "parts", "grid"}
UNSHOWN |= {"compared_with", "baseline", "baseline_rows", "reasons", "group_by", "interactions"}


class View(NamedTuple):
    top: int | None  # None for the default
    summary: bool
    most_rows: int  # shown in full; with more, only the first is


def attribution_table(blocks: Iterable[Attributions], totals: Totals, view: View, screen: Screen) -> bytes:
    rows: list[Attributions] = []
    for block in blocks:
        if wanted := view.most_rows + 1 - len(rows):
            rows += [block.take(block.rows == row) for row in np.unique(block.rows)[:wanted]]
    metadata, page = totals.metadata, Page(screen)
    unshown = UNSHOWN | ({"samples"} if metadata.method == "integrated-gradients" else set())
    facts = {key: value for key, value in metadata.settings.items() if key not in unshown}
    page.heading(str(overall_question(totals)), facts, how(metadata))
    for note in metadata.notes:
        page.line(note)
    shown = [] if view.summary else rows if len(rows) <= view.most_rows else rows[:1]
    top = view.top or FEATURES_SHOWN
    has_reasons = "reasons" in metadata.settings
    if has_reasons:
        show_reasons(page, shown := rows[: view.most_rows])
    for row in () if has_reasons else shown:
        page.line()
        show_row(page, row, top)
        if row.interactions is not None:
            show_pairs(page, row.totals, top, row)
    if len(shown) < totals.row_count and not has_reasons:
        page.line()
        (show_groups if totals.groups and totals.names else show_ranking)(page, totals, top)
        show_pairs(page, totals, top)
    if totals.row_count > 1 or view.summary or has_reasons:
        page.line()
        _show_check(page, totals)
    if totals.integral_error:
        page.line(approximate(totals.integral_error))
    if shown and len(shown) < totals.row_count:
        hint = "Choose others with --rows, or get all with --format csv."
        page.line(f"Showing {len(shown)} of {totals.row_count:,} rows. {hint}", "dim")
    return page.finish()


def _show_check(page: Page, totals: Totals) -> None:
    if not totals.metadata.complete:
        return page.line(f"Completeness is not checked: {totals.metadata.method} does not promise it.", "dim")
    measured = f"largest residual {totals.max_residual:.2g}, tolerance {totals.metadata.tolerance:g}"
    if totals.failures:
        where = f"{totals.failures:,} of {counted(totals.count, 'explanation')}"
        page.verdict(False, f"Completeness FAILED on {where} (rows {listed(totals.failed_rows, 5)}): {measured}.")
    else:
        page.verdict(True, f"Completeness passed on {counted(totals.row_count, 'row')}: {measured}.")
