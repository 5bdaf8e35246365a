"""Oh's Algorithm 1 (PeerJ Computer Science 11:e2802, 2025) as a rule for the backward walk."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.activations import Activation, Elementwise
from nexplain_cli.engine.layer import Affine, Array
from nexplain_cli.engine.rounding import zero_sums
from nexplain_cli.engine.walks import Trace, backward
from nexplain_cli.errors import InputError, quoted


class Rates(NamedTuple):
    """A layer's outputs as rates * sums + offsets."""

    sums: Array
    rates: Array
    offsets: Array | None
    has_poles: bool


class Linearised:
    """The network as a linear map at each row. Biases of values before `absorb_before` are absorbed."""

    def __init__(self, trace: Trace, absorb_before: int = 0) -> None:
        self.trace, self._network = trace, trace.network
        self.rates: dict[int, Rates] = {}
        self._absorbed: set[int] = set()
        # Backwards, so that an activation claims the bias of the layer that feeds it.
        for value in range(self._network.output, 0, -1):
            node = self._network.node(value)
            source = node.inputs[0]
            if isinstance(node.layer, Activation):
                absorbs = source < absorb_before and self._shift(source) is not None
                absorbs = absorbs and self._network.reader_counts[source] == 1
                self.rates[value] = self._rates(value, source, absorbs)
            elif value < absorb_before and value not in self._absorbed and self._shift(value) is not None:
                self.rates[value] = self._rates(value, value, absorbs=True)

    def pull(self, seed: Array, adjust: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
        """Each input's contribution to ⟨seed, output⟩, and the base. `adjust` changes the rates that have poles."""
        base = np.zeros(len(seed), seed.dtype)

        def rule(value: int, multiplier: Array) -> Sequence[Array]:
            nonlocal base
            node = self._network.node(value)
            if rates := self.rates.get(value):
                if rates.offsets is not None:
                    base += np.einsum("ij,ij->i", multiplier, rates.offsets)
                multiplier = multiplier * (adjust(rates.rates) if adjust and rates.has_poles else rates.rates)
            if isinstance(node.layer, Activation):
                return (multiplier,)
            if isinstance(node.layer, Affine):
                if node.layer.shift is not None and value not in self._absorbed:
                    base += multiplier @ node.layer.shift
                return node.layer.transpose(multiplier)
            if (held := node.layer.held_backward(multiplier, self.trace.step(value))) is None:
                raise InputError(
                    f"contrib has no rule for layer {quoted(node.name)} ({node.layer.kind}). Use feature-importance."
                )
            base += 0 if held[1] is None else multiplier @ held[1]
            return held[0]

        return backward(self.trace, seed, rule) * self.trace.values[0], base

    def _shift(self, value: int) -> Array | None:
        layer = self._network.layer(value)
        return layer.shift if isinstance(layer, Affine) else None

    def _rates(self, value: int, summed: int, absorbs: bool) -> Rates:
        """The rates that take the weighted sums of value `summed` to the outputs of `value`."""
        layer, step = self._network.node(value).layer, self.trace.step(value)
        summer, sums = self._network.layer(summed), self.trace.values[summed]
        if absorbs:
            assert isinstance(summer, Affine)
            self._absorbed.add(summed)
            sums = summer.linear(*self.trace.step(summed).inputs)
        zero = self._zero_sums(summed, sums, with_bias=not absorbs)
        homogeneous = isinstance(layer, Elementwise) and layer.formula.straight and layer.formula.kinks == (0,)
        rates = layer.slope(step) if isinstance(layer, Elementwise) and homogeneous and not absorbs else None
        if rates is None:
            rates = step.output / sums
        offsets = None
        if zero is not None:
            slope: Array | float = 1.0
            if isinstance(layer, Activation):
                slope = layer.slope(step._replace(inputs=(np.zeros_like(sums),)))
            if absorbs:
                slope = slope * (self._shift(summed) == 0)
            rates = np.where(zero, slope, rates)
            # The intercept at the computed sum: φ(0) but for rounding.
            offsets = np.where(zero, step.output - slope * sums, 0)
        through_origin = isinstance(layer, Elementwise) and not layer.forward(np.zeros(1)).any()
        return Rates(sums, rates, offsets, has_poles=absorbs or not through_origin)

    def _zero_sums(self, value: int, sums: Array, with_bias: bool) -> Array | None:
        """Where a sum is zero within its own rounding; None if nowhere."""
        layer = self._network.layer(value)
        if not isinstance(layer, Affine):
            return None if sums.all() else sums == 0
        return zero_sums(layer, self.trace.step(value)._replace(output=sums), with_bias)
