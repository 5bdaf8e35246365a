"""A function of a list of texts, or of pairs. Its one layer reads their characters, so any text can reach it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, option
from nexplain_cli.media.text import TextMedium
from nexplain_cli.readers.models.live.black_box.call import Call, Task
from nexplain_cli.readers.models.live.example import spread

TEXTS = ["A short, plain text.", "It wasn't quite what the Café's 2 owners had hoped for!"]  # for want of any data
TEXTS_TRIED = 8
LEAST_LENGTH = 256
END = -1  # It follows each text's characters.
CODEC = ("utf-32-le", "surrogatepass")


@dataclass(frozen=True, eq=False, kw_only=True)
class CharacterMedium(TextMedium):
    length: int = LEAST_LENGTH
    cuts: Callable[[Any], bool] | None = None  # tells whether the model reads only some of a text or a pair

    def warnings(self, rows: Rows) -> tuple[Diagnostic, ...]:
        cut = np.array([bool(self.cuts and self.cuts(tuple(texts))) for texts in rows.values], bool)
        message = "The text is longer than the model reads, so the rest counts only where deletions bring it in."
        return Diagnostic.about("truncated", message, rows.numbers[cut])

    def sizes(self, rows: Rows) -> Array:
        """Lengths go by powers of four, so that the function gets few and large batches."""
        needed = np.array([len(texts) + sum(map(len, texts)) for texts in rows.values])
        return LEAST_LENGTH * 4 ** np.ceil(np.log2(np.maximum(needed / LEAST_LENGTH, 1)) / 2).astype(int)

    def around(self, inner: Medium) -> Medium:
        assert isinstance(inner, CharacterMedium)
        return replace(self, length=inner.length)

    def unscaled(self, rows: Rows) -> Encoded:
        points = np.zeros((len(rows), self.length))
        for line, texts in zip(points, rows.values, strict=True):
            codes = np.concatenate([np.append(np.frombuffer(text.encode(*CODEC), "<i4"), END) for text in texts])
            line[: len(codes)] = codes
        return Encoded(points, AuxInputs())

    def by_step(self, count: int, width: int) -> Array:
        raise no_vectors()

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return list(map(self.divided, rows.split(1)))


def no_vectors() -> InputError:
    return InputError(f"a black box has no vectors of words to take the mean of. Leave {option('baseline')} out.")


def of_texts(function: Callable[[Any], Any], data: Sequence[str | tuple[str, ...]], task: Task) -> Model:
    some = [data[place] for place in spread(len(data), TEXTS_TRIED)]
    call = Call.tried(function, _decoded, some, len(some), task)
    resize = partial(_at_length, call)
    return call.described(replace(resize(LEAST_LENGTH), resize=resize))


def _at_length(call: Call, length: int) -> Model:
    return Model.of(call.network(length), CharacterMedium(Schema.of_texts(), length=length))


def _decoded(points: Array) -> list[str | tuple[str, ...]]:
    """Returns each row as a text, or as a pair of them."""
    data: list[str | tuple[str, ...]] = []
    for line in points.astype("<i4"):
        ends = np.flatnonzero(line == END)
        texts = [line[start:end].tobytes().decode(*CODEC) for start, end in zip([0, *ends + 1], ends, strict=False)]
        data.append(texts[0] if len(texts) == 1 else tuple(texts))
    return data
