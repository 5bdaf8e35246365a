"""An answer for the terminal and, under each of its sentences, those of the context that it rests on."""

import math

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.explanations import OPPOSITE, sources
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import option
from nexplain_cli.render.lines import largest_first, singly
from nexplain_cli.render.spans import AGAINST_SCORE, in_one_line, screening
from nexplain_cli.render.tables.explanation import drop_column
from nexplain_cli.render.tables.page import Column, Page, coloured, more
from nexplain_cli.render.text import Digits

LONGEST_QUESTION, LONGEST_SOURCE = 300, 400
SLIGHT = math.log(2)


def show_answer(page: Page, row: Attributions) -> None:
    if row.metadata.traces_sources:  # Otherwise the prompt is shown with its scores.
        page.line(f"Question: {page.name(in_one_line(row.inputs[0, 0]), LONGEST_QUESTION)}")
    page.line(f"Answer: {' '.join(map(in_one_line, row.targets))}", "bold")


def show_sources(page: Page, row: Attributions, top: int) -> None:
    """With a `top` of 0, each sentence has only its sources under it."""
    has_opposite = False
    for one in singly(row):
        value, base, scores = one.values[0], one.bases[0], one.scores[:, : len(one.names())]
        is_deleted = "compared_with" in one.settings
        start = f"and {base:z.2f} without the context" if is_deleted else f"from a base of {base:z.2f}"
        page.line()
        page.line(f'"{in_one_line(one.targets[0])}"', "bold")
        page.line(f"Its {one.metadata.quantity} is {value:z.2f}, {start}.")
        if is_slight := is_deleted and value - base < SLIGHT:
            page.line("It hardly rests on the context, which does not even double its probability.")
        if scores.size and (top or not is_slight or abs(scores).max() > SLIGHT):
            shown = largest_first(scores[0], top)[0] if top else _confirmed(one, scores)
            _show_sentences(page, one, shown, np.setdiff1d(range(scores.size), shown))
            if is_deleted and not is_slight and one.drops is not None and not (one.drops[0] > SLIGHT).any():
                page.line("No one sentence is found to be needed: none, deleted alone, halves its probability.")
            has_opposite |= any(one.parts[0][n].get(OPPOSITE) for n in shown)
    page.line()
    if has_opposite:
        page.line(f"! Deleting this sentence alone has an effect {AGAINST_SCORE}.", "dim")
    if note := screening(row):
        page.line(f"{note} To sample all alike, give {option('samples')}.", "dim")


def _confirmed(one: Attributions, scores: Array) -> Array:
    """Returns the leading sentence, and the other sources that have a real drop or at least half its score."""
    order = largest_first(scores[0], max(1, len(sources(scores))))[0]
    is_kept = scores[0, order] >= min(scores.max(), scores.max() / 2)
    return order[is_kept if one.drops is None else is_kept | (one.drops[0, order] > SLIGHT)]


def _show_sentences(page: Page, one: Attributions, shown: Array, rest: Array) -> None:
    parts, scores = [one.parts[0][n] for n in shown], one.scores[0]
    # Gradients of a sure answer are tiny.
    signed = "{:+z.2f}".format if abs(scores).max() > 0.1 else Digits(scores).signed
    cells = [coloured(signed(score), score) for score in scores[shown]]
    texts = [page.name(in_one_line(part["text"]), LONGEST_SOURCE) for part in parts]
    errors = [f"{part['error']:.2f}" for part in parts] if any(part.get("error") for part in parts) else []
    page.columns(
        Column(one.metadata.score_word, [*cells, signed(scores[rest].sum())] if len(rest) else cells),
        Column("std err", errors) if errors else None,
        drop_column(one, shown, "{:+z.2f}".format),
        Column("no.", map(str, shown + 1)),
        Column("sentence of the context", [*texts, more(len(rest))] if len(rest) else texts, "l"),
    )
