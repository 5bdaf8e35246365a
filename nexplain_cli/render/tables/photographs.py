"""An image's scores as a coarse map in the terminal, and its likeliest classes."""

from collections.abc import Sequence

import numpy as np
from rich.text import Text

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.render.digits import Digits, row_title
from nexplain_cli.render.photographs import UNSIGNED, PatchMap
from nexplain_cli.render.question import row_question
from nexplain_cli.render.tables.page import Cell, Page, coloured

MOST_CELLS = 16  # to a side
CLASSES_SHOWN = 5
# From the lowest scores to the highest, and the shares of the largest at which the next mark begins.
MARKS, STEPS = ("==", "--", " .", "++", "##"), (-0.6, -0.25, 0.25, 0.6)


def show_map(page: Page, row: Attributions) -> None:
    patches, asked = PatchMap.of(row), row_question(row)
    cells = patches.coarse(MOST_CELLS)
    shares = cells / (abs(cells).max() or 1)
    page.line()
    for line in shares:
        marks = (coloured(MARKS[n], (n - len(MARKS) // 2) * asked.side) for n in np.searchsorted(STEPS, line))
        page.styled(Text.assemble("  ", *marks))
    low, high = [f"speak for {page.name(end)}" for end in asked.ends] or ["lower it", "raise it"]
    lowering = "" if row.method in UNSIGNED else f", == and -- {low}"
    place = f"x {patches.lefts[0]}-{patches.lefts[-1]}, y {patches.tops[0]}-{patches.tops[-1]}"
    page.line(f"  {place}: ## and ++ {high if asked.side else 'matter most'}{lowering}.", "dim")
    page.line()


def show_likeliest(page: Page, blocks: Sequence[Predictions], most_rows: int) -> int:
    """Gives the number of rows shown."""
    rows = [(block, n) for block in blocks for n in range(len(block.outputs))][:most_rows]
    for block, n in rows:
        assert block.probabilities is not None
        likeliest = np.argsort(-block.probabilities[n], kind="stable")[:CLASSES_SHOWN]
        digits = Digits(block.outputs[n, likeliest])
        body: list[list[Cell]] = [
            [page.start(block.names[k], 40), f"{block.probabilities[n, k]:.4f}", digits.plain(block.outputs[n, k])]
            for k in likeliest
        ]
        page.line()
        page.line(row_title(block.rows.numbers[n], None if block.rows.ids is None else block.rows.ids[n]), "bold")
        page.table(["class", "probability", "output"], [body], "brr")
    return len(rows)
