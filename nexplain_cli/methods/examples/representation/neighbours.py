"""Exact nearest neighbours: lower bounds rule most rows out, and the rest are measured directly."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks, in_parallel, sharing_cores
from nexplain_cli.methods.examples.top_k import TopK

BUNDLE = 16
Pairs = tuple[Array, Array]  # of a query and a place among some rows
PIVOTS, SAMPLE, ROUNDS = 32, 1024, 4
ROWS_AT_ONCE = 8192
FEWEST_PRUNED, MOST_VISITED = 256, 0.85  # with fewer queries, or more of the rows within reach, cells do not pay
BATCH_BYTES = 64 << 20
Offer = tuple[Array, ...]
# Two passes through a network may differ by this much, relative to the representation, for the same row.
SAME_ROW = 1e-13
# And by this much in any one unit, so that a huge unit does not hide a real difference in a small one.
SAME_UNIT = 1e-10


def lengths(vectors: Array) -> Array:
    """Returns the lengths along the last axis, even where their squares underflow or overflow."""
    result = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    extreme = (result < 1e-140) | (result > 1e140)
    result[extreme] = np.hypot.reduce(vectors[extreme], axis=-1, initial=0)
    return result


def joint_length(vectors: Array) -> float:
    """Returns a length that is no less than the longest vector's, and is quicker to find."""
    square = float(np.vdot(vectors, vectors))
    return square**0.5 if 1e-280 < square < 1e280 else float(lengths(vectors).max())


def unit_near(sizes: Array) -> Array:
    """Returns a power of two near each size, so that dividing by it rounds nothing; 1 for a size of 0."""
    return np.ldexp(1.0, np.frexp(sizes)[1])


