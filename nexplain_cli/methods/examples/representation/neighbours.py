"""Exact nearest neighbours: a matrix product rules most rows out, and the rest are measured directly."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.best import Best
from nexplain_cli.methods.examples.representation.cells import Cells
from nexplain_cli.methods.examples.representation.lengths import lengths, unit_near
from nexplain_cli.methods.parallel import in_parallel, sharing_cores

ROWS_AT_ONCE = 4096
BUNDLE = 8
FEWEST_PRUNED, MOST_VISITED = 256, 0.6  # with fewer queries, or more of the rows to visit, cells do not pay
HOPELESS = 0.95  # a lower bar will not help either
GROWTH, BATCH_BYTES = 7, 64 << 20
Offer = tuple[Array, ...]
# Two passes through a network may differ by this much, relative to the representation, for the same row.
SAME_ROW = 1e-13
# And by this much in any one unit, so that a huge unit does not hide a real difference in a small one.
SAME_UNIT = 1e-10


def nearest(queries: Array, blocks: Iterable[Rows], count: int) -> tuple[Array, Array]:
    """Each query's nearest rows and their distances, nearest first."""
    search, blocks = _Search(queries, count), iter(blocks)
    with sharing_cores():
        # The first block sets the bar for the others, and each batch lowers it for the next.
        search.scan(islice(blocks, 1))
        for batch in _batches(blocks) if len(queries) >= FEWEST_PRUNED else ():
            if search.prune(batch) > HOPELESS:
                break
        search.scan(blocks)
    return search.best.result()


def _batches(blocks: Iterator[Rows]) -> Iterator[list[Rows]]:
    size = 1
    for first in blocks:
        size = min(GROWTH * size, max(1, BATCH_BYTES // first.values.nbytes))
        yield [first, *islice(blocks, size - 1)]


class _Search:
    def __init__(self, queries: Array, count: int) -> None:
        self.best, self._sieve = Best(len(queries), count, in_order=False), _Sieve(queries)
        self._queries, self._count = queries, count
        self._same = SAME_ROW * queries.shape[1] ** 0.5 * lengths(queries)

    def scan(self, blocks: Iterable[Rows]) -> None:
        """The bar may be a few blocks old, which only lets more rows through."""
        everyone = np.arange(len(self._queries))
        self._offer(in_parallel(lambda block: self._measure(block, everyone, self.best.bar), blocks))

    def prune(self, blocks: list[Rows]) -> float:
        """Cell by cell, or block by block where too few cells would be passed over. Gives the share within reach."""
        earlier = self.best.settled_bar()
        cells = Cells(self._queries, blocks) if sum(map(len, blocks)) >= 2 * ROWS_AT_ONCE else None
        share = 0.0 if cells is None else cells.share_within_reach(earlier + self._same)
        if cells is None or share > MOST_VISITED:
            self.scan(blocks)
            return share

        members = cells.filled()

        def visit(cell: int) -> list[Offer]:
            offers = []
            for rows in members[cell].split(2 * ROWS_AT_ONCE):
                # Cells are not in the rows' order, so a row that ties with one of this batch may yet win.
                bars = np.minimum(earlier, self.best.bar * (1 + 1e-9) + self._same + np.finfo(float).tiny)
                some = np.flatnonzero(cells.within_reach(bars + self._same, slice(cell, cell + 1)))
                offers += self._measure(rows, some, bars) if len(some) and len(rows) else []
            return offers

        self._offer(in_parallel(visit, range(len(members))))
        return share

    def _offer(self, found: Iterable[list[Offer]]) -> None:
        for offers in filter(None, found):
            self.best.offer(*map(np.concatenate, zip(*offers, strict=True)))

    def _measure(self, block: Rows, some: Array, bars: Array) -> list[Offer]:
        queries, offers = self._queries, list[Offer]()
        for query, place in self._sieve.candidates(block.values, some, bars[some], self._count):
            for part in chunks(len(query), queries.shape[1]):
                gaps = block.values[place[part]] - queries[query[part]]
                distances = lengths(gaps)
                close = np.flatnonzero(distances <= self._same[query[part]])
                distances[close[(abs(gaps[close]) <= SAME_UNIT * abs(queries[query[part][close]])).all(axis=1)]] = 0
                offers.append((query[part], block.numbers[place[part]], distances, distances))
        return offers


class _Sieve:
    """Bounds ‖q − t‖² from below by ‖q‖² + ‖t‖² − 2 q·t less its rounding, in single precision while that is sharp."""

    def __init__(self, queries: Array) -> None:
        self._centre = np.median(queries, axis=0)
        self._queries = queries - self._centre
        self._lengths = lengths(self._queries)
        self._dtype: type = np.float32

    def candidates(self, values: Array, some: Array, bars: Array, count: int) -> Iterable[tuple[Array, Array]]:
        """Pairs of a query in `some` and a place in `values` whose distance may be under the query's bar."""
        centred, dtype = values - self._centre, self._dtype
        sizes = lengths(centred)
        # In this unit no square overflows, and no distance is above 2.
        unit = unit_near(max(sizes.max(), self._lengths.max()))
        squares, own_squares = (sizes / unit) ** 2, (self._lengths[some] / unit) ** 2
        slack = 2 * (centred.shape[1] + 8) * float(np.finfo(dtype).eps)
        left: Array = np.ones((len(bars), centred.shape[1] + 1), dtype)
        np.divide(self._queries[some], -unit / 2, out=left[:, :-1])
        # Rows go in bundles, and one comparison rules out a whole bundle. The padding is infinitely far.
        bundle = min(BUNDLE, max(1, len(values) // (8 * count)))
        width = -(-len(values) // bundle)
        right: Array = np.zeros((bundle * width, centred.shape[1] + 1), dtype)
        np.divide(centred, unit, out=right[: len(values), :-1])
        right[: len(values), -1] = (1 - slack) * squares
        reach = np.where(bars > 4 * unit, np.inf, np.minimum(bars, 4 * unit) / unit)
        limits = np.where(bars > 0, reach**2 - (1 - slack) * own_squares, -np.inf) + np.finfo(dtype).tiny
        found = 0
        for part in chunks(len(limits), len(values), blocks=2):
            bounds, limit = left[part] @ right.T, limits[part]
            bounds[:, len(values) :] = np.inf
            bounds = bounds.reshape(-1, bundle, width)
            least = bounds.min(axis=1)
            if (limit == np.inf).any() and count < width:
                # No bar yet: the block's own best rows set one, once their bounds are made upper bounds.
                kth = np.partition(least, count - 1, axis=1)[:, count - 1]
                limit = np.minimum(limit, kth + 2 * slack * (squares.max() + own_squares[part]) + np.finfo(dtype).tiny)
            limit = np.nextafter(limit.astype(dtype), np.inf)[:, None]
            query, column = np.divmod(np.flatnonzero(least <= limit), width)
            pair, depth = np.nonzero(bounds[query, :, column] <= np.minimum(limit[query], np.finfo(dtype).max))
            query, place = np.divmod(np.sort(query[pair] * len(values) + depth * width + column[pair]), len(values))
            found += len(query)
            yield some[part][query], place
        if found > len(limits) * (2 * count + len(values) // 50):
            self._dtype = np.float64
