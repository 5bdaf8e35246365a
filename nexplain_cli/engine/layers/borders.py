"""Padding with anything but zeros: another constant, or copies of the values inside."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers import rearrange
from nexplain_cli.errors import InputError

MODES = ("constant", "reflect", "symmetric", "edge", "wrap")  # as NumPy means them


@dataclass(frozen=True, eq=False)
class Filled(Affine):
    zeros: rearrange.Pad
    fill: float

    @cached_property
    def shift(self) -> Array | None:
        border = np.full(self.shape, self.fill)
        border[self.zeros.inside[1:]] = 0
        return border

    def linear(self, *inputs: Array) -> Array:
        return self.zeros.linear(*inputs)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return self.zeros.transpose(gradient)


@dataclass(frozen=True, eq=False)
class Extended(rearrange.Pad):
    origins: dict[int, Array]  # for each padded axis, counted with that of the rows: what each place copies

    def linear(self, *inputs: Array) -> Array:
        values = inputs[0]
        for axis, origins in self.origins.items():
            values = values.take(origins, axis)
        return values

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        for axis, origins in self.origins.items():
            inside, before = self.inside[axis], (rearrange.ALL,) * axis
            border = np.r_[: inside.start, inside.stop : len(origins)]
            outer, gradient = gradient.take(border, axis), gradient[(*before, inside)].copy()
            np.add.at(np.moveaxis(gradient, axis, 0), origins[border], np.moveaxis(outer, axis, 0))
        return (gradient,)


def pad(input_shape: Shape, *, padding: Sequence[Sequence[int]], mode: Any = "constant", fill: float = 0) -> Affine:
    zeros = rearrange.pad(input_shape, padding=padding)
    if mode == "constant":
        return Filled("pad", zeros.shape, zeros, fill) if fill else zeros
    if fill:
        raise InputError(f"'fill' has no use with 'mode: {mode}'. Remove one.")
    check_size(zeros.shape)
    each = enumerate(zip(input_shape, padding, strict=True), 1)
    origins = {axis: np.pad(np.arange(size), tuple(sides), mode) for axis, (size, sides) in each if any(sides)}
    return Extended("pad", zeros.shape, input_shape, zeros.inside, origins)
