"""A function of texts or of images, which the data tells from a function of a table."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, import_extra, option
from nexplain_cli.media.photographs import SUFFIXES, Preparation, is_deep, is_picture
from nexplain_cli.media.table import TableMedium
from nexplain_cli.media.text import TextMedium
from nexplain_cli.readers.models.images import with_images
from nexplain_cli.readers.models.live.black_box.call import Call, Task
from nexplain_cli.readers.models.live.black_box.tables import of_table
from nexplain_cli.readers.models.live.example import Example, columns_of, spread
from nexplain_cli.readers.tables.frames import is_sparse, is_tensor, plain

TEXTS = ["A short, plain text.", "It wasn't quite what the Café's 2 owners had hoped for!"]  # for want of any data
TEXTS_TRIED = 8
LEAST_LENGTH = 256
END = -1  # It follows each text's characters.
CODEC = ("utf-32-le", "surrogatepass")


def black_box(function: Callable[[Any], Any], example: Example, task: Task) -> Model:
    if len(example.text_columns) > 1:
        return of_texts(function, _pairs(example), task)
    cells = _cells(example)
    if cells and all(map(is_picture, cells)):
        return _of_images(function, cells, task)
    if cells and all(isinstance(cell, str | Path) and str(cell).lower().endswith(tuple(SUFFIXES)) for cell in cells):
        raise InputError("a black box of images takes Pillow images, not their paths. Open them first.")
    if texts := [str(cell) for cell in cells if isinstance(cell, str)]:
        return of_texts(function, texts, task)
    return of_table(function, example, task)


def of_example_images(function: Callable[[Any], Any], example: Example, task: Task) -> Model:
    if not (cells := _cells(example)) or not all(map(is_picture, cells)):
        raise InputError("only its processor knows how to prepare an image, so give Pillow images of one size.")
    return _of_images(function, cells, task)


def _cells(example: Example) -> list[Any]:
    """Returns the cells of data that is one column, and none for a table or for one row with a number in it."""
    table, data = example.first("to learn what it takes"), example.in_memory[0]
    if example.text_columns and (columns := columns_of(table)):
        return _column(columns, example.text_columns[0])
    if is_picture(data):
        return [data]
    data = data if is_tensor(data) or is_sparse(data) else plain(data)
    cells = list(data) if isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1 else []
    return [] if any(isinstance(cell, Real) and cell == cell for cell in cells) else cells


def _pairs(example: Example) -> list[tuple[str, ...]]:
    """Returns pairs to try the function on. The table's reader refuses those that are malformed."""
    if columns := columns_of(table := example.first("to learn what it takes")):
        table = zip(*(_column(columns, name) for name in example.text_columns[:2]), strict=False)
    return [tuple(map(str, pair)) for pair in table if np.shape(pair) == (2,)] or [("", "")]


def _column(columns: Mapping[str, Array], name: str) -> list[Any]:
    places = NameIndex(list(columns)).matches(name)
    return list(list(columns.values())[places[0]]) if places else [""]  # The table's reader names what is missing.


def _of_images(function: Callable[[Any], Any], images: Sequence[Any], task: Task) -> Model:
    if len({each.size for each in images}) > 1:
        raise InputError("the images of a black box must have one size. Resize them first.")
    if any(map(is_deep, images)):
        raise InputError("a black box is given images of eight bits, and these have more. Give them as an array.")
    is_grey = all(each.mode in ("1", "L") for each in images)
    shape = (*images[0].size[::-1], 1 if is_grey else 3)
    inputs, some = TableMedium(Schema.numbered(shape)), [each.convert("L" if is_grey else "RGB") for each in images[:2]]
    call = Call.tried(function, partial(_pictures, shape), some, len(some), task)
    return with_images(call.described(Model.of(call.network(math.prod(shape)), inputs)), Preparation(scale=(1.0,)))


def _pictures(shape: Shape, points: Array) -> list[Any]:
    pixels = points.round().clip(0, 255).astype(np.uint8).reshape(-1, *(shape if shape[2] > 1 else shape[:2]))
    return list(map(import_extra("PIL.Image", "images").fromarray, pixels))


class CharacterMedium(TextMedium, kw_only=True):
    """The one layer reads the texts' characters, so any text can reach the function."""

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
