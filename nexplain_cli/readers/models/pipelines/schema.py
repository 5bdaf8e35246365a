"""The inputs that a translated pipeline really has: imputers become fills, and columns are ordered as they are read."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.wiring import Provenance, follow
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.activations import Activation
from nexplain_cli.engine.layers.arithmetic import Rescale, Where
from nexplain_cli.engine.layers.discrete import Constant, Logic
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.errors import InputError


class MinMax(NamedTuple):
    """A min-max scaler, which gives x * factor + offset."""

    factor: Array
    offset: Array
    feature_range: tuple[float, float] = (0, 1)


def with_pipeline_inputs(model: Model, schema: Schema, scalers: Iterable[MinMax]) -> Model:
    """Returns the model with this schema. Inputs that a min-max scaler scaled are marked, since it has no centre."""
    if (scaler := model.medium.scaler) is not None:
        for factor, offset, ends in scalers:
            steps = np.column_stack(np.broadcast_arrays(-offset / factor, 1 / factor))
            is_its = [np.isclose(steps, own, rtol=1e-9, atol=0).all(axis=1).any() for own in np.column_stack(scaler)]
            min_max = np.where(is_its, np.array(ends, float)[:, None], model.medium.min_max)
            model = model.with_medium(min_max=min_max, scaler_is_norm=False)
    return model.with_medium(schema=replace(schema, wiring=model.schema.wiring))


def without_imputers(graph: Graph, schema: Schema) -> tuple[Graph, Schema]:
    """Returns the graph and schema with a fill for each column in place of imputers that come first and agree."""
    cells = follow(graph, Provenance.raw(graph))
    raw = {ref for ref in cells if (cells[ref].base == graph.source).all()}
    imputers = {ref: graph.nodes[ref].inputs for ref in graph.order if _imputes(graph, ref)}
    imputers = {ref: inputs for ref, inputs in imputers.items() if inputs[2] in raw}
    if not imputers:
        return graph, schema
    fills: dict[int, float] = {}
    for _, constant, source in imputers.values():
        values = (graph.layer(constant).forward() - cells[source].offset) / cells[source].factor
        for unit, value in zip(_units(cells[source]), values.ravel().tolist(), strict=True):
            if fills.setdefault(unit, value) != value:
                return graph, schema
    inside = {*imputers, *(inputs[0] for inputs in imputers.values())}
    others = [ref for ref in graph.order if not isinstance(graph.layer(ref), Rearrangement | Rescale)]
    read = {source for ref in others if ref not in inside for source in graph.nodes[ref].inputs}
    for ref in read.union(graph.outputs.values()) & cells.keys():
        unfilled = np.array(_units(cells[ref]))[cells[ref].base.ravel() == graph.source]
        if not fills.keys().isdisjoint(unfilled.tolist()):
            return graph, schema
    builder, bypassed = GraphBuilder(graph.input_shape), {ref: inputs[2] for ref, inputs in imputers.items()}
    by_column = {**schema.fills, **{int(schema.unit_columns[unit]): fill for unit, fill in fills.items()}}
    return builder.graph(builder.inline(graph, {graph.source: 0}, bypassed)), replace(schema, fills=by_column)


def _imputes(graph: Graph, ref: Ref) -> bool:
    if not isinstance(graph.layer(ref), Where):
        return False
    test, constant, source = graph.nodes[ref].inputs
    layer = graph.layer(test)
    finds_gaps = isinstance(layer, Logic) and layer.function == "is_missing" and graph.nodes[test].inputs == (source,)
    return finds_gaps and isinstance(graph.layer(constant), Constant) and graph.readers[test] == 1


def as_read(graph: Graph, schema: Schema, keeps_order: bool = False) -> tuple[Graph, Schema]:
    """Returns them with the columns in the order in which they are read. A level that alone is unread is dropped."""
    read = dict.fromkeys(_read_units(graph))
    if not read:
        raise InputError("its outputs do not depend on its inputs. Export the model again.")
    by_name = schema.named and not schema.names_optional and not keeps_order
    order = dict.fromkeys(schema.unit_columns[list(read)].tolist()) if by_name else range(len(schema.columns))
    starts, categories = np.searchsorted(schema.unit_columns, range(len(schema.columns) + 1)), {}
    kept: list[int] = []
    for place, column in enumerate(order):
        units = list(range(starts[column], starts[column + 1]))
        if category := schema.categories.get(column):
            unread = [level for level, unit in enumerate(units) if unit not in read]
            categories[place] = replace(category, dropped=unread[0] if len(unread) == 1 < len(units) else None)
            units = [unit for level, unit in enumerate(units) if level != categories[place].dropped]
        kept += units
    # Some steps run on units that are left out afterwards. Any unit may stand in for those.
    places = np.zeros(graph.input_size, np.intp)
    places[kept] = np.arange(len(kept))
    builder = GraphBuilder((len(kept),))
    outputs = builder.inline(graph, {graph.source: builder.selected(0, places)})
    return builder.graph(outputs), replace(
        schema,
        columns=tuple(schema.columns[column] for column in order),
        categories=categories,
        fills={place: schema.fills[column] for place, column in enumerate(order) if column in schema.fills},
        shape=(len(kept),),
    )


def _read_units(graph: Graph) -> list[int]:
    cells = follow(graph, Provenance.raw(graph), stop={ref for ref in graph.order if _starts_network(graph.layer(ref))})
    sources = [source for ref in graph.order if ref not in cells for source in graph.nodes[ref].inputs]
    ends = [ref for ref in dict.fromkeys([*sources, *graph.outputs.values()]) if ref in cells]
    return [unit for ref in ends for unit in _units(cells[ref]) if unit >= 0]


def _starts_network(layer: Layer) -> bool:
    """Tells whether the layer belongs to the network, though it may keep the units apart."""
    return layer.kind == "multiply" or (isinstance(layer, Activation) and layer.stays_finite)


def _units(cells: Provenance) -> list[int]:
    return (cells.unit.ravel().astype(np.intp) - 1).tolist()
