"""The population stability index: the sum of (new - old) · ln(new / old) over the shares of a column's bins."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.comparison.matching import text_of

EMPTY_SHARE = 1e-4  # stands in for a share of zero
SAMPLED_VALUES, FEWEST_SAMPLED = 1 << 19, 10_000  # The deciles of a larger table come from a sample of its rows.


def stability(old: Schema, old_rows: RowStore, new: Schema, new_rows: RowStore, seed: int) -> dict[str, float]:
    """Returns the index of each column. The bins are the old deciles, or levels; gaps are a bin of their own."""
    most, places = max(FEWEST_SAMPLED, SAMPLED_VALUES // len(old.columns)), np.arange(len(old_rows))
    sample = old_rows.take(places if len(places) <= most else np.random.default_rng(seed).choice(places, most, False))
    with_levels = {schema.columns[column] for schema in (old, new) for column in schema.categories}
    edges = {name: _edges(_cells(sample.values, n)) for n, name in enumerate(old.columns) if name not in with_levels}
    before, after = _counts(old, old_rows, edges), _counts(new, new_rows, edges)
    return {name: _index(before[name], after[name]) for name in old.columns}


def _cells(values: Array, column: int) -> Array:
    """Where rows differ in length, each cell holds all the steps of a variable."""
    return np.concatenate(list(values[:, column])) if values.dtype == object else values[:, column]


def _edges(cells: Array) -> Array:
    """Returns the bins' upper ends. A value that is several deciles is a bin alone, or lower ones would hide in it."""
    if not len(cells := cells[~np.isnan(cells)]):
        return cells
    deciles, times = np.unique(np.quantile(cells, np.arange(1, 10) / 10), return_counts=True)
    return np.union1d(deciles, np.nextafter(deciles[times > 1], -np.inf))


def _counts(schema: Schema, rows: RowStore, edges: dict[str, Array]) -> dict[str, Counter[Hashable]]:
    counts = {name: Counter[Hashable]() for name in schema.columns}
    for block in rows:
        for column, (name, own) in enumerate(counts.items()):
            cells = _cells(block.values, column)
            if name in edges:
                reached = np.searchsorted(np.sort(cells), np.append(edges[name], np.inf), "right")  # Gaps sort last.
                own.update(dict(enumerate(np.diff(reached, prepend=0, append=len(cells)).tolist())))
                continue
            for code, count in zip(*(each.tolist() for each in np.unique(cells, return_counts=True)), strict=True):
                own[text_of(schema, column, code)] += count
    return counts


def _index(before: Counter[Hashable], after: Counter[Hashable]) -> float:
    counts = np.array([(before[key], after[key]) for key in before + after], float)
    old, new = np.where(counts > 0, counts / counts.sum(axis=0), EMPTY_SHARE).T
    return float((new - old) @ np.log(new / old))