class DistanceBounds:
    """Bounds ‖q − t‖² from below by a matrix product, as ‖q‖² + ‖t‖² − 2 q·t less its rounding.

    It serves rows no longer than `longest`, and works in a unit in which no square overflows and no distance is above
    2.
    """

    def __init__(self, queries: Array, centre: Array, longest: float, dtype: type) -> None:
        self._centre, self.dtype, centred = centre, dtype, queries - centre
        self.unit = unit_near(max(longest + lengths(centre[None])[0], lengths(centred).max()))
        self.queries = centred / self.unit
        self.slack, self.tiny = 2 * (len(centre) + 8) * float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
        self._squares = np.vecdot(self.queries, self.queries)
        self._factors: Array = np.ones((len(queries), len(centre) + 1), dtype)
        self._factors[:, :-1] = -2 * self.queries

    def sketch(self, values: Array) -> Array:
        """Returns (rows, units + 1): each row centred, scaled and rounded, and then a lower bound on its square."""
        sketch: Array = np.empty((len(values), len(self._centre) + 1), self.dtype)
        points = np.divide(values - self._centre, self.unit, out=sketch[:, :-1])
        sketch[:, -1] = (1 - self.slack) * np.einsum("ij,ij->i", points, points)
        return sketch

    def in_unit(self, cutoffs: Array) -> Array:
        return np.where(cutoffs > 4 * self.unit, np.inf, np.minimum(cutoffs, 4 * self.unit) / self.unit)

    def limits(self, cutoffs: Array) -> Array:
        """Returns for each query what the product is under for any row that is nearer than its cutoff."""
        return np.where(cutoffs > 0, self.in_unit(cutoffs) ** 2 - (1 - self.slack) * self._squares, -np.inf) + self.tiny

    def candidates(self, sketch: Array, some: Array, limits: Array, count: int, settle: bool) -> Iterator[Pairs]:
        """Yields the rows that may be under the limits of `some` queries; with `settle`, among the `count` nearest."""
        # Rows go in bundles, and one comparison rules out a whole bundle. The padding is infinitely far.
        size, bundle = len(sketch), min(BUNDLE, max(1, len(sketch) // (8 * count)))
        width = -(-size // bundle)
        for part in chunks(len(some), size, blocks=2):
            queries = some[part]
            lows: Array = np.empty((len(queries), bundle * width), sketch.dtype)
            np.matmul(self._factors[queries], sketch.T, out=lows[:, :size])
            lows[:, size:] = np.inf
            lows = lows.reshape(-1, bundle, width)
            least, limit = lows.min(axis=1), limits[queries]
            if settle and count < width:
                # These rows' own best set a cutoff, once their bounds are made upper bounds.
                kth = np.partition(least, count - 1, axis=1)[:, count - 1].astype(float)
                rounding = 2 * self.slack * (float(sketch[:, -1].max()) + self._squares[queries]) + self.tiny
                limit = np.minimum(limit, kth + rounding)
            limit = np.minimum(np.nextafter(limit.astype(self.dtype), np.inf), np.finfo(self.dtype).max)[:, None]
            query, column = np.divmod(np.flatnonzero(least <= limit), width)
            pair, depth = np.nonzero(lows[query, :, column] <= limit[query])
            yield queries[query[pair]], depth * width + column[pair]


class VoronoiCells:
    """Training rows sorted by their nearest pivot, so that a query can pass over most cells unseen.

    A row lies on its own pivot's side of the plane midway to any other. A query beyond that plane is at least as far
    from the row as from the plane, whatever the pivots are.
    """

    def __init__(self, bounds: DistanceBounds, blocks: Sequence[Rows]) -> None:
        self._bounds, self._blocks = bounds, blocks
        step = max(1, sum(map(len, blocks)) // SAMPLE)
        sample = bounds.sketch(np.concatenate([block.values[::step] for block in blocks]))[:, :-1]
        self._pivots, self._shares = _k_means(sample)
        pivots = self._pivots.astype(float)
        heights = _heights(bounds.queries, pivots)
        self.homes = heights.argmin(axis=1)  # of the queries
        self._beyond = heights - heights.min(axis=1, keepdims=True)
        self._apart, self._farthest = lengths(pivots[:, None] - pivots)[self.homes], lengths(pivots).max()

    def within_reach(self, cutoffs: Array) -> Array:
        """Returns whether each cell may hold a row under each query's cutoff, as (queries, cells)."""
        bounds, reach = self._bounds, self._bounds.in_unit(cutoffs)[:, None]
        rounding = 2 * bounds.slack * self._farthest * (lengths(bounds.queries)[:, None] + reach + self._farthest)
        return ~(self._beyond > self._apart * reach + rounding + bounds.tiny)

    def share_within_reach(self, cutoffs: Array) -> float:
        return float(np.mean(self.within_reach(cutoffs) @ self._shares))

    def filled(self) -> tuple[Array, list[Array]]:
        """Returns the sketch of all the rows, and the places of each cell's rows."""
        ends = np.cumsum([len(block) for block in self._blocks])
        sketch: Array = np.empty((ends[-1], self._pivots.shape[1] + 1), self._bounds.dtype)

        def fill(n: int) -> Array:
            sketch[ends[n] - len(self._blocks[n]) : ends[n]] = own = self._bounds.sketch(self._blocks[n].values)
            return _heights(own[:, :-1], self._pivots).argmin(axis=1).astype(np.uint8)

        homes = np.concatenate(list(in_parallel(fill, range(len(ends)))))
        counts = np.bincount(homes, minlength=len(self._pivots))
        return sketch, np.split(np.argsort(homes, kind="stable"), counts.cumsum()[:-1])


def _heights(points: Array, pivots: Array) -> Array:
    """Returns half of each squared distance to a pivot, less what all share, as (points, pivots)."""
    heights = points @ -pivots.T
    heights += np.vecdot(pivots, pivots) / 2
    return heights


def _k_means(sample: Array) -> tuple[Array, Array]:
    """Returns the means after a few rounds, and the share of the sample at each."""
    means = sample[:: -(-len(sample) // PIVOTS)]
    for _ in range(ROUNDS):
        homes = _heights(sample, means).argmin(axis=1)
        members = (homes == np.unique(homes)[:, None]).astype(sample.dtype)
        means = members @ sample / members.sum(axis=1, keepdims=True)
    return means, members.mean(axis=1)


def nearest(queries: Array, blocks: Iterable[Rows], count: int) -> tuple[Array, Array]:
    """Returns each query's nearest rows and their distances as (queries, count), nearest first."""
    search, blocks = _Search(queries, count), iter(blocks)
    with sharing_cores():
        # The first rows set the cutoff for the others.
        is_large = len(queries) >= FEWEST_PRUNED
        pieces = list(in_blocks(islice(blocks, 1), ROWS_AT_ONCE // 4 if is_large else ROWS_AT_ONCE))
        search.scan(pieces[:2])
        blocks = chain([Rows.join(pieces[2:])] if pieces[2:] else [], blocks)
        while is_large and (batch := list(_batch(blocks))):
            search.prune(batch)
        search.scan(blocks)
    return search.best.result()


def _batch(blocks: Iterator[Rows]) -> Iterator[Rows]:
    size = 0
    for block in blocks:
        yield block
        if (size := size + block.values.nbytes) >= BATCH_BYTES:
            return


class _Search:
    def __init__(self, queries: Array, count: int) -> None:
        self.best = TopK(len(queries), count, in_order=False)
        self._queries, self._count, self._centre = queries, count, np.median(queries, axis=0)
        self._same = SAME_ROW * queries.shape[1] ** 0.5 * lengths(queries)
        self._dtype: type = np.float32  # while that is sharp

    def scan(self, blocks: Iterable[Rows]) -> None:
        """Bounds every pair. The cutoff may be a few blocks old, which only lets more rows through."""

        def search(block: Rows) -> list[Offer]:
            bounds, cutoffs, everyone = self._bounds([block]), self.best.cutoff, np.arange(len(self._queries))
            sketch, settle = bounds.sketch(block.values), bool(np.isinf(cutoffs).any())
            found = list(bounds.candidates(sketch, everyone, bounds.limits(cutoffs), self._count, settle))
            self._sharpen(found, len(everyone), len(block))
            return list(self._measured(found, block.take))

        for offers in filter(None, in_parallel(search, blocks)):
            self.best.offer(*map(np.concatenate, zip(*offers, strict=True)))

    def prune(self, blocks: list[Rows]) -> None:
        """Searches each query's own cell first, which sets a close cutoff, and then the others within its reach."""
        earlier, store = self.best.settled_cutoff(), RowStore(blocks)
        cells = VoronoiCells(bounds := self._bounds(blocks), blocks) if len(store) >= ROWS_AT_ONCE else None
        if cells is None or cells.share_within_reach(earlier + self._same) > MOST_VISITED:
            return self.scan(blocks)
        sketch, members = cells.filled()
        is_home = cells.homes[:, None] == np.arange(len(members))

        def visit(visitors: Array, cutoffs: Array, settle: bool) -> None:
            limits = bounds.limits(cutoffs)

            def search(cell: tuple[Array, Array]) -> list[Pairs]:
                some, places = cell
                found = list(bounds.candidates(sketch.take(places, axis=0), some, limits, self._count, settle))
                self._sharpen(found, len(some), len(places))
                return [(query, places[place]) for query, place in found]

            visits = (
                (some, own[start : start + 2 * ROWS_AT_ONCE])
                for some, own in zip(map(np.flatnonzero, visitors.T), members, strict=True)
                for start in range(0, len(own) if len(some) else 0, 2 * ROWS_AT_ONCE)
            )
            for offer in self._measured((each for found in in_parallel(search, visits) for each in found), store.take):
                self.best.offer(*offer)

        visit(is_home, earlier, settle=True)
        # The cells are not in the rows' order, so a row that ties with one of this batch may yet win.
        cutoffs = np.minimum(earlier, self.best.settled_cutoff() * (1 + 1e-9) + self._same + np.finfo(float).tiny)
        visit(cells.within_reach(cutoffs + self._same) & ~is_home, cutoffs, settle=False)

    def _bounds(self, blocks: list[Rows]) -> DistanceBounds:
        longest = max(in_parallel(lambda block: joint_length(block.values), blocks))
        return DistanceBounds(self._queries, self._centre, longest, self._dtype)

    def _sharpen(self, found: list[Pairs], queries: int, rows: int) -> None:
        if sum(len(query) for query, _ in found) > queries * (2 * self._count + rows // 50):
            self._dtype = np.float64

    def _measured(self, found: Iterable[Pairs], rows_at: Callable[[Array], Rows]) -> Iterator[Offer]:
        width = self._queries.shape[1]
        for queries, places in _joined(found, BLOCK_VALUES // width):
            for part in chunks(len(queries), width):
                query, rows = queries[part], rows_at(places[part])
                gaps = rows.values - self._queries[query]
                distances = lengths(gaps)
                close = np.flatnonzero(distances <= self._same[query])
                distances[close[(abs(gaps[close]) <= SAME_UNIT * abs(self._queries[query[close]])).all(axis=1)]] = 0
                yield query, rows.numbers, distances, distances


def _joined(found: Iterable[Pairs], least: int) -> Iterator[Array]:
    """Yields arrays of (2, pairs), the queries above their places, with at least so many pairs at a time."""
    waiting: list[Pairs] = []
    for pairs in found:
        waiting.append(pairs)
        if sum(len(query) for query, _ in waiting) >= least:
            yield np.hstack(waiting)
            waiting = []
    if waiting:
        yield np.hstack(waiting)
