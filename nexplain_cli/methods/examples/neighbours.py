"""Exact nearest neighbours: a matrix product rules most rows out, and the rest are measured directly."""

from collections.abc import Iterable

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.methods.examples.best import Best
from nexplain_cli.methods.explainer import chunks

ROWS_AT_ONCE = 4096
# Two passes through a network may differ by this much, relative to the representation, for the same row.
SAME_ROW = 1e-13


def nearest(queries: Array, blocks: Iterable[Rows], count: int) -> tuple[Array, Array]:
    """Each query's nearest rows and their distances, nearest first."""
    best, sieve = Best(len(queries), count), _Sieve(queries)
    same = (SAME_ROW * queries.shape[1] ** 0.5) ** 2 * np.einsum("ij,ij->i", queries, queries)
    for block in blocks:
        for query, place in sieve.candidates(block.values, best.bar, count):
            for part in chunks(len(query), queries.shape[1]):
                gaps = block.values[place[part]] - queries[query[part]]
                squares = np.einsum("ij,ij->i", gaps, gaps)
                squares[squares <= same[query[part]]] = 0
                best.offer(query[part], block.numbers[place[part]], squares, np.sqrt(squares))
    return best.result()


class _Sieve:
    """Bounds ‖q − t‖² from below by ‖q‖² + ‖t‖² − 2 q·t less its rounding, in single precision while that is sharp."""

    def __init__(self, queries: Array) -> None:
        self._centre = np.median(queries, axis=0)
        self._queries = queries - self._centre
        self._squares = np.einsum("ij,ij->i", self._queries, self._queries)
        self._use(np.float32)

    def _use(self, dtype: type) -> None:
        self._dtype = dtype
        self._left: Array = np.column_stack([-2 * self._queries, np.ones(len(self._queries))]).astype(dtype)
        self._slack = 2 * (self._queries.shape[1] + 8) * float(np.finfo(dtype).eps)

    def candidates(self, values: Array, bars: Array, count: int) -> Iterable[tuple[Array, Array]]:
        """Pairs of a query and a place in `values` whose squared distance may be under the query's bar."""
        centred = values - self._centre
        squares = np.einsum("ij,ij->i", centred, centred)
        if not 1e-20 < max(squares.max(), self._squares.max()) < 1e30:
            self._use(np.float64)
        right = np.empty((len(values), centred.shape[1] + 1), self._dtype)
        right[:, :-1], right[:, -1] = centred, (1 - self._slack) * squares
        limits = np.where(bars > 0, bars - (1 - self._slack) * self._squares, -np.inf) + np.finfo(self._dtype).tiny
        found = 0
        for part in chunks(len(limits), len(values)):
            bounds = self._left[part] @ right.T
            hit = np.flatnonzero(bounds.min(axis=1) <= limits[part])
            bounds, limit = bounds[hit], limits[part][hit]
            if np.isinf(limit).any() and count < len(values):
                # No bar yet: the block's own best rows set one, once their bounds are made upper bounds.
                kth = np.partition(bounds + 2 * self._slack * squares.astype(self._dtype), count - 1, axis=1)[
                    :, count - 1
                ]
                limit = np.minimum(limit, kth + 2 * self._slack * self._squares[part][hit])
            query, place = np.divmod(
                np.flatnonzero(bounds <= np.nextafter(limit.astype(self._dtype), np.inf)[:, None]), len(values)
            )
            found += len(query)
            yield part.start + hit[query], place
        if found > len(limits) * (2 * count + len(values) // 50):
            self._use(np.float64)
