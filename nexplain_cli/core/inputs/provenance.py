"""Which raw unit each cell of a value comes from, for as long as a graph keeps the units apart."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.arithmetic import Add, Divide, Multiply, Rescale, Where
from nexplain_cli.engine.layers.discrete import ArgMax, Cellwise, Embedding, Logic
from nexplain_cli.engine.layers.pooling import Pool, WholeAxes
from nexplain_cli.engine.layers.rearrange import Rearrangement

CELL_BY_CELL = (Elementwise, Rescale, Add, Where, Multiply, Divide, Cellwise)


class Cells(NamedTuple):
    """Each cell is factor * x + offset, where x is cell `place` of the value `base`. All have the value's shape."""

    unit: Array  # counted from 1; 0 for a constant
    base: Array
    place: Array
    factor: Array
    offset: Array

    @classmethod
    def fresh(cls, ref: Ref, unit: Array) -> "Cells":
        places = np.arange(unit.size, dtype=float).reshape(unit.shape)
        return cls(unit, *np.broadcast_arrays(float(ref), places, 1.0, 0.0))

    @classmethod
    def raw(cls, graph: Graph) -> dict[Ref, "Cells"]:
        return {graph.source: cls.fresh(graph.source, np.arange(1.0, graph.input_size + 1).reshape(graph.input_shape))}


def follow(
    graph: Graph, start: Mapping[Ref, Cells], stop: Collection[Ref] = (), through_casts: bool = False
) -> dict[Ref, Cells]:
    """The cells of `start`, and of every later value in which no cell mixes units. Nothing passes `stop`."""
    cells, fed = dict(start), graph.downstream(graph.inputs.values())
    for ref in graph.order:
        layer, sources = graph.layer(ref), graph.nodes[ref].inputs
        if ref in stop or ref not in fed or any(source in fed and source not in cells for source in sources):
            continue
        parts = [cells.get(each) or Cells(*np.broadcast_to(0.0, (5, *graph.layer(each).shape))) for each in sources]
        if through_casts and isinstance(layer, Logic) and layer.function in ("truncate", "float32"):
            cells[ref] = parts[0]
        elif isinstance(layer, Rearrangement):
            cells[ref] = Cells(*layer.linear(*map(np.array, parts)))
        elif isinstance(layer, Rescale) and abs(layer.factor).min() > 1e-150:
            own = parts[0]
            cells[ref] = own._replace(factor=own.factor * layer.factor, offset=own.offset * layer.factor + layer.offset)
        elif (unit := _sole_units(layer, [part.unit for part in parts])) is not None:
            cells[ref] = Cells.fresh(ref, unit)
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
