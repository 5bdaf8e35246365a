"""Other libraries' frames and tensors, and data in several parts, as columns and arrays that a table can read."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed
from nexplain_cli.frozen import Frozen

PLAIN = (np.ndarray, Mapping, list, tuple, str, int, float, os.PathLike, type(None))
AN_IMAGE = {"bytes", "path"}  # a record of these is one cell


class NarwhalsFrame(Frozen):
    """Wraps any library's frame. A column becomes an array only when it is read."""

    frame: Any

    @property
    def columns(self) -> list[Any]:
        return list(self.frame.columns)

    def __getitem__(self, name: Any) -> Any:
        return cells_of(self.frame.get_column(name))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array([self[name] for name in self.columns], dtype).T


def cells_of(column: Any) -> Array:
    """Returns a Narwhals series as an array. Integers with nulls stay objects, since floats would round long ids."""
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    cells = np.fromiter(column.to_list(), object, len(column))
    cells[column.is_null().to_numpy()] = None
    return cells


def by_columns(data: Any) -> Any:
    """Returns records as a mapping of columns, an Arrow batch as a table, and anything else as it is."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, list) and data and all(isinstance(each, Mapping) for each in data):
        names = dict.fromkeys(name for each in data for name in each)
        return data if names.keys() <= AN_IMAGE else {name: [each.get(name) for each in data] for name in names}
    arrow = sys.modules.get("pyarrow")
    return arrow.table(data) if arrow and isinstance(data, arrow.RecordBatch) else data


def is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def as_array(data: Any, dtype: Any = None) -> Array:
    """Returns an array, also of sparse data and of tensors, which may have a gradient or be on a GPU."""
    if isinstance(data, list | tuple) and all(map(is_tensor, data)):
        data = list(map(as_array, data))
    elif is_tensor(data):
        data = data.detach().cpu().to_dense()
        data = (data.float() if str(data.dtype) == "torch.bfloat16" else data).numpy()
    elif is_sparse(data):
        if math.prod(data.shape) > limits.SPARSE_CELLS:
            raise InputError(
                f"a sparse matrix is read with its zeros, and one of shape {list(data.shape)} is over the limit of "
                f"{limits.SPARSE_CELLS:,} cells. Give fewer rows at a time."
            )
        data = data.toarray()
    return np.asarray(data, dtype)


def plain(data: Any) -> Any:
    """Returns data in a form that a table reads. pandas is left alone, since only it allows two columns of one name."""
    if is_sparse(data):
        return as_array(data)
    if is_tensor(data):
        return as_array(data, float if data.is_floating_point() else None)
    data = by_columns(data)
    if isinstance(data, PLAIN) or hasattr(data, "iloc"):
        return data
    import narwhals.stable.v2 as narwhals

    frame: Any = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.Series):
        return NarwhalsFrame(frame.to_frame())[frame.name]
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return NarwhalsFrame(frame) if isinstance(frame, narwhals.DataFrame) else data


def column_names(data: Any) -> Sequence[Any]:
    """Returns the names of the data's columns, which are none for an array."""
    data = None if is_sparse(data) else by_columns(data)  # one kind of sparse matrix is a dictionary
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.columns if hasattr(data, "columns") else data.keys())
    if isinstance(data, PLAIN):
        return []
    import narwhals.stable.v2 as narwhals

    frame: Any = narwhals.from_native(data, pass_through=True)
    return [] if frame is data else frame.collect_schema().names()


def index_of(data: Any, is_one_row: bool) -> Any:
    """Returns pandas' labels of the rows, or None. `is_one_row` says that a series is a row, and not a column."""
    if isinstance(data, list | tuple) and data and all(hasattr(each, "columns") for each in data):
        data = data[0]  # of a frame for each input
    if not hasattr(data, "iloc") or hasattr(data, "compute"):
        return None
    if hasattr(data, "columns") or not is_one_row:
        return data.index
    return None if data.name is None else data.to_frame().columns


def as_one_table(data: Any, schema: Schema, names: tuple[str, ...]) -> Any:
    """Joins an array or frame for each of a model's inputs, or rows with names, into one table.

    `names` are those of the inputs, if they are known. Data of any other kind is left as it is.
    """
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
    """Drops the axis of size 1 with which ONNX Runtime and Keras take each column."""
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
    """Returns the columns of named tuples or pandas' series, if their names are not in the model's order."""
    if not schema.named or not all(hasattr(row, "_fields") or (hasattr(row, "iloc") and row.ndim == 1) for row in rows):
        return None
    keys = [tuple(map(str, row.index if hasattr(row, "iloc") else row._fields)) for row in rows]
    features = NameIndex(schema.columns)
    if all(place in (features.matches(key) or [place]) for own in set(keys) for place, key in enumerate(own)):
        return None
    records = [dict(zip(own, row, strict=True)) for own, row in zip(keys, rows, strict=True)]
    return {key: [record.get(key) for record in records] for key in keys[0]}


def _of_frames(parts: Sequence[Any], schema: Schema) -> dict[str, Any] | None:
    """Returns the frames' columns, if those name the features."""
    frames = [plain(each) for each in parts if len(each.shape) == 2 and column_names(each)]
    columns = {str(name): frame[name] for frame in frames for name in frame.columns}
    index = NameIndex(list(columns))
    fits = len(columns) == len(schema.columns) and (not schema.named or all(map(index.matches, schema.columns)))
    return columns if fits else None
