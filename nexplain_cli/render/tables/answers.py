"""An answer for the terminal and, under each of its sentences, those of the context that it rests on."""

import math

import numpy as np

from nexplain_cli.core.results.attributions import DROP, OPPOSITE, Attributions, sources
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.lines import SCORE_WORDS, largest_first, singly
from nexplain_cli.render.spans import AGAINST_SCORE, DROP_HEADING, in_one_line, screening
from nexplain_cli.render.tables.page import Cell, Page, coloured, more

LONGEST_QUESTION, LONGEST_SOURCE = 300, 400
SLIGHT = math.log(2)


def show_answer(page: Page, row: Attributions) -> None:
    page.line(f"Question: {page.name(in_one_line(row.inputs[0, 0]), LONGEST_QUESTION)}")
    page.line(f"Answer: {' '.join(map(in_one_line, row.targets))}", "bold")


def show_sources(page: Page, row: Attributions, top: int) -> None:
    has_opposite = False
    for one in singly(row):
        page.line()
        page.line(f'"{in_one_line(one.targets[0])}"', "bold")
        _show_worth(page, one)
        scores = one.scores[:, : len(one.names())]
        shown, rest = largest_first(scores[0], top or max(1, len(sources(scores))))
        _show_leading(page, one, shown, rest)
        has_opposite |= any(one.parts[0][n].get(OPPOSITE) for n in shown)
    page.line()
    if has_opposite:
        page.line(f"! Deleting this sentence alone has an effect {AGAINST_SCORE}.", "dim")
    if note := screening(row):
        page.line(f"{note} To sample all alike, give {option('samples')}.", "dim")


def _show_worth(page: Page, one: Attributions) -> None:
    value, base, quantity = one.values[0], one.bases[0], one.metadata.quantity
    is_deleted = "compared_with" in one.settings
    start = f"and {base:.2f} without the context" if is_deleted else f"from a base of {base:.2f}"
    page.line(f"Its {quantity} is {value:.2f}, {start}.")
    if is_deleted and value - base < SLIGHT:
        page.line("The context does not even double its probability, so it hardly rests on the context.")


def _show_leading(page: Page, one: Attributions, shown: Array, rest: Array) -> None:
    parts, scores = one.parts[0], one.scores[0]
    has_errors = one.errors is not None and one.errors[0, shown].any()
    has_drops = one.drops is not None and not np.isnan(one.drops[0, shown]).all()
    body: list[list[Cell]] = []
    for n in shown:
        part = parts[n]
        drop = "" if part.get(DROP) is None else f"{part[DROP]:+.2f}" + " !"[part[OPPOSITE]]
        numbers = [f"{part.get('error', 0):.2f}"] * int(has_errors) + [drop] * has_drops
        text = page.name(in_one_line(part["text"]), LONGEST_SOURCE)
        body.append([coloured(f"{part['score']:+.2f}", part["score"]), *numbers, str(n + 1), text])
    headers = [SCORE_WORDS[one.metadata.command], *["std err"] * int(has_errors), *[DROP_HEADING] * has_drops]
    if len(rest):
        body.append([f"{scores[rest].sum():+.2f}", *[""] * len(headers), more(len(rest))])
    page.table([*headers, "no.", "sentence of the context"], [body], "r" * (len(headers) + 1) + "l")
