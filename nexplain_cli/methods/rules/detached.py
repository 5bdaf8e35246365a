"""`contrib`'s rules: each layer as the linear map that it is at the row, with what weighs or divides held."""

from collections.abc import Callable
from typing import NamedTuple

from nexplain_cli.engine.arrays import Array, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import Activation
from nexplain_cli.engine.layers.arithmetic import Divide, Gate, MatMul, Product, Rescale, Where
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.methods.rules.gates import recurrent_gates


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


def _weighs(layer: Product, at: At, factor: int) -> bool:
    origin = _origin(at.graph, at.graph.nodes[at.ref].inputs[factor])
    if isinstance(layer, MatMul):
        return at.graph.layer(origin).kind == "softmax"
    return origin in recurrent_gates(at.graph)


def _origin(graph: Graph, ref: Ref) -> Ref:
    """The value before it was rearranged, scaled or masked."""
    while ref != graph.source:
        layer, sources = graph.layer(ref), [source for source in graph.nodes[ref].inputs if source in graph.varying]
        if len(sources) != 1 or not isinstance(layer, Rearrangement | Rescale | Where | Product):
            break
        ref = sources[0]
    return ref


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
