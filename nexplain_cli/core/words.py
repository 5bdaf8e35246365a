"""Where words and sentences begin in any script, and which tokens make up each."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

Span = tuple[int, int]  # The start and the end of some characters.

_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=Complex_Context}]"
_RUN = rf"(?:(?!{_UNSPACED})(?=[\p{{L}}\p{{N}}\xad])\X)+"  # \X is a character with its marks, or an emoji sequence.
WORD = rf"{_RUN}|(?=\S)\X"  # In a script without spaces, a word may begin at any character.
WORD_OR_CONTRACTION = rf"{_RUN}(?:['’_]{_RUN})*|(?=\S)\X"
_LETTER = rf"(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}]"
INSIDE_WORD = rf"(?<={_LETTER}){_LETTER}|(?<=\S)\p{{M}}"
MARKS = r"\p{Grapheme_Cluster_Break=Extend}*"

_CLOSER = r"""["'\p{Close_Punctuation}\p{Final_Punctuation}]"""
_TITLE = r"\b(?:(?i:mrs?|ms|dr|prof|st|mt|jr|sr|vs|cf|fig|e\.g|i\.e)|(?!I)\p{Lu})|^\d{1,3}"
SENTENCE_END = rf"""(?mx)
    (?![.!?])\p{{Sentence_Terminal}} (?:\p{{Sentence_Terminal}}|{_CLOSER})*  # Other scripts' stops need no space.
    | (?<![.!?…]) (?!\.(?<=(?:{_TITLE})\.))  # A title, an initial or a list's number goes on.
      [.!?…]++ {_CLOSER}*+ (?=[\s<])
      (?!(?<=\.\p{{L}}\.|\betc\.|\.\.|…|{_CLOSER}) \s+\p{{Ll}})  # So do these, before a small letter.
    | \n (?![ \t]*\p{{Ll}})
      (?!(?<=.{{60}}[\p{{Ll}},]\r?\n) [ \t]* (?!\d{{1,3}}[.)]\s) [\p{{L}}\p{{N}}])  # A long line was only wrapped.
"""


class Token(NamedTuple):
    place: int  # Among the network's positions. It counts from the end, below zero, where padding comes first.
    start: int
    end: int
    continues_word: bool


class TextSpan(NamedTuple):
    """An entity or an extracted answer, within a row's last text."""

    text: str
    start: int
    end: int
    first: int  # These two are the places of its tokens.
    last: int
    name: str
    unit: int  # The class of its first token.
    probability: float

    @property
    def place(self) -> dict[str, Any]:
        return {"text": self.text, "start": self.start, "end": self.end}


@cache
def _compiled(pattern: str) -> Any:
    import regex  # A command on a table starts sooner without it.

    return regex.compile(pattern)


def words_in(text: str) -> list[Span]:
    """Returns the words of a text that has no tokenizer. A contraction is one word."""
    return [match.span() for match in _compiled(WORD_OR_CONTRACTION).finditer(text)]


def is_inside_word(text: str, place: int) -> bool:
    return bool(_compiled(INSIDE_WORD).match(text, place))


def whole_words(text: str, start: int, end: int) -> Span:
    """Returns the span with the rest of any word that it cuts."""
    while is_inside_word(text, start):
        start -= 1
    while is_inside_word(text, end):
        end += 1
    return start, end


def grouped(text: str, tokens: Sequence[Span], kind: str) -> tuple[list[int], list[Span]]:
    """Returns the number of each token's word or sentence, and their spans. No token is ever divided.

    A token of spaces alone joins the next part, or else the last. Where all are spaces, there are no parts.
    """
    bare = [trimmed(text, *token) for token in tokens]
    if kind == "token":
        return list(range(len(tokens))), [
            own if own[0] < own[1] else token for own, token in zip(bare, tokens, strict=True)
        ]
    read = (tokens[0][0], max(end for _, end in tokens)) if tokens else (0, 0)
    if kind == "word":
        starts = [match.start() for match in _compiled(WORD).finditer(text, *read)]
    else:
        starts = [match.end() for match in _compiled(SENTENCE_END).finditer(text, *read)]
    owners: list[int] = []
    parts: list[Span] = []
    for place, (start, end) in enumerate(bare):
        if start < end:
            if parts and bisect_right(starts, start) <= bisect_right(starts, parts[-1][1] - 1):
                start, earlier = parts.pop()
                end = max(end, earlier)
            # A tokenizer that strips accents leaves the last ones out of its spans.
            parts.append((start, _compiled(MARKS).match(text, end).end()))
            owners += [len(parts) - 1] * (place + 1 - len(owners))
    return owners + owners[-1:] * (len(tokens) - len(owners)), parts


def trimmed(text: str, start: int, end: int) -> Span:
    """Some tokenizers count the spaces beside a word as its own."""
    start = end - len(own := text[start:end].lstrip())
    return start, start + len(own.rstrip())
