"""Pearson's correlation over any number of blocks."""

import numpy as np

from nexplain_cli.engine.arrays import Array


class Correlation:
    def __init__(self, sides: int = 2) -> None:
        self._count = 0
        self._means = np.zeros(sides)
        self._products = np.zeros((sides, sides))

    def add(self, *sides: Array) -> None:
        if not (size := sides[0].size):
            return
        values = np.stack([side.ravel() for side in sides], dtype=np.float64)
        means, total = values.mean(axis=1), self._count + size
        values -= means[:, None]
        shift = means - self._means
        self._products += values @ values.T + np.outer(shift, shift) * self._count * size / total
        self._means, self._count = self._means + shift * size / total, total

    @property
    def matrix(self) -> Array:
        """The (sides, sides) correlations, with NaN where a side is constant."""
        spreads = np.sqrt(self._products.diagonal())
        spreads = np.where(spreads > 0, spreads, np.nan)
        return np.clip(self._products / spreads[:, None] / spreads, -1, 1)

    @property
    def value(self) -> float | None:
        """The correlation of the first two sides, or None where either is constant."""
        return None if np.isnan(value := float(self.matrix[0, 1])) else value
