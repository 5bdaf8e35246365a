"""Products and quotients of two computed values. Axes of size 1 broadcast."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, broadcast_shape, summed_to
from nexplain_cli.engine.layer import Layer, LayerIO, Multipliers
from nexplain_cli.errors import InputError

GUARD = 1e-6  # frameworks keep a divisor from zero with an epsilon no larger than this


class Product(Layer):
    """Linear in each of its two inputs."""

    def degree(self, *degrees: float) -> float:
        return sum(degrees)

    @abstractmethod
    def through(self, factor: int, gradient: Array, other: Array) -> Array:
        """The gradient at one factor, before broadcasting is undone."""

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


@dataclass(frozen=True, eq=False)
class MatMul(Product):
    """Over the last two axes."""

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
