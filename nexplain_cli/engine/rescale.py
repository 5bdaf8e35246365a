"""The elementwise affine layer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.engine.layer import Affine, Array, Shape
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Rescale(Affine):
    """x * factor + offset, both broadcast to the layer's shape."""

    input_shape: Shape
    factor: Array
    offset: Array

    @property
    def kind(self) -> str:
        return "rescale"

    @property
    def shape(self) -> Shape:
        return self.input_shape

    @cached_property
    def gain(self) -> Array:
        return np.broadcast_to(self.factor, self.shape).ravel()

    @cached_property
    def shift(self) -> Array | None:
        return np.broadcast_to(self.offset, self.shape).ravel()

    def linear(self, *inputs: Array) -> Array:
        return inputs[0] * self.gain

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (gradient * self.gain,)

    def largest_gain(self) -> float:
        return float(abs(self.gain).max())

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
    return Rescale(input_shape, *parts)
