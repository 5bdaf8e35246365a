"""Each column's values and their weights, which give the mean of whatever a model makes of that column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks

MOST_NUMBERS = 2000


class Distribution(NamedTuple):
    values: Array  # raw; rising, and then the gap
    weights: Array

    def plus(self, cells: Array, weights: Array) -> "Distribution":
        values, places = np.unique(np.concatenate([self.values, cells]), return_inverse=True)
        return Distribution(values, np.bincount(places, np.concatenate([self.weights, weights])))

    def thinned(self, most: int) -> "Distribution":
        """Runs of neighbours become their mean. Only runs that are light and short do, so no curve bends much there."""
        count = int(np.isfinite(self.values).sum())
        if count <= most:
            return self
        values, weights = self.values[:count], self.weights[:count]
        share = np.cumsum(weights) / weights.sum()
        # The arcsine makes runs lighter in the tails, where values lie far apart.
        progress = np.arcsin(np.clip(2 * share - 1, -1, 1)) / np.pi + 0.5
        progress += (values / 2 - values[0] / 2) / (values[-1] / 2 - values[0] / 2)
        starts = np.unique((progress * (most - 1) / 2).astype(int), return_index=True)[1]
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(values * weights, starts) / totals
        means = np.clip(means, values[starts], np.maximum.reduceat(values, starts))  # a lone value stays exact
        return Distribution(np.append(means, self.values[count:]), np.append(totals, self.weights[count:]))

    def pooled(self, fewest: int) -> "Distribution":
        """Returns the common values as they are, and the rare ones as means of at least `fewest` neighbours."""
        is_rare = (self.weights < fewest) & np.isfinite(self.values)
        values, weights = self.values[is_rare], self.weights[is_rare]
        starts, missing, left = [], 0.0, weights.sum()
        for place, weight in enumerate(weights.tolist()):
            if missing <= 0 and left >= fewest:
                starts.append(place)
                missing = fewest
            missing, left = missing - weight, left - weight
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(values * weights, starts) / totals
        return EMPTY.plus(np.append(self.values[~is_rare], means), np.append(self.weights[~is_rare], totals))


EMPTY = Distribution(np.empty(0), np.empty(0))


def distributions(schema: Schema, blocks: Iterable[Rows], columns: Sequence[int]) -> dict[int, Distribution]:
    """Returns each column's values, with their counts of rows as the weights."""
    coded = {*schema.categories, *schema.indices}
    found = dict.fromkeys(columns, EMPTY)
    for rows in blocks:
        for column, so_far in found.items():
            more = so_far.plus(rows.values[:, column], np.ones(len(rows)))
            found[column] = more if column in coded else more.thinned(10 * MOST_NUMBERS)
    return {column: each if column in coded else each.thinned(MOST_NUMBERS) for column, each in found.items()}


def mean_inputs(inputs: Medium, columns: Sequence[Distribution]) -> Array:
    """Before the scaler. Preprocessing keeps the columns apart, so each row may try a value of every one."""
    total = np.zeros(len(inputs.schema.input_columns))
    count = max(len(column.values) for column in columns)
    for part in chunks(count, inputs.row_cost):
        places = np.arange(count)[part]
        values = np.column_stack([column.values.take(places, mode="clip") for column in columns])
        weights = np.column_stack(
            [np.where(places < len(column.values), column.weights.take(places, mode="clip"), 0) for column in columns]
        )
        points = inputs.unscaled(Rows(places, values)).points
        total += (points * weights[:, inputs.schema.input_columns]).sum(axis=0)
    return total
