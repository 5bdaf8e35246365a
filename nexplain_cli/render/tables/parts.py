"""One row's parts for the terminal: its medium's own view, if there is one, and the parts by size."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.photographs import has_boxes
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.photographs import show_map
from nexplain_cli.render.tables.waterfall import SCORE_WORDS, explained, largest_first
from nexplain_cli.render.tables.words import show_words

VIEWS: dict[str, Callable[[Page, Attributions], None]] = {"text": show_words}  # by medium, of one explanation
MOST_TARGETS = 3


def show_parts(page: Page, row: Attributions, top: int) -> None:
    """Target after target; of many, the most probable."""
    likely = np.arange(len(row)) if row.probabilities is None else np.argsort(-row.probabilities, kind="stable")
    for n in sorted(likely[:MOST_TARGETS]):
        one = row.take(slice(n, n + 1))
        page.line(f"Explaining {explained(one)}")
        if view := show_map if has_boxes(one) else VIEWS.get(row.metadata.layout.medium):
            view(page, one)
        _show_ranked(page, one, top)
    if len(row) > MOST_TARGETS:
        hint = "Name one with --target, or get all with --format csv."
        page.line(f"Showing {MOST_TARGETS} of {len(row):,} targets. {hint}", "dim")


def _show_ranked(page: Page, row: Attributions, top: int) -> None:
    parts, kind = row.parts[0], row.settings["parts"]
    scores = row.scores[0, : len(parts)]
    shown, rest = largest_first(abs(scores), top)
    lines = [(page.start(part_label(parts[n]), 26), scores[n], abs(scores[n])) for n in shown]
    if len(rest):
        lines.append((f"{len(rest):,} more (--top all)", scores[rest].sum(), abs(scores[rest]).sum()))
    # Scores that do not add up to the value may be far smaller than it.
    ends, listed = [row.bases[0], row.values[0]], [line[1] for line in lines]
    digits = Digits([*listed, *ends] if row.metadata.complete else [*listed, scores.sum()])
    end_digits = digits if row.metadata.complete else Digits(ends)
    total, largest = abs(scores).sum() or 1, max((abs(line[1]) for line in lines), default=0)
    is_sampled = row.errors is not None and bool(row.errors.any())
    errors = [f"{parts[n]['error']:.2g}" for n in shown] + [""] if is_sampled else []
    side = max(3, min(14, (page.screen.width - 54 - 9 * is_sampled) // 2))
    body: list[list[Cell]] = [
        [name, digits.signed(score), *errors[n : n + 1], f"{size / total:.1%}", page.bar(score, largest, side)]
        for n, (name, score, size) in enumerate(lines)
    ]
    quantity = "|f(x)|^2" if row.metadata.quantity == "label-free" else row.metadata.quantity
    sums = [
        ["sum", digits.signed(scores.sum())],
        *([] if row.method == "grad-cam" else [["base", end_digits.plain(row.bases[0])]]),
        [quantity, end_digits.plain(row.values[0])],
    ]
    headers = [kind, SCORE_WORDS[row.metadata.command], *["std err"][:is_sampled], "share", ""]
    page.table(headers, [body, sums], "b" + "r" * (len(headers) - 2) + "b")


def part_label(part: Mapping[str, Any]) -> str:
    if "box" in part:
        return "x {0:g}-{2:g}, y {1:g}-{3:g}".format(*part["box"])
    name = str(part["text"] if "text" in part else part["name"])
    return f"{name} ({part['column']})" if "column" in part else name
