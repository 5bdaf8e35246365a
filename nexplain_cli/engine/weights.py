"""A layer's parameters seen as dense matrices over patches, so that one rule gives their per-row gradients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.layer import Array


class WeightView(ABC):
    """Changing the matrices by Δ adds `spread(patches(x) @ Δ)` to the layer's output."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """(groups, inputs, units); a bias is the last input."""

    @abstractmethod
    def patches(self, inputs: Array) -> Array:
        """(groups, rows, positions, inputs)"""

    @abstractmethod
    def units(self, gradient: Array) -> Array:
        """The gradient at the layer's output as (groups, rows, positions, units)."""

    @abstractmethod
    def spread(self, units: Array) -> Array:
        """The transpose of `units`."""


@dataclass(frozen=True)
class LastAxisView(WeightView):
    inputs: int
    outputs: int
    has_bias: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return 1, self.inputs + self.has_bias, self.outputs

    def patches(self, inputs: Array) -> Array:
        return with_ones(inputs.reshape(1, len(inputs), -1, self.inputs), self.has_bias)

    def units(self, gradient: Array) -> Array:
        return gradient.reshape(1, len(gradient), -1, self.outputs)

    def spread(self, units: Array) -> Array:
        return units.reshape(units.shape[1], -1)


def with_ones(patches: Array, has_bias: bool) -> Array:
    if not has_bias:
        return patches
    return np.concatenate([patches, np.ones((*patches.shape[:-1], 1), patches.dtype)], axis=-1)
