"""Layers that only move, copy or pad values."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size, checked_axis, shaped
from nexplain_cli.engine.layer import Affine
from nexplain_cli.errors import InputError

ALL = slice(None)
MODES = ("constant", "reflect", "symmetric", "edge", "wrap")  # as NumPy means them


class Rearrangement(Affine):
    input_shape: Shape


class Reshape(Rearrangement):
    def linear(self, *inputs: Array) -> Array:
        return shaped(inputs[0], self.shape)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (shaped(gradient, self.input_shape),)


class Permute(Rearrangement):
    order: tuple[int, ...]  # with the axis of the rows

    def linear(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (gradient.transpose(np.argsort(self.order)),)


class Take(Rearrangement):
    """Chooses places along one axis."""

    index: Any
    repeats: bool

    def linear(self, *inputs: Array) -> Array:
        return inputs[0][self.index]

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        passed = np.zeros((len(gradient), *self.input_shape), gradient.dtype)
        if self.repeats:
            np.add.at(passed, self.index, gradient)
        else:
            passed[self.index] = gradient
        return (passed,)


class Pad(Rearrangement):
    inside: tuple[slice, ...]

    def linear(self, *inputs: Array) -> Array:
        output = np.zeros((len(inputs[0]), *self.shape), inputs[0].dtype)
        output[self.inside] = inputs[0]
        return output

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (gradient[self.inside],)


class Repeat(Rearrangement):
    paired: Shape  # each axis, then its count

    def linear(self, *inputs: Array) -> Array:
        single = shaped(inputs[0], tuple(1 if n % 2 else size for n, size in enumerate(self.paired)))
        return shaped(np.broadcast_to(single, (len(single), *self.paired)), self.shape)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (shaped(gradient, self.paired).sum(axis=tuple(range(2, len(self.paired) + 1, 2))),)


class Concatenate(Rearrangement):
    axis: int  # with the axis of the rows
    ends: tuple[int, ...]

    def linear(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return tuple(np.split(gradient, self.ends[:-1], self.axis))


def reshape(input_shape: Shape, *, shape: Sequence[int]) -> Reshape:
    size, known = math.prod(input_shape), math.prod(n for n in shape if n != -1)
    filled = tuple(size // max(known, 1) if n == -1 else int(n) for n in shape)
    if list(shape).count(-1) > 1 or math.prod(filled) != size or min(filled) < 1:
        raise InputError(f"cannot reshape {list(input_shape)} to {list(shape)}. The sizes must multiply to {size:,}.")
    return Reshape("reshape", filled, input_shape)


def flatten(input_shape: Shape) -> Reshape:
    return reshape(input_shape, shape=[-1])


def permute(input_shape: Shape, *, order: Sequence[int]) -> Permute:
    if sorted(order) != list(range(len(input_shape))):
        raise InputError(f"'order' is {list(order)}, but must list each axis of {list(input_shape)} once, from 0.")
    return Permute("permute", tuple(input_shape[n] for n in order), input_shape, (0, *(n + 1 for n in order)))


def slice_(input_shape: Shape, *, start: int = 0, stop: int | None = None, step: int = 1, axis: int = -1) -> Take:
    axis = checked_axis(axis, input_shape)
    if not (count := len(range(input_shape[axis])[start:stop:step]) if step else 0):
        raise InputError(
            f"the slice keeps nothing of an axis of {input_shape[axis]}. Check 'start', 'stop' and 'step'."
        )
    index = (*[ALL] * (axis + 1), slice(start, stop, step))
    return Take("slice", _resized(input_shape, axis, count), input_shape, index, repeats=False)


def take(input_shape: Shape, *, indices: Sequence[int] | Array, axis: int = -1) -> Take:
    axis, places = checked_axis(axis, input_shape), np.asarray(indices, np.intp).ravel()
    if not len(places) or places.min() < 0 or places.max() >= input_shape[axis]:
        raise InputError(f"'indices' must list places from 0 to {input_shape[axis] - 1}.")
    shape, index = _resized(input_shape, axis, len(places)), (*[ALL] * (axis + 1), places)
    return Take("take", shape, input_shape, index, repeats=np.bincount(places).max() > 1)


def _zero_pad(input_shape: Shape, *, padding: Sequence[Sequence[int]]) -> Pad:
    if np.shape(padding) != (len(input_shape), 2) or np.min(padding) < 0:
        raise InputError(f"'padding' must give [before, after], 0 or more, for each axis of {list(input_shape)}.")
    pairs = list(zip(input_shape, np.asarray(padding).tolist(), strict=True))
    inside = (ALL, *(slice(before, before + size) for size, (before, _) in pairs))
    return Pad("pad", tuple(size + sum(sides) for size, sides in pairs), input_shape, inside)


def repeat(input_shape: Shape, *, times: Sequence[int]) -> Repeat:
    """Returns nearest-neighbour upsampling, which on an axis of size 1 is broadcasting."""
    if len(times) != len(input_shape):
        raise InputError(f"'times' must give a count for each axis of {list(input_shape)}.")
    pairs = list(zip(input_shape, map(int, times), strict=True))
    check_size(shape := tuple(map(math.prod, pairs)))
    return Repeat("repeat", shape, input_shape, tuple(size for pair in pairs for size in pair))


def concatenate(*shapes: Shape, axis: int = -1) -> Concatenate:
    axis = checked_axis(axis, shapes[0])
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise InputError(f"its inputs have shapes {list(map(list, shapes))}, which may differ only along axis {axis}.")
    ends = tuple(np.cumsum([shape[axis] for shape in shapes]).tolist())
    return Concatenate("concatenate", _resized(shapes[0], axis, ends[-1]), shapes[0], axis + 1, ends)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Filled(Affine):
    """Padding with a constant other than zero."""

    zeros: Pad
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


class Extended(Pad):
    """Padding with copies of the values inside."""

    origins: dict[int, Array]  # for each padded axis, counted with that of the rows: what each place copies

    def linear(self, *inputs: Array) -> Array:
        values = inputs[0]
        for axis, origins in self.origins.items():
            values = values.take(origins, axis)
        return values

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        for axis, origins in self.origins.items():
            inside, before = self.inside[axis], (ALL,) * axis
            border = np.r_[: inside.start, inside.stop : len(origins)]
            outer, gradient = gradient.take(border, axis), gradient[(*before, inside)].copy()
            np.add.at(np.moveaxis(gradient, axis, 0), origins[border], np.moveaxis(outer, axis, 0))
        return (gradient,)


def pad(input_shape: Shape, *, padding: Sequence[Sequence[int]], mode: Any = "constant", fill: float = 0) -> Affine:
    zeros = _zero_pad(input_shape, padding=padding)
    if mode == "constant":
        return Filled("pad", zeros.shape, zeros, fill) if fill else zeros
    if fill:
        raise InputError(f"'fill' has no use with 'mode: {mode}'. Remove one.")
    check_size(zeros.shape)
    each = enumerate(zip(input_shape, padding, strict=True), 1)
    origins = {axis: np.pad(np.arange(size), tuple(sides), mode) for axis, (size, sides) in each if any(sides)}
    return Extended("pad", zeros.shape, input_shape, zeros.inside, origins)
