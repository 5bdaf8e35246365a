"""Rows of text, scored by word, by token or by sentence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import NO_PART, Part, Partition, Segmentation
from nexplain_cli.core.words import Span, TextSpan, Token, grouped, is_inside_word, whole_words, words_in
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph

FIRST_CHARACTERS = 100_000
TOKENIZER_SUFFIX = ".tokenizer.json"

# What an input of a model of text holds. A count is one number, and the others have one for each token.
Role = Literal["ids", "mask", "segments", "positions", "end", "count"]


class Tokens(NamedTuple):
    ids: list[int]
    segments: list[int]


class TextMedium(Medium, kw_only=True):
    """Raw rows hold one text, or a pair. Each part has the `start` and the `end` of its characters."""

    parts: str | None = "word"
    sentences_over: int | None = 64  # A row of more words is scored by sentence, unless a kind of part was chosen.
    held: int | None = 0  # This text of a pair has no parts, so that it always stays as it is.

    part_kinds: ClassVar[tuple[str, ...]] = ("word", "sentence")
    shares_parts = False
    deletes = True
    own_baselines: ClassVar[Mapping[str, str]] = {"mask": "mask tokens"}
    default_baseline = "mask"
    example_fields = ("texts", "text_pairs")

    def with_parts(self, kind: str) -> Medium:
        return replace(self, parts=super().with_parts(kind).parts, sentences_over=None)

    def for_ranking(self) -> Medium:
        return replace(self, sentences_over=None)

    def parts_of(self, row: Rows) -> tuple[Part, ...]:
        """Returns the parts of one row, whatever its length."""
        return self.divided(row).parts

    def divided(self, row: Rows) -> Segmentation:
        """Returns the parts of one row, with a partition of its tokens."""
        texts, tokens = row.values[0], self.token_spans(row)
        if row.spans is not None:
            tokens = list(_apart_from(row.spans[0], texts, tokens))
        found = self._divided(texts, tokens, self.parts or "word")
        words = sum(any(map(str.isalnum, part.name)) for part in found.parts)
        if self.sentences_over is not None and words > self.sentences_over:
            sentences = self._divided(texts, tokens, "sentence")
            if len(sentences.parts) > len({part.place.get("column") for part in sentences.parts}):
                return sentences
        return found

    def token_spans(self, row: Rows) -> list[tuple[int | None, Span]]:
        """Returns for each token of one row which text it comes from, if any, and where it lies there."""
        return [(which, span) for which, text in enumerate(row.values[0]) for span in words_in(text)]

    def _divided(self, texts: Array, tokens: list[tuple[int | None, Span]], kind: str) -> Segmentation:
        owners, parts = np.full(len(tokens), NO_PART), list[Part]()
        for which, text in enumerate(texts):
            if len(texts) > 1 and which == self.held:
                continue
            places = [place for place, (source, _) in enumerate(tokens) if source == which]
            numbers, spans = grouped(text, [tokens[place][1] for place in places], kind)
            owners[places[: len(numbers)]] = np.add(numbers, len(parts))
            column = {"column": self.schema.columns[which]} if len(texts) > 1 else {}
            places_in_text = ({"text": text[start:end], "start": start, "end": end, **column} for start, end in spans)
            parts += (Part(place["text"].casefold(), place) for place in places_in_text)
        return Segmentation(Partition(owners, len(parts)), tuple(parts), kind)

    def without(self, row: Rows, absent: Array) -> Rows:
        parts = self.parts_of(row)
        texts = [without_words(row.values[0], self.schema.columns, parts, removed) for removed in absent]
        return Rows(row.numbers.repeat(len(texts)), np.array(texts, object))


class TokenMedium(TextMedium, kw_only=True):
    """Texts go through a tokenizer, and attribution starts at the word vectors."""

    tokenizer: Any  # a `tokenizers.Tokenizer` that cuts at the model's length and does not pad
    tokens: Medium  # of the same model as a table of ids, masks and segments, at one length
    roles: tuple[Role, ...]  # of that table's inputs, in order
    mask_id: int  # or the unknown token's, where there is no mask token
    pad_id: int
    pads_left: bool = False
    mask_values: tuple[float, float] = (1.0, 0.0)  # at a token, and at the padding
    fewest: int = 1  # a shorter text is padded to this many tokens
    empty_id: int | None = None  # stands for a text with no tokens, where the model has no value for that
    bucket: int | None = 1  # lengths are rounded up to a multiple of this; None if the model has a single length
    prompt: str = ""  # put before each row's first text; its tokens are no parts
    position_of_pad: int | None = None  # where, as in RoBERTa, the other tokens count on from it
    end_id: int | None = None  # The role "end" marks the first token of this id, or else of the text's highest.
    has_segments: bool = True  # otherwise both texts of a pair are in segment 0

    part_kinds = ("word", "token", "sentence")
    own_baselines: ClassVar[Mapping[str, str]] = {"mask": "mask tokens", "pad": "padding"}

    @property
    def length(self) -> int:
        """How many tokens the model takes, at this size."""
        counts = self.roles.count("count")
        return (self.tokens.schema.width - counts) // (len(self.roles) - counts)

    @property
    def first_id(self) -> int:
        """The place of the first token's id in a row of `tokens`."""
        return sum(1 if role == "count" else self.length for role in self.roles[: self.roles.index("ids")])

    def cells(self, ids: list[int], segments: list[int], positions: Array) -> Array:
        """Returns one text, padded, as a row of `tokens`."""
        given = {"ids": ids, "mask": self.mask_values[0], "positions": positions}
        given["segments"] = segments if self.has_segments else 0
        if "end" in self.roles:
            given["end"] = np.arange(len(ids)) == ids.index(max(ids) if self.end_id is None else self.end_id)
        padding, cells = {"ids": self.pad_id, "mask": self.mask_values[1]}, []
        for role in self.roles:
            if role == "count":
                cells.append(np.array([max(1.0, len(ids))]))
            else:
                cells.append(np.full(self.length, padding.get(role, 0), float))
                cells[-1][self._span(len(ids))] = given[role]
        return np.concatenate(cells)

    def sizes(self, rows: Rows) -> Array | None:
        if self.bucket is None:
            return None
        lengths = np.array([max(self.fewest, len(tokens.ids)) for tokens in self._tokens(rows)])
        return np.minimum(-(-lengths // self.bucket) * self.bucket, self.tokenizer.truncation["max_length"])

    def around(self, inner: Medium) -> Medium:
        return replace(self, tokens=inner)

    @property
    def graph(self) -> Graph | None:
        return self.tokens.preprocessing

    def with_graph(self, graph: Graph) -> Medium:
        return replace(self, tokens=self.tokens.with_graph(graph))

    @property
    def row_cost(self) -> int:
        return self.tokens.row_cost

    def unscaled(self, rows: Rows) -> Encoded:
        return self._embedded(rows, None)

    def encode_steps(self, ids: Sequence[int], start: int) -> Encoded:
        """Returns each token as a row of the model for one token, at the positions from `start` on."""
        table = np.array([self.cells([each], [0], np.array([n])) for n, each in enumerate(ids, start)])
        return replace(self.tokens, dtype=self.dtype).encode(Rows(np.arange(len(ids)), table))

    def own_baseline(self, name: str, rows: Rows) -> Array:
        return self._embedded(rows, self.mask_id if name == "mask" else self.pad_id).points

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return [self._placed(self.divided(row)) for row in rows.split(1)]

    def token_spans(self, row: Rows) -> list[tuple[int | None, Span]]:
        (encoding,), tokens = self._encodings(row), []
        for text, word, (start, end) in zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True):
            skip = 0 if text else len(self.prompt)
            is_fixed = word is None or (skip and end <= skip)
            tokens.append((None if is_fixed else text, (max(0, start - skip), end - skip)))
        return tokens

    def without(self, row: Rows, absent: Array) -> Rows:
        """The copies keep their texts, and differ in their `tokens`. So no word is spelt anew, and none slides in."""
        whole, kept = np.array(self._tokens(row)[0], int), self._kept(row, absent)
        tokens = np.fromiter((Tokens(*whole[:, own].tolist()) for own in kept), object, len(kept))
        copies = replace(row.take(np.zeros(len(kept), int)), tokens=tokens)
        if row.spans is None:
            return copies
        span, places = row.spans[0], kept.cumsum(axis=1) - 1 - self.pads_left * kept.sum(axis=1, keepdims=True)
        moved = (span._replace(first=first, last=last) for first, last in places[:, [span.first, span.last]].tolist())
        return replace(copies, spans=np.fromiter(moved, object))

    def _kept(self, row: Rows, absent: Array) -> Array:
        """Returns which tokens stay, as (coalitions, tokens). The added column stands for those of no part."""
        return ~np.pad(absent, ((0, 0), (0, 1)))[:, self.divided(row).partition.owners]

    def last_tokens(self, row: Rows) -> list[Token]:
        """Words are as transformers' pipeline has them: by WordPiece's marks, or else between spaces."""
        (encoding,), text, model = self._encodings(row), row.values[0, -1], self.tokenizer.model
        prefix, names, found = getattr(model, "continuing_subword_prefix", None), encoding.tokens, []
        for place, (which, (start, end)) in enumerate(self.token_spans(row)):
            if which == row.values.shape[1] - 1:
                token, is_joined = names[place], start > 0 and " " not in text[start - 1 : start + 1]
                continues = token.startswith(prefix) if prefix else is_joined and token not in ("<unk>", "[UNK]")
                found.append(Token(place - self.pads_left * len(encoding), start, end, continues))
        return found

    def knows(self, name: str) -> bool:
        unknown = [getattr(self.tokenizer.model, "unk_token", None)]
        spellings = (self.tokenizer.encode(each, add_special_tokens=False) for each in (name, name.title()))
        return any(each.tokens != unknown for each in spellings)

    def description(self) -> dict[str, Any]:
        tokenizer = self.tokenizer
        text = {
            "tokenizer": type(tokenizer.model).__name__,
            "vocabulary": tokenizer.get_vocab_size(),
            "max_tokens": tokenizer.truncation["max_length"],
            "mask_token": tokenizer.id_to_token(self.mask_id),
            "pad_token": tokenizer.id_to_token(self.pad_id),
        }
        return {"text": text}

    def attachments(self) -> dict[str, bytes]:
        """The tokenizer gets back the padding that was taken out of it."""
        copy = deepcopy(self.tokenizer)
        side, token = "left" if self.pads_left else "right", copy.id_to_token(self.pad_id) or "[PAD]"
        copy.enable_padding(direction=side, pad_id=self.pad_id, pad_token=token)
        return {TOKENIZER_SUFFIX: copy.to_str().encode()}

    def warnings(self, rows: Rows) -> tuple[Diagnostic, ...]:
        cut = np.array([bool(encoding.overflowing) for encoding in self._encodings(rows)])
        most, side = self.tokenizer.truncation["max_length"], "start" if self._cuts_start else "end"
        message = f"The text is longer than the model's {most:,} tokens, so its {side} is not read and gets no score."
        return Diagnostic.about("truncated", message, rows.numbers[cut])

    @property
    def _cuts_start(self) -> bool:
        return self.tokenizer.truncation["direction"] == "left"

    def _encodings(self, rows: Rows) -> list[Any]:
        texts = ((self.prompt + first, *others) for first, *others in rows.values.tolist())
        return [self.tokenizer.encode(*map(self._start_of, each)) for each in texts]

    def _start_of(self, text: str) -> str:
        """Returns enough to fill the model twice over. The tokenizer would read a whole book, and only then cut it."""
        end = len(text) if self._cuts_start else FIRST_CHARACTERS
        while end < len(text) and len(self.tokenizer.encode(text[:end]).overflowing) < 2:
            end *= 4
        return text[:end]

    def _tokens(self, rows: Rows) -> Sequence[Tokens]:
        if rows.tokens is not None:
            return rows.tokens.tolist()
        return [Tokens(encoding.ids, encoding.type_ids) for encoding in self._encodings(rows)]

    def _positions(self, ids: list[int]) -> Array:
        if self.position_of_pad is None:
            return np.arange(len(ids))
        counts = np.not_equal(ids, self.position_of_pad)
        return counts.cumsum() * counts + self.position_of_pad

    def _embedded(self, rows: Rows, word_id: int | None) -> Encoded:
        """Returns the encoded rows, with every token of a part replaced by `word_id` if that is given."""
        table = []
        for row, (ids, segments) in zip(rows.split(1), self._tokens(rows), strict=True):
            positions = self._positions(ids)
            if word_id is not None:
                ids = np.where(self.divided(row).partition.owners == NO_PART, ids, word_id).tolist()
            if not ids and self.empty_id is not None:
                table.append(self.cells([self.empty_id], [0], np.zeros(1)))
            else:
                table.append(self.cells(ids, segments, positions))
        return replace(self.tokens, dtype=self.dtype).encode(Rows(rows.numbers, np.array(table)))

    def _span(self, count: int) -> slice:
        return slice(self.length - count, None) if self.pads_left else slice(count)

    def _placed(self, divided: Segmentation) -> Segmentation:
        """Returns the same parts, with a partition of the network's inputs."""
        by_token, owners = np.full(self.length, NO_PART), divided.partition.owners
        by_token[self._span(len(owners))] = owners
        by_input = by_token[self.tokens.schema.input_columns - self.first_id]
        return divided._replace(partition=Partition(by_input, len(divided.parts)))


def _apart_from(
    span: TextSpan, texts: Array, tokens: list[tuple[int | None, Span]]
) -> Iterator[tuple[int | None, Span]]:
    """Yields the tokens, with those of the span and of any word that it cuts as belonging to no text."""
    own = range(span.first % len(tokens), span.last % len(tokens) + 1)
    start, end = whole_words(texts[-1], span.start, span.end)
    for place, (text, at) in enumerate(tokens):
        overlaps = text == len(texts) - 1 and at[0] < end and at[1] > start
        yield None if overlaps or place in own else text, at


def without_words(texts: Iterable[str], columns: Sequence[str], parts: Sequence[Part], removed: Array) -> list[str]:
    """Returns the texts without the removed parts and the space before each."""
    shorter = []
    for text, column in zip(texts, columns, strict=True):
        kept, done, after_gap = "", 0, False
        for part, is_removed in zip(parts, removed.tolist(), strict=True):
            if part.place.get("column", column) != column or part.place["end"] <= done:
                continue
            piece, done = text[done : part.place["end"]], part.place["end"]
            if not is_removed:
                would_join = after_gap and is_inside_word(kept + piece, len(kept))
                kept += piece.lstrip() if after_gap and not kept else " " * would_join + piece
            after_gap = is_removed
        shorter.append(kept + text[done:])
    return shorter
