"""Pearson's correlation over any number of blocks, between two sets of scores or among the maps of units."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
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


class UnitMaps:
    """How alike the units' maps are (Crabbé and van der Schaar, 2022, section 5). Each block explains every unit."""

    def __init__(self, units: int) -> None:
        self._units, self._plain, self._weighted = units, Correlation(units), Correlation(units)

    def add(self, block: Attributions) -> None:
        maps = abs(block.scores).reshape(-1, self._units, block.scores.shape[1]).swapaxes(0, 1)
        real = np.ones(maps.shape[1:], bool)
        if block.row_parts is not None:  # zeros fill up the short rows
            real = np.arange(maps.shape[2]) < np.array(list(map(len, block.row_parts[:: self._units])))[:, None]
        self._plain.add(*maps[:, real])
        self._weighted.add(*(maps * abs(block.values).reshape(-1, self._units).T[..., None])[:, real])

    def result(self) -> dict[str, Any]:
        matrix = self._plain.matrix
        return {
            "correlation": _mean_of_pairs(matrix),
            "weighted": _mean_of_pairs(self._weighted.matrix),
            "constant_units": int(np.isnan(matrix.diagonal()).sum()),
            "matrix": [[None if np.isnan(value) else value for value in line] for line in matrix.tolist()],
        }


def _mean_of_pairs(matrix: Array) -> float | None:
    pairs = matrix[np.triu_indices(len(matrix), 1)]
    return float(np.nanmean(pairs)) if not np.isnan(pairs).all() else None
