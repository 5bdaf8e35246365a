"""Rows from what a program holds: an array, a data frame, or a mapping of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nexplain_cli.core.features import Features
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.columns import TableOptions, match_columns


def rows_from(data: Any, layout: Features, labels: Any = None) -> tuple[Rows, tuple[str, ...] | None]:
    """The rows, and the feature names that the data brings. A data frame is anything with `columns`."""
    if hasattr(data, "to_dict") and not hasattr(data, "columns"):
        data = data.to_dict()  # one row of a data frame
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        keys = list(data if isinstance(data, Mapping) else data.columns)
        columns = match_columns(list(map(str, keys)), len(keys), layout, TableOptions())
        values = column_values([data[keys[place]] for place in columns.features], columns.names or layout.columns)
        names = columns.names
    else:
        values, names = _matrix(data, layout), None
    if not len(values):
        raise InputError("has no rows. Give at least one.")
    check_values(values, names or layout.columns)
    return Rows(
        np.arange(len(values)), values, labels=None if labels is None else _label_texts(labels, len(values))
    ), names


def _label_texts(labels: Any, count: int) -> Array:
    array = np.atleast_1d(np.asarray(labels, object))
    if len(array) != count or array.ndim > 2:
        raise InputError(f"has {count:,} rows, but its labels have shape {list(array.shape)}. Give one per row.")
    return np.frompyfunc(str, 1, 1)(array.reshape(count, -1))


def column_values(columns: list[Any], names: tuple[str, ...]) -> Array:
    arrays = [
        np.atleast_1d(_floats(column, f"column {quoted(name)}")) for column, name in zip(columns, names, strict=True)
    ]
    if len({array.shape for array in arrays}) > 1 or arrays[0].ndim > 1:
        raise InputError("its columns differ in length. Give one number per row in each.")
    return np.column_stack(arrays)


def check_values(values: Array, names: tuple[str, ...], first_row: int = 0) -> None:
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"row {first_row + row}, column {quoted(names[column])}: expected a finite number, found "
            f"{values[row, column]}. Fill it in as training did, or remove the row."
        )


def _matrix(data: Any, layout: Features) -> Array:
    values, width = _floats(data, "it"), len(layout.columns)
    if values.ndim < 2 and width == 1:
        return values.reshape(-1, 1)
    if values.size == width:
        return values.reshape(1, width)
    if values.ndim < 2 or np.prod(values.shape[1:]) != width:
        raise InputError(f"has shape {list(values.shape)}, but the model takes rows of {width:,} features.")
    return values.reshape(len(values), width)


def _floats(data: Any, subject: str) -> Array:
    try:
        array = np.asarray(data)
        if array.dtype.kind in "cMm":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} does not hold real numbers ({error}). Convert it first.") from None
