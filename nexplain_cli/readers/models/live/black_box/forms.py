"""Rows of numbers back in the user's own form: a data frame with its types, a mapping, or any kind of array."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np

from nexplain_cli.core.categories import MISSING
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.live.example import columns_of, is_frame
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.frames import as_array, cells_of, is_sparse, is_tensor


@dataclass(frozen=True, eq=False)
class Column:
    """`own` is in the user's type: a category's cells, one for each of its `levels`, or else no cell at all."""

    own: Any
    levels: tuple[str, ...] | None = None
    gaps_are_nan: bool = False  # Polars and Arrow tell NaN from null

    def cells(self, values: Array) -> Any:
        if self.levels is not None:
            return self.own[values.astype(np.intp)]
        if isinstance(self.own, np.ndarray):
            return _in_type(values, self.own.dtype)
        keeps_type = not self.own.dtype.is_integer() or not (values % 1 > 0).any()
        if not self.own.implementation.is_pandas():
            column = narwhals.new_series(self.own.name, values, backend=self.own.implementation)
            column = column if self.gaps_are_nan else column.fill_nan(None)
            return column.cast(self.own.dtype) if keeps_type else column
        native = self.own.to_native()
        keeps_type = keeps_type and (
            native.dtype.kind == "f" or not isinstance(native.dtype, np.dtype) or bool(np.isfinite(values).all())
        )
        made = type(native)(values, name=native.name)
        return narwhals.from_native(made.astype(native.dtype) if keeps_type else made, series_only=True)


def _in_type(values: Array, dtype: np.dtype[Any]) -> Array:
    """Returns the values in this type, unless that would round them: a mean of whole numbers stays a fraction."""
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype if dtype.kind in "fiub" else float)
    return cast if dtype.kind == "f" or (cast == values).all() else values.copy()


@dataclass(frozen=True, eq=False)
class Form:
    kind: str  # "frame", "mapping", "array", "sparse" or "tensor"
    shape: Shape  # of a row
    names: tuple[Any, ...] | None = None
    columns: Sequence[Column] = ()  # none for an array of numbers
    like: Any = None  # such an array, with no rows

    @property
    def has_index(self) -> bool:
        return self.kind == "frame" and bool(self.columns[0].own.implementation.is_pandas_like())

    def of(self, values: Array) -> Any:
        if not self.columns:
            array = values.reshape(len(values), *self.shape)
            if self.kind == "sparse":  # some functions take what it leaves out for gaps, not zeros
                return type(self.like)(_in_type(array, self.like.dtype))
            if self.kind != "tensor":
                return _in_type(array, self.like.dtype)
            tensor = sys.modules["torch"].tensor(array).to(self.like.device)
            keeps_type = self.like.is_floating_point() or not (array % 1).any()
            return tensor.to(self.like.dtype) if keeps_type else tensor.float()
        cells = [column.cells(own) for column, own in zip(self.columns, values.T, strict=True)]
        if self.names is None:
            return np.column_stack([each.astype(object) for each in cells])
        if self.kind == "mapping":
            return dict(zip(self.names, cells, strict=True))
        frames = [narwhals.maybe_reset_index(each.to_frame()) for each in cells]
        return narwhals.concat(frames, how="horizontal").to_native()


def form_of(tables: Sequence[Any]) -> Form:
    """Returns the form of the first table. The others, such as a baseline's rows, may bring more levels."""
    first = tables[0]
    if is_frame(first):
        others = [table for table in tables[1:] if is_frame(table) and table.implementation == first.implementation]
        columns = [
            _frame_column([table.get_column(name) for table in (first, *others) if name in table.columns])
            for name in first.columns
        ]
        return Form("frame", (len(columns),), tuple(first.columns), columns)
    if (mapping := columns_of(first)) is not None:
        mappings = list(filter(None, map(columns_of, tables)))
        columns = [_array_column([each[name] for each in mappings if name in each]) for name in mapping]
        return Form("mapping", (len(columns),), tuple(mapping), columns)
    if is_sparse(first):
        return Form("sparse", first.shape[-1:], like=first[:0])
    try:
        array = as_array(first)
    except ValueError:
        raise InputError("a black box takes one table or array, with rows of one length. Join its inputs.") from None
    if array.dtype.kind in "fiub":
        kind, like = ("tensor", first.new_empty(0)) if is_tensor(first) else ("array", np.empty(0, array.dtype))
        return Form(kind, array.shape[array.ndim > 1 :], like=like)
    if array.ndim != 2:
        raise InputError("a black box takes a table, an array of numbers, or a list of texts or Pillow images.")
    arrays = [np.asarray(table, object) for table in tables if np.shape(table)[1:] == array.shape[1:]]
    return Form(
        "array", array.shape[1:], None, [_array_column([a[:, n] for a in arrays]) for n in range(array.shape[1])]
    )


def _frame_column(parts: list[Any]) -> Column:
    first = parts[0]
    if first.dtype.is_float():
        return Column(first[:0], gaps_are_nan=any(each.dtype.is_float() and each.is_nan().any() for each in parts))
    if first.dtype.is_integer() and not _are_long_codes(first.drop_nulls().to_numpy()):
        return Column(first[:0])
    if len(parts) > 1:
        frames = [each.to_frame() for each in parts]
        first = narwhals.concat(
            frames
            if first.implementation.is_pandas()
            else [each.with_columns(narwhals.all().cast(first.dtype)) for each in frames]
        ).get_column(first.name)
    cells = cells_of(first)
    if first.dtype == narwhals.Object and _are_numbers(cells):
        return Column(narwhals.new_series(first.name, np.zeros(0), backend=first.implementation))
    levels, places = _levels(cells)
    return Column(first[places], levels)


def _array_column(parts: list[Array]) -> Column:
    cells = np.concatenate(parts, dtype=object if parts[0].dtype.kind in "OU" else None)
    if (cells.dtype.kind in "fiu" and not _are_long_codes(cells)) or (cells.dtype == object and _are_numbers(cells)):
        return Column(parts[0][:0].copy())
    levels, places = _levels(cells)
    return Column(cells[places], levels)


def _are_long_codes(cells: Array) -> bool:
    """Returns whether a float would round these whole numbers, such as hashes. As levels, they keep every digit."""
    return cells.dtype.kind in "iu" and any(float(cell) != cell for cell in cells[abs(cells) > 2**53].tolist())


def _are_numbers(cells: Array) -> bool:
    return all(isinstance(cell, int | float | np.number | None) and not isinstance(cell, bool) for cell in cells)


def _levels(cells: Array) -> tuple[tuple[str, ...], Array]:
    """Returns the levels in order, and where each first occurs."""
    firsts: dict[str, int] = {}
    for place, text in enumerate(as_texts(cells, keep_padding=True, missing=MISSING).tolist()):
        firsts.setdefault(text, place)
    return tuple(sorted(firsts)), np.array([firsts[level] for level in sorted(firsts)])
