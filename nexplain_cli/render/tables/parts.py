"""One row's parts for the terminal: its medium's own view, if there is one, and the parts by size."""

from collections.abc import Callable, Mapping
from typing import Any

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.photographs import has_boxes
from nexplain_cli.render.question import explained, row_question
from nexplain_cli.render.tables.page import Page
from nexplain_cli.render.tables.photographs import show_map
from nexplain_cli.render.tables.scores import show_scores
from nexplain_cli.render.tables.waterfall import likeliest
from nexplain_cli.render.tables.words import show_words

VIEWS: dict[str, Callable[[Page, Attributions], None]] = {"text": show_words}  # by medium, of one explanation
MOST_TARGETS = 3


def show_parts(page: Page, row: Attributions, top: int) -> None:
    """Target after target; of many, the most probable."""
    shown = likeliest(row, MOST_TARGETS)
    for one in (shown.take(slice(n, n + 1)) for n in range(len(shown))):
        page.line(f"Explaining {explained(one)}")
        if view := show_map if has_boxes(one) else VIEWS.get(row.metadata.schema.kind):
            view(page, one)
        _show_ranked(page, one, top)
    if len(row) > MOST_TARGETS:
        hint = "Name one with --target, or get all with --format csv."
        page.line(f"Showing {MOST_TARGETS} of {len(row):,} targets. {hint}", "dim")


def _show_ranked(page: Page, row: Attributions, top: int) -> None:
    sums = [("sum", row.scores.sum(axis=1)), *[("base", row.bases)] * (row.method != "grad-cam")]
    sums.append((row_question(row).quantity, row.values))
    show_scores(page, row, top, [row.settings["parts"]], lambda n: [page.start(part_label(row.parts[0][n]), 26)], sums)


def part_label(part: Mapping[str, Any]) -> str:
    if "box" in part:
        return "x {0:g}-{2:g}, y {1:g}-{3:g}".format(*part["box"])
    name = str(part["text"] if "text" in part else part["name"])
    return f"{name} ({part['column']})" if "column" in part else name
