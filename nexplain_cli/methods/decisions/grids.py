"""The values that `dependence` gives a feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.decisions.one_hot import OneHot, level_places

GRID_POINTS = 21
MOST_LEVELS = 100
DROPPED = "(none)"  # the level of a one-hot category that has no column


class Grid(NamedTuple):
    feature: str
    columns: Sequence[int]  # several for a one-hot category, whose value is the place of the one that is set
    values: Array
    labels: Sequence[float | str]  # the values, as a table writes them
    has_levels: bool

    def read(self, rows: Array) -> Array:
        return rows[:, self.columns[0]] if len(self.columns) == 1 else level_places(rows[:, self.columns])

    def written(self, rows: Array, value: Array | float) -> Array:
        """Returns a copy of the rows, with one value in every row or one for each."""
        rows, cells = rows.copy(), np.reshape(value, (-1, 1))
        rows[:, self.columns] = cells if len(self.columns) == 1 else cells == np.arange(len(self.columns))
        return rows

    def take(self, places: Sequence[int]) -> "Grid":
        return self._replace(values=self.values[list(places)], labels=[self.labels[n] for n in places])


def column_grid(schema: Schema, column: int, values: Array) -> Grid:
    labels = [cell for value in values.tolist() if (cell := schema.written(column, value)) is not None]
    has_levels = column in schema.categories or column in schema.index_ranges
    return Grid(schema.columns[column], [column], values, labels, has_levels)


def one_hot_grid(schema: Schema, one_hot: OneHot) -> Grid:
    labels = [*(schema.columns[n] for n in one_hot.columns), DROPPED][: one_hot.size]
    return Grid(one_hot.name, one_hot.columns, np.arange(one_hot.size, dtype=float), labels, True)


def default_values(schema: Schema, column: int, rows: RowStore) -> Array:
    """Returns every level of a category or, for a number, values that occur at even quantiles."""
    seen = np.concatenate([block.values[:, column] for block in rows])
    distinct, counts = np.unique(seen := seen[~np.isnan(seen)], return_counts=True)
    if (category := schema.categories.get(column)) and len(category.levels) <= MOST_LEVELS:
        return np.arange(len(category.levels), dtype=float)
    if not len(seen):
        raise InputError(
            f"{quoted(schema.columns[column])} is missing in every row. Give its values with {option('grid')}."
        )
    if category or column in schema.index_ranges:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
    if len(distinct) <= GRID_POINTS:
        return distinct
    return np.unique(np.quantile(seen, np.linspace(0, 1, GRID_POINTS), method="inverted_cdf"))
