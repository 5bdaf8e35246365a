"""Rows for a model of text, from a Parquet file or from what a program holds, and what all its readers share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, quoted, suggestion
from nexplain_cli.readers.tables.columns import Columns, TableOptions, match_columns
from nexplain_cli.readers.tables.in_memory import NULLS, as_texts, label_texts
from nexplain_cli.readers.tables.memory import MemoryTable
from nexplain_cli.readers.tables.parquet import ParquetTable

TEXTS_AT_ONCE = 1024


def text_columns(header: Sequence[str], layout: Features, options: TableOptions) -> Columns:
    index = NameIndex([name.strip() for name in header])
    if missing := [name for name in layout.columns if not index.matches(name)]:
        what, each = ("images", "their paths") if layout.medium == "image" else ("text", "texts")
        raise InputError(
            f"the model reads {what}, and there is no column {quoted(missing[0])}.{suggestion(missing[0], header)} "
            f"Name the column of {each} with --{layout.medium}-column; the columns are: {listed(header, 12)}."
        )
    columns = match_columns(header, len(header), layout, options)
    return replace(columns, found=columns.found | set(options.texts))


def bare_columns(layout: Features) -> Columns:
    """Of texts that come without a table around them."""
    return Columns(list(range(len(layout.columns))), None, [], None, [], frozenset())


def text_values(columns: Sequence[Any], names: Sequence[str], first: int = 0) -> Array:
    """(rows, columns) of strings. A null is an empty text, as an empty cell is."""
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


class TextsInMemory(MemoryTable):
    """A text, a list of texts or of pairs, a data frame, or a mapping of columns."""

    def _read(self, data: Any, labels: Any, options: TableOptions) -> Rows:
        ids = None
        if isinstance(data, Mapping) or hasattr(data, "columns"):
            keys = list(data if isinstance(data, Mapping) else data.columns)
            self.columns = columns = text_columns(list(map(str, keys)), self._layout, options)
            values = text_values([data[keys[place]] for place in columns.features], self._layout.columns)
            ids = None if columns.id is None else as_texts(data[keys[columns.id]])
            if labels is None and columns.labels:
                labels = np.column_stack([as_texts(data[keys[place]]) for place in columns.labels])
        else:
            self.columns, values = bare_columns(self._layout), self._listed(data)
        if not len(values):
            raise InputError("has no rows. Give at least one text.")
        if ids is not None and len(ids) != len(values):
            raise InputError("its columns differ in length. Give one id per row.")
        return Rows(np.arange(len(values)), values, ids, None if labels is None else label_texts(labels, len(values)))

    def _listed(self, data: Any) -> Array:
        array = np.atleast_1d(np.asarray(list(data) if isinstance(data, Iterator) else data, object))
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim > 2 or not array.shape[1]:
            raise InputError(f"has shape {list(array.shape)}, but the model reads text. Give a list of strings.")
        values = text_values(list(array.T), ())
        if values.shape[1] != len(self._layout.columns):
            raise InputError(
                f"has {values.shape[1]} to a row, but the texts of a row are: {listed(self._layout.columns)}. "
                "Pairs need --text-column, with two names, and two texts in every row."
            )
        return values


class ParquetTexts(ParquetTable):
    def _match_columns(self, header: list[str], options: TableOptions) -> None:
        columns = text_columns(header, self._layout, options)
        super()._match_columns(header, options)
        self.columns = columns

    @property
    def _batch_size(self) -> int:
        return TEXTS_AT_ONCE

    def _column_values(self, columns: Sequence[Array] | Array, numbers: Array) -> Array:
        return text_values(list(columns), self._layout.columns, int(numbers[0]))

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        return self._read_blocks()
