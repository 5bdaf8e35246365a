"""Texts with their words coloured."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.render.plots.canvas import INK, MUTED, colour_key, figure, score_colours
from nexplain_cli.render.question import explained, overall_question, row_question, title_of, two_classes
from nexplain_cli.render.spans import Span, drops_in_words, largest_score, scored_texts
from nexplain_cli.render.text import number, shortened

MOST_TEXTS = 12
WIDTH, LINE, SIZE, CAPTION_SIZE, PAD, KEY = 600, 24, 12, 9, 2, 60  # points
LONGEST_PIECE = 36  # characters that fit a line, however wide they are
DEEPEST = 0.75  # of the colours; past it, dark letters are hard to read


class Placed(NamedTuple):
    span: Span
    left: float
    width: float
    line: int


def coloured_texts(rows: Attributions, totals: Totals, about: str) -> Figure:
    """Draws the explanations in `rows` on one scale."""
    texts = [scored_texts(rows, n) for n in range(len(rows))]
    largest = max(map(largest_score, texts))
    captions: list[tuple[float, str]] = []
    words: list[tuple[float, Placed, int]] = []
    top = 0.0
    for n, columns in enumerate(texts):
        captions.append((top, _caption(rows.take(slice(n, n + 1)))))
        top += LINE * 0.85
        for column, spans in columns.items():
            named = [Span(f"{shortened(column, 24)}: ", None)] if len(columns) > 1 else []
            placed = list(_set_in_lines([*named, *(spans or [Span("(an empty text)", None)])]))
            words += [(top + each.line * LINE, each, row_question(rows, n).side) for each in placed]
            top += (placed[-1].line + 1) * LINE
        for line in _joined(drops_in_words(rows, n)):
            captions.append((top, line))
            top += LINE * 0.6
        top += LINE * 0.75
    about += f" Showing {len(rows)} of {totals.count:,}." if len(rows) < totals.count else ""
    canvas = figure(WIDTH / 72, (top + KEY) / 72, str(overall_question(totals)), about)
    canvas.set_layout_engine("none")
    axes = canvas.add_axes((0.008, 0, 1, 1), xlim=(0, WIDTH), ylim=(top + KEY, 0))
    axes.set_axis_off()
    for y, caption in captions:
        axes.text(0, y + LINE / 2, caption, color=MUTED, size=CAPTION_SIZE, va="center")
    colours = score_colours(rows.metadata, largest / DEEPEST)
    for y, (span, left, width, _), side in words:
        if span.score is not None:
            (shade,) = colours.to_rgba(np.array([span.score * (side or 1)]))
            axes.add_patch(Rectangle((left, y + 2), width, LINE - 4, color=shade, lw=0))
        axes.text(left + PAD, y + LINE * 0.68, span.text, size=SIZE, color=MUTED if span.score is None else INK)
    key = axes.inset_axes((0, top + 4, 220, 7), transform=axes.transData)
    colour_key(canvas, colours, rows.metadata.score_word, two_classes(rows.metadata), cax=key, orientation="horizontal")
    key.set_xlim(DEEPEST * np.array(colours.get_clim()))
    key.locator_params(axis="x", nbins=4)
    return canvas


def _caption(row: Attributions) -> str:
    title = title_of(row)
    value, base = number(row.values[0]), number(row.bases[0])
    return shortened(f"{title}: {explained(row)} is {value}, with a base of {base}", 130)


def _joined(phrases: list[str]) -> list[str]:
    """Returns the phrases in lines that fit, at the size of a caption."""
    font, lines = FontProperties(size=CAPTION_SIZE), phrases[:1]
    for phrase in phrases[1:]:
        longer = f"{lines[-1]}  {phrase}"
        fits = text_to_path.get_text_width_height_descent(longer, font, False)[0] < WIDTH - SIZE
        lines[-1:] = [longer] if fits else [lines[-1], phrase]
    return lines


def _set_in_lines(spans: list[Span]) -> Iterator[Placed]:
    font, left, line = FontProperties(size=SIZE), 0.0, 0
    for span in spans:
        for piece in re.findall(rf"\s+|\S{{1,{LONGEST_PIECE}}}", span.text):
            if piece.isspace():
                if span.score is not None:  # A sentence is one band, since its words have no scores of their own.
                    yield Placed(Span("", span.score), left - 0.5, SIZE / 5 + 1, line)
                left += SIZE / 5
                continue
            width = text_to_path.get_text_width_height_descent(piece, font, False)[0] + 2 * PAD
            if left + width > WIDTH:
                left, line = 0, line + 1
            yield Placed(Span(piece, span.score), left, width, line)
            left += width
    yield Placed(Span("", None), left, 0, line)
