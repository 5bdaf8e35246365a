"""Rows of text, scored by word or by token."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import NO_PART, Part, Partition, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph

FIRST_CHARACTERS = 100_000
TOKENIZER_SUFFIX = ".tokenizer.json"

# What an input of a model of text holds. A count is one number, and the others have one for each token.
Role = Literal["ids", "mask", "segments", "positions", "count"]


@dataclass(frozen=True, eq=False, kw_only=True)
class TextMedium(Medium):
    """Raw rows hold one text, or a pair. Each part has the `start` and the `end` of its characters."""

    parts: str | None = "word"

    shares_parts = False
    deletes = True
    own_baselines: ClassVar[Mapping[str, str]] = {"mask": "mask tokens"}
    default_baseline = "mask"
    example_fields = ("texts", "text_pairs")

    @abstractmethod
    def parts_of(self, row: Rows) -> tuple[Part, ...]:
        """Returns the parts of one row, whatever its length."""

    def without(self, row: Rows, absent: Array) -> Rows:
        parts = self.parts_of(row)
        texts = [without_words(row.values[0], self.schema.columns, parts, removed) for removed in absent]
        return Rows(row.numbers.repeat(len(texts)), np.array(texts, object))


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenMedium(TextMedium):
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
    has_segments: bool = True  # otherwise both texts of a pair are in segment 0

    part_kinds = ("word", "token")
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
        lengths = np.array([max(self.fewest, len(encoding)) for encoding in self._encodings(rows)])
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

    def own_baseline(self, name: str, rows: Rows) -> Array:
        return self._embedded(rows, self.mask_id if name == "mask" else self.pad_id).points

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return list(map(self._segmentation, rows.values, self._encodings(rows)))

    def parts_of(self, row: Rows) -> tuple[Part, ...]:
        return self._parts(row.values[0], self._encodings(row)[0])[1]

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

    def _words(self, encoding: Any) -> list[tuple[int, int | None, int, int]]:
        """Returns for each token its text, its word if it has one, and its start and end in that text."""
        tokens = []
        for text, word, (start, end) in zip(encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True):
            skip = 0 if text else len(self.prompt)
            tokens.append((text, None if skip and end <= skip else word, max(0, start - skip), end - skip))
        return tokens

    def _positions(self, ids: list[int]) -> Array:
        if self.position_of_pad is None:
            return np.arange(len(ids))
        counts = np.not_equal(ids, self.position_of_pad)
        return counts.cumsum() * counts + self.position_of_pad

    def _embedded(self, rows: Rows, word_id: int | None) -> Encoded:
        """Returns the encoded rows, with every token of a word replaced by `word_id` if that is given."""
        table = []
        for encoding in self._encodings(rows):
            words = zip(encoding.ids, self._words(encoding), strict=True)
            ids = [own if word_id is None or word is None else word_id for own, (_, word, _, _) in words]
            if not ids and self.empty_id is not None:
                table.append(self.cells([self.empty_id], [0], np.zeros(1)))
            else:
                table.append(self.cells(ids, encoding.type_ids, self._positions(encoding.ids)))
        return replace(self.tokens, dtype=self.dtype).encode(Rows(rows.numbers, np.array(table)))

    def _span(self, count: int) -> slice:
        return slice(self.length - count, None) if self.pads_left else slice(count)

    def _segmentation(self, texts: Array, encoding: Any) -> Segmentation:
        owners, parts = self._parts(texts, encoding)
        by_token = np.full(self.length, NO_PART)
        by_token[self._span(len(encoding))] = owners
        return Segmentation(Partition(by_token[self.tokens.schema.input_columns - self.first_id], len(parts)), parts)

    def _parts(self, texts: Array, encoding: Any) -> tuple[list[int], tuple[Part, ...]]:
        """Returns the number of each token's part, and the parts."""
        spans: dict[tuple[int, int], tuple[int, int, int]] = {}  # by text and word: its number, start and end
        owners = []
        for token, (text, word, start, end) in enumerate(self._words(encoding)):
            if word is not None:
                key = text, word if self.parts == "word" else token
                number, first, last = spans.get(key, (len(spans), start, end))
                spans[key] = number, min(first, start), max(last, end)
            owners.append(NO_PART if word is None else number)
        return owners, tuple(self._part(texts, text, start, end) for (text, _), (_, start, end) in spans.items())

    def _part(self, texts: Array, which: int, start: int, end: int) -> Part:
        text = texts[which][start:end]
        if text.strip():  # some tokenizers count the space before a word as its own
            start, text = end - len(text.lstrip()), text.lstrip()
        column = {"column": self.schema.columns[which]} if len(texts) > 1 else {}
        return Part(text.casefold(), {"text": text, "start": start, "end": end, **column})


def without_words(texts: Iterable[str], columns: Sequence[str], parts: Sequence[Part], removed: Array) -> list[str]:
    """Returns the texts without the removed parts and the space before each. What the model never read goes too."""
    shorter = []
    for text, column in zip(texts, columns, strict=True):
        kept, done, after_gap = "", 0, False
        for part, is_removed in zip(parts, removed.tolist(), strict=True):
            if part.place.get("column", column) != column or part.place["end"] <= done:
                continue
            piece, done = text[done : part.place["end"]], part.place["end"]
            if not is_removed:
                would_join = after_gap and kept[-1:].isalnum() and piece[0].isalnum()
                kept += piece.lstrip() if after_gap and not kept else " " * would_join + piece
            after_gap = is_removed
        shorter.append(kept)
    return shorter
