"""Columns of 0 and 1 that a table gives in place of one column of levels."""

from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Array

TELLING_ROWS = 5  # in which independent columns would both be 1


def one_hot_levels(layout: Features, columns: Sequence[int], cells: Array) -> Array | None:
    """A line for each level, and a last one of zeros if a row has a dropped level. None if they are not one-hot."""
    if len(columns) < 2 or any(n in layout.categories or n in layout.indices for n in columns):
        return None
    cells = cells[~np.isnan(cells).any(axis=1)]
    if not np.isin(cells, (0, 1)).all() or (sums := cells.sum(axis=1)).max(initial=0) != 1:
        return None
    return np.eye(len(columns) + int(sums.min() == 0), len(columns))


def level_places(cells: Array) -> Array:
    """Each row's line in `one_hot_levels`, or NaN if it holds no valid level."""
    is_valid = np.isin(cells, (0, 1)).all(axis=1) & (cells.sum(axis=1) <= 1)
    return np.where(is_valid, np.where(cells.any(axis=1), cells.argmax(axis=1), cells.shape[1]), np.nan)


def exclusive_neighbours(columns: Sequence[int], values: Array) -> list[int]:
    """Those of `columns` that are never 1 together with the next, or the one before, and hardly by chance."""
    flags = {n: values[:, n] == 1 for n in columns if np.isin(values[:, n], (0, 1)).all()}
    firsts = [
        n
        for n, own in flags.items()
        if n + 1 in flags and not (own & flags[n + 1]).any() and own.mean() * flags[n + 1].sum() >= TELLING_ROWS
    ]
    return sorted({*firsts, *(n + 1 for n in firsts)})
