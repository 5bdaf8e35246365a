"""Texts and images with their scores, for the terminal. Signs say the same as the colours."""

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.images import UNSIGNED, PatchMap
from nexplain_cli.render.question import row_question
from nexplain_cli.render.spans import largest_score, scored_texts
from nexplain_cli.render.tables.page import Page, coloured

SHADES = (0.08, 0.2, 0.6)  # the shares of the largest score at which the shades begin
# Oranges and blues, from pale to deep, under black letters, which suits a light and a dark terminal alike.
ORANGES, BLUES = ([f"color(16) on color({n})" for n in shades] for shades in ((223, 215, 208), (153, 117, 39)))
INDENT = "  "
MOST_CELLS = 16  # to a side
# From the lowest scores to the highest, and the shares of the largest at which the next mark begins.
MARKS, STEPS = ("==", "--", " .", "++", "##"), (-0.6, -0.25, 0.25, 0.6)


def show_words(page: Page, row: Attributions) -> None:
    texts = scored_texts(row)
    largest, side = largest_score(texts), row_question(row).side
    raising, lowering = (BLUES, ORANGES) if side < 0 else (ORANGES, BLUES)
    marks = dict.fromkeys(raising[1:], "+") | dict.fromkeys(lowering[1:], "-")
    for column, spans in texts.items():
        page.line()
        if len(texts) > 1:
            page.line(f"{page.name(column)}:", "dim")
        text = Text.assemble(*((span.text, _shade(span.score, largest, side)) for span in spans))
        for line in page.wrapped(text if spans else Text("(an empty text)", "dim"), len(INDENT)):
            page.styled(Text(INDENT) + line)
            if signs := _signs(line, marks):
                page.line(INDENT + signs, "dim")
    page.line()


def _shade(score: float | None, largest: float, side: int) -> str:
    if score is None:
        return "dim"
    level = sum(abs(score) >= step * largest for step in SHADES)
    return ["", *(BLUES if score * side < 0 else ORANGES)][level]


def _signs(line: Text, marks: dict[str, str]) -> str:
    signs = ""
    for start, end, style in line.spans:
        if sign := marks.get(str(style)):
            signs = signs.ljust(cell_len(line.plain[:start])) + sign * cell_len(line.plain[start:end])
    return signs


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
