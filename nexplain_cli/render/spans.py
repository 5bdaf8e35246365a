"""A row's texts, cut into the stretches that have a score and those between them."""

from collections.abc import Iterator
from typing import NamedTuple

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.render.text import printable

UNREAD_SHOWN = 40  # characters past the last word that the model read


class Span(NamedTuple):
    text: str
    score: float | None


def whole_texts(row: Attributions, index: int = 0) -> dict[str, list[Span]]:
    """Returns one explanation's texts by column, exactly as they are."""
    columns, parts = row.metadata.schema.columns, row.parts[index]
    return {
        column: list(_spans(text, [part for part in parts if part.get("column", column) == column]))
        for column, text in zip(columns, row.inputs[index], strict=True)
    }


def scored_texts(row: Attributions, index: int = 0) -> dict[str, list[Span]]:
    """Returns them printable, and cut short past the last word that the model read."""
    texts = whole_texts(row, index)
    for spans in texts.values():
        if spans and spans[-1].score is None and (rest := spans.pop().text.rstrip()):
            more = f"... ({len(rest) - UNREAD_SHOWN:,} more characters, not read)" if len(rest) > UNREAD_SHOWN else ""
            spans.append(Span(rest[:UNREAD_SHOWN] + more, None))
    return {column: [Span(printable(text), score) for text, score in spans] for column, spans in texts.items()}


def largest_score(texts: dict[str, list[Span]]) -> float:
    return max((abs(span.score or 0) for spans in texts.values() for span in spans), default=0) or 1


def _spans(text: str, parts: list[dict[str, int]]) -> Iterator[Span]:
    merged: list[tuple[int, int, float]] = []
    for part in parts:
        start, end, score = part["start"], part["end"], float(part["score"])
        if merged and start < merged[-1][1]:  # the tokens of one character's bytes
            first, last, earlier = merged.pop()
            start, end, score = first, max(last, end), earlier + score
        merged.append((start, end, score))
    done = 0
    for start, end, score in merged:
        if start > done:
            yield Span(text[done:start], None)
        yield Span(text[start : (done := end)], score)
    if text[done:]:
        yield Span(text[done:], None)
