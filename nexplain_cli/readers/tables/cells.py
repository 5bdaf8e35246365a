"""Cells that come with their types, as numbers, levels and texts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.categories import is_gap
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.tables.numbers import TRUTH

NULLS = ("None", "nan", "<NA>", "NaT")  # as str() gives them
NOTICES_PER_COLUMN = 5


class LevelReader:
    """Reads cells as levels, with a notice for those that are spelt otherwise than in the model."""

    def __init__(self, schema: Schema, notify: Callable[[str], None] = lambda notice: None) -> None:
        self._schema, self._notify = schema, notify
        self._noted: dict[int, set[str]] = {}

    def code(self, feature: int, text: str | None) -> float:
        """Returns the index of the cell's level. None is a null, which no level spells."""
        if text is None:
            return self._schema.check(feature, np.nan, "null")
        category, noted = self._schema.categories[feature], self._noted.setdefault(feature, set())
        code = category.code(text, feature in self._schema.fills)
        if code >= 0 and len(noted) < NOTICES_PER_COLUMN and text not in noted and not category.has(text):
            noted.add(text)
            self._notify(
                f"Reading {quoted(text)} in {quoted(self._schema.columns[feature])} as the level "
                f"{quoted(category.levels[int(code)])}. The deployed model may not."
            )
        return code

    def codes(self, feature: int, texts: Sequence[str | None]) -> Array:
        known = {text: self.code(feature, text) for text in dict.fromkeys(texts)}
        return np.array([known[text] for text in texts], np.float64)


def as_texts(cells: Any, keep_padding: bool = False, missing: str | None = "") -> Array:
    """Returns the cells as strings. A null is `missing`, and a whole number that is held as a float loses its `.0`."""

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


def _spelt(cell: bytes) -> str:
    """Decodes text, which older Parquet writers store as bytes. Other bytes, such as a hash, become hexadecimal."""
    text = cell.decode(errors="surrogateescape")
    return text if text.isprintable() else cell.hex()


def column_values(
    columns: Any, schema: Schema, names: Sequence[str], numbers: Array | None, levels: LevelReader
) -> Array:
    """Returns values of shape (rows, columns), from a list of columns or from their matrix."""
    if isinstance(columns, np.ndarray) and not schema.categories:
        values = np.ascontiguousarray(columns.T, np.float64)
    else:
        arrays = [_column(cells, place, schema, names[place], levels, numbers) for place, cells in enumerate(columns)]
        if len({array.shape for array in arrays}) > 1 or arrays[0].ndim > 1:
            raise InputError("its columns differ in length. Give one number per row in each.")
        values = np.column_stack(arrays)
    is_plain = not schema.indices and np.isfinite(np.einsum("ij->", values))  # twice as quick as asking each cell
    if not is_plain and (refused := schema.refused(values)).any():
        row, column = np.argwhere(refused)[0].tolist()
        with located(_cell(row, names[column], numbers)):
            schema.check(column, float(values[row, column]))
    return values


def _cell(row: int, name: str, numbers: Array | None) -> str:
    return f"row {row if numbers is None else numbers[row]}, column {quoted(name)}"


def _column(cells: Any, place: int, schema: Schema, name: str, levels: LevelReader, numbers: Array | None) -> Array:
    if place not in schema.categories:
        try:
            return np.atleast_1d(as_floats(cells, f"column {quoted(name)}"))
        except InputError:
            for row, cell in enumerate(np.atleast_1d(np.asarray(cells, object))):
                if isinstance(cell, str):  # A text that is no number is refused with its row.
                    as_floats(cell, _cell(row, name, numbers))
            raise
    texts, known = as_texts(cells, keep_padding=True, missing=None).ravel().tolist(), {}
    for text in dict.fromkeys(texts):
        try:
            known[text] = levels.code(place, text)
        except InputError as error:
            raise InputError(f"{_cell(texts.index(text), name, numbers)}: {error}") from None
    return np.array([known[text] for text in texts], np.float64)


def as_floats(data: Any, subject: str) -> Array:
    try:
        array = np.asarray(data)
        if array.dtype.kind in "cMm":
            raise TypeError(f"its type is {array.dtype}")
        if np.ma.is_masked(data):
            array = np.where(data.mask, math.nan, array)
        if array.dtype.kind in "OU":
            array = np.asarray(np.frompyfunc(_as_number, 1, 1)(array))
        return array.astype(np.float64, copy=False)
    except InputError as error:
        raise InputError(f"{subject} {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{subject} does not hold real numbers ({error}). Convert it first.") from None


def _as_number(cell: Any) -> Any:
    if isinstance(cell, float | int):
        return cell
    if is_gap(text := str(cell)):
        return math.nan
    try:
        if isinstance(cell, str) and "_" in cell:  # Python would read 2024_01 as a number.
            raise ValueError
        return TRUTH[word] if (word := text.strip().lower()) in TRUTH else float(cell)
    except ValueError:
        raise InputError(f"holds the text {quoted(text)}, but the model reads numbers.") from None


def text_values(columns: Sequence[Any], names: Sequence[str], first: int = 0) -> Array:
    """Returns strings of shape (rows, columns). A null is an empty text, as an empty cell is."""
    cells = [np.atleast_1d(np.asarray(column, object)) for column in columns]
    if len({column.shape for column in cells}) > 1 or cells[0].ndim > 1:
        raise InputError("its columns differ in length. Give one text per row in each.")
    values = np.stack(cells, axis=1)
    for (row, column), cell in np.ndenumerate(values):
        try:
            values[row, column] = _text(cell)
        except InputError as error:
            place = f", column {quoted(names[column])}" if names else ""
            raise InputError(f"row {first + row}{place}: {error}") from None
    return values


def _text(cell: Any) -> str:
    try:
        if isinstance(cell, str | bytes):
            return (cell.encode() if isinstance(cell, str) else cell).decode()
    except UnicodeError:
        raise InputError("holds bytes that are not UTF-8 text. Convert it to UTF-8.") from None
    if str(cell) in NULLS:
        return ""
    raise InputError(f"the model reads text, but found {type(cell).__name__} {quoted(cell)}. Give strings.")
