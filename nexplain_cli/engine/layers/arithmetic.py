"""Sums, products, quotients, rescaling and `where`. Axes of size 1 broadcast."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, broadcast_shape, check_broadcasts, summed_to
from nexplain_cli.engine.layer import Affine, Layer, LayerIO, Multipliers
from nexplain_cli.errors import InputError

GUARD = 1e-6  # frameworks keep a divisor from zero with an epsilon no larger than this


class Rescale(Affine):
    """The layer x * factor + offset, where both broadcast against one row."""

    factor: Array
    offset: Array

    @property
    def shift(self) -> Array | None:
        return self.offset

    def per_unit(self) -> tuple[Array, Array]:
        """Returns the factor and the offset, each as (units,)."""
        return np.broadcast_to(self.factor, self.shape).ravel(), np.broadcast_to(self.offset, self.shape).ravel()

    def linear(self, *inputs: Array) -> Array:
        return inputs[0] * self.factor

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (gradient * self.factor,)

    def largest_gain(self) -> float:
        return float(abs(self.factor).max())

    def magnitude(self, *inputs: Array) -> Array:
        return abs(self.linear(*inputs))


def rescale(input_shape: Shape, *, factor: Array | None = None, offset: Array | None = None) -> Rescale:
    # Exact in either precision, and these defaults never widen it.
    factor = np.ones(1, np.float32) if factor is None else factor
    offset = np.zeros(1, np.float32) if offset is None else offset
    check_broadcasts("factor", factor, input_shape)
    check_broadcasts("offset", offset, input_shape)
    return Rescale("rescale", input_shape, factor, offset)


class Add(Affine):
    """A sum of values, each times its coefficient."""

    input_shapes: tuple[Shape, ...]
    coefficients: tuple[float, ...]

    def linear(self, *inputs: Array) -> Array:
        first, *others = (part if n == 1 else n * part for n, part in zip(self.coefficients, inputs, strict=True))
        return sum(others, first)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        parts = (summed_to(gradient, shape) for shape in self.input_shapes)
        return tuple(part if n == 1 else n * part for n, part in zip(self.coefficients, parts, strict=True))

    def term_count(self) -> int:
        return len(self.coefficients)

    def largest_gain(self) -> float:
        return sum(map(abs, self.coefficients))

    def magnitude(self, *inputs: Array) -> Array:
        return replace(self, coefficients=tuple(map(abs, self.coefficients))).linear(*map(abs, inputs))


class Where(Layer):
    """The second input where the first is not zero, and the third elsewhere."""

    @property
    def mask_inputs(self) -> tuple[int, ...]:
        return (0,)

    def degree(self, *degrees: float) -> float:
        return max(degrees)

    def forward(self, *inputs: Array) -> Array:
        return np.where(*inputs)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        self._require_fixed_condition(io)
        condition, chosen, other = io.inputs
        passed = gradient * (condition != 0)
        return None, summed_to(passed, chosen.shape[1:]), summed_to(gradient - passed, other.shape[1:])

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        self._require_fixed_condition(io)
        return np.where(io.inputs[0], directions[1], directions[2])

    @staticmethod
    def _require_fixed_condition(io: LayerIO) -> None:
        if 0 not in io.skipped:
            raise InputError("where jumps as its condition changes. Use shapley or occlusion, or hold the condition.")


def add(*shapes: Shape, coefficients: Array | Sequence[float] | None = None) -> Add:
    factors = (1.0,) * len(shapes) if coefficients is None else tuple(np.ravel(coefficients).tolist())
    if len(factors) != len(shapes):
        raise InputError(f"it has {len(shapes)} inputs but {len(factors)} coefficients. Give one for each.")
    return Add("add", broadcast_shape(shapes), shapes, factors)


def where(condition: Shape, chosen: Shape, other: Shape) -> Where:
    return Where("where", broadcast_shape([condition, chosen, other]))


class Product(Layer):
    """A layer that is linear in each of its two inputs."""

    def degree(self, *degrees: float) -> float:
        return sum(degrees)

    @abstractmethod
    def through(self, factor: int, gradient: Array, other: Array) -> Array:
        """Returns the gradient at one factor, before broadcasting is undone."""

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return [
            None if n in io.skipped else summed_to(self.through(n, gradient, io.inputs[1 - n]), own.shape[1:])
            for n, own in enumerate(io.inputs)
        ]

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return self.forward(directions[0], io.inputs[1]) + self.forward(io.inputs[0], directions[1])


class Multiply(Product):
    def forward(self, *inputs: Array) -> Array:
        return inputs[0] * inputs[1]

    def through(self, factor: int, gradient: Array, other: Array) -> Array:
        return gradient * other


class Gate(Multiply):
    """The first input says how much of the second passes."""


class MatMul(Product):
    """A matrix product over the last two axes."""

    inner: int

    @property
    def multiplications(self) -> int:
        return self.size * self.inner

    def forward(self, *inputs: Array) -> Array:
        return inputs[0] @ inputs[1]

    def through(self, factor: int, gradient: Array, other: Array) -> Array:
        return other.mT @ gradient if factor else gradient @ other.mT


class Divide(Layer):
    def degree(self, *degrees: float) -> float:
        return np.inf if degrees[1] else degrees[0]

    def jumps(self, io: LayerIO) -> bool:
        dividend, divisor = io.inputs
        return 1 not in io.skipped and bool(((abs(divisor) <= GUARD) & (dividend == 0)).any())

    def forward(self, *inputs: Array) -> Array:
        return inputs[0] / inputs[1]

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        (dividend, divisor), passed = io.inputs, gradient / io.inputs[1]
        at_divisor = None if 1 in io.skipped else -summed_to(passed * io.output, divisor.shape[1:])
        return summed_to(passed, dividend.shape[1:]), at_divisor

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return (directions[0] - io.output * directions[1]) / io.inputs[1]


def multiply(first: Shape, second: Shape) -> Multiply:
    return Multiply("multiply", broadcast_shape([first, second]))


def gate(opening: Shape, passing: Shape) -> Gate:
    return Gate("gate", broadcast_shape([opening, passing]))


def divide(dividend: Shape, divisor: Shape) -> Divide:
    return Divide("divide", broadcast_shape([dividend, divisor]))


def matmul(first: Shape, second: Shape) -> MatMul:
    if len(first) < 2 or len(first) != len(second) or first[-1] != second[-2]:
        raise InputError(f"its inputs have shapes {list(first)} and {list(second)}, not [..., n, k] and [..., k, m].")
    return MatMul("matmul", (*broadcast_shape([first[:-2], second[:-2]]), first[-2], second[-1]), first[-1])
