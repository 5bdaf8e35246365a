"""Which raw unit each value of a model's preprocessing comes from, for as long as it keeps the units apart."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Discrete, Layer
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.arithmetic import Add, Divide, Multiply, Rescale, Where
from nexplain_cli.engine.layers.discrete import ArgMax, Cellwise, Embedding, Interpolate, Logic
from nexplain_cli.engine.layers.pooling import Pool, WholeAxes
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.engine.walks import forward
from nexplain_cli.errors import InputError

CELL_BY_CELL = (Elementwise, Rescale, Add, Where, Multiply, Divide, Cellwise)


class Provenance(NamedTuple):
    """Each cell is factor * x + offset, where x is cell `place` of the value `base`. All have the value's shape."""

    unit: Array  # counted from 1; 0 for a constant
    base: Array
    place: Array
    factor: Array
    offset: Array

    @classmethod
    def fresh(cls, ref: Ref, unit: Array) -> "Provenance":
        places = np.arange(unit.size, dtype=float).reshape(unit.shape)
        return cls(unit, *np.broadcast_arrays(float(ref), places, 1.0, 0.0))

    @classmethod
    def raw(cls, graph: Graph) -> dict[Ref, "Provenance"]:
        return {graph.source: cls.fresh(graph.source, np.arange(1.0, graph.input_size + 1).reshape(graph.input_shape))}


def follow(
    graph: Graph, start: Mapping[Ref, Provenance], stop: Collection[Ref] = (), through_casts: bool = False
) -> dict[Ref, Provenance]:
    """Returns the provenance of `start`, and of each later value whose cells mix no units. Nothing passes `stop`."""
    cells, fed = dict(start), graph.downstream(graph.inputs.values())
    for ref in graph.order:
        layer, sources = graph.layer(ref), graph.nodes[ref].inputs
        if ref in stop or ref not in fed or any(source in fed and source not in cells for source in sources):
            continue
        parts = [
            cells.get(each) or Provenance(*np.broadcast_to(0.0, (5, *graph.layer(each).shape))) for each in sources
        ]
        if through_casts and isinstance(layer, Logic) and layer.function in ("truncate", "float32"):
            cells[ref] = parts[0]
        elif isinstance(layer, Rearrangement):
            cells[ref] = Provenance(*layer.linear(*map(np.array, parts)))
        elif isinstance(layer, Rescale) and abs(layer.factor).min() > 1e-150:
            own = parts[0]
            cells[ref] = own._replace(factor=own.factor * layer.factor, offset=own.offset * layer.factor + layer.offset)
        elif (unit := _sole_units(layer, [part.unit for part in parts])) is not None:
            cells[ref] = Provenance.fresh(ref, unit)
    return cells


def _sole_units(layer: Layer, units: list[Array]) -> Array | None:
    if isinstance(layer, Embedding):
        return np.broadcast_to(units[0][..., None], layer.shape)
    if isinstance(layer, CELL_BY_CELL):
        return _agreed(np.array(np.broadcast_arrays(*units)), (0,), layer.shape)
    over = layer.over if isinstance(layer, Pool) else layer
    return _agreed(units[0][None], over.axes, layer.shape) if isinstance(over, WholeAxes | ArgMax) else None


def _agreed(units: Array, axes: tuple[int, ...], shape: Shape) -> Array | None:
    highest = units.max(axis=axes, keepdims=True)
    return shaped(highest, shape)[0] if ((units == highest) | (units == 0)).all() else None


class Wiring(NamedTuple):
    """A raw unit is a column, or one level of a column that is one-hot encoded."""

    sources: Array  # for each scored input of the network, its raw unit
    direct: Array  # for each scored input, whether it is that unit unchanged
    aux_inputs: Array  # for each raw unit, whether it feeds only held inputs
    imputed: Array  # for each raw unit, whether the preprocessing fills its gaps
    indices: dict[int, range]  # the raw units that choose a row of an embedding, and the values that they may take


def wiring_of(preprocessing: Graph, network: Graph) -> Wiring:
    """Returns the wiring of a `preprocessing` whose outputs are the inputs of `network`, in order."""
    cells = follow(preprocessing, Provenance.raw(preprocessing))
    if not all(ref in cells and cells[ref].unit.all() for ref in preprocessing.outputs.values()):
        raise InputError("its preprocessing must make each value from one column. Move the other steps to 'layers'.")
    scored, *others = (cells[ref] for ref in preprocessing.outputs.values())
    direct = (scored.base == preprocessing.source) & (scored.factor == 1) & (scored.offset == 0)
    aux_inputs = np.zeros(preprocessing.input_size, bool)
    for each in others:
        aux_inputs[_units(each)] = True
    aux_inputs[_units(scored)] = False
    uncast = follow(preprocessing, Provenance.raw(preprocessing), through_casts=True)
    fed = zip(network.aux_inputs, list(preprocessing.outputs.values())[1:], strict=True)
    # In the network, refs are numbered afresh: -1 there stands for the raw input.
    onward = {
        own: uncast[ref]._replace(base=np.where(uncast[ref].base == preprocessing.source, -1, -2)) for own, ref in fed
    }
    indices = _indices(network, follow(network, onward, through_casts=True), -1)
    indices |= _indices(preprocessing, uncast, preprocessing.source)
    return Wiring(_units(scored), direct.ravel(), aux_inputs, _imputed(preprocessing, cells), indices)


def _units(cells: Provenance) -> Array:
    return cells.unit.ravel().astype(np.intp) - 1


def _indices(graph: Graph, cells: dict[Ref, Provenance], raw: Ref) -> dict[int, range]:
    ranges: dict[int, range] = {}
    for node in map(graph.nodes.__getitem__, graph.order):
        if isinstance(node.layer, Embedding) and (read := cells.get(node.inputs[0])):
            plain = ((read.base == raw) & (read.factor == 1) & (read.unit > 0)).ravel()
            for unit, offset in zip(_units(read)[plain].tolist(), read.offset.ravel()[plain].tolist(), strict=True):
                own = range(max(0, -int(offset)), len(node.layer.table.array) - int(offset))
                other = ranges.get(unit, own)
                ranges[unit] = range(max(own.start, other.start), min(own.stop, other.stop))
    return ranges


def _imputed(graph: Graph, cells: dict[Ref, Provenance]) -> Array:
    """Returns for each raw unit whether its gap is filled, and not just swallowed by a comparison or a look-up."""
    with np.errstate(all="ignore"):
        trace = forward(graph, np.full((1, graph.input_size), np.nan))
    watched = list(graph.outputs.values())
    for node in map(graph.nodes.__getitem__, graph.order):
        sees_gaps = isinstance(node.layer, Logic) and node.layer.function in ("is_missing", "float32")
        keeps_gaps = sees_gaps or isinstance(node.layer, Interpolate)
        watched += node.inputs if isinstance(node.layer, Discrete) and not keeps_gaps else ()
    imputed = np.ones(graph.input_size, bool)
    for ref in filter(cells.__contains__, watched):
        imputed[_units(cells[ref])[np.isnan(trace.flat(ref)[0]) & (cells[ref].unit.ravel() > 0)]] = False
    return imputed
