"""Rows from what a program holds: an array, a data frame, or a mapping of columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.inputs.gaps import is_gap
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.tables.columns import Columns, TableOptions, match_columns
from nexplain_cli.readers.tables.frames import as_array, is_tensor
from nexplain_cli.readers.tables.gap_count import GapCount
from nexplain_cli.readers.tables.levels import LevelReader

NULLS = ("None", "nan", "<NA>", "NaT")  # as str() gives them


def rows_from(
    data: Any, layout: Features, labels: Any = None, notify: Callable[[str], None] = lambda notice: None
) -> tuple[Rows, tuple[str, ...] | None]:
    """The rows, and the feature names that the data brings. A data frame is anything with `columns`."""
    if hasattr(data, "to_dict") and not hasattr(data, "columns"):
        data = data.to_dict()  # one row of a data frame
    names, levels = None, LevelReader(layout, notify)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        keys = list(data if isinstance(data, Mapping) else data.columns)
        columns = match_columns(list(map(str, keys)), len(keys), layout, TableOptions())
        names = columns.names
        for notice in columns.notices:
            notify(notice)
        values = column_values(
            [data[keys[place]] for place in columns.features], layout, names or layout.columns, None, levels
        )
    elif not isinstance(data, Sequence | Real) and not hasattr(data, "__array__"):
        raise InputError(f"takes a path, a data frame or an array, not a value of type {type(data).__name__}.")
    else:
        if isinstance(data, list | tuple) and all(map(is_tensor, data)):
            data = list(map(as_array, data))
        array = np.ma.filled(np.ma.asarray(data, object), math.nan) if layout.categories else _floats(data, "it")
        values = column_values(array.reshape(rows_shape(array.shape, layout)).T, layout, layout.columns, None, levels)
    if not len(values):
        raise InputError("has no rows. Give at least one.")
    if layout.fillable:
        gaps = GapCount(layout, names)
        gaps.add(values)
        for notice in gaps.take_notices():
            notify(notice)
    texts = None if labels is None else label_texts(labels, len(values))
    return Rows(np.arange(len(values)), values, labels=texts), names


def rows_shape(shape: Shape, layout: Features) -> tuple[int, int]:
    """How an array of this shape divides into rows: one alone, or many along its first axis."""
    width = len(layout.columns)
    if len(shape) < 2 and width == 1:
        return math.prod(shape), 1
    is_one_image = len(layout.shape) > 1 or bool(layout.image) or shape[:1] == (1,)
    alone = math.prod(shape) == width and (is_one_image or width in shape)
    if not alone and (len(shape) < 2 or math.prod(shape[1:]) != width):
        found_shape = f"has shape {list(shape)}" if shape else "is a single value"
        raise InputError(f"{found_shape}, but the model takes rows of {width:,} features.")
    found, wanted = (
        [size for size in sizes if size > 1] for sizes in (shape if alone else shape[1:], layout.image or layout.shape)
    )
    if len(found) > 1 and len(wanted) > 1 and found != wanted:
        raise InputError(
            f"has shape {list(shape)}, but the model takes rows of {wanted}. "
            "Put the channels where the model has them, with numpy.moveaxis."
        )
    return 1 if alone else shape[0], width


def as_texts(cells: Any, keep_padding: bool = False, missing: str | None = "") -> Array:
    """A missing value is empty by default, and a whole number that a table holds as a float loses its `.0`."""

    def text(cell: Any) -> str | None:
        if isinstance(cell, bytes):
            cell = _spelt(cell)
        if isinstance(cell, str):
            return cell if keep_padding else cell.strip()
        if str(cell) in NULLS:
            return missing
        return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()

    if hasattr(cells, "cat"):  # pandas' categories of whole numbers would pass through floats, and lose digits
        cells = np.fromiter(cells, object, len(cells))
    return np.asarray(np.frompyfunc(text, 1, 1)(np.atleast_1d(np.asarray(cells, object))))


def group_texts(columns: Columns, cells_at: Callable[[int], Any], count: int) -> Array | None:
    texts = [as_texts(cells_at(place)) for place in columns.groups.values()]
    if any(column.shape != (count,) for column in texts):
        raise InputError("its columns differ in length. Give one group per row.")
    return np.column_stack(texts) if texts else None


def _spelt(cell: bytes) -> str:
    """Older Parquet writers store text as plain bytes. Other bytes, such as a hash, are shown in hexadecimal."""
    text = cell.decode(errors="surrogateescape")
    return text if text.isprintable() else cell.hex()


def label_texts(labels: Any, count: int) -> Array:
    array = np.atleast_1d(np.asarray(labels, object))
    if len(array) != count or array.ndim > 2:
        remedy = "Name their column with --label." if isinstance(labels, str) else "Give one per row."
        raise InputError(f"has {count:,} rows, but its labels have shape {list(array.shape)}. {remedy}")
    return np.frompyfunc(str, 1, 1)(array.reshape(count, -1))


def column_values(
    columns: Any,
    layout: Features,
    names: tuple[str, ...],
    numbers: Array | None = None,
    levels: LevelReader | None = None,
) -> Array:
    """Values of (rows, columns), from a list of columns or their matrix."""
    if isinstance(columns, np.ndarray) and not layout.categories:
        values = np.ascontiguousarray(columns.T, np.float64)
    else:
        levels = levels or LevelReader(layout)
        arrays = [_column(cells, place, layout, names[place], levels, numbers) for place, cells in enumerate(columns)]
        if len({array.shape for array in arrays}) > 1 or arrays[0].ndim > 1:
            raise InputError("its columns differ in length. Give one number per row in each.")
        values = np.column_stack(arrays)
    is_plain = not layout.indices and np.isfinite(np.einsum("ij->", values))  # twice as quick as asking each cell
    if not is_plain and (refused := layout.refused(values)).any():
        row, column = np.argwhere(refused)[0].tolist()
        with located(_cell(row, names[column], numbers)):
            layout.check(column, float(values[row, column]))
    return values


def _cell(row: int, name: str, numbers: Array | None) -> str:
    return f"row {row if numbers is None else numbers[row]}, column {quoted(name)}"


def _column(cells: Any, place: int, layout: Features, name: str, levels: LevelReader, numbers: Array | None) -> Array:
    if place not in layout.categories:
        return np.atleast_1d(_floats(cells, f"column {quoted(name)}"))
    texts, known = as_texts(cells, keep_padding=True, missing=None).ravel().tolist(), {}
    for text in dict.fromkeys(texts):
        try:
            known[text] = levels.code(place, text)
        except InputError as error:
            raise InputError(f"{_cell(texts.index(text), name, numbers)}: {error}") from None
    return np.array([known[text] for text in texts], np.float64)


def _floats(data: Any, subject: str) -> Array:
    try:
        array = np.asarray(data)
        if array.dtype.kind in "cMm":
            raise TypeError(f"its type is {array.dtype}")
        if np.ma.is_masked(data):
            array = np.where(data.mask, math.nan, array)
        if array.dtype.kind in "OU":
            array = np.asarray(np.frompyfunc(_gap_as_nan, 1, 1)(array))
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} does not hold real numbers ({error}). Convert it first.") from None


def _gap_as_nan(cell: Any) -> Any:
    return math.nan if not isinstance(cell, float | int) and is_gap(str(cell)) else cell
