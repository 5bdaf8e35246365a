"""A function of a table or an array. It is given rows in the user's own form, such as a data frame with its types."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np

from nexplain_cli.core.categories import MISSING, Category
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.live.agreement import rows_compared
from nexplain_cli.readers.models.live.black_box.call import Call, Task
from nexplain_cli.readers.models.live.example import Example, UsageError, columns_of, is_frame, spread
from nexplain_cli.readers.models.pipelines.steps import gaps, imputed
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.frames import as_array, cells_of, is_sparse, is_tensor
from nexplain_cli.readers.tables.in_memory import rows_from


class Column(Frozen):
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


class Form(Frozen):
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
    if 0 in getattr(first, "shape", ()) or (isinstance(first, list | tuple | dict) and not first):
        raise UsageError("the data has no rows, or no column of features. Give at least one of each.")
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


class Decoder(Frozen):
    """From the layer's input, which is the raw units and then a flag for each of the `gappy` ones, to the data."""

    form: Form
    schema: Schema
    gappy: Array

    def __call__(self, points: Array) -> Any:
        return self.form.of(self._decoded(points))

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.schema.unit_columns, range(len(self.schema.columns)))

    def _decoded(self, points: Array) -> Array:
        """Returns the raw rows that these points stand for."""
        units = points[:, : self.schema.width].astype(float)
        units[:, self.gappy] = np.where(points[:, self.schema.width :] > 1 - 1e-9, np.nan, units[:, self.gappy])
        values = units[:, self._starts] if self.schema.categories else units
        for column, category in self.schema.categories.items():
            shares = units[:, self._starts[column] :][:, : len(category.levels)]
            if not (shares.max(axis=1) > 0).all():
                raise InputError(
                    f"a black box needs a level for {quoted(self.schema.columns[column])}, and zero is none. "
                    f"Leave {option('baseline')} out, or give rows."
                )
            values[:, column] = shares.argmax(axis=1)
        return values


class NumberedMedium(TableMedium):
    """Where the network holds an input, that is each row's number, by which the function is given the row's index."""

    def unscaled(self, rows: Rows) -> Encoded:
        points = super(NumberedMedium, replace(self, aux_inputs=())).unscaled(rows).points
        return Encoded(points, AuxInputs(dict.fromkeys(self.aux_inputs, rows.numbers[:, None].astype(float))))


def with_index(model: Model, index: Any) -> Model:
    """Returns the black box whose function gets this index of the rows being explained, if it takes pandas' frames."""
    call = getattr(model.graph.layers[0], "function", None)
    if not isinstance(call, Call) or not isinstance(call.data_of, Decoder) or not call.data_of.form.has_index:
        return model
    if model.ensemble is not None:  # Its steps are scikit-learn's, which read no index.
        return model
    network = replace(call, index=index).network(model.graph.input_size)
    return model.with_graph(network).with_medium(aux_inputs=network.aux_inputs)


def of_table(function: Callable[[Any], Any], example: Example, task: Task) -> Model:
    table, form = example.tables[0], form_of(example.tables)
    schema = replace(_schema(form), hands_gaps_on=True)
    # Any column of numbers may have gaps, since only the function knows whether it takes them.
    numbers = [column for column in range(len(schema.columns)) if column not in schema.categories]
    open_schema = replace(schema, fills=dict.fromkeys(numbers, 0.0))
    values = rows_from(columns_of(table) or as_array(table), open_schema).values
    may_have_gaps = np.array(numbers if form.columns or any(map(_has_gaps, example.tables)) else [], np.intp)
    gappy = np.searchsorted(schema.unit_columns, may_have_gaps)
    places = spread(len(values), rows_compared(len(schema.columns)))
    some = form.of(schema.filled(values[places]))
    some = some.set_axis(table.to_native().index[places]) if form.has_index else some
    decoder = Decoder(form, schema, gappy)
    return table_black_box(Call.tried(function, decoder, some, len(places), task), decoder)


def table_black_box(call: Call, decoder: Decoder) -> Model:
    schema, gappy = decoder.schema, decoder.gappy
    network = call.network(schema.width + len(gappy))
    inputs: Medium = NumberedMedium(schema)
    if len(gappy):
        inputs = NumberedMedium.through(_with_flags(schema, gappy), network)
        inputs = replace(inputs, schema=replace(schema, wiring=inputs.schema.wiring))
    return call.described(Model.of(network, inputs))


def _has_gaps(table: Any) -> bool:
    try:
        return bool(np.isnan(as_array(table, float)).any())
    except (TypeError, ValueError):  # it is refused when it is read
        return False


def _schema(form: Form) -> Schema:
    schema, categories = Schema.numbered(form.shape), {}
    names = schema.columns if form.names is None else tuple(map(str, form.names))
    for place, column in enumerate(form.columns):
        if column.levels is not None:
            with located(f"column {quoted(names[place])}"):
                categories[place] = Category(column.levels)
    if not form.columns:
        return schema
    schema = Schema(names, categories=categories, names_optional=form.names is None)
    return replace(schema, shape=(schema.width,))


def _with_flags(schema: Schema, gappy: Array) -> Graph:
    """A gap travels as a zero and a flag, since the methods do arithmetic on the rows."""
    builder = GraphBuilder((schema.width,))
    flags = gaps(builder, builder.selected(0, gappy))
    builder.add("concatenate", [imputed(builder, 0, np.zeros(schema.width)), flags])
    return builder.build()
