"""DeepLIFT's rules: multipliers that take a layer's change of input to its change of output, exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, shaped, summed_to
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layer import Affine, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import Elementwise, Softmax
from nexplain_cli.engine.layers.arithmetic import Divide, Product, Where
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.layers.pooling import MaxPool
from nexplain_cli.engine.walks import Rule, Trace
from nexplain_cli.methods.rules import rule_for

# Given a layer that mixes its units, the multiplier at its output and its two inputs: the multiplier at its input.
Mixing = Callable[[Layer, Array, LayerIO, LayerIO], Array]


class Change(NamedTuple):
    start: LayerIO
    end: LayerIO
    mixing: Mixing


def between(reference: Trace, trace: Trace, mixing: Mixing, method: str) -> Rule:
    """Returns the rule for a backward walk over `trace`."""

    def rule(ref: Ref, multiplier: Array, io: LayerIO) -> Multipliers:
        layer, change = trace.graph.layer(ref), Change(reference.io(ref), io, mixing)
        return rule_for(RULES, layer, method, "Use shapley or occlusion.")(layer, multiplier, change)

    return rule


def _linear(layer: Layer, multiplier: Array, change: Change) -> Multipliers:
    return layer.vjp(multiplier, change.end)


def _rescale(layer: Elementwise, multiplier: Array, change: Change) -> Multipliers:
    """The rate is Δφ/Δz (Shrikumar et al., 2017)."""
    (start,), (end,) = change.start.inputs, change.end.inputs
    if layer.formula.straight:
        passed = np.multiply(multiplier, layer.slope(change.end), dtype=end.dtype, order="C")
        for kink in layer.kinks:
            cells = np.flatnonzero((start > kink) != (end > kink))
            before, after = start.take(cells), end.take(cells)
            rates = (layer.forward_at(after, cells) - layer.forward_at(before, cells)) / (after - before)
            passed.ravel()[cells] = rates * multiplier.take(cells)
        return (passed,)
    move = end - start
    # Over a tiny move the quotient is mostly rounding, while the slope midway is right to second order.
    close = abs(move) <= np.finfo(move.dtype).eps ** (1 / 3) * (1 if layer.stays_finite else np.minimum(abs(start), 1))
    for kink in layer.kinks:
        close &= (start > kink) == (end > kink)
    rates = (change.end.output - change.start.output) / np.where(close, 1, move)
    rates[close] = layer.formula.slope(start[close] + move[close] / 2, *layer.arguments)
    return (multiplier * rates,)


def _product(layer: Product, multiplier: Array, change: Change) -> Multipliers:
    midway = tuple((start + end) / 2 for start, end in zip(change.start.inputs, change.end.inputs, strict=True))
    return layer.vjp(multiplier, change.end._replace(inputs=midway))


def _quotient(layer: Divide, multiplier: Array, change: Change) -> Multipliers:
    """A quotient counts as the product of the dividend and the divisor's reciprocal."""
    (top, bottom), (end_top, end_bottom) = change.start.inputs, change.end.inputs
    at_dividend = summed_to(multiplier * (1 / bottom + 1 / end_bottom) / 2, top.shape[1:])
    return at_dividend, -summed_to(multiplier * (top + end_top) / 2, bottom.shape[1:]) / (bottom * end_bottom)


def _maximum(layer: MaxPool, multiplier: Array, change: Change) -> Multipliers:
    """Each cell counts for the share of the straight line on which it wins."""
    first, windows, times, losers, winners = layer.handovers(change.start.inputs[0], change.end.inputs[0])
    shares, (rows, places) = first.astype(multiplier.dtype, order="C"), np.divmod(windows, layer.size)
    for cells, change_of_share in ((losers, times - 1), (winners, 1 - times)):
        np.add.at(
            shares.ravel(),
            (rows * layer.over.cells + cells) * layer.size + places,
            change_of_share.astype(shares.dtype),
        )
    shares *= multiplier[:, None]
    return (layer.over.scatter(shares),)


def _mixed(layer: Layer, multiplier: Array, change: Change) -> Multipliers:
    return (shaped(change.mixing(layer, multiplier, change.start, change.end), layer.shape),)


RULES: dict[type, Callable[..., Multipliers]] = {
    Affine: _linear,
    Where: _linear,
    Elementwise: _rescale,
    Product: _product,
    Divide: _quotient,
    MaxPool: _maximum,
    Softmax: _mixed,
    Norm: _mixed,
}
