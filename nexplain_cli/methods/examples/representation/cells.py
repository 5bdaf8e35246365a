"""Training rows sorted by their nearest pivot, so that a query can pass over most cells unseen."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.examples.representation.lengths import lengths
from nexplain_cli.methods.examples.representation.sieve import Sieve
from nexplain_cli.methods.parallel import in_parallel

PIVOTS, SAMPLE, ROUNDS = 32, 1024, 4


class Cells:
    """A row lies on its own pivot's side of the plane midway to any other. A query beyond that plane is at least as
    far from the row as from the plane, whatever the pivots are."""

    def __init__(self, sieve: Sieve, blocks: Sequence[Rows]) -> None:
        self._sieve, self._blocks = sieve, blocks
        step = max(1, sum(map(len, blocks)) // SAMPLE)
        sample = sieve.sketch(np.concatenate([block.values[::step] for block in blocks]))[:, :-1]
        self._pivots, self._shares = _k_means(sample)
        pivots = self._pivots.astype(float)
        heights = _heights(sieve.queries, pivots)
        self.homes = heights.argmin(axis=1)  # of the queries
        self._beyond = heights - heights.min(axis=1, keepdims=True)
        self._apart, self._farthest = lengths(pivots[:, None] - pivots)[self.homes], lengths(pivots).max()

    def within_reach(self, bars: Array) -> Array:
        """For each query and cell, whether a row there may be under the query's bar."""
        sieve, reach = self._sieve, self._sieve.in_unit(bars)[:, None]
        rounding = 2 * sieve.slack * self._farthest * (lengths(sieve.queries)[:, None] + reach + self._farthest)
        return ~(self._beyond > self._apart * reach + rounding + sieve.tiny)

    def share_within_reach(self, bars: Array) -> float:
        return float(np.mean(self.within_reach(bars) @ self._shares))

    def filled(self) -> tuple[Array, list[Array]]:
        """The sketch of all the rows, and the places of each cell's."""
        ends = np.cumsum([len(block) for block in self._blocks])
        sketch: Array = np.empty((ends[-1], self._pivots.shape[1] + 1), self._sieve.dtype)

        def fill(n: int) -> Array:
            sketch[ends[n] - len(self._blocks[n]) : ends[n]] = own = self._sieve.sketch(self._blocks[n].values)
            return _heights(own[:, :-1], self._pivots).argmin(axis=1).astype(np.uint8)

        homes = np.concatenate(list(in_parallel(fill, range(len(ends)))))
        counts = np.bincount(homes, minlength=len(self._pivots))
        return sketch, np.split(np.argsort(homes, kind="stable"), counts.cumsum()[:-1])


def _heights(points: Array, pivots: Array) -> Array:
    """Half of each squared distance to a pivot, less what all share."""
    heights = points @ -pivots.T
    heights += np.vecdot(pivots, pivots) / 2
    return heights


def _k_means(sample: Array) -> tuple[Array, Array]:
    """A few rounds: the means, and the share of the sample at each."""
    means = sample[:: -(-len(sample) // PIVOTS)]
    for _ in range(ROUNDS):
        homes = _heights(sample, means).argmin(axis=1)
        members = (homes == np.unique(homes)[:, None]).astype(sample.dtype)
        means = members @ sample / members.sum(axis=1, keepdims=True)
    return means, members.mean(axis=1)
