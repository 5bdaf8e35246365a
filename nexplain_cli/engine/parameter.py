"""What training changes, and its view as dense matrices over patches, so that one rule gives per-row gradients."""

from abc import ABC, abstractmethod

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.frozen import Frozen


class Parameter(Frozen):
    """A trained array. Layers that hold the same object are tied."""

    array: Array


class WeightView(Frozen, ABC):
    """A layer's parameters as matrices. Changing them by Δ adds `spread(patches(x) @ Δ)` to the layer's output."""

    matrix: Parameter | None
    bias: Parameter | None  # the matrices' last input
    transposed: bool  # as against other uses of the same matrix
    form: tuple[int, int, int]  # (groups, inputs, units), without the bias

    @property
    def shape(self) -> tuple[int, int, int]:
        groups, inputs, units = self.form
        return groups, inputs + (self.bias is not None), units

    def patches(self, inputs: Array) -> Array:
        """Returns what the matrices multiply, as (groups, rows, positions, inputs)."""
        patches = self.weighted(inputs)
        if self.bias is None:
            return patches
        return np.concatenate([patches, np.ones((*patches.shape[:-1], 1), patches.dtype)], axis=-1)

    @abstractmethod
    def weighted(self, inputs: Array) -> Array:
        """Returns the patches without the bias's column."""

    @abstractmethod
    def units(self, gradient: Array) -> Array:
        """Returns the gradient at the layer's output as (groups, rows, positions, units)."""

    @abstractmethod
    def spread(self, units: Array) -> Array:
        """Applies the transpose of `units`, and returns any shape that keeps each row's order."""
