"""The values that `swap` and `monotonic` try for a feature."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.names import find_name
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted

MOST_VALUES = 100


class Trial(NamedTuple):
    feature: str
    columns: list[int]
    values: Array  # a line per value, rising
    ordered: bool  # False for a group

    def variants(self, rows: Rows) -> Iterator[Rows]:
        for line in self.values:
            values = rows.values.copy()
            values[:, self.columns] = line
            yield replace(rows, values=values)


def trial_of(layout: Features, feature: str, table: RowStore) -> Trial:
    choices = {name: [column] for column, name in enumerate(layout.columns)} | dict(layout.members)
    name, columns = list(choices.items())[find_name("feature", feature, list(choices))]
    seen = np.concatenate([rows.values[:, columns] for rows in table])
    # A gap has no place in a column's order. In a group it is part of a combination, and sorts as infinity.
    seen = np.where(np.isnan(seen), np.inf, seen) if len(columns) > 1 else seen[~np.isnan(seen[:, 0])]
    values = np.unique(seen, axis=0) if len(columns) > 1 else np.unique(seen)[:, None]
    if len(columns) == 1 and columns[0] in layout.categories:
        values = np.arange(len(layout.categories[columns[0]].levels), dtype=float)[:, None]
    elif len(columns) > 1 and _is_one_hot(values) and not set(columns) & set(layout.categories):
        values = np.unique(np.vstack([values, np.eye(len(columns))]), axis=0)
    elif len(values) > MOST_VALUES:
        # Quantiles of the rows find the common values, and those of the distinct values the long tails.
        ordered = seen[np.lexsort(seen.T[::-1])]
        values = np.unique(np.vstack([_spread(ordered), _spread(values)]), axis=0)
    if len(values) < 2:
        raise InputError(f"{quoted(name)} has one value in the input, so there is no other to try. Give more rows.")
    return Trial(name, columns, np.where(np.isinf(values), np.nan, values), ordered=len(columns) == 1)


def _spread(ordered: Array) -> Array:
    return ordered[np.linspace(0, len(ordered) - 1, MOST_VALUES // 2).round().astype(int)]


def _is_one_hot(values: Array) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all())
