"""Convolution and its transpose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, shaped
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.dense import check_bias
from nexplain_cli.engine.layers.filters import DepthwiseFilter, Filter
from nexplain_cli.engine.layers.window import Axis, Padding, Sizes
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError


@dataclass(frozen=True, eq=False)
class KernelView(WeightView):
    filter: Filter

    def weighted(self, inputs: Array) -> Array:
        return self.filter.patches(inputs)

    def units(self, gradient: Array) -> Array:
        return self.filter.by_group(gradient)

    def spread(self, units: Array) -> Array:
        return self.filter.ungrouped(units)


class TransposedKernelView(KernelView):
    def weighted(self, inputs: Array) -> Array:
        return self.filter.by_group(inputs)

    def units(self, gradient: Array) -> Array:
        return self.filter.patches(gradient)

    def spread(self, units: Array) -> Array:
        return self.filter.unpatch(units)


class BiasView(KernelView):
    """A transposed convolution's bias, which no patch carries."""

    def weighted(self, inputs: Array) -> Array:
        return np.empty((1, len(inputs), 1, 0), inputs.dtype)

    def units(self, gradient: Array) -> Array:
        first = gradient if self.filter.is_first else np.moveaxis(gradient, -1, 1)
        return first.sum(axis=tuple(range(2, first.ndim)))[None, :, None]

    def spread(self, units: Array) -> Array:
        windows, biases = self.filter.windows, units[0, :, 0]
        single = shaped(biases, window.with_channels(windows.count, (1,) * len(windows.axes), windows.channels))
        return np.broadcast_to(single, (len(biases), *self.filter.image_shape))


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    filter: Filter
    weights: Parameter
    bias: Parameter | None

    @property
    def transposed(self) -> bool:
        return self.kind == "conv_transpose"

    @property
    def workspace(self) -> int:
        return self.size + self.filter.windows.size

    @property
    def multiplications(self) -> int:
        return self.filter.windows.size * self.filter.matrices.shape[2]

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        groups, inputs, units = self.filter.matrices.shape
        if not self.transposed:
            return (KernelView(self.weights, self.bias, False, (groups, inputs, units), self.filter),)
        kernel = TransposedKernelView(self.weights, None, True, (groups, units, inputs), self.filter)
        bias = BiasView(None, self.bias, False, (1, 0, self.filter.windows.count), self.filter)
        return (kernel, bias) if self.bias else (kernel,)

    @cached_property
    def shift(self) -> Array | None:
        spatial = (1,) * len(self.filter.windows.axes) if self.filter.is_first else ()
        return self.bias.array.reshape(-1, *spatial) if self.bias else None

    def linear(self, *inputs: Array) -> Array:
        return self.filter.apply_transposed(inputs[0]) if self.transposed else self.filter.apply(inputs[0])

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (self.filter.apply(gradient) if self.transposed else self.filter.apply_transposed(gradient),)

    def term_count(self) -> int:
        _, inputs, units = self.filter.matrices.shape
        return math.prod(self.filter.windows.kernel) * units if self.transposed else inputs

    def largest_gain(self) -> float:
        return self.term_count() * self._largest_weight

    def magnitude(self, *inputs: Array) -> Array:
        return replace(self, filter=replace(self.filter, matrices=abs(self.filter.matrices))).linear(abs(inputs[0]))

    @cached_property
    def _largest_weight(self) -> float:
        return float(abs(self.filter.matrices).max())


def conv(
    input_shape: Shape,
    *,
    weights: Parameter,
    bias: Parameter | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: str = "first",
) -> Convolution:
    count, extent = window.split_channels(input_shape, channels)
    ordered = _maps_first(weights.array, extent, groups, channels)
    order = "[out, in / groups, *kernel]" if channels == "first" else "[*kernel, in / groups, out]"
    _check_channels(weights.array, ordered.shape[1] * groups, count, channels, order)
    check_bias(bias, len(ordered))
    axes = window.sliding(extent, ordered.shape[2:], stride, padding, dilation)
    made = _filter(axes, ordered, groups, channels)
    return Convolution("conv", made.maps_shape, made, weights, bias)


def conv_transpose(
    input_shape: Shape,
    *,
    weights: Parameter,
    bias: Parameter | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    channels: str = "first",
) -> Convolution:
    """Returns the transpose of the convolution from this layer's output to its input. `same` gives input × stride."""
    count, extent = window.split_channels(input_shape, channels)
    ordered = _maps_first(weights.array, extent, groups, channels)
    order = "[in, out / groups, *kernel]" if channels == "first" else "[*kernel, out / groups, in]"
    _check_channels(weights.array, len(ordered), count, channels, order)
    check_bias(bias, ordered.shape[1] * groups)
    strides, gaps = window.per_axis("stride", stride, len(extent)), window.per_axis("dilation", dilation, len(extent))
    extra = window.per_axis("output_padding", output_padding, len(extent), 0)
    spans = window.spans_of(ordered.shape[2:], gaps)
    stretched = tuple(size * step for size, step in zip(extent, strides, strict=True))
    axes = []
    for n, (before, after) in enumerate(window.paddings(padding, stretched, spans, strides)):
        size = stretched[n] if padding == "same" else stretched[n] - strides[n] + spans[n] - before - after
        axes.append(Axis(size + extra[n], ordered.shape[2 + n], strides[n], gaps[n], before, after, extent[n]))
    made = _filter(axes, ordered, groups, channels)
    return Convolution("conv_transpose", made.image_shape, made, weights, bias)


def _filter(axes: Sequence[Axis], ordered: Array, groups: int, channels: str) -> Filter:
    is_depthwise = ordered.shape[:2] == (groups, 1) and groups > 1
    return (DepthwiseFilter if is_depthwise else Filter).of(axes, ordered, groups, channels)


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


def _check_channels(weights: Array, expected: int, found: int, channels: str, order: str) -> None:
    if expected != found:
        raise InputError(
            f"it receives {found} channels, but its weights of shape {list(weights.shape)} take {expected}. "
            f"With 'channels: {channels}' they are {order}."
        )
