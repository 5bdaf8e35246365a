"""Layers where branches meet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.layer import Affine, Array, Layer, Shape, Step, checked_axis
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Add(Affine):
    """A sum of values of one shape, each times its coefficient."""

    input_shape: Shape
    coefficients: tuple[float, ...] = (1.0, 1.0)

    kind = "add"

    @property
    def shape(self) -> Shape:
        return self.input_shape

    def linear(self, *inputs: Array) -> Array:
        first, *others = (part if n == 1 else n * part for n, part in zip(self.coefficients, inputs, strict=True))
        return sum(others, first)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return tuple(gradient if n == 1 else n * gradient for n in self.coefficients)

    def term_count(self) -> int:
        return len(self.coefficients)

    def largest_gain(self) -> float:
        return sum(map(abs, self.coefficients))

    def magnitude(self, *inputs: Array) -> Array:
        return Add(self.shape, tuple(map(abs, self.coefficients))).linear(*map(abs, inputs))


@dataclass(frozen=True, eq=False)
class Multiply(Layer):
    """The elementwise product of two values of one shape."""

    input_shape: Shape

    kind = "multiply"

    @property
    def shape(self) -> Shape:
        return self.input_shape

    def degree(self, *degrees: float) -> float:
        return sum(degrees)

    def forward(self, *inputs: Array) -> Array:
        return inputs[0] * inputs[1]

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        return gradient * step.inputs[1], gradient * step.inputs[0]

    def held_backward(self, gradient: Array, step: Step) -> tuple[tuple[Array, ...], Array | None]:
        """Half to each factor: their Shapley values against zero."""
        return self.backward(gradient / 2, step), None

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...]:
        midway = tuple((end + start) / 2 for end, start in zip(step.inputs, reference.inputs, strict=True))
        return self.backward(gradient, step._replace(inputs=midway))

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return directions[0] * step.inputs[1] + directions[1] * step.inputs[0]


@dataclass(frozen=True, eq=False)
class Concatenate(Affine):
    output_shape: Shape
    before: int  # how many values lie before the joined axis
    widths: tuple[int, ...]  # each input's values from that axis on

    kind = "concatenate"

    @property
    def shape(self) -> Shape:
        return self.output_shape

    def linear(self, *inputs: Array) -> Array:
        parts = [part.reshape(-1, width) for part, width in zip(inputs, self.widths, strict=True)]
        return np.hstack(parts).reshape(-1, self.size)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        parts = np.hsplit(gradient.reshape(-1, sum(self.widths)), np.cumsum(self.widths[:-1], dtype=int))
        return tuple(part.reshape(len(gradient), self.before * part.shape[1]) for part in parts)


def add(*shapes: Shape, coefficients: Array | Sequence[float] | None = None) -> Add:
    _check_alike(shapes)
    factors = (1.0,) * len(shapes) if coefficients is None else tuple(np.ravel(coefficients).tolist())
    if len(factors) != len(shapes):
        raise InputError(f"it has {len(shapes)} inputs but {len(factors)} coefficients. Give one for each.")
    return Add(shapes[0], factors)


def multiply(first: Shape, second: Shape) -> Multiply:
    _check_alike([first, second])
    return Multiply(first)


def concatenate(*shapes: Shape, axis: int = -1) -> Concatenate:
    axis = checked_axis(axis, shapes[0])
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise InputError(f"its inputs have shapes {list(map(list, shapes))}, which may differ only along axis {axis}.")
    joined = (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])
    return Concatenate(joined, math.prod(joined[:axis]), tuple(math.prod(shape[axis:]) for shape in shapes))


def _check_alike(shapes: Sequence[Shape]) -> None:
    if len(set(shapes)) > 1:
        raise InputError(
            f"its inputs have shapes {list(map(list, shapes))}, which must be equal. Use a reshape or a repeat."
        )
