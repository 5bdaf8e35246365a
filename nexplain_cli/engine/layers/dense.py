"""The fully connected layer."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, widened
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError, counted

COPIED_WEIGHTS = 1 << 22
CACHED_WEIGHTS = 1 << 17


class Dense(Affine):
    """A matrix of (inputs, units), applied along the last axis. It may be in half precision; the sums never are."""

    matrix: Array
    view: WeightView

    @property
    def dtype(self) -> np.dtype:
        """Returns the type of the constants that go with it."""
        return np.promote_types(self.matrix.dtype, np.float32)

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return (self.view,)

    @property
    def multiplications(self) -> int:
        return self.size * len(self.matrix)

    @property
    def shift(self) -> Array | None:
        return self.view.bias.array if self.view.bias else None

    def linear(self, *inputs: Array) -> Array:
        return times(inputs[0], self.matrix)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (times(gradient, self.matrix.T),)

    def term_count(self) -> int:
        return len(self.matrix)

    def largest_gain(self) -> float:
        return self._largest_column_sum

    def magnitude(self, *inputs: Array) -> Array:
        sizes = abs(inputs[0])
        return np.concatenate([times(sizes, part) for part in self._absolute_columns()], axis=-1)

    @cached_property
    def _largest_column_sum(self) -> float:
        return max(float(part.sum(axis=0).max()) for part in self._absolute_columns())

    def _absolute_columns(self) -> Iterator[Array]:
        return map(abs, _columns(self.matrix, COPIED_WEIGHTS))


def times(values: Array, matrix: Array) -> Array:
    """Returns `values @ matrix`, as (..., units). A half-precision matrix is widened a few columns at a time."""
    lines = values.reshape(-1, len(matrix))
    if matrix.itemsize > 2:
        product = np.dot(lines, matrix)
    else:
        # Few lines do little with each weight, so the copy should stay in the processor's cache.
        copied = min(COPIED_WEIGHTS, CACHED_WEIGHTS * len(lines))
        product = np.hstack([np.dot(lines, part) for part in _columns(matrix, copied)])
    return product.reshape(*values.shape[:-1], matrix.shape[1])


def _columns(matrix: Array, weights: int) -> Iterator[Array]:
    """Yields the columns, about this many weights at a time, since the matrix may be most of the memory."""
    step = max(1, weights // len(matrix))
    return (widened(matrix[:, first : first + step]) for first in range(0, matrix.shape[1], step))


class _LastAxisView(WeightView):
    def weighted(self, inputs: Array) -> Array:
        return inputs.reshape(1, len(inputs), math.prod(inputs.shape[1:-1]), -1)

    def units(self, gradient: Array) -> Array:
        return self.weighted(gradient)

    def spread(self, units: Array) -> Array:
        return units[0]


def check_bias(bias: Parameter | None, units: int) -> None:
    if bias is not None and bias.array.shape != (units,):
        raise InputError(
            f"it has {counted(units, 'unit')}, but its bias has shape {list(bias.array.shape)}. "
            "Give one number per unit."
        )


def dense(input_shape: Shape, *, weights: Parameter, bias: Parameter | None = None, layout: str = "in-out") -> Dense:
    """A flat list of weights is one column."""
    matrix = weights.array.T if layout == "out-in" else weights.array
    if (matrix := matrix.reshape(-1, 1) if matrix.ndim < 2 else matrix).ndim != 2:
        raise InputError(
            f"its weights have shape {list(matrix.shape)}, but a matrix is expected. "
            "Give one row per input and one column per unit."
        )
    inputs, units = matrix.shape
    if inputs != input_shape[-1]:
        flipped = " The matrix looks transposed." if units == input_shape[-1] else ""
        raise InputError(
            f"it receives {counted(input_shape[-1], 'value')}, but its weights have "
            f"{counted(inputs, 'row')}.{flipped} Give one row per input and one column per unit."
        )
    check_bias(bias, units)
    view = _LastAxisView(weights, bias, layout == "out-in", (1, inputs, units))
    is_ready = matrix.flags.forc or matrix.itemsize == 2  # NumPy would copy any other for every product
    return Dense("dense", (*input_shape[:-1], units), matrix if is_ready else matrix.copy(), view)
