"""How alike the maps of a representation's units are (Crabbé and van der Schaar, 2022, section 5)."""

from typing import Any

import numpy as np

from nexplain_cli.checks.correlation import Correlation
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array


class UnitMaps:
    """Over blocks that explain every unit of each row."""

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
