"""The arithmetic of a convolution: a dense layer over patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size, shaped
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.window import Axis, Windows


@dataclass(frozen=True, eq=False)
class Filter:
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
