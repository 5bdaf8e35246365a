"""Sums that are zero but for rounding, such as 0.1 + 0.2 − 0.3. Left alone, rounding would pick a ReLU's slope."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layer import Affine, Layer, LayerIO

TINY = 1e-18  # covers inputs whose squares underflow
INHERITED = 4  # a point on a path brings some rounding of its own


def relative_rounding(terms: int, dtype: np.dtype) -> float:
    """Returns a sum's relative error. In float32 the worst case would turn off units that are plainly on."""
    return (terms if dtype == np.float64 else 1) * float(np.finfo(dtype).eps)


def zero_sums(
    layer: Affine, io: LayerIO, with_bias: bool = True, slack: float = 1, inexact: bool = False
) -> Array | None:
    """Returns where a sum is zero within its rounding; None if nowhere. `inexact` may leave out true zeros."""
    bias = abs(layer.shift) if with_bias and layer.shift is not None else np.zeros(1)
    rounding = slack * relative_rounding(layer.term_count() + bool(bias.any()), io.output.dtype)
    sums = io.output
    # The true bound costs a matrix product, so looser ones pick the rows that need it.
    for bound_of in _length, _largest:
        largest_input = max(map(bound_of, io.inputs)) + TINY
        loose_bound = rounding * (largest_input * layer.largest_gain() + float(bias.max()))
        small = sums <= loose_bound
        small &= sums >= -loose_bound
        if not small.any():
            return None
    if inexact:
        small &= sums != 0
    if not len(near := np.flatnonzero(np.bincount(np.flatnonzero(small) // layer.size))):
        return None
    found = abs(sums[near]) <= rounding * (layer.magnitude(*(array[near] for array in io.inputs)) + bias)
    if not found.any():
        return None
    zero = np.zeros(sums.shape, bool)
    zero[near] = found
    return zero


def _length(values: Array) -> float:
    return float(np.vdot(values, values)) ** 0.5


def _largest(values: Array) -> float:
    return max(float(values.max()), -float(values.min()))


def snapped(layer: Layer, io: LayerIO) -> Array:
    """Returns the output with such sums made exactly zero; the same array, if there are none."""
    if not isinstance(layer, Affine) or (layer.term_count() == 1 and layer.shift is None):
        return io.output
    zero = zero_sums(layer, io, slack=INHERITED, inexact=True)
    return io.output if zero is None else np.where(zero & np.isfinite(io.output), 0, io.output)
