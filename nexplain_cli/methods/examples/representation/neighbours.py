"""Exact nearest neighbours: lower bounds rule most rows out, and the rest are measured directly."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks, in_parallel, sharing_cores
from nexplain_cli.methods.examples.representation.bounds import (
    DistanceBounds,
    Pairs,
    VoronoiCells,
    joint_length,
    lengths,
)
from nexplain_cli.methods.examples.top_k import TopK

ROWS_AT_ONCE = 8192
FEWEST_PRUNED, MOST_VISITED = 256, 0.85  # with fewer queries, or more of the rows within reach, cells do not pay
BATCH_BYTES = 64 << 20
Offer = tuple[Array, ...]
# Two passes through a network may differ by this much, relative to the representation, for the same row.
SAME_ROW = 1e-13
# And by this much in any one unit, so that a huge unit does not hide a real difference in a small one.
SAME_UNIT = 1e-10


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
        # VoronoiCells are not in the rows' order, so a row that ties with one of this batch may yet win.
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
