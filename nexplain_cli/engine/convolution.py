"""Convolution as a dense layer over patches, and its transpose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine import window
from nexplain_cli.engine.dense import check_bias
from nexplain_cli.engine.index_map import IndexMap
from nexplain_cli.engine.layer import Affine, Array, Shape, check_size
from nexplain_cli.engine.weights import WeightView, with_ones
from nexplain_cli.engine.window import Axis, Padding, Sizes
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class Filter:
    """The linear map from an image to its feature maps."""

    image_shape: Shape
    maps_shape: Shape
    channels: str
    windows: IndexMap  # (groups, positions, inputs)
    matrices: Array  # (groups, inputs, units)

    @classmethod
    def of(cls, axes: Sequence[Axis], weights: Array, groups: int, channels: str) -> "Filter":
        """`weights` are (maps, image channels per group, *kernel)."""
        count = weights.shape[1] * groups
        image_shape = window.with_channels(count, tuple(axis.extent for axis in axes), channels)
        maps_shape = window.with_channels(len(weights), tuple(axis.positions for axis in axes), channels)
        check_size(image_shape)
        places = window.window_places(axes, count, channels)
        by_group = places.reshape(groups, -1, *places.shape[1:]).swapaxes(1, 2).reshape(groups, places.shape[1], -1)
        matrices = np.ascontiguousarray(weights.reshape(groups, len(weights) // groups, -1).swapaxes(1, 2))
        return cls(
            image_shape,
            maps_shape,
            channels,
            IndexMap(np.ascontiguousarray(by_group), math.prod(image_shape)),
            matrices,
        )

    def patches(self, images: Array) -> Array:
        return self.windows.gather(images).swapaxes(0, 1)

    def unpatch(self, patches: Array) -> Array:
        return self.windows.scatter(patches.swapaxes(0, 1))

    def by_group(self, maps: Array) -> Array:
        """Flat feature maps as (groups, rows, positions, units)."""
        (groups, positions, _), units = self.windows.indices.shape, self.matrices.shape[2]
        if self.channels == "first":
            return maps.reshape(len(maps), groups, units, positions).transpose(1, 0, 3, 2)
        return maps.reshape(len(maps), positions, groups, units).transpose(2, 0, 1, 3)

    def flat(self, by_group: Array) -> Array:
        order = (1, 0, 3, 2) if self.channels == "first" else (1, 2, 0, 3)
        return by_group.transpose(order).reshape(by_group.shape[1], math.prod(self.maps_shape))

    def apply(self, images: Array) -> Array:
        patches = self.patches(images)
        if self.channels == "first":  # this order leaves the maps as they are stored
            return self.flat((self.matrices.swapaxes(1, 2)[:, None] @ patches.swapaxes(2, 3)).swapaxes(2, 3))
        return self.flat(patches @ self.matrices[:, None])

    def apply_transposed(self, maps: Array) -> Array:
        return self.unpatch(self.by_group(maps) @ self.matrices.swapaxes(1, 2)[:, None])


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    filter: Filter
    bias: Array | None
    transposed: bool

    @property
    def kind(self) -> str:
        return "conv_transpose" if self.transposed else "conv"

    @property
    def shape(self) -> Shape:
        return self.filter.image_shape if self.transposed else self.filter.maps_shape

    @property
    def workspace(self) -> int:
        return self.size + self.filter.windows.indices.size

    @property
    def multiplications(self) -> int:
        return self.filter.windows.indices.size * self.filter.matrices.shape[2]

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        if not self.transposed:
            return (_KernelView(self.filter, self.bias is not None),)
        bias = (
            [] if self.bias is None else [_BiasView(len(self.bias), self.size // len(self.bias), self.filter.channels)]
        )
        return (_TransposedKernelView(self.filter), *bias)

    @cached_property
    def shift(self) -> Array | None:
        if self.bias is None:
            return None
        positions = self.size // len(self.bias)
        return self.bias.repeat(positions) if self.filter.channels == "first" else np.tile(self.bias, positions)

    def linear(self, *inputs: Array) -> Array:
        return self.filter.apply_transposed(inputs[0]) if self.transposed else self.filter.apply(inputs[0])

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (self.filter.apply(gradient) if self.transposed else self.filter.apply_transposed(gradient),)

    def term_count(self) -> int:
        groups, inputs, units = self.filter.matrices.shape
        kernel = groups * inputs // window.split_channels(self.filter.image_shape, self.filter.channels)[0]
        return kernel * units if self.transposed else inputs

    def largest_gain(self) -> float:
        return self.term_count() * float(abs(self.filter.matrices).max())

    def magnitude(self, *inputs: Array) -> Array:
        return replace(self, filter=replace(self.filter, matrices=abs(self.filter.matrices))).linear(abs(inputs[0]))


@dataclass(frozen=True)
class _KernelView(WeightView):
    filter: Filter
    has_bias: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        groups, inputs, units = self.filter.matrices.shape
        return groups, inputs + self.has_bias, units

    def patches(self, inputs: Array) -> Array:
        return with_ones(self.filter.patches(inputs), self.has_bias)

    def units(self, gradient: Array) -> Array:
        return self.filter.by_group(gradient)

    def spread(self, units: Array) -> Array:
        return self.filter.flat(units)


@dataclass(frozen=True)
class _TransposedKernelView(WeightView):
    filter: Filter

    @property
    def shape(self) -> tuple[int, int, int]:
        groups, inputs, units = self.filter.matrices.shape
        return groups, units, inputs

    def patches(self, inputs: Array) -> Array:
        return self.filter.by_group(inputs)

    def units(self, gradient: Array) -> Array:
        return self.filter.patches(gradient)

    def spread(self, units: Array) -> Array:
        return self.filter.unpatch(units)


@dataclass(frozen=True)
class _BiasView(WeightView):
    """One bias per channel, as a matrix on a single input of 1."""

    count: int
    positions: int
    channels: str

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, 1, self.count

    def patches(self, inputs: Array) -> Array:
        return np.ones((1, len(inputs), 1, 1), inputs.dtype)

    def units(self, gradient: Array) -> Array:
        shape = window.with_channels(self.count, (self.positions,), self.channels)
        return gradient.reshape(-1, *shape).sum(axis=2 if self.channels == "first" else 1)[None, :, None]

    def spread(self, units: Array) -> Array:
        biases = units[0, :, 0]
        return biases.repeat(self.positions, axis=1) if self.channels == "first" else np.tile(biases, self.positions)


def conv(
    input_shape: Shape,
    *,
    weights: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: str = "first",
) -> Convolution:
    count, extent = window.split_channels(input_shape, channels)
    ordered = _maps_first(weights, extent, groups, channels)
    _check_channels(
        weights,
        ordered.shape[1] * groups,
        count,
        channels,
        "[out, in / groups, *kernel]",
        "[*kernel, in / groups, out]",
    )
    check_bias(bias, len(ordered))
    axes = window.sliding(extent, ordered.shape[2:], stride, padding, dilation)
    return Convolution(Filter.of(axes, ordered, groups, channels), bias, transposed=False)


def conv_transpose(
    input_shape: Shape,
    *,
    weights: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: str = "first",
) -> Convolution:
    """The transpose of the convolution that takes this layer's output to its input. `same` gives input × stride."""
    count, extent = window.split_channels(input_shape, channels)
    ordered = _maps_first(weights, extent, groups, channels)
    _check_channels(
        weights, len(ordered), count, channels, "[in, out / groups, *kernel]", "[*kernel, out / groups, in]"
    )
    check_bias(bias, ordered.shape[1] * groups)
    strides, gaps = window.per_axis("stride", stride, len(extent)), window.per_axis("dilation", dilation, len(extent))
    extra, spans = (
        window.per_axis("output_padding", output_padding, len(extent), 0),
        window.spans_of(ordered.shape[2:], gaps),
    )
    stretched = tuple(size * step for size, step in zip(extent, strides, strict=True))
    axes = []
    for n, (before, after) in enumerate(window.paddings(padding, stretched, spans, strides)):
        size = stretched[n] if padding == "same" else stretched[n] - strides[n] + spans[n] - before - after
        axes.append(Axis(size + extra[n], ordered.shape[2 + n], strides[n], gaps[n], before, after, extent[n]))
    return Convolution(Filter.of(axes, ordered, groups, channels), bias, transposed=True)


def _maps_first(weights: Array, extent: Shape, groups: int, channels: str) -> Array:
    if weights.ndim != len(extent) + 2:
        raise InputError(
            f"its weights have shape {list(weights.shape)}, but need {len(extent) + 2} axes for an input of "
            f"{list(extent)}."
        )
    ordered = weights if channels == "first" else np.moveaxis(weights, (-1, -2), (0, 1))
    if groups < 1 or len(ordered) % groups:
        raise InputError(f"its {len(ordered)} channels do not divide into {groups} groups. Check 'groups'.")
    return ordered


def _check_channels(weights: Array, expected: int, found: int, channels: str, first: str, last: str) -> None:
    if expected != found:
        raise InputError(
            f"it receives {found} channels, but its weights of shape {list(weights.shape)} take {expected}. "
            f"With 'channels: {channels}' they are {first if channels == 'first' else last}."
        )
