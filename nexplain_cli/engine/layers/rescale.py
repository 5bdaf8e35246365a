"""The elementwise affine layer."""

from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layer import Affine
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Rescale(Affine):
    """x * factor + offset, both broadcast against one row."""

    factor: Array
    offset: Array

    @property
    def shift(self) -> Array | None:
        return self.offset

    def per_unit(self) -> tuple[Array, Array]:
        """The factor and the offset, flat."""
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
    parts = np.ones(1, np.float32) if factor is None else factor, np.zeros(1, np.float32) if offset is None else offset
    for key, part in zip(("factor", "offset"), parts, strict=True):
        fits = all(size in (1, wanted) for size, wanted in zip(part.shape[::-1], input_shape[::-1], strict=False))
        if not fits or part.ndim > len(input_shape):
            raise InputError(
                f"its '{key}' has shape {list(part.shape)}, which does not broadcast to {list(input_shape)}."
            )
    return Rescale("rescale", input_shape, *parts)
