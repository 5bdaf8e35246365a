"""The elementwise affine layer."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.engine.layer import Affine, Array, Shape


@dataclass(frozen=True, eq=False)
class Rescale(Affine):
    """x * factor + offset, both broadcast to the layer's shape."""

    input_shape: Shape
    factor: Array
    offset: Array

    kind = "rescale"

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
