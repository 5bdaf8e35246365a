"""Data that comes in parts, as one table: an array or a frame for each of a model's inputs, or rows with names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, listed
from nexplain_cli.readers.tables.frames import column_names, plain


def as_one_table(data: Any, schema: Schema, names: tuple[str, ...]) -> Any:
    """`names` are those of the inputs, if they are known. Data of any other kind is left as it is."""
    by_name = isinstance(data, Mapping) and bool(names) and data.keys() == set(names)
    if isinstance(data, Mapping) and not by_name:
        return _flat_columns(data, schema)
    parts = [data[name] for name in names] if by_name else data
    if not isinstance(parts, list | tuple) or not parts:
        return data
    if not by_name and (columns := _of_named_rows([data] if _are_cells(data) else data, schema)):
        return columns
    if not all(getattr(each, "shape", ()) for each in parts):
        return data
    width = len(schema.columns)
    if sum(math.prod(each.shape[1:]) for each in parts) != width or len({each.shape[0] for each in parts}) > 1:
        return data
    may_be_rows = all(math.prod(each.shape) == width for each in parts)
    if may_be_rows and not (by_name or (isinstance(data, tuple) and len(parts) == len(names))):
        return data
    if columns := _of_frames(parts, schema):
        return columns
    arrays = [np.asarray(plain(each)) for each in parts]
    if len(arrays) == len(names) and set(names) == set(schema.columns):
        return {name: each.ravel() for name, each in zip(names, arrays, strict=True)}
    dtype = None if all(each.dtype.kind in "fiub" for each in arrays) else object
    return np.hstack([each.reshape(len(each), math.prod(each.shape[1:])) for each in arrays], dtype=dtype)


def _flat_columns(data: Mapping[Any, Any], schema: Schema) -> Mapping[Any, Any]:
    """ONNX Runtime and Keras take each column with an axis of size 1."""
    widths = {key: math.prod(cells.shape[1:]) for key, cells in data.items() if len(getattr(cells, "shape", ())) > 1}
    if not schema.named and max(widths.values(), default=1) > 1:
        raise InputError(
            f"the arrays {listed(widths)} are not matched with this model's inputs by name. "
            "Give them as a tuple, in the order of its inputs."
        )
    return {key: np.asarray(plain(cells)).ravel() if widths.get(key) == 1 else cells for key, cells in data.items()}


def _are_cells(data: Any) -> bool:
    return hasattr(data, "_fields") and not any(getattr(cell, "shape", ()) for cell in data)


def _of_named_rows(rows: Sequence[Any], schema: Schema) -> dict[str, list[Any]] | None:
    """Named tuples or pandas' series, where their names put some feature in another place than the model has it."""
    if not schema.named or not all(hasattr(row, "_fields") or (hasattr(row, "iloc") and row.ndim == 1) for row in rows):
        return None
    keys = [tuple(map(str, row.index if hasattr(row, "iloc") else row._fields)) for row in rows]
    features = NameIndex(schema.columns)
    if all(place in (features.matches(key) or [place]) for own in set(keys) for place, key in enumerate(own)):
        return None
    records = [dict(zip(own, row, strict=True)) for own, row in zip(keys, rows, strict=True)]
    return {key: [record.get(key) for record in records] for key in keys[0]}


def _of_frames(parts: Sequence[Any], schema: Schema) -> dict[str, Any] | None:
    """Their columns, if those name the features."""
    frames = [plain(each) for each in parts if len(each.shape) == 2 and column_names(each)]
    columns = {str(name): frame[name] for frame in frames for name in frame.columns}
    index = NameIndex(list(columns))
    fits = len(columns) == len(schema.columns) and (not schema.named or all(map(index.matches, schema.columns)))
    return columns if fits else None
