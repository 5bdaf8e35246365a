"""Pearson's correlation over any number of blocks."""

import numpy as np

from nexplain_cli.engine.arrays import Array


class Correlation:
    def __init__(self) -> None:
        self._count = 0
        self._means = np.zeros(2)
        self._products = np.zeros((2, 2))

    def add(self, first: Array, second: Array) -> None:
        if not first.size:
            return
        pairs = np.stack([first.ravel(), second.ravel()], dtype=np.float64)
        means, total = pairs.mean(axis=1), self._count + first.size
        pairs -= means[:, None]
        shift = means - self._means
        self._products += pairs @ pairs.T + np.outer(shift, shift) * self._count * first.size / total
        self._means, self._count = self._means + shift * first.size / total, total

    @property
    def value(self) -> float | None:
        """None where either side is constant."""
        spreads = np.sqrt(self._products.diagonal())
        return float(np.clip(self._products[0, 1] / spreads[0] / spreads[1], -1, 1)) if spreads.all() else None
