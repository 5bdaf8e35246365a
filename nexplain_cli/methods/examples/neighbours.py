"""Exact nearest neighbours: a matrix product rules most rows out, and the rest are measured directly."""

from collections.abc import Iterable
from itertools import chain, islice

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.methods.examples.best import Best
from nexplain_cli.methods.explainer import chunks
from nexplain_cli.methods.parallel import in_parallel, sharing_cores

ROWS_AT_ONCE = 4096
BUNDLE = 8
# Two passes through a network may differ by this much, relative to the representation, for the same row.
SAME_ROW: dict[type, float] = {np.float64: 1e-13, np.float32: 1e-6}


def nearest(queries: Array, blocks: Iterable[Rows], count: int, dtype: type) -> tuple[Array, Array]:
    """Each query's nearest rows and their distances, nearest first. `dtype` is that of the network that made them."""
    best, sieve = Best(len(queries), count), _Sieve(queries)
    same = (SAME_ROW[dtype] * queries.shape[1] ** 0.5) ** 2 * np.einsum("ij,ij->i", queries, queries)

    def measure(block: Rows) -> list[tuple[Array, ...]]:
        """The bar may be a few blocks old, which only lets more rows through."""
        offers: list[tuple[Array, ...]] = []
        for query, place in sieve.candidates(block.values, best.bar, count):
            for part in chunks(len(query), queries.shape[1]):
                gaps = block.values[place[part]] - queries[query[part]]
                squares = np.einsum("ij,ij->i", gaps, gaps)
                squares[squares <= same[query[part]]] = 0
                offers.append((query[part], block.numbers[place[part]], squares, np.sqrt(squares)))
        return offers

    blocks = iter(blocks)
    with sharing_cores():
        # The first block sets the bar for all the others.
        for offers in chain(map(measure, islice(blocks, 1)), in_parallel(measure, blocks)):
            if offers:
                best.offer(*map(np.concatenate, zip(*offers, strict=True)))
    return best.result()


class _Sieve:
    """Bounds ‖q − t‖² from below by ‖q‖² + ‖t‖² − 2 q·t less its rounding, in single precision while that is sharp."""

    def __init__(self, queries: Array) -> None:
        self._centre = np.median(queries, axis=0)
        self._queries = queries - self._centre
        self._squares = np.einsum("ij,ij->i", self._queries, self._queries)
        self._left = np.column_stack([-2 * self._queries, np.ones(len(self._queries))])
        self._dtype: type = np.float32

    def candidates(self, values: Array, bars: Array, count: int) -> Iterable[tuple[Array, Array]]:
        """Pairs of a query and a place in `values` whose squared distance may be under the query's bar."""
        centred = values - self._centre
        squares = np.einsum("ij,ij->i", centred, centred)
        dtype = self._dtype if 1e-20 < max(squares.max(), self._squares.max()) < 1e30 else np.float64
        slack = 2 * (centred.shape[1] + 8) * float(np.finfo(dtype).eps)
        left: Array = self._left.astype(dtype)
        # Rows go in bundles, and one comparison rules out a whole bundle. The padding is infinitely far.
        bundle = min(BUNDLE, max(1, len(values) // (8 * count)))
        width = -(-len(values) // bundle)
        right: Array = np.zeros((bundle * width, centred.shape[1] + 1), dtype)
        right[: len(values), :-1], right[: len(values), -1] = centred, (1 - slack) * squares
        limits = np.where(bars > 0, bars - (1 - slack) * self._squares, -np.inf) + np.finfo(dtype).tiny
        found = 0
        for part in chunks(len(limits), len(values)):
            bounds, limit = left[part] @ right.T, limits[part]
            bounds[:, len(values) :] = np.inf
            bounds = bounds.reshape(-1, bundle, width)
            least = bounds.min(axis=1)
            if (limit == np.inf).any() and count < width:
                # No bar yet: the block's own best rows set one, once their bounds are made upper bounds.
                kth = np.partition(least, count - 1, axis=1)[:, count - 1]
                limit = np.minimum(limit, kth + 2 * slack * (squares.max() + self._squares[part]))
            limit = np.nextafter(limit.astype(dtype), np.inf)[:, None]
            query, column = np.divmod(np.flatnonzero(least <= limit), width)
            pair, depth = np.nonzero(bounds[query, :, column] <= np.minimum(limit[query], np.finfo(dtype).max))
            query, place = np.divmod(np.sort(query[pair] * len(values) + depth * width + column[pair]), len(values))
            found += len(query)
            yield part.start + query, place
        if found > len(limits) * (2 * count + len(values) // 50):
            self._dtype = np.float64
