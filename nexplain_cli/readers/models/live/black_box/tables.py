"""A function of a table or an array."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.categories import Category
from nexplain_cli.core.inputs.encoding import Encoded, Inputs
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import Held
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.live.agreement import rows_compared
from nexplain_cli.readers.models.live.black_box.call import Call
from nexplain_cli.readers.models.live.black_box.forms import Form, form_of
from nexplain_cli.readers.models.live.example import Example, columns_of, spread
from nexplain_cli.readers.models.pipelines.steps import gaps, imputed
from nexplain_cli.readers.models.separation import picked
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.in_memory import rows_from


@dataclass(frozen=True, eq=False)
class Decoder:
    """From the layer's input, which is the raw units and then a flag for each of the `gappy` ones, to the data."""

    form: Form
    layout: Features
    gappy: Array

    def __call__(self, points: Array) -> Any:
        return self.form.of(self._decoded(points))

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.layout.unit_columns, range(len(self.layout.columns)))

    def _decoded(self, points: Array) -> Array:
        """Returns the raw rows that these points stand for."""
        units = points[:, : self.layout.width].astype(float)
        units[:, self.gappy] = np.where(points[:, self.layout.width :] > 1 - 1e-9, np.nan, units[:, self.gappy])
        values = units[:, self._starts] if self.layout.categories else units
        for column, category in self.layout.categories.items():
            shares = units[:, self._starts[column] :][:, : len(category.levels)]
            if not (shares.max(axis=1) > 0).all():
                raise InputError(
                    f"a black box needs a level for {quoted(self.layout.columns[column])}, and zero is none. "
                    "Leave --baseline out, or give rows."
                )
            values[:, column] = shares.argmax(axis=1)
        return values


@dataclass(frozen=True, eq=False)
class NumberedInputs(Inputs):
    """Where the network holds an input, that is each row's number, by which the function is given the row's index."""

    def unscaled(self, rows: Rows) -> Encoded:
        points = super(NumberedInputs, replace(self, held=())).unscaled(rows).points
        return Encoded(points, Held(dict.fromkeys(self.held, rows.numbers[:, None].astype(float))))


def with_index(model: Model, index: Any) -> Model:
    """Returns the black box whose function gets this index of the rows being explained, if it takes pandas' frames."""
    call = getattr(model.graph.layers[0], "function", None)
    if not isinstance(call, Call) or not isinstance(call.data_of, Decoder) or not call.data_of.form.has_index:
        return model
    network = replace(call, index=index).network(model.graph.input_size)
    return model.with_graph(network).with_inputs(held=network.held)


def of_table(function: Callable[[Any], Any], example: Example, task: str | None) -> Model:
    table, form = example.tables[0], form_of(example.tables)
    layout = replace(_layout(form), hands_gaps_on=True)
    # Any column of numbers may have gaps, since only the function knows whether it takes them.
    numbers = [column for column in range(len(layout.columns)) if column not in layout.categories]
    open_layout = replace(layout, fills=dict.fromkeys(numbers, 0.0))
    values = rows_from(columns_of(table) or as_array(table), open_layout).values
    may_have_gaps = np.array(numbers if form.columns or any(map(_has_gaps, example.tables)) else [], np.intp)
    gappy = np.searchsorted(layout.unit_columns, may_have_gaps)
    places = spread(len(values), rows_compared(len(layout.columns)))
    some = form.of(layout.filled(values[places]))
    some = some.set_axis(table.to_native().index[places]) if form.has_index else some
    call = Call.tried(function, Decoder(form, layout, gappy), some, len(places), task)
    network = call.network(layout.width + len(gappy))
    inputs: Inputs = NumberedInputs(layout)
    if len(gappy):
        inputs = NumberedInputs.through(_with_flags(layout, gappy), network)
        inputs = replace(inputs, layout=replace(layout, wiring=inputs.layout.wiring))
    return call.described(Model.of(network, inputs))


def _has_gaps(table: Any) -> bool:
    try:
        return bool(np.isnan(as_array(table, float)).any())
    except (TypeError, ValueError):  # it is refused when it is read
        return False


def _layout(form: Form) -> Features:
    layout, categories = Features.numbered(form.shape), {}
    names = layout.columns if form.names is None else tuple(map(str, form.names))
    for place, column in enumerate(form.columns):
        if column.levels is not None:
            with located(f"column {quoted(names[place])}"):
                categories[place] = Category(column.levels)
    if not form.columns:
        return layout
    layout = Features(names, categories=categories, names_optional=form.names is None)
    return replace(layout, shape=(layout.width,))


def _with_flags(layout: Features, gappy: Array) -> Graph:
    """A gap travels as a zero and a flag, since the methods do arithmetic on the rows."""
    builder = GraphBuilder((layout.width,))
    flags = gaps(builder, picked(builder, 0, gappy))
    builder.add("concatenate", [imputed(builder, 0, np.zeros(layout.width)), flags])
    return builder.build()
