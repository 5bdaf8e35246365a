"""A function of a list of texts. A word is left out by deleting it."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import NO_PART, Part, Partition, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, option
from nexplain_cli.media.text import TextMedium
from nexplain_cli.readers.models.live.black_box.call import Call
from nexplain_cli.readers.models.live.example import spread

WORD = re.compile(r"\s*(\w+(?:['’]\w+)*|\S)\s*")  # with its spaces, so that the matches make up the text
TEXTS_TRIED = 8
GROWING = threading.Lock()


@dataclass(eq=False)
class Vocabulary:
    """A number for each word met so far. 0 stands where one was deleted."""

    words: list[str] = field(default_factory=lambda: [" "])
    numbers: dict[str, int] = field(default_factory=dict)

    def numbers_of(self, text: str) -> list[int]:
        words = [match[0] for match in WORD.finditer(text)]
        with GROWING:
            for word in words:
                if self.numbers.setdefault(word, len(self.words)) == len(self.words):
                    self.words.append(word)
        return [self.numbers[word] for word in words] or [0]

    def texts(self, points: Array) -> list[str]:
        lines = points.astype(np.intp).tolist()
        texts = ("".join(self.words[number] for number in line) for line in lines)
        return [text if all(line) else " ".join(text.split()) for text, line in zip(texts, lines, strict=True)]


@dataclass(frozen=True, eq=False, kw_only=True)
class WordMedium(TextMedium):
    vocabulary: Vocabulary

    part_kinds = ("word",)

    def sizes(self, rows: Rows) -> Array:
        return np.array([len(numbers) for numbers in self._numbers(rows)])

    def around(self, inner: Medium) -> Medium:
        return self

    def unscaled(self, rows: Rows) -> Encoded:
        return Encoded(np.array(self._numbers(rows), float), AuxInputs())

    def own_baseline(self, name: str, rows: Rows) -> Array:
        return np.zeros_like(self.unscaled(rows).points)

    def by_step(self, count: int, width: int) -> Array:
        raise InputError(f"a black box has no vectors of words to take the mean of. Leave {option('baseline')} out.")

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return list(map(_segmentation, rows.values[:, 0]))

    def parts_of(self, row: Rows) -> tuple[Part, ...]:
        return _segmentation(row.values[0, 0]).parts

    def _numbers(self, rows: Rows) -> list[list[int]]:
        if rows.values.shape[1] > 1:
            raise InputError("a black box takes one text to a row. Join each pair, and split it in the function.")
        return list(map(self.vocabulary.numbers_of, rows.values[:, 0]))


def _segmentation(text: str) -> Segmentation:
    parts = tuple(
        Part(match[1].casefold(), {"text": match[1], "start": match.start(1), "end": match.end(1)})
        for match in WORD.finditer(text)
    )
    return Segmentation(Partition(np.arange(len(parts)) if parts else np.array([NO_PART]), len(parts)), parts)


def of_texts(function: Callable[[Any], Any], texts: list[str], task: str | None) -> Model:
    vocabulary, some = Vocabulary(), [texts[place] for place in spread(len(texts), TEXTS_TRIED)]
    call = Call.tried(function, vocabulary.texts, some, len(some), task)
    resize = partial(_at_length, call, WordMedium(Schema.of_texts(), vocabulary=vocabulary))
    return call.described(replace(resize(1), resize=resize))


def _at_length(call: Call, inputs: Medium, length: int) -> Model:
    return Model.of(call.network(length), inputs)
