"""Other libraries' data frames and tensors, as the columns and arrays that the tables in memory read."""

import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError

PLAIN = (np.ndarray, Mapping, list, tuple, str, int, float, os.PathLike, type(None))
AN_IMAGE = {"bytes", "path"}  # a record of these is one cell


@dataclass(frozen=True)
class Columns:
    """Any library's frame, by Narwhals. A column becomes an array only when it is read."""

    frame: Any

    @property
    def columns(self) -> list[Any]:
        return list(self.frame.columns)

    def __getitem__(self, name: Any) -> Any:
        return cells_of(self.frame.get_column(name))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array([self[name] for name in self.columns], dtype).T


def cells_of(column: Any) -> Array:
    """Of a series of Narwhals. Whole numbers with nulls stay objects, since floats would round long ids and levels."""
    if column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count()):
        return column.to_numpy()
    cells = np.fromiter(column.to_list(), object, len(column))
    cells[column.is_null().to_numpy()] = None
    return cells


def by_columns(data: Any) -> Any:
    """Records as a mapping of columns, and a batch of Arrow's as a table. Anything else is left as it is."""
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
    """Also of what is sparse, and of tensors, which may have a gradient, be on a GPU or be in bfloat16."""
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
    """pandas is left as it is, since only it can hold two columns of one name."""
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
        return Columns(frame.to_frame())[frame.name]
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return Columns(frame) if isinstance(frame, narwhals.DataFrame) else data


def column_names(data: Any) -> Sequence[Any]:
    """Empty for data that has none."""
    data = None if is_sparse(data) else by_columns(data)  # one kind of sparse matrix is a dictionary
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.columns if hasattr(data, "columns") else data.keys())
    if isinstance(data, PLAIN):
        return []
    import narwhals.stable.v2 as narwhals

    frame: Any = narwhals.from_native(data, pass_through=True)
    return [] if frame is data else frame.collect_schema().names()


def index_of(data: Any, is_one_row: bool) -> Any:
    """pandas' labels of the rows. `is_one_row` says that a series is one row, rather than a column of them."""
    if isinstance(data, list | tuple) and data and all(hasattr(each, "columns") for each in data):
        data = data[0]  # of a frame for each input
    if not hasattr(data, "iloc") or hasattr(data, "compute"):
        return None
    if hasattr(data, "columns") or not is_one_row:
        return data.index
    return None if data.name is None else data.to_frame().columns
