"""`contrib`'s rules, from Oh's Algorithm 1 (PeerJ Computer Science 11:e2802, 2025).

Each layer counts as the linear map that it is at the row. Activations have rates, and what weighs or divides is held.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nexplain_cli.engine.arrays import Array, flat, row_products, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import Activation, Elementwise, Softmax, log_softmax
from nexplain_cli.engine.layers.arithmetic import Divide, Gate, MatMul, Product, Rescale, Where
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.engine.replay import Replayed
from nexplain_cli.engine.rounding import zero_sums
from nexplain_cli.engine.walks import Trace, backward
from nexplain_cli.methods.rules import rule_for

Matrices = frozenset[Parameter | None]
NONE: Matrices = frozenset()
_known_gates: WeakKeyDictionary[Graph, frozenset[Ref]] = WeakKeyDictionary()


class Rates(NamedTuple):
    """A layer's outputs as rates * sums + offsets."""

    sums: Array
    rates: Array
    offsets: Array | None
    has_poles: bool = False
    weights: Array | None = None  # of a softmax, whose rates apply to each sum less this weighted mean of them all


class LinearMap:
    """The network as a linear map at each row, with rates measured from φ(0).

    Given `absorb_before`, the rates are the paper's own, and absorb the biases of the values before that one.
    """

    def __init__(self, trace: Trace, absorb_before: Ref = 0) -> None:
        self.trace, self._graph, self._is_centred = trace, trace.graph, not absorb_before
        self.rates: dict[Ref, Rates] = {}  # those that a walk has reached
        self._absorbed: set[Ref] = set()
        # For each value that has rates: the value of its weighted sums, and whether it absorbs their bias.
        self._summed: dict[Ref, tuple[Ref, bool]] = {}
        # Backwards, so that an activation claims the bias of the layer that feeds it.
        for ref in filter(self._graph.varying.__contains__, reversed(self._graph.order)):
            node = self._graph.nodes[ref]
            summed = node.inputs[0] if isinstance(node.layer, Activation) else ref
            is_free = self._graph.readers[summed] == 1 if summed != ref else ref not in self._absorbed
            if absorbs := summed < absorb_before and is_free and self._shift(summed) is not None:
                self._absorbed.add(summed)
            if absorbs or summed != ref:
                self._summed[ref] = summed, absorbs

    def rates_at(self, ref: Ref) -> Rates | None:
        if ref not in self._summed or ref in self.rates:
            return self.rates.get(ref)
        rates = self._rates(ref, *self._summed[ref])
        if rates.has_poles or not isinstance(self.trace.values, Replayed):  # They are as large as the values.
            self.rates[ref] = rates
        return rates

    def vjp(self, seed: Array, adjust: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
        """Returns each input's contribution to ⟨seed, output⟩, and the base. `adjust` changes rates with poles."""
        source = self._graph.source
        multipliers, base = self.until(seed, [source], adjust)
        return flat(multipliers[source]) * self.trace.inputs, base

    def until(
        self, seed: Array, ends: Collection[Ref], adjust: Callable[[Array], Array] | None = None
    ) -> tuple[dict[Ref, Array], Array]:
        """Returns the multipliers at the first of `ends` on each way back, and the base, which holds all the rest."""
        graph = self._graph
        base = (
            np.zeros(len(seed), seed.dtype) if graph.output in graph.varying else row_products(seed, self.trace.output)
        )

        def rule(ref: Ref, multiplier: Array, io: LayerIO) -> Multipliers:
            nonlocal base
            if ref in ends:
                return [None] * len(io.inputs)
            if rates := self.rates_at(ref):
                if rates.offsets is not None:
                    base += row_products(multiplier, rates.offsets)
                multiplier = multiplier * (adjust(rates.rates) if adjust and rates.has_poles else rates.rates)
                if rates.weights is not None:
                    multiplier = multiplier - rates.weights * multiplier.sum(axis=-1, keepdims=True)
            layer = graph.layer(ref)
            passed, shift = rule_for(RULES, layer, "contrib", "Use shapley or occlusion.")(
                layer, multiplier, At(graph, ref, io)
            )
            if shift is not None and ref not in self._absorbed:
                base += row_products(multiplier, shift)
            for place in io.skipped:  # constants, such as positions
                if (reached := passed[place]) is not None:
                    base += row_products(reached, io.inputs[place])
            return passed

        return backward(self.trace, seed, ends, rule), base

    def _shift(self, ref: Ref) -> Array | None:
        layer = self._graph.layer(ref)
        return layer.shift if isinstance(layer, Affine) and ref != self._graph.source else None

    def _rates(self, value: Ref, summed: Ref, absorbs: bool) -> Rates:
        """Returns the rates that take the weighted sums of value `summed` to the outputs of `value`."""
        layer, io = self._graph.layer(value), self.trace.io(value)
        summer, sums = self._graph.layer(summed), self.trace.values[summed]
        if absorbs:
            assert isinstance(summer, Affine)
            sums = summer.linear(*self.trace.io(summed).inputs)
        through_origin = isinstance(layer, Elementwise) and not layer.forward(np.zeros(1, sums.dtype)).any()
        if self._is_centred and not through_origin:
            return _softmax_rates(layer, sums) if isinstance(layer, Softmax) else _centred_rates(layer, io)
        # A smooth curve through the origin has a rate that rounding cannot move, so only a true zero matters.
        is_calm = through_origin and isinstance(layer, Elementwise) and not layer.kinks and not absorbs
        zero = self._zero_sums(summed, sums, with_bias=not absorbs, exactly=is_calm)
        homogeneous = isinstance(layer, Elementwise) and layer.formula.straight and layer.kinks == (0,)
        rates = layer.slope(io) if isinstance(layer, Elementwise) and homogeneous and not absorbs else None
        if rates is None:
            rates = io.output / sums
        offsets = None
        if zero is not None:
            slope: Array | float = 1.0
            if isinstance(layer, Activation):
                slope = layer.slope(io._replace(inputs=(np.zeros_like(sums),)))
            if absorbs:
                slope = slope * (self._shift(summed) == 0)
            rates = np.where(zero, slope, rates)
            # The intercept at the computed sum: φ(0) but for rounding.
            offsets = np.where(zero, io.output - slope * sums, 0)
        return Rates(sums, rates, offsets, has_poles=absorbs or not through_origin)

    def _zero_sums(self, value: Ref, sums: Array, with_bias: bool, exactly: bool) -> Array | None:
        """Returns where a sum is zero within its own rounding, or None if nowhere."""
        layer = self._graph.layer(value)
        if exactly or not isinstance(layer, Affine) or value == self._graph.source:
            return None if sums.all() else sums == 0
        return zero_sums(layer, self.trace.io(value)._replace(output=sums), with_bias)


def _centred_rates(layer: Layer, io: LayerIO) -> Rates:
    """The rate is (φ(z) − φ(0)) / z. A curve with no value at zero, such as a logarithm, takes its tangent at z."""
    assert isinstance(layer, Elementwise)
    sums, at_zero = io.inputs[0], layer.forward(np.zeros_like(io.inputs[0][:1]))
    if not np.isfinite(at_zero).all():
        return Rates(sums, slopes := layer.slope(io), io.output - slopes * sums)
    # Near zero the quotient is mostly rounding, while the slope midway is right to second order.
    close = abs(sums) <= min([np.finfo(sums.dtype).eps ** (1 / 3), *map(abs, layer.kinks)])
    rates = (io.output - at_zero) / np.where(close, 1, sums)
    rates[close] = layer.formula.slope(sums[close] / 2, *layer.arguments)
    return Rates(sums, rates, np.broadcast_to(at_zero, sums.shape))


def _softmax_rates(layer: Softmax, sums: Array) -> Rates:
    """Of n units, each is exp(y) / n, where y is its sum less a level that they share; exp takes its centred rate.

    Those rates times y add up to zero, so the level is the mean of the sums weighted by the rates.
    """
    count = sums.shape[-1]
    above = log_softmax(sums) + math.log(count)
    rates = np.where(above == 0, 1, np.expm1(above) / above)
    own = rates / count if layer.kind == "softmax" else np.ones_like(rates)
    return Rates(sums, own, layer.forward(np.zeros_like(sums)), weights=rates / rates.sum(axis=-1, keepdims=True))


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
