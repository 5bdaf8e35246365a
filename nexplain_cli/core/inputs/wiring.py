"""What a model's preprocessing does with each raw unit, as plain data that tables and results can use."""

from typing import NamedTuple

import numpy as np

from nexplain_cli.core.inputs.provenance import Cells, follow
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Discrete
from nexplain_cli.engine.layers.discrete import Embedding, Interpolate, Logic
from nexplain_cli.engine.walks import forward
from nexplain_cli.errors import InputError


class Wiring(NamedTuple):
    """A raw unit is a column, or one level of a column that is one-hot encoded."""

    sources: Array  # for each scored input of the network, its raw unit
    direct: Array  # for each scored input, whether it is that unit unchanged
    aux_inputs: Array  # for each raw unit, whether it feeds only held inputs
    imputed: Array  # for each raw unit, whether the preprocessing fills its gaps
    indices: dict[int, range]  # the raw units that choose a row of an embedding, and the values that they may take


def wiring_of(preprocessing: Graph, network: Graph) -> Wiring:
    """The outputs of `preprocessing` are the inputs of `network`, in order."""
    cells = follow(preprocessing, Cells.raw(preprocessing))
    if not all(ref in cells and cells[ref].unit.all() for ref in preprocessing.outputs.values()):
        raise InputError("its preprocessing must make each value from one column. Move the other steps to 'layers'.")
    scored, *others = (cells[ref] for ref in preprocessing.outputs.values())
    direct = (scored.base == preprocessing.source) & (scored.factor == 1) & (scored.offset == 0)
    aux_inputs = np.zeros(preprocessing.input_size, bool)
    for each in others:
        aux_inputs[_units(each)] = True
    aux_inputs[_units(scored)] = False
    uncast = follow(preprocessing, Cells.raw(preprocessing), through_casts=True)
    fed = zip(network.aux_inputs, list(preprocessing.outputs.values())[1:], strict=True)
    # In the network, refs are numbered afresh: -1 there stands for the raw input.
    onward = {
        own: uncast[ref]._replace(base=np.where(uncast[ref].base == preprocessing.source, -1, -2)) for own, ref in fed
    }
    indices = _indices(network, follow(network, onward, through_casts=True), -1)
    indices |= _indices(preprocessing, uncast, preprocessing.source)
    return Wiring(_units(scored), direct.ravel(), aux_inputs, _imputed(preprocessing, cells), indices)


def _units(cells: Cells) -> Array:
    return cells.unit.ravel().astype(np.intp) - 1


def _indices(graph: Graph, cells: dict[Ref, Cells], raw: Ref) -> dict[int, range]:
    ranges: dict[int, range] = {}
    for node in map(graph.nodes.__getitem__, graph.order):
        if isinstance(node.layer, Embedding) and (read := cells.get(node.inputs[0])):
            plain = ((read.base == raw) & (read.factor == 1) & (read.unit > 0)).ravel()
            for unit, offset in zip(_units(read)[plain].tolist(), read.offset.ravel()[plain].tolist(), strict=True):
                own = range(max(0, -int(offset)), len(node.layer.table.array) - int(offset))
                other = ranges.get(unit, own)
                ranges[unit] = range(max(own.start, other.start), min(own.stop, other.stop))
    return ranges


def _imputed(graph: Graph, cells: dict[Ref, Cells]) -> Array:
    """A gap must be gone by the end, and not because a comparison or a look-up swallowed it."""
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
