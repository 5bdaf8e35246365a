"""The values that `swap` and `monotonic` try for a feature."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.methods.decisions.one_hot import OneHots

MOST_VALUES = 100


class Trial(NamedTuple):
    feature: str
    columns: list[int]
    values: Array  # a line per value; those of one column rise
    ordered: bool  # False for several columns, unless one of them was named
    rise: tuple[list[int], int] | None = None  # of a one-hot column: the lines that its 0 stands for, and its own
    order: str = ""  # of the levels, in words

    def in_order(self, results: Array) -> Array:
        """Returns the results for the values as they rise. Of those that are level, the highest counts."""
        return results if self.rise is None else np.stack([results[self.rise[0]].max(axis=0), results[self.rise[1]]])

    def variants(self, rows: Rows) -> Iterator[Rows]:
        for line in self.values:
            values = rows.values.copy()
            values[:, self.columns] = line
            yield replace(rows, values=values)


def trial_of(schema: Schema, feature: str, table: RowStore) -> Trial:
    one_hots = OneHots(schema, (rows.values for rows in table))
    name, columns = one_hots.find(feature)
    one_hot = one_hots.by_column.get(columns[0])
    if one_hot and set(columns) <= set(one_hot.columns):
        rise = (one_hot.against(columns[0]), one_hot.columns.index(columns[0])) if len(columns) == 1 else None
        names = [*(schema.columns[n] for n in one_hot.columns), "the dropped level"]
        order = f" ({listed((names[n] for n in rise[0]), 5)} < {name})" if rise else ""
        return Trial(name, one_hot.columns, np.eye(one_hot.size, len(one_hot.columns)), rise is not None, rise, order)
    mates = (one_hots.by_column[column].columns for column in columns if column in one_hots.by_column)
    columns = sorted(set(columns).union(*mates))
    seen = np.concatenate([rows.values[:, columns] for rows in table])
    # A gap has no place in a column's order. In a group it is part of a combination, and sorts as infinity.
    seen = np.where(np.isnan(seen), np.inf, seen) if len(columns) > 1 else seen[~np.isnan(seen[:, 0])]
    values = np.unique(seen, axis=0) if len(columns) > 1 else np.unique(seen)[:, None]
    levels = schema.categories[columns[0]].levels if len(columns) == 1 and columns[0] in schema.categories else ()
    if levels:
        values = np.arange(len(levels), dtype=float)[:, None]
    elif len(values) > MOST_VALUES:
        # Quantiles of the rows find the common values, and those of the distinct values the long tails.
        ordered = seen[np.lexsort(seen.T[::-1])]
        values = np.unique(np.vstack([_spread(ordered), _spread(values)]), axis=0)
    if len(values) < 2:
        raise InputError(f"{quoted(name)} has one value in the input, so there is no other to try. Give more rows.")
    order = f" ({' < '.join(levels if len(levels) <= 12 else (*levels[:11], '...'))})" if levels else ""
    return Trial(name, columns, np.where(np.isinf(values), np.nan, values), len(columns) == 1, order=order)


def _spread(ordered: Array) -> Array:
    return ordered[np.linspace(0, len(ordered) - 1, MOST_VALUES // 2).round().astype(int)]
