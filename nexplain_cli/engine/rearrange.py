"""Layers that only move values about."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.index_map import PADDING, IndexMap
from nexplain_cli.engine.layer import Affine, Array, Shape, check_size, checked_axis
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Reshape(Affine):
    """Values travel flat, so this changes only how later layers see them."""

    output_shape: Shape

    kind = "reshape"

    @property
    def shape(self) -> Shape:
        return self.output_shape

    def linear(self, *inputs: Array) -> Array:
        return inputs[0]

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (gradient,)


@dataclass(frozen=True, eq=False)
class Rearrange(Affine):
    name: str
    sources: IndexMap

    @classmethod
    def by(cls, name: str, input_shape: Shape, move: Callable[[Array], Array]) -> "Rearrange":
        """`move` does to an array of places what the layer does to values."""
        size = math.prod(input_shape)
        return cls(name, IndexMap(np.ascontiguousarray(move(np.arange(size).reshape(input_shape))), size))

    @property
    def kind(self) -> str:
        return self.name

    @property
    def shape(self) -> Shape:
        return self.sources.indices.shape

    def linear(self, *inputs: Array) -> Array:
        return self.sources.gather(inputs[0]).reshape(len(inputs[0]), self.size)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (self.sources.scatter(gradient),)


def reshape(input_shape: Shape, *, shape: Sequence[int]) -> Reshape:
    size, known = math.prod(input_shape), math.prod(n for n in shape if n != -1)
    filled = tuple(size // max(known, 1) if n == -1 else n for n in shape)
    if list(shape).count(-1) > 1 or math.prod(filled) != size or min(filled) < 1:
        raise InputError(f"cannot reshape {list(input_shape)} to {list(shape)}. The sizes must multiply to {size:,}.")
    return Reshape(filled)


def flatten(input_shape: Shape) -> Reshape:
    return reshape(input_shape, shape=[-1])


def permute(input_shape: Shape, *, order: Sequence[int]) -> Rearrange:
    if sorted(order) != list(range(len(input_shape))):
        raise InputError(f"'order' is {list(order)}, but must list each axis of {list(input_shape)} once, from 0.")
    return Rearrange.by("permute", input_shape, lambda places: places.transpose(order))


def slice_(input_shape: Shape, *, start: int = 0, stop: int | None = None, step: int = 1, axis: int = -1) -> Rearrange:
    axis = checked_axis(axis, input_shape)
    kept = range(input_shape[axis])[start:stop:step] if step else range(0)
    if not kept:
        raise InputError(
            f"the slice keeps nothing of an axis of {input_shape[axis]}. Check 'start', 'stop' and 'step'."
        )
    return Rearrange.by("slice", input_shape, lambda places: places.take(kept, axis))


def pad(input_shape: Shape, *, padding: Sequence[Sequence[int]]) -> Rearrange:
    if np.shape(padding) != (len(input_shape), 2) or np.min(padding) < 0:
        raise InputError(f"'padding' must give [before, after], 0 or more, for each axis of {list(input_shape)}.")
    check_size(tuple(size + sum(sides) for size, sides in zip(input_shape, padding, strict=True)))
    return Rearrange.by("pad", input_shape, lambda places: np.pad(places, np.array(padding), constant_values=PADDING))


def repeat(input_shape: Shape, *, times: Sequence[int]) -> Rearrange:
    """Nearest-neighbour upsampling; on an axis of size 1, broadcasting."""
    if len(times) != len(input_shape):
        raise InputError(f"'times' must give a count for each axis of {list(input_shape)}.")
    check_size(tuple(size * count for size, count in zip(input_shape, times, strict=True)))
    picks = [np.arange(size).repeat(count) for size, count in zip(input_shape, times, strict=True)]
    return Rearrange.by("repeat", input_shape, lambda places: places[np.ix_(*picks)])
