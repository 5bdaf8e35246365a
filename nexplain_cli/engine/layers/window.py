"""The geometry that convolution and pooling share: which inputs each position of a sliding window sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.frozen import Frozen

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]
SHORT_LINE = 16  # positions along the last axis


def split_channels(shape: Shape, channels: str) -> tuple[int, Shape]:
    if not 2 <= len(shape) <= 4:
        raise InputError(
            f"it receives shape {list(shape)}, but needs channels and one to three more axes. "
            "Set 'input_shape', or put a reshape before it."
        )
    return (shape[0], shape[1:]) if channels == "first" else (shape[-1], shape[:-1])


def with_channels(count: int, extent: Shape, channels: str) -> Shape:
    return (count, *extent) if channels == "first" else (*extent, count)


def per_axis(key: str, sizes: Sizes, axes: int, least: int = 1) -> Shape:
    values = np.ravel(sizes).tolist()
    if len(values) not in (1, axes) or min(values) < least:
        raise InputError(
            f"'{key}' is {values}. Give one whole number of {least} or more, or one for each of {axes} axes."
        )
    return tuple(values * (axes // len(values)))


@dataclass(frozen=True)
class Axis:
    """A window's path along one axis."""

    extent: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def coordinates(self) -> Array:
        """Returns what each cell sees, as (positions, kernel). Those outside the input fall in the padding."""
        return np.arange(self.positions)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def overlap(axes: Sequence[Axis]) -> bool:
    return any(axis.span > axis.stride for axis in axes)


def paddings(padding: Padding, extent: Shape, spans: Shape, stride: Shape) -> list[Any]:
    """Returns [before, after] for each axis. `same` keeps ceil(extent / stride) positions, the odd cell last."""
    if isinstance(padding, str):
        totals = [
            max(0, (-(-n // step) - 1) * step + span - n) for n, span, step in zip(extent, spans, stride, strict=True)
        ]
        return [(total // 2, total - total // 2) if padding == "same" else (0, 0) for total in totals]
    if np.ndim(padding) < 2:
        return [(size, size) for size in per_axis("padding", np.ravel(padding).tolist(), len(extent), least=0)]
    if np.shape(padding) != (len(extent), 2) or np.min(padding) < 0:
        raise InputError(f"'padding' must give [before, after], 0 or more, for each of {len(extent)} axes.")
    return np.array(padding).tolist()


def spans_of(kernel: Shape, dilation: Shape) -> Shape:
    return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True))


def sliding(
    extent: Shape, kernel: Shape, stride: Sizes, padding: Padding, dilation: Sizes, ceil: bool = False
) -> list[Axis]:
    strides, gaps = per_axis("stride", stride, len(extent)), per_axis("dilation", dilation, len(extent))
    spans, axes = spans_of(kernel, gaps), []
    for n, (before, after) in enumerate(paddings(padding, extent, spans, strides)):
        room = extent[n] + before + after - spans[n]
        positions = (-(-room // strides[n]) if ceil else room // strides[n]) + 1
        if ceil and (positions - 1) * strides[n] >= extent[n] + before:
            positions -= 1  # a window may not start in the padding at the end
        if positions < 1:
            raise InputError(f"its window of {list(spans)} does not fit an input of {list(extent)}. Check the shapes.")
        axes.append(Axis(extent[n], kernel[n], strides[n], gaps[n], before, after, positions))
    return axes


class Windows(Frozen):
    """Every position of a window over values of (rows, channels, *extent), or with the channels last."""

    axes: Sequence[Axis]
    count: int  # of channels
    channels: str

    def __post_init__(self) -> None:
        if self.size > limits.WINDOW_VALUES:
            raise InputError(
                f"its windows cover {self.size:,} values a row, and the limit is {limits.WINDOW_VALUES:,}."
            )

    @cached_property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    @cached_property
    def positions(self) -> Shape:
        return tuple(axis.positions for axis in self.axes)

    @property
    def size(self) -> int:
        return self.count * math.prod(self.kernel) * math.prod(self.positions)

    def view(self, values: Array, fill: float = 0) -> Array:
        """Returns (rows, channels, *kernel, *positions), whatever the order in memory. Only padding is a copy."""
        return self._strided(self._padded(values, fill))

    def gather(self, values: Array) -> Array:
        """Returns the same as `view`, more quickly for a caller that would copy it anyway."""
        if not self._has_short_lines:
            return self.view(values)
        maps = self._padded(values, 0).reshape(len(values), self.count, math.prod(self._padded_extent))
        return maps.take(self._places, axis=2)

    def scatter(self, cells: Array) -> Array:
        """Applies the transpose of `view`: each input gets the sum of the cells that saw it."""
        if self._has_short_lines:  # with rows and channels innermost in memory, each addition runs long
            first, last = (0, 1), (-2, -1)
            cells = np.moveaxis(np.ascontiguousarray(np.moveaxis(cells, first, last)), last, first)
            padded = np.moveaxis(np.zeros((*self._padded_extent, *cells.shape[:2]), cells.dtype), last, first)
        else:
            padded = np.zeros((len(cells), *self._padded_shape), cells.dtype)
        view = self._strided(padded)
        if overlap(self.axes):
            for cell in np.ndindex(self.kernel):
                view[:, :, *cell] += cells[:, :, *cell]
        else:
            view[...] = cells
        return padded[self._inside]

    def _padded(self, values: Array, fill: float) -> Array:
        if self._padded_extent == tuple(axis.extent for axis in self.axes):
            return values
        padded = np.full((len(values), *self._padded_shape), fill, values.dtype)
        padded[self._inside] = values
        return padded

    def _strided(self, padded: Array) -> Array:
        first = padded if self.channels == "first" else np.moveaxis(padded, -1, 1)
        steps = list(zip(first.strides[2:], self.axes, strict=True))
        strides = [step * axis.dilation for step, axis in steps] + [step * axis.stride for step, axis in steps]
        return as_strided(first, (*first.shape[:2], *self.kernel, *self.positions), (*first.strides[:2], *strides))

    @cached_property
    def _has_short_lines(self) -> bool:
        """Tells whether NumPy would spend longer between the lines of a strided view than on them."""
        return self.channels == "first" and overlap(self.axes) and self.positions[-1] < SHORT_LINE

    @cached_property
    def _places(self) -> Array:
        """Returns the place of each cell in one padded map, as (*kernel, *positions)."""
        numbered = np.arange(math.prod(self._padded_extent)).reshape(1, 1, *self._padded_extent)
        return self._strided(numbered)[0, 0].copy()

    @cached_property
    def _padded_extent(self) -> Shape:
        return tuple(
            max(axis.before + axis.extent, (axis.positions - 1) * axis.stride + axis.span) for axis in self.axes
        )

    @property
    def _padded_shape(self) -> Shape:
        return with_channels(self.count, self._padded_extent, self.channels)

    @cached_property
    def _inside(self) -> tuple[slice, ...]:
        spans = (slice(axis.before, axis.before + axis.extent) for axis in self.axes)
        return (slice(None),) * (2 if self.channels == "first" else 1) + tuple(spans)
