"""Sums of branches, and the choice between two. Axes of size 1 broadcast."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, broadcast_shape, summed_to
from nexplain_cli.engine.layer import Affine, Layer, LayerIO, Multipliers
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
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
        self._require_held_condition(io)
        condition, chosen, other = io.inputs
        passed = gradient * (condition != 0)
        return None, summed_to(passed, chosen.shape[1:]), summed_to(gradient - passed, other.shape[1:])

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        self._require_held_condition(io)
        return np.where(io.inputs[0], directions[1], directions[2])

    @staticmethod
    def _require_held_condition(io: LayerIO) -> None:
        if 0 not in io.skipped:
            raise InputError("where jumps as its condition changes. Use shapley or occlusion, or hold the condition.")


def add(*shapes: Shape, coefficients: Array | Sequence[float] | None = None) -> Add:
    factors = (1.0,) * len(shapes) if coefficients is None else tuple(np.ravel(coefficients).tolist())
    if len(factors) != len(shapes):
        raise InputError(f"it has {len(shapes)} inputs but {len(factors)} coefficients. Give one for each.")
    return Add("add", broadcast_shape(shapes), shapes, factors)


def where(condition: Shape, chosen: Shape, other: Shape) -> Where:
    return Where("where", broadcast_shape([condition, chosen, other]))
