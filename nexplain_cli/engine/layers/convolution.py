"""Convolution and its transpose, as a dense layer over patches."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size, shaped
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.dense import check_bias
from nexplain_cli.engine.layers.window import Axis, Padding, Sizes, Windows
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError
from nexplain_cli.frozen import Frozen


class Filter(Frozen):
    """The linear map from an image to its feature maps. Patches and maps are (groups, rows, positions, size).

    They are views of memory in the image's own order, so that copies run along its lines.
    """

    windows: Windows
    image_shape: Shape
    maps_shape: Shape
    matrices: Array  # (groups, inputs, units)

    @classmethod
    def of(cls, axes: Sequence[Axis], weights: Array, groups: int, channels: str) -> "Filter":
        """`weights` are (maps, image channels per group, *kernel)."""
        windows = Windows(axes, weights.shape[1] * groups, channels)
        check_size(image_shape := window.with_channels(windows.count, tuple(axis.extent for axis in axes), channels))
        by_input = weights if channels == "first" else np.moveaxis(weights, 1, -1)
        matrices = by_input.reshape(groups, len(weights) // groups, -1).mT
        return cls(windows, image_shape, window.with_channels(len(weights), windows.positions, channels), matrices)

    @property
    def is_first(self) -> bool:
        return self.windows.channels == "first"

    def patches(self, images: Array) -> Array:
        groups, inputs, _ = self.matrices.shape
        cells, positions = self.windows.gather(images), math.prod(self.windows.positions)
        if self.is_first:
            return cells.reshape(len(images), groups, inputs, positions).transpose(1, 0, 3, 2)
        grouped = shaped(cells, (groups, self.windows.count // groups, *cells.shape[2:]))
        return grouped.transpose(self._last_order).reshape(groups, len(images), positions, inputs)

    def unpatch(self, patches: Array) -> Array:
        (groups, rows, _, _), windows = patches.shape, self.windows
        if all(
            axis.span == axis.stride == 1 and axis.before == 0 and axis.positions == axis.extent
            for axis in windows.axes
        ):
            return self._joined(patches, self.image_shape)  # each patch is a pixel
        if self.is_first:
            cells = patches.transpose(1, 0, 3, 2)
        else:
            cells = patches.reshape(groups, rows, *windows.positions, *windows.kernel, windows.count // groups)
            cells = cells.transpose(np.argsort(self._last_order))
        return windows.scatter(shaped(cells, (windows.count, *windows.kernel, *windows.positions)))

    def by_group(self, maps: Array) -> Array:
        (groups, _, units), positions = self.matrices.shape, math.prod(self.windows.positions)
        if self.is_first:
            return shaped(maps, (groups, units, positions)).transpose(1, 0, 3, 2)
        return shaped(maps, (positions, groups, units)).transpose(2, 0, 1, 3)

    def ungrouped(self, by_group: Array) -> Array:
        return self._joined(by_group, self.maps_shape)

    def apply(self, images: Array) -> Array:
        return self.ungrouped(self._times(self.patches(images), self.matrices))

    def apply_transposed(self, maps: Array) -> Array:
        return self.unpatch(self._times(self.by_group(maps), self.matrices.mT))

    def _joined(self, by_group: Array, shape: Shape) -> Array:
        return shaped(by_group.transpose((1, 0, 3, 2) if self.is_first else (1, 2, 0, 3)), shape)

    def _times(self, vectors: Array, matrices: Array) -> Array:
        if self.is_first:
            return (matrices.mT @ vectors.transpose(1, 0, 3, 2)).transpose(1, 0, 3, 2)
        lines = vectors.reshape(len(vectors), -1, vectors.shape[3])
        return (lines @ matrices).reshape(*vectors.shape[:3], matrices.shape[2])

    @cached_property
    def _last_order(self) -> tuple[int, ...]:
        """Returns the axes that turn (rows, groups, channels, *kernel, *positions) into the order of patches."""
        rank = len(self.windows.axes)
        return 1, 0, *range(3 + rank, 3 + 2 * rank), *range(3, 3 + rank), 2


class DepthwiseFilter(Filter):
    """A filter with one kernel for each channel, whose patches would cost far more to copy than to multiply.

    It works with the channels last, so that the innermost loop runs along them.
    """

    def apply(self, images: Array) -> Array:
        return self._correlated(self._forward_windows, np.ascontiguousarray(self._last(images)), self._kernels)

    def apply_transposed(self, maps: Array) -> Array:
        """The flipped kernels slide over the maps, which are spread out by the stride."""
        axes, windows = self.windows.axes, self._backward_windows
        reach = [max(axis.before + axis.extent, axis.positions * axis.stride) + axis.span - 1 for axis in axes]
        spread = np.zeros((len(maps), *reach, windows.count), maps.dtype)
        places = (slice(axis.span - 1, axis.span - 1 + axis.positions * axis.stride, axis.stride) for axis in axes)
        spread[:, *places] = self._last(maps)
        seen = spread[:, *(slice(axis.before, None) for axis in axes)]
        return self._correlated(windows, seen, np.flip(self._kernels, tuple(range(len(axes)))))

    def _correlated(self, windows: Windows, values: Array, kernels: Array) -> Array:
        cells, places = "ijk"[: len(windows.axes)], "xyz"[: len(windows.axes)]
        sums = np.einsum(f"rc{cells}{places},{cells}c->r{places}c", windows.view(values), kernels)
        return np.ascontiguousarray(np.moveaxis(sums, -1, 1)) if self.is_first else sums

    def _last(self, values: Array) -> Array:
        return np.moveaxis(values, 1, -1) if self.is_first else values

    @cached_property
    def _kernels(self) -> Array:
        """Returns the weights as (*kernel, channels)."""
        return np.ascontiguousarray(self.matrices[..., 0].T).reshape(*self.windows.kernel, -1)

    @cached_property
    def _forward_windows(self) -> Windows:
        return replace(self.windows, channels="last")

    @cached_property
    def _backward_windows(self) -> Windows:
        axes = [
            replace(axis, extent=axis.extent + axis.span - 1, stride=1, before=0, after=0, positions=axis.extent)
            for axis in self.windows.axes
        ]
        return Windows(axes, self.windows.count, "last")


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
