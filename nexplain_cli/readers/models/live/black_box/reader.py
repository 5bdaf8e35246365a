"""Telling from the data whether the function reads a table, texts or images."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, import_extra
from nexplain_cli.media.photographs import SUFFIXES, Preparation, is_deep, is_picture
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.images import with_images
from nexplain_cli.readers.models.live.black_box.call import Call, Task
from nexplain_cli.readers.models.live.black_box.tables import of_table
from nexplain_cli.readers.models.live.black_box.texts import of_texts
from nexplain_cli.readers.models.live.example import Example, columns_of
from nexplain_cli.readers.tables.frames import is_sparse, is_tensor, plain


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
