"""A text for the terminal, with its words coloured. Signs beneath the strong ones say the same without colour."""

from rich.cells import cell_len
from rich.text import Text

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.spans import largest_score, scored_texts
from nexplain_cli.render.tables.page import Page

STEPS = (0.08, 0.2, 0.6)  # the shares of the largest score at which the shades begin
# Oranges and blues, from pale to deep, under black letters, which suits a light and a dark terminal alike.
RAISING, LOWERING = ([f"color(16) on color({n})" for n in shades] for shades in ((223, 215, 208), (153, 117, 39)))
SIGNS = {**dict.fromkeys(RAISING[1:], "+"), **dict.fromkeys(LOWERING[1:], "-")}
INDENT = "  "


def show_words(page: Page, row: Attributions) -> None:
    texts = scored_texts(row)
    largest = largest_score(texts)
    for column, spans in texts.items():
        page.line()
        if len(texts) > 1:
            page.line(f"{page.name(column)}:", "dim")
        text = Text.assemble(*((span.text, _shade(span.score, largest)) for span in spans))
        for line in page.wrapped(text if spans else Text("(an empty text)", "dim"), len(INDENT)):
            page.styled(Text(INDENT) + line)
            if signs := _signs(line):
                page.line(INDENT + signs, "dim")
    page.line()


def _shade(score: float | None, largest: float) -> str:
    if score is None:
        return "dim"
    level = sum(abs(score) >= step * largest for step in STEPS)
    return ["", *(RAISING if score > 0 else LOWERING)][level]


def _signs(line: Text) -> str:
    signs = ""
    for start, end, style in line.spans:
        if sign := SIGNS.get(str(style)):
            signs = signs.ljust(cell_len(line.plain[:start])) + sign * cell_len(line.plain[start:end])
    return signs
