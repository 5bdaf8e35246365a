"""One explanation's features or parts by size, with their bars and their sums."""

from collections.abc import Callable, Sequence

from rich.cells import cell_len

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.digits import Digits
from nexplain_cli.render.question import row_question
from nexplain_cli.render.tables.page import Cell, Page
from nexplain_cli.render.tables.waterfall import SCORE_WORDS, largest_first


def show_scores(
    page: Page,
    row: Attributions,
    top: int,
    columns: Sequence[str],
    labels: Callable[[int], list[str]],
    sums: Sequence[tuple[str, Array]],
) -> None:
    """`labels` gives a score's cells under `columns`, and `sums` are the lines beneath the scores."""
    asked, blanks = row_question(row), [""] * (len(columns) - 1)
    scores = row.scores[0, : len(row.features or row.parts[0])]
    shown, rest = largest_first(abs(scores), top)
    lines = [(labels(n), scores[n], abs(scores[n])) for n in shown]
    if len(rest):
        lines.append(([f"{len(rest):,} more (--top all)", *blanks], scores[rest].sum(), abs(scores[rest]).sum()))
    # Scores that do not add up to the value may be far smaller than it.
    ends, listed = [values[0] for _, values in sums], [line[1] for line in lines]
    digits, end_digits = [Digits([*listed, *ends])] * 2 if row.metadata.complete else [Digits(listed), Digits(ends)]
    total, largest = abs(scores).sum() or 1, max(map(abs, listed), default=0)
    is_sampled = row.errors is not None and row.errors.any()
    errors = [f"{error:.2g}" for error in row.errors[0, shown]] + [""] if row.errors is not None and is_sampled else []
    used = max([14, *(cell_len(line[0][0]) for line in lines)]) + 26 + 12 * len(blanks) + 9 * bool(errors)
    half = max(3, min(14, (page.screen.width - used) // 2 - 1))
    body: list[list[Cell]] = []
    for n, (cells, score, size) in enumerate(lines):
        bar = page.bar(score, largest, half, side=asked.side)
        body.append([*cells, digits.signed(score), *errors[n : n + 1], f"{size / total:.1%}", bar])
    beneath = [[label, *blanks, end_digits.plain(values[0])] for label, values in sums]
    headers = [*columns, SCORE_WORDS[row.metadata.command], *["std err"][: len(errors)], "share"]
    page.table([*headers, page.axis(asked, half)], [body, beneath], "b" + "r" * (len(headers) - 1) + "b")
