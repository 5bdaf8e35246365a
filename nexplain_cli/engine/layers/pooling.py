"""Maxima, means and sums, over sliding windows or whole axes."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, checked_axis, shaped
from nexplain_cli.engine.layer import Affine, Breakpoints, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.window import Padding, Sizes, Windows
from nexplain_cli.errors import InputError
from nexplain_cli.frozen import Frozen

FEW_CELLS = 32  # up to here, a loop over the cells beats argmax


class Sliding(Frozen):
    """The regions of a sliding window. Members are the cells that each output pools: (rows, cells, *output shape)."""

    windows: Windows

    @property
    def cells(self) -> int:
        return math.prod(self.windows.kernel)

    @property
    def shape(self) -> Shape:
        return window.with_channels(self.windows.count, self.windows.positions, self.windows.channels)

    def members(self, values: Array, fill: float = 0) -> Array:
        return shaped(np.moveaxis(self.windows.view(values, fill), 1, self._channel_axis), (self.cells, *self.shape))

    def scatter(self, members: Array) -> Array:
        cells = shaped(members, (*self.windows.kernel, *self.shape))
        return self.windows.scatter(np.moveaxis(cells, self._channel_axis, 1))

    @property
    def _channel_axis(self) -> int:
        return 1 + len(self.windows.axes) if self.windows.channels == "first" else -1


class WholeAxes(Frozen):
    """One region that covers these axes, with the methods of `Sliding`."""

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
    """Returns how many cells count in each window. Those past the padding, which `ceil` adds, never do."""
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


class Pool(Layer):
    over: Sliding | WholeAxes

    @property
    def workspace(self) -> int:
        return self.size * (1 + self.over.cells)


class SumPool(Pool, Affine):
    divisors: Array

    def linear(self, *inputs: Array) -> Array:
        return self.over.members(inputs[0]).sum(axis=1) / self.divisors.astype(inputs[0].dtype)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        shares = (gradient / self.divisors.astype(gradient.dtype))[:, None]
        return (self.over.scatter(np.broadcast_to(shares, (len(shares), self.over.cells, *self.shape))),)

    def term_count(self) -> int:
        return self.over.cells


def average_pool(
    input_shape: Shape,
    *,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil: bool = False,
    count_padding: bool = False,
    channels: str = "first",
) -> SumPool:
    over = sliding(input_shape, size, stride, padding, dilation, ceil, channels)
    return SumPool("average_pool", over.shape, over, cells_counted(over, count_padding))


def global_average_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> SumPool:
    over = whole_axes(input_shape, axes, keep_axes, channels)
    return SumPool("global_average_pool", over.shape, over, np.full(1, over.cells))


def sum_(input_shape: Shape, *, axes: Sequence[int] = (-1,), keep_axes: bool = False) -> SumPool:
    over = whole_axes(input_shape, axes, keep_axes)
    return SumPool("sum", over.shape, over, np.ones(1))


class MaxPool(Pool):
    """The maximum of each region. Of equal values, the first wins."""

    def degree(self, *degrees: float) -> float:
        return degrees[0]

    def forward(self, *inputs: Array) -> Array:
        return self.over.members(inputs[0], -np.inf).max(axis=1)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return (self.over.scatter(self._wins(io) * gradient[:, None]),)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return (self.over.members(directions[0]) * self._wins(io)).sum(axis=1)

    def breakpoints(self, start: Array, end: Array) -> Breakpoints:
        _, windows, times, _, _ = self.handovers(start, end)
        return Breakpoints(windows // self.size, times)

    def handovers(self, start: Array, end: Array) -> tuple[Array, ...]:
        """Follows the highest of each window's straight lines from time 0 to 1.

        Returns which members win at first, then for each handover its window, time, loser and winner.
        """
        low, high = (self.over.members(ends, -np.inf) for ends in (start, end))
        first = self._first_at(low, low.max(axis=1))
        windows = np.flatnonzero(~(first & (high == high.max(axis=1, keepdims=True))).any(axis=1))
        rows, places = np.divmod(windows, self.size)
        low, high = (shaped(each, (self.over.cells, self.size))[rows, :, places] for each in (low, high))
        holders = low.argmax(axis=1)
        found = [(windows[:0], np.zeros(0), holders[:0], holders[:0])]
        while True:
            ahead = high - high[np.arange(len(high)), holders, None]
            if not (overtaken := (ahead > 0).any(axis=1)).any():
                return first, *map(np.concatenate, zip(*found, strict=True))
            windows, holders, low, high, ahead = (part[overtaken] for part in (windows, holders, low, high, ahead))
            behind = np.maximum(low[np.arange(len(low)), holders, None] - low, 0)
            times = np.divide(behind, behind + np.maximum(ahead, 0), out=np.full(ahead.shape, np.inf), where=ahead > 0)
            found.append((windows, times.min(axis=1), holders, holders := times.argmin(axis=1)))

    def _wins(self, io: LayerIO) -> Array:
        return self._first_at(self.over.members(io.inputs[0], -np.inf), io.output)

    def _first_at(self, members: Array, maxima: Array) -> Array:
        wins = members == maxima[:, None]
        if self.over.cells > FEW_CELLS:
            return np.arange(self.over.cells).reshape(-1, *[1] * len(self.shape)) == wins.argmax(axis=1)[:, None]
        undecided = ~wins[:, 0]
        for cell in range(1, self.over.cells):
            wins[:, cell] &= undecided
            undecided ^= wins[:, cell]
        return wins


def max_pool(
    input_shape: Shape,
    *,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil: bool = False,
    channels: str = "first",
) -> MaxPool:
    over = sliding(input_shape, size, stride, padding, dilation, ceil, channels)
    return MaxPool("max_pool", over.shape, over)


def global_max_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> MaxPool:
    over = whole_axes(input_shape, axes, keep_axes, channels)
    return MaxPool("global_max_pool", over.shape, over)
