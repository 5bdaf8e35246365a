"""Rows from what a program holds: an array, a list of texts, a data frame, or a mapping of columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, listed, option
from nexplain_cli.readers.tables.cells import as_floats, as_texts, column_values, text_values
from nexplain_cli.readers.tables.columns import TableOptions, bare_columns, match_columns
from nexplain_cli.readers.tables.frames import as_array, index_of, is_tensor
from nexplain_cli.readers.tables.table import Table


class MemoryTable(Table):
    """Holds all its rows in one block. A data frame is anything with `columns`."""

    may_have_footer = False

    def __init__(self, name: str, data: Any, labels: Any, schema: Schema, options: TableOptions) -> None:
        super().__init__(name, schema)
        if hasattr(data, "to_dict") and not hasattr(data, "columns") and schema.numeric:
            # A series is one row of a data frame, unless it is the one variable that is cut into windows.
            data = data.to_frame() if options.looks_ahead and len(schema.columns) == 1 else data.to_dict()
        if isinstance(data, Mapping) or hasattr(data, "columns"):
            keys = list(data if isinstance(data, Mapping) else data.columns)
            self.columns = match_columns(list(map(str, keys)), len(keys), schema, options)
            values = self._from_columns([data[keys[place]] for place in self.columns.features])
        else:
            self.columns = bare_columns(schema)
            values = self._from_rows(data)
        if not len(values):
            raise InputError("has no rows. Give at least one.")
        self.rows = self.columns.rows(np.arange(len(values)), values, lambda place: as_texts(data[keys[place]]))
        dates = index_of(data, is_one_row=True) if options.finds_time and options.id is None else None
        if dates is not None and dates.dtype.kind == "M":
            self.rows, self.columns = replace(self.rows, ids=as_texts(dates)), replace(self.columns, id=None)
        if labels is not None:
            self._take_labels(labels)

    def _from_columns(self, columns: Any) -> Array:
        if not self._schema.numeric:
            return text_values(columns, self._schema.columns)
        return column_values(columns, self._schema, self.columns.names or self._schema.columns, None, self._levels)

    def _from_rows(self, data: Any) -> Array:
        if not self._schema.numeric:
            return self._from_texts(data)
        if not isinstance(data, Sequence | Real) and not hasattr(data, "__array__"):
            raise InputError(f"takes a path, a data frame or an array, not a value of type {type(data).__name__}.")
        if isinstance(data, list | tuple) and all(map(is_tensor, data)):
            data = list(map(as_array, data))
        has_levels = bool(self._schema.categories)
        array = np.ma.filled(np.ma.asarray(data, object), math.nan) if has_levels else as_floats(data, "it")
        return self._from_columns(array.reshape(rows_shape(array.shape, self._schema)).T)

    def _from_texts(self, data: Any) -> Array:
        array = np.atleast_1d(np.asarray(list(data) if isinstance(data, Iterator) else data, object))
        array = array[:, None] if array.ndim == 1 else array
        if array.ndim > 2 or not array.shape[1]:
            raise InputError(f"has shape {list(array.shape)}, but the model reads text. Give a list of strings.")
        values = text_values(list(array.T), ())
        if values.shape[1] != len(self._schema.columns):
            raise InputError(
                f"has {values.shape[1]} to a row, but the texts of a row are: {listed(self._schema.columns)}. "
                f"Pairs need {option('text_column')}, with two names, and two texts in every row."
            )
        return values

    def _take_labels(self, labels: Any) -> None:
        if self.columns.sequence is not None:
            raise InputError(
                f"with {option('sequence')}, labels are a column of the table. Name it with {option('label')}."
            )
        array, count = np.atleast_1d(np.asarray(labels, object)), len(self.rows)
        if len(array) != count or array.ndim > 2:
            remedy = f"Name their column with {option('label')}." if isinstance(labels, str) else "Give one per row."
            raise InputError(f"has {count:,} rows, but its labels have shape {list(array.shape)}. {remedy}")
        self.rows = replace(self.rows, labels=np.frompyfunc(str, 1, 1)(array.reshape(count, -1)))
        # Given apart, they count as columns past the last.
        places = [len(self.columns.header) + n for n in range(array.size // count)]
        self.columns = replace(self.columns, labels=self.columns.labels or places)

    def _read_blocks(self) -> Iterator[Rows]:
        yield self.rows

    def estimated_rows(self) -> int:
        return len(self.rows)


def rows_from(data: Any, schema: Schema) -> Rows:
    return MemoryTable("data", data, None, schema, TableOptions()).rows


def rows_shape(shape: Shape, schema: Schema) -> tuple[int, int]:
    """Returns (rows, columns) for an array of this shape, which is one row or has rows along its first axis."""
    width = len(schema.columns)
    if len(shape) < 2 and width == 1:
        return math.prod(shape), 1
    is_one_image = len(schema.shape) > 1 or bool(schema.image) or shape[:1] == (1,)
    alone = math.prod(shape) == width and (is_one_image or width in shape)
    if not alone and (len(shape) < 2 or math.prod(shape[1:]) != width):
        found_shape = f"has shape {list(shape)}" if shape else "is a single value"
        raise InputError(f"{found_shape}, but the model takes rows of {width:,} features.")
    found, wanted = (
        [size for size in sizes if size > 1] for sizes in (shape if alone else shape[1:], schema.image or schema.shape)
    )
    if len(found) > 1 and len(wanted) > 1 and found != wanted:
        raise InputError(
            f"has shape {list(shape)}, but the model takes rows of {wanted}. "
            "Put the channels where the model has them, with numpy.moveaxis."
        )
    return 1 if alone else shape[0], width
