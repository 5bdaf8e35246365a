"""A function of a table or an array."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.categories import Category
from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.live.agreement import rows_compared
from nexplain_cli.readers.models.live.black_box.call import Call, Task
from nexplain_cli.readers.models.live.black_box.forms import Form, form_of
from nexplain_cli.readers.models.live.example import Example, columns_of, spread
from nexplain_cli.readers.models.pipelines.steps import gaps, imputed
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.in_memory import rows_from


@dataclass(frozen=True, eq=False)
class Decoder:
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


@dataclass(frozen=True, eq=False)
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
