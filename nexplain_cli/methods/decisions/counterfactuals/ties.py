"""Levels that go together. A counterfactual creates no pair that the reference rows lack, unless by chance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.decisions.one_hot import OneHots, level_places

LEAST_EXPECTED = 10  # rows that chance would give a pair, before its absence counts
GAP = np.inf  # among the values of a factor
ROWS_AT_ONCE = 256


class Factor(NamedTuple):
    """A column of levels, dummy columns, or a column of two values. A gap is one more level.

    Any other number with gaps is a factor too, since a second column may say whether it is missing.
    """

    name: str
    columns: tuple[int, ...]
    values: Array  # those that the reference rows have, in order
    is_number: bool = False  # then all that is not a gap counts as 0
    gap: float = GAP  # or the level that the model has for one

    def levels(self, points: Array) -> Array:
        """Returns each value as it would stand in `values`."""
        return np.where(np.isnan(points), self.gap, 0 if self.is_number else points)

    def points(self, rows: Array) -> Array:
        return level_places(rows[:, self.columns]) if len(self.columns) > 1 else rows[:, self.columns[0]]


class Ties:
    """`factors` are those with a level in some lacking pair. Such levels have ids from 1, and all others share 0."""

    def __init__(self, schema: Schema, one_hots: OneHots, reference: Array) -> None:
        factors = list(_factors(schema, one_hots, reference))
        starts = np.cumsum([0, *(len(factor.values) for factor in factors)])
        levels = np.empty((len(reference), len(factors)), np.int32)
        for n, factor in enumerate(factors):
            levels[:, n] = starts[n] + np.searchsorted(factor.values, factor.levels(factor.points(reference)))
        pairs = _lacking_pairs(levels, np.arange(len(factors)).repeat(np.diff(starts)))
        ids, tied = np.zeros(starts[-1], np.intp), np.unique(pairs)
        ids[tied] = np.arange(1, len(tied) + 1)
        self.lacking = np.zeros((len(tied) + 1, len(tied) + 1), bool)  # by two ids
        self.lacking[ids[pairs], ids[pairs[::-1]]] = True
        each = np.split(ids, starts[1:-1])
        self.factors = [factor for factor, own in zip(factors, each, strict=False) if own.any()]
        self._ids = [own for own in each if own.any()]

    def ids(self, factor: int, points: Array) -> Array:
        """Returns the id of the level at each of a factor's values."""
        values, levels = self.factors[factor].values, self.factors[factor].levels(points)
        places = np.searchsorted(values, levels).clip(max=len(values) - 1)
        return np.where(values[places] == levels, self._ids[factor][places], 0)

    def are_kept(self, ids: Array, own: Array) -> Array:
        """Returns whether each row of (rows, factors) has no lacking pair, except those that it had in `own`."""
        rows, factors = np.nonzero(ids != own)
        kept = np.ones(len(ids), bool)
        kept[rows[self.lacking[ids[rows, factors, None], ids[rows]].any(axis=1)]] = False
        return kept


def _factors(schema: Schema, one_hots: OneHots, reference: Array) -> Iterator[Factor]:
    for column, name in enumerate(schema.columns):
        factor = Factor(name, (column,), np.empty(0))
        if one_hot := one_hots.by_column.get(column):
            if column != one_hot.columns[0]:
                continue
            factor = factor._replace(name=one_hot.name, columns=tuple(one_hot.columns))
        elif category := schema.categories.get(column):
            factor = factor._replace(gap=GAP if category.gap_level is None else category.gap_level)
        elif column not in schema.indices:
            cells = reference[:, column]
            cells = cells[~np.isnan(cells)]
            is_two_valued = len(ends := {cells.min(), cells.max()} if len(cells) else ()) == 2
            factor = factor._replace(is_number=not (is_two_valued and np.isin(cells, list(ends)).all()))
        if len(values := np.unique(factor.levels(factor.points(reference)))) > 1:
            yield factor._replace(values=values)


def _lacking_pairs(levels: Array, owners: Array) -> Array:
    """Returns (2, pairs), from each row's levels as (rows, factors), and the factor that owns each level."""
    counts, pairs = np.bincount(levels.ravel(), minlength=len(owners)), [np.empty((2, 0), np.intp)]
    enough = LEAST_EXPECTED * len(levels)
    # Each pair is found from its commoner level.
    for level in np.flatnonzero(counts**2 >= enough).tolist():
        unmet = (counts * counts[level] >= enough) & (counts <= counts[level]) & (owners != owners[level])
        rows = np.flatnonzero(levels[:, owners[level]] == level)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            if not unmet.any():
                break
            unmet[levels[rows[start : start + ROWS_AT_ONCE]]] = False
        pairs.append(np.array(np.broadcast_arrays(level, np.flatnonzero(unmet))))
    return np.hstack(pairs)
