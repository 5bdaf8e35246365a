"""`contrib`'s rules: each layer as the linear map that it is at the row, with what weighs or divides held."""

from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nexplain_cli.engine.arrays import Array, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import Activation, Elementwise
from nexplain_cli.engine.layers.arithmetic import Divide, Gate, MatMul, Product, Rescale, Where
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.engine.parameter import Parameter

Matrices = frozenset[Parameter | None]
NONE: Matrices = frozenset()
_known_gates: WeakKeyDictionary[Graph, frozenset[Ref]] = WeakKeyDictionary()


class Passed(NamedTuple):
    """The output is the inputs, weighted by these multipliers, plus the shift. A held input has no multiplier."""

    multipliers: Multipliers
    shift: Array | None = None


class At(NamedTuple):
    graph: Graph
    ref: Ref
    io: LayerIO


def _affine(layer: Affine, multiplier: Array, at: At) -> Passed:
    return Passed(layer.transpose(multiplier), layer.shift)


def _choice(layer: MaxPool | Where, multiplier: Array, at: At) -> Passed:
    return Passed(layer.vjp(multiplier, at.io))


def _norm(layer: Norm, multiplier: Array, at: At) -> Passed:
    passed = layer.centred(layer.gained(multiplier)) / layer.standard(at.io.inputs[0])[1]
    return Passed([shaped(passed, layer.shape)], layer.shift)


def _quotient(layer: Divide, multiplier: Array, at: At) -> Passed:
    return Passed(layer.vjp(multiplier, at.io._replace(skipped=frozenset([1]))))


def _gate(layer: Gate, multiplier: Array, at: At) -> Passed:
    return Passed(layer.vjp(multiplier, at.io._replace(skipped=frozenset([0]))))


def _product(layer: Product, multiplier: Array, at: At) -> Passed:
    """Attention weights and gates are held. Otherwise half goes to each factor: their Shapley values against zero."""
    detached = at.io.skipped or frozenset([n for n in (0, 1) if _weighs(layer, at, n)][:1])
    return Passed(layer.vjp(multiplier if detached else multiplier / 2, at.io._replace(skipped=detached)))


def is_attention(graph: Graph, ref: Ref) -> bool:
    """Tells whether the value is a product of attention weights with the values that they mix."""
    layer, sources = graph.layer(ref), graph.nodes[ref].inputs
    return isinstance(layer, MatMul) and graph.layer(_origin(graph, sources[0])).kind == "softmax"


def _weighs(layer: Product, at: At, factor: int) -> bool:
    origin = _origin(at.graph, at.graph.nodes[at.ref].inputs[factor])
    if isinstance(layer, MatMul):
        return at.graph.layer(origin).kind == "softmax"
    return origin in _recurrent_gates(at.graph)


def _origin(graph: Graph, ref: Ref) -> Ref:
    """Returns the value as it was before it was rearranged, scaled or masked."""
    while ref != graph.source:
        layer, sources = graph.layer(ref), [source for source in graph.nodes[ref].inputs if source in graph.varying]
        if len(sources) != 1 or not isinstance(layer, Rearrangement | Rescale | Where | Product):
            break
        ref = sources[0]
    return ref


def _recurrent_gates(graph: Graph) -> frozenset[Ref]:
    """Returns the gates of a recurrent cell that a file spells out step by step, as exporters do with a loop."""
    if graph not in _known_gates:
        _known_gates[graph] = _find_gates(graph)
    return _known_gates[graph]


def _find_gates(graph: Graph) -> frozenset[Ref]:
    """Returns the sigmoids fed by a matrix that reads its own earlier result, or by such a sigmoid's other matrices."""
    feeding: list[Matrices] = []  # of each value, the matrices whose products it is a sum of
    behind: list[Matrices] = []  # and all those that it depends on
    recurrent, sigmoids = NONE, {}
    for ref, node in enumerate(graph.nodes):
        layer = node.layer
        summed, earlier = (NONE.union(*(each[source] for source in node.inputs)) for each in (feeding, behind))
        own = frozenset([layer.view.matrix]) if isinstance(layer, Dense) else NONE
        recurrent |= own & earlier
        feeding.append(own or (summed if isinstance(layer, Affine) else NONE))
        behind.append(earlier | own)
        if isinstance(layer, Elementwise) and layer.name in ("sigmoid", "hard_sigmoid"):
            sigmoids[ref] = summed
    # At the first step there may be no state, and so only the input's matrix.
    of_gates = NONE.union(*(matrices for matrices in sigmoids.values() if matrices & recurrent))
    return frozenset(ref for ref, matrices in sigmoids.items() if matrices & of_gates)


RULES: dict[type, Callable[..., Passed]] = {
    Activation: lambda layer, multiplier, at: Passed([multiplier]),  # its rates are applied before
    Affine: _affine,
    MaxPool: _choice,
    Where: _choice,
    Norm: _norm,
    Divide: _quotient,
    Gate: _gate,
    Product: _product,
}
