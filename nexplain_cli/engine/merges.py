"""Layers where branches meet."""

from collections.abc import Sequence
from dataclasses import dataclass

from nexplain_cli.engine.layer import Affine, Array, Layer, Shape, Step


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

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...]:
        midway = tuple((end + start) / 2 for end, start in zip(step.inputs, reference.inputs, strict=True))
        return self.backward(gradient, step._replace(inputs=midway))

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return directions[0] * step.inputs[1] + directions[1] * step.inputs[0]
