"""Other libraries' data frames and tensors, as the columns and arrays that the tables in memory read."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
        column = self.frame.get_column(name)
        is_exact = column.dtype.is_float() or (column.dtype.is_integer() and not column.null_count())
        # An array of floats would round long ids and levels.
        return column.to_numpy() if is_exact else np.fromiter(column.to_list(), object, len(column))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array([self[name] for name in self.columns], dtype).T


def by_columns(data: Any) -> Any:
    """Records as a mapping of columns, and a batch of Arrow's as a table. Anything else is left as it is."""
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, list) and data and all(isinstance(each, Mapping) for each in data):
        names = dict.fromkeys(name for each in data for name in each)
        return data if names.keys() <= AN_IMAGE else {name: [each.get(name) for each in data] for name in names}
    arrow = sys.modules.get("pyarrow")
    return arrow.table(data) if arrow and isinstance(data, arrow.RecordBatch) else data


def plain(data: Any) -> Any:
    """pandas is left as it is, since only it can hold two columns of one name."""
    data = by_columns(data)
    if isinstance(data, PLAIN) or hasattr(data, "iloc"):
        return data
    if hasattr(data, "detach"):  # a PyTorch tensor, perhaps with a gradient, on a GPU or in bfloat16
        tensor = data.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if hasattr(data, "toarray"):  # one of SciPy's sparse matrices
        return data.toarray()
    import narwhals.stable.v2 as narwhals

    frame: Any = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.Series):
        return Columns(frame.to_frame())[frame.name]
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return Columns(frame) if isinstance(frame, narwhals.DataFrame) else data


def column_names(data: Any) -> Sequence[Any]:
    """Empty for data that has none."""
    data = by_columns(data)
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.columns if hasattr(data, "columns") else data.keys())
    if isinstance(data, PLAIN):
        return []
    import narwhals.stable.v2 as narwhals

    frame: Any = narwhals.from_native(data, pass_through=True)
    return [] if frame is data else frame.collect_schema().names()


def index_of(data: Any, is_one_row: bool) -> Any:
    """pandas' labels of the rows. `is_one_row` says that a series is one row, rather than a column of them."""
    if not hasattr(data, "iloc") or hasattr(data, "compute"):
        return None
    if hasattr(data, "columns") or not is_one_row:
        return data.index
    return None if data.name is None else data.to_frame().columns
