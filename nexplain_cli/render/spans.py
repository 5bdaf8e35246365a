"""A row's texts, cut into the stretches that have a score and those between them."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.explanations import DROP, LEADING_PARTS, OPPOSITE
from nexplain_cli.errors import counted
from nexplain_cli.render.text import Digits, printable, shortened

DROP_HEADING, AGAINST_SCORE = "drop if deleted", "opposite to its score"
MOST_SENTENCES = 15  # of a context that is shown whole
UNREAD_SHOWN = 40  # characters past the last word that the model read


class Span(NamedTuple):
    text: str
    score: float | None


class Drop(NamedTuple):
    text: str
    score: float
    drop: float  # How far the target falls when this part alone is deleted.
    is_opposite: bool


def leading_drops(row: Attributions, index: int = 0) -> list[Drop]:
    """Returns the parts with the largest scores, where their deletion was measured."""
    leading = sorted(row.parts[index], key=lambda part: -abs(part["score"]))[:LEADING_PARTS]
    measured = (part for part in leading if part.get(DROP) is not None)
    return [Drop(printable(part["text"]), part["score"], part[DROP], part[OPPOSITE]) for part in measured]


def drops_in_words(row: Attributions, index: int = 0) -> list[str]:
    """Returns a heading and a phrase for each leading part, or nothing where none was measured."""
    leading = leading_drops(row, index)
    digits = Digits(each.drop for each in leading)
    phrases = [
        f"“{shortened(text, 30)}” {digits.signed(drop)}" + f" ({AGAINST_SCORE})" * is_opposite
        for text, _, drop, is_opposite in leading
    ]
    return [f"{DROP_HEADING.capitalize()}:", *(f"{each}," for each in phrases[:-1]), phrases[-1]] if phrases else []


def whole_texts(row: Attributions, index: int = 0) -> dict[str, list[Span]]:
    """Returns one explanation's texts by column, exactly as they are."""
    columns, parts = row.metadata.schema.columns, row.parts[index]
    return {
        column: list(_spans(text, [part for part in parts if part.get("column", column) == column]))
        for column, text in zip(columns, row.inputs[index], strict=True)
        if column != row.settings.get("answer_column")
    }


def scored_texts(row: Attributions, index: int = 0) -> dict[str, list[Span]]:
    """Returns them printable, and cut short past the last word that the model read."""
    texts = whole_texts(row, index)
    if row.spans is not None:
        last, span = row.metadata.schema.columns[-1], row.spans[index]
        texts[last] = list(_bracketed(texts[last], span["start"], span["end"]))
    if row.metadata.traces_sources:
        return {column: list(_excerpt(spans)) for column, spans in texts.items()}
    for column, spans in texts.items():
        ends_unread = column != row.settings.get("hold") and spans and spans[-1].score is None
        if ends_unread and (rest := spans.pop().text.rstrip()):
            more = f"... ({len(rest) - UNREAD_SHOWN:,} more characters, not read)" if len(rest) > UNREAD_SHOWN else ""
            spans.append(Span(rest[:UNREAD_SHOWN] + more, None))
    return {column: [Span(printable(text), score) for text, score in spans] for column, spans in texts.items()}


def _excerpt(spans: list[Span]) -> Iterator[Span]:
    """Yields a context in one line. Of a long one, only the sentences with the largest scores are left."""
    scored = [span for span in spans if span.score is not None]
    leading = set(sorted(scored, key=lambda span: -abs(span.score or 0))[:LEADING_PARTS])
    for is_kept, run in groupby(scored or spans, lambda span: len(scored) <= MOST_SENTENCES or span in leading):
        for text, score in run if is_kept else [Span(f"[{counted(len(list(run)), 'sentence')}]", None)]:
            yield from (Span(printable(in_one_line(text)), score), Span(" ", None))


def in_one_line(text: str) -> str:
    return " ".join(text.split()) or text


def screening(row: Attributions) -> str | None:
    """Says how a long context was scored, if this is one."""
    if row.scored != "sentence" or (count := len(row.names())) <= row.settings.get("screened_over", count):
        return None
    return (
        f"Each of the {count:,} sentences was tried alone, and those that did most have Shapley values among "
        "themselves. The others share equally what they add. Drops are measured in the whole context."
    )


def _bracketed(spans: list[Span], start: int, end: int) -> Iterator[Span]:
    """Yields the spans with square brackets around the entity or the answer, which ends a span of its own."""
    for text, score in spans:
        head, rest = (f"{text[:end]}]", [text[end:]]) if 0 < end <= len(text) else (text, [])
        head = f"{head[:start]}[{head[start:]}" if 0 <= start < len(text) else head
        yield from (Span(each, score if each else None) for each in (head, *rest))
        start, end = start - len(text), end - len(text)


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
