"""The geometry that convolution and pooling share: which inputs each position of a sliding window sees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.index_map import PADDING
from nexplain_cli.engine.layer import Array, Shape
from nexplain_cli.errors import InputError

Sizes = int | Sequence[int]
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]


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
    def coordinates(self) -> Array:
        """(positions, kernel); those outside the input fall in the padding."""
        return np.arange(self.positions)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def paddings(padding: Padding, extent: Shape, spans: Shape, stride: Shape) -> list[Any]:
    """[before, after] for each axis. `same` keeps ceil(extent / stride) positions, with the odd cell at the end."""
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


def window_places(axes: Sequence[Axis], count: int, channels: str) -> Array:
    """Places in the flat input, or PADDING: (channels, positions, kernel cells)."""
    if (size := count * math.prod(axis.positions * axis.kernel for axis in axes)) > limits.WINDOW_VALUES:
        raise InputError(f"its windows cover {size:,} values a row, and the limit is {limits.WINDOW_VALUES:,}.")
    places, inside = np.zeros((1, 1), np.intp), np.ones((1, 1), bool)
    for axis in axes:
        at = axis.coordinates[None, :, None, :]
        shape = (len(places) * axis.positions, -1)
        places = (places[:, None, :, None] * axis.extent + at).reshape(shape)
        inside = (inside[:, None, :, None] & (at >= 0) & (at < axis.extent)).reshape(shape)
    channel = np.arange(count)[:, None, None]
    flat = (
        channel * math.prod(axis.extent for axis in axes) + places if channels == "first" else places * count + channel
    )
    return np.where(inside, flat, PADDING)
