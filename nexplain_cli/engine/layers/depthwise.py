"""A filter with one kernel for each channel. Its patches would cost far more to copy than to multiply."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.filters import Filter
from nexplain_cli.engine.layers.window import Windows


class DepthwiseFilter(Filter):
    """It works with the channels last, so that the innermost loop runs along them."""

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
        """(*kernel, channels)"""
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
