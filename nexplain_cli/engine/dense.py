"""The fully connected layer."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.engine.layer import Affine, Array, Shape
from nexplain_cli.engine.weights import LastAxisView, WeightView
from nexplain_cli.errors import InputError, counted


@dataclass(frozen=True, eq=False)
class Dense(Affine):
    """Weights of (inputs, units), applied along the last axis."""

    input_shape: Shape
    weights: Array
    bias: Array | None = None

    kind = "dense"

    def __post_init__(self) -> None:
        if self.weights.ndim != 2:
            raise InputError(
                f"its weights have shape {list(self.weights.shape)}, but a matrix is expected. "
                "Give one row per input and one column per unit."
            )
        inputs, units = self.weights.shape
        if inputs != self.input_shape[-1]:
            flipped = " The matrix looks transposed." if units == self.input_shape[-1] else ""
            raise InputError(
                f"it receives {counted(self.input_shape[-1], 'value')}, but its weights have "
                f"{counted(inputs, 'row')}.{flipped} Give one row per input and one column per unit."
            )
        check_bias(self.bias, units)

    @property
    def shape(self) -> Shape:
        return (*self.input_shape[:-1], self.weights.shape[1])

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return (LastAxisView(len(self.weights), self.weights.shape[1], self.bias is not None),)

    @property
    def multiplications(self) -> int:
        return self.size * len(self.weights)

    @cached_property
    def shift(self) -> Array | None:
        return None if self.bias is None else np.tile(self.bias, math.prod(self.input_shape[:-1]))

    def linear(self, *inputs: Array) -> Array:
        return self._along_last_axis(inputs[0], self.weights)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (self._along_last_axis(gradient, self.weights.T),)

    def term_count(self) -> int:
        return len(self.weights)

    def largest_gain(self) -> float:
        return self._largest_column_sum

    def magnitude(self, *inputs: Array) -> Array:
        return self._along_last_axis(abs(inputs[0]), abs(self.weights))

    @cached_property
    def _largest_column_sum(self) -> float:
        return float(abs(self.weights).sum(axis=0).max())

    def _along_last_axis(self, values: Array, matrix: Array) -> Array:
        product = np.dot(values.reshape(-1, len(matrix)), matrix)
        return product.reshape(len(values), math.prod(self.input_shape[:-1]) * matrix.shape[1])


def check_bias(bias: Array | None, units: int) -> None:
    if bias is not None and bias.shape != (units,):
        raise InputError(
            f"it has {counted(units, 'unit')}, but its bias has shape {list(bias.shape)}. Give one number per unit."
        )


def dense(input_shape: Shape, *, weights: Array, bias: Array | None = None) -> Dense:
    """A flat list of weights is one column."""
    return Dense(input_shape, np.ascontiguousarray(weights.reshape(-1, 1) if weights.ndim < 2 else weights), bias)
