"""Which cells each output of a pooling covers: a sliding window, or whole axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, checked_axis, shaped
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.lines import Lines
from nexplain_cli.engine.layers.window import Axis, Padding, Sizes, Windows
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Sliding:
    """Members are the cells that each output pools, as (rows, cells, *output shape)."""

    windows: Windows

    @property
    def cells(self) -> int:
        return math.prod(self.windows.kernel)

    @property
    def shape(self) -> Shape:
        return window.with_channels(self.windows.count, self.windows.positions, self.windows.channels)

    def members(self, values: Array, fill: float = 0) -> Array:
        if self._lines:
            return self._lines.gather(values, fill)
        return shaped(np.moveaxis(self.windows.view(values, fill), 1, self._channel_axis), (self.cells, *self.shape))

    def scatter(self, members: Array) -> Array:
        """It may overwrite `members`."""
        if self._lines:
            return self._lines.scatter(members)
        cells = shaped(members, (*self.windows.kernel, *self.shape))
        return self.windows.scatter(np.moveaxis(cells, self._channel_axis, 1))

    @cached_property
    def _lines(self) -> Lines | None:
        """The channels are one more axis, along which the window is one cell wide."""
        count, axes = self.windows.count, self.windows.axes
        return Lines.of([Axis(count, 1, 1, 1, 0, 0, count), *axes]) if self.windows.channels == "first" else None

    @property
    def _channel_axis(self) -> int:
        return 1 + len(self.windows.axes) if self.windows.channels == "first" else -1


@dataclass(frozen=True, eq=False)
class WholeAxes:
    """As `Sliding`, for one window that covers these axes."""

    input_shape: Shape
    axes: tuple[int, ...]  # with the axis of the rows
    shape: Shape

    @property
    def cells(self) -> int:
        return math.prod(self.input_shape) // math.prod(self.shape)

    def members(self, values: Array, fill: float = 0) -> Array:
        return shaped(values.transpose(self._order), (self.cells, *self.shape))

    def scatter(self, members: Array) -> Array:
        moved = shaped(members, tuple(self.input_shape[axis - 1] for axis in self._order[1:]))
        return moved.transpose(np.argsort(self._order))

    @property
    def _order(self) -> tuple[int, ...]:
        return 0, *self.axes, *(axis for axis in range(1, len(self.input_shape) + 1) if axis not in self.axes)


def sliding(
    input_shape: Shape, size: Sizes, stride: Sizes | None, padding: Padding, dilation: Sizes, ceil: bool, channels: str
) -> Sliding:
    count, extent = window.split_channels(input_shape, channels)
    kernel = window.per_axis("size", size, len(extent))
    axes = window.sliding(extent, kernel, kernel if stride is None else stride, padding, dilation, ceil)
    over = Sliding(Windows(axes, count, channels))
    if not cells_counted(over, count_padding=False).all():
        raise InputError("one of its windows covers only padding. Use less padding.")
    return over


def cells_counted(over: Sliding, count_padding: bool) -> Array:
    """In each window. Cells past the padding, which `ceil` adds, never count."""
    counts = []
    for axis in over.windows.axes:
        low, high = (-axis.before, axis.extent + axis.after) if count_padding else (0, axis.extent)
        counts.append(((axis.coordinates >= low) & (axis.coordinates < high)).sum(axis=1))
    total = reduce(np.multiply.outer, counts)
    return total if over.windows.channels == "first" else total[..., None]


def whole_axes(input_shape: Shape, axes: Sequence[int] | None, keep_axes: bool, channels: str = "first") -> WholeAxes:
    if axes is None:
        extent = window.split_channels(input_shape, channels)[1]
        axes = range(channels == "first", len(extent) + (channels == "first"))
    pooled = sorted({checked_axis(axis, input_shape) for axis in axes})
    shape = tuple(
        1 if axis in pooled else size for axis, size in enumerate(input_shape) if keep_axes or axis not in pooled
    )
    return WholeAxes(input_shape, tuple(axis + 1 for axis in pooled), shape or (1,))
