"""Training rows sorted by their nearest pivot, so that a query can pass over most cells unseen."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.examples.representation.lengths import lengths, unit_near
from nexplain_cli.methods.parallel import in_parallel

PIVOTS, SAMPLE, ROUNDS = 32, 1024, 4


class Cells:
    """A row lies on its own pivot's side of the plane midway to any other. A query beyond that plane is at least as
    far from the row as from the plane, whatever the pivots are."""

    def __init__(self, queries: Array, blocks: Sequence[Rows]) -> None:
        self._blocks = blocks
        step = max(1, sum(map(len, blocks)) // SAMPLE)
        sample = np.concatenate([block.values[::step] for block in blocks])
        self._centre = np.median(sample, axis=0)
        self._unit = unit_near(lengths(sample - self._centre).max())
        self._pivots, self._shares = _k_means((sample - self._centre) / self._unit)
        self._offsets = np.vecdot(self._pivots, self._pivots) * self._unit / 2 + self._pivots @ self._centre
        heights = self._heights(queries)
        self._beyond = heights - heights.min(axis=1, keepdims=True)
        self._apart = lengths(self._pivots[:, None] - self._pivots)[heights.argmin(axis=1)]
        self._sizes = lengths(queries) + lengths(self._centre[None]) + self._unit

    def _heights(self, values: Array) -> Array:
        """Each squared distance to a pivot, less what all share, over twice the unit."""
        heights = values @ -self._pivots.T
        heights += self._offsets
        return heights

    def within_reach(self, bars: Array, cells: slice) -> Array:
        """For each query and cell, whether a row there may be under the query's bar."""
        rounding = 8 * (len(self._centre) + 8) * np.finfo(float).eps * (self._sizes + bars) + np.finfo(float).tiny
        return ~(self._beyond[:, cells] > self._apart[:, cells] * bars[:, None] + rounding[:, None])

    def share_within_reach(self, bars: Array) -> float:
        return float(np.mean(self.within_reach(bars, slice(None)) @ self._shares))

    def filled(self) -> list[Rows]:
        """Each cell's rows, in their own order."""
        found = in_parallel(lambda block: self._heights(block.values).argmin(axis=1).astype(np.uint8), self._blocks)
        homes = np.concatenate(list(found))
        order = np.argsort(homes, kind="stable")
        places, values = np.empty_like(order), np.empty((len(order), len(self._centre)))
        places[order] = np.arange(len(order))
        by_block = np.split(places, np.cumsum([len(block) for block in self._blocks[:-1]], dtype=int))

        def move(n: int) -> None:
            values[by_block[n]] = self._blocks[n].values

        list(in_parallel(move, range(len(by_block))))
        numbers = np.concatenate([block.numbers for block in self._blocks])[order]
        ends = np.bincount(homes, minlength=len(self._pivots)).cumsum()[:-1]
        return list(map(Rows, np.split(numbers, ends), np.split(values, ends)))


def _k_means(sample: Array) -> tuple[Array, Array]:
    """A few rounds: the means, and the share of the sample at each."""
    means = sample[:: -(-len(sample) // PIVOTS)]
    for _ in range(ROUNDS):
        homes = (np.vecdot(means, means) / 2 - sample @ means.T).argmin(axis=1)
        members = (homes == np.unique(homes)[:, None]).astype(float)
        means = members @ sample / members.sum(axis=1, keepdims=True)
    return means, members.mean(axis=1)
