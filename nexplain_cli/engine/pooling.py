"""Max and average pooling, over sliding windows or whole axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from nexplain_cli.engine import window
from nexplain_cli.engine.index_map import PADDING, IndexMap
from nexplain_cli.engine.layer import Affine, Array, Layer, Shape, Step, Switches, checked_axis
from nexplain_cli.engine.window import Axis, Padding, Sizes
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    name: str
    output_shape: Shape
    members: IndexMap  # (cells of a window, outputs)

    @property
    def kind(self) -> str:
        return self.name

    @property
    def shape(self) -> Shape:
        return self.output_shape

    @property
    def workspace(self) -> int:
        return self.size + self.members.indices.size


@dataclass(frozen=True, eq=False)
class AveragePool(Pool, Affine):
    divisors: Array

    def linear(self, *inputs: Array) -> Array:
        return self.members.gather(inputs[0]).sum(axis=1) / self.divisors.astype(inputs[0].dtype)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (
            self.members.scatter(np.tile(gradient / self.divisors.astype(gradient.dtype), len(self.members.indices))),
        )

    def term_count(self) -> int:
        return len(self.members.indices)


@dataclass(frozen=True, eq=False)
class MaxPool(Pool):
    """Of equal values, the first wins."""

    def degree(self, *degrees: float) -> float:
        return degrees[0]

    def forward(self, *inputs: Array) -> Array:
        return self._cells(inputs[0]).max(axis=1)

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        places = self._winners(step) + self.members.input_size * np.arange(len(gradient))[:, None]
        summed = np.bincount(places.ravel(), gradient.ravel(), step.inputs[0].size)
        return (summed.reshape(step.inputs[0].shape).astype(gradient.dtype, copy=False),)

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return np.take_along_axis(directions[0], self._winners(step), axis=1)

    def held_backward(self, gradient: Array, step: Step) -> tuple[tuple[Array, ...], Array | None]:
        return self.backward(gradient, step), None

    def switches(self, start: Array, end: Array) -> Switches:
        _, windows, times, _, _ = self._handovers(start, end)
        return Switches(windows // self.size, times)

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...]:
        """Each cell gets the gradient for the share of the way that it wins."""
        first, windows, times, losers, winners = self._handovers(reference.inputs[0], step.inputs[0])
        shares = (first[:, None] == np.arange(len(self.members.indices))).astype(gradient.dtype)
        np.add.at(shares, (windows, losers), times - 1)
        np.add.at(shares, (windows, winners), 1 - times)
        return (self.members.scatter(shares.reshape(len(gradient), self.size, -1).swapaxes(1, 2) * gradient[:, None]),)

    def _cells(self, values: Array) -> Array:
        return self.members.gather(values, -np.inf)

    def _winners(self, step: Step) -> Array:
        cells, winners = self._cells(step.inputs[0]), np.zeros(step.output.shape, np.intp)
        for cell in reversed(range(cells.shape[1])):
            np.copyto(winners, self.members.indices[cell], where=cells[:, cell] == step.output)
        return winners

    def _handovers(self, start: Array, end: Array) -> tuple[Array, ...]:
        """Follows the highest of each window's straight lines from time 0 to 1.

        Returns every window's first winner, then for each handover its window, time, loser and winner.
        """
        low, high = (self._cells(ends).swapaxes(1, 2).reshape(-1, len(self.members.indices)) for ends in (start, end))
        first = low.argmax(axis=1)
        windows, holders = np.arange(len(low)), first
        found = [(windows[:0], np.zeros(0), first[:0], first[:0])]
        while True:
            ahead = high - high[np.arange(len(high)), holders, None]
            if not (overtaken := (ahead > 0).any(axis=1)).any():
                return first, *map(np.concatenate, zip(*found, strict=True))
            windows, holders, low, high, ahead = (part[overtaken] for part in (windows, holders, low, high, ahead))
            behind = np.maximum(low[np.arange(len(low)), holders, None] - low, 0)
            times = np.divide(behind, behind + np.maximum(ahead, 0), out=np.full(ahead.shape, np.inf), where=ahead > 0)
            found.append((windows, times.min(axis=1), holders, holders := times.argmin(axis=1)))


def _sliding(
    input_shape: Shape, size: Sizes, stride: Sizes | None, padding: Padding, dilation: Sizes, ceil: bool, channels: str
) -> tuple[list[Axis], Shape, IndexMap]:
    count, extent = window.split_channels(input_shape, channels)
    kernel = window.per_axis("size", size, len(extent))
    axes = window.sliding(extent, kernel, kernel if stride is None else stride, padding, dilation, ceil)
    places = window.window_places(axes, count, channels).transpose((2, 0, 1) if channels == "first" else (2, 1, 0))
    if (places == PADDING).all(axis=0).any():
        raise InputError("one of its windows covers only padding. Use less padding.")
    shape = window.with_channels(count, tuple(axis.positions for axis in axes), channels)
    return axes, shape, IndexMap(np.ascontiguousarray(places.reshape(len(places), -1)), math.prod(input_shape))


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
    return MaxPool("max_pool", *_sliding(input_shape, size, stride, padding, dilation, ceil, channels)[1:])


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
) -> AveragePool:
    axes, shape, members = _sliding(input_shape, size, stride, padding, dilation, ceil, channels)
    divisors = (members.indices != PADDING).sum(axis=0)
    if count_padding:  # but not the cells past it that `ceil` adds
        counts = reduce(np.multiply.outer, ((axis.coordinates < axis.extent + axis.after).sum(axis=1) for axis in axes))
        divisors = np.broadcast_to(counts if channels == "first" else counts[..., None], shape).ravel()
    return AveragePool("average_pool", shape, members, divisors)


def _whole_axes(
    input_shape: Shape, axes: Sequence[int] | None, keep_axes: bool, channels: str
) -> tuple[Shape, IndexMap]:
    if axes is None:
        extent = window.split_channels(input_shape, channels)[1]
        axes = range(channels == "first", len(extent) + (channels == "first"))
    pooled = sorted({checked_axis(axis, input_shape) for axis in axes})
    shape = tuple(
        1 if axis in pooled else size for axis, size in enumerate(input_shape) if keep_axes or axis not in pooled
    )
    places = np.moveaxis(np.arange(math.prod(input_shape)).reshape(input_shape), pooled, range(len(pooled)))
    return shape or (1,), IndexMap(np.ascontiguousarray(places.reshape(-1, math.prod(shape))), places.size)


def global_max_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> MaxPool:
    return MaxPool("global_max_pool", *_whole_axes(input_shape, axes, keep_axes, channels))


def global_average_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> AveragePool:
    shape, members = _whole_axes(input_shape, axes, keep_axes, channels)
    return AveragePool("global_average_pool", shape, members, np.full(1, len(members.indices)))
