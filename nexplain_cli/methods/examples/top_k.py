"""The best K training rows for each query, kept while blocks go by."""

from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.arrays import Array

ORDERS: dict[str, Callable[[Array], Array]] = {
    "magnitude": lambda scores: -abs(scores),
    "helpful": np.negative,
    "harmful": np.positive,
}


def without_rounding(keys: Array) -> Array:
    """Rounds to about eleven digits, so that equal rows tie even if their sums were taken in another order."""
    fractions, exponents = np.frexp(keys.astype(np.float64))
    return np.ldexp(np.rint(fractions * 2.0**36) / 2.0**36, exponents)


class TopK:
    """The lowest keys win, and ties go to the lower row. With `in_order`, rows must be offered in rising order."""

    def __init__(self, queries: int, count: int, in_order: bool = True) -> None:
        self._count, self._in_order = count, in_order
        self._keys = np.full((queries, count), np.inf)
        self._rows = np.full((queries, count), -1)
        self._scores = np.zeros((queries, count))
        self._waiting: list[tuple[Array, ...]] = []
        self._waiting_count = 0

    @property
    def cutoff(self) -> Array:
        """Returns for each query the key that a new row must beat."""
        return self._keys[:, -1]

    def settled_cutoff(self) -> Array:
        """Returns the cutoff after every row offered so far, where `cutoff` may lag behind."""
        self._merge()
        return self.cutoff

    def offer(self, queries: Array, rows: Array, keys: Array, scores: Array) -> None:
        self._waiting.append((queries, rows, without_rounding(keys), scores))
        self._waiting_count += len(rows)
        if 2 * self._waiting_count >= self._keys.size:
            self._merge()

    def offer_block(self, rows: Array, keys: Array, scores: Array) -> None:
        """`keys` and `scores` are (queries, rows)."""
        wanted = keys < self.cutoff[:, None]
        if self._count < len(rows) and np.count_nonzero(wanted) > 2 * self._keys.size:
            last = np.partition(keys, self._count - 1, axis=1)[:, self._count - 1, None]
            wanted &= keys <= last + 1e-10 * abs(last)
        query, place = np.divmod(np.flatnonzero(wanted), len(rows))
        self.offer(query, rows[place], keys[query, place], scores[query, place])

    def result(self) -> tuple[Array, Array]:
        """Returns the rows and their scores as (queries, count), best first. A row is -1 where too few were offered."""
        self._merge()
        return self._rows, self._scores

    def _merge(self) -> None:
        if not self._waiting_count:
            return
        owners = np.arange(len(self._keys)).repeat(self._count)
        kept = owners, self._rows.ravel(), self._keys.ravel(), self._scores.ravel()
        queries, rows, keys, scores = map(np.concatenate, zip(kept, *self._waiting, strict=True))
        # A stable sort, so rows that came in order stay so. Complex numbers sort by their real part first.
        pairs = np.empty(len(keys), complex)
        pairs.real, pairs.imag = queries, keys
        order = np.argsort(pairs, kind="stable")
        is_tied = pairs[order[1:]] == pairs[order[:-1]] if not self._in_order else np.False_
        if is_tied.any():
            order = order[np.lexsort((rows[order], np.append(0, np.cumsum(~is_tied))))]
        firsts = np.searchsorted(queries[order], np.arange(len(self._keys)))
        kept = order[firsts[:, None] + np.arange(self._count)]
        self._rows, self._keys, self._scores = rows[kept], keys[kept], scores[kept]
        self._waiting, self._waiting_count = [], 0
