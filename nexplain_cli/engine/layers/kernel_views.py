"""A convolution's parameters as matrices over patches, for the gradients of each row."""

from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Array, shaped
from nexplain_cli.engine.layers import window
from nexplain_cli.engine.layers.filters import Filter
from nexplain_cli.engine.parameter import WeightView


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
