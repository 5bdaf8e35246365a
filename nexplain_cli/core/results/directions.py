"""Which way each feature's scores go, and where the target lies. Shares alone miss a model that is reversed."""

from collections import defaultdict
from typing import Any

import numpy as np

from nexplain_cli.core.categories import UNSEEN_BELOW
from nexplain_cli.core.results.explanations import Explanations
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.totals import add_by_key
from nexplain_cli.core.rows import by_group
from nexplain_cli.engine.arrays import Array

FLAT = 1e-12  # a variance this small beside the mean square is rounding


def known_inputs(block: Explanations) -> Array:
    """Returns the values of a table's columns, with NaN for gaps and unseen levels."""
    values = block.inputs.astype(float)
    for column, rows in block.metadata.schema.unseen(values).items():
        values[rows, column] = np.nan
    return values


def part_values(block: Explanations, place: int) -> Array | None:
    """Returns the mean value of each part of one series, or NaN where most of it is missing or unseen."""
    schema, kind = block.metadata.schema, block.metadata.settings["parts"]
    if schema.series is None or kind == "patch":
        return None
    window = schema.series.window(block.inputs[place]).astype(float)
    if schema.categories:
        window[window < UNSEEN_BELOW] = np.nan
    cells = {"step": window, "variable": window.T}.get(kind, window.reshape(-1, 1))
    counts = np.isfinite(cells).sum(axis=1)
    return np.where(2 * counts < cells.shape[1], np.nan, np.nansum(cells, axis=1) / np.maximum(counts, 1))


class Directions:
    """Keeps sums for each target. Where that is the predicted class, each class has the sums of its own rows."""

    def __init__(self) -> None:
        self._targets: dict[str, _Sums] = defaultdict(_Sums)

    @np.errstate(all="ignore")
    def add(self, block: Explanations) -> None:
        for target, places in by_group(block.common_targets):
            self._targets[target].add(block.take(places))

    @np.errstate(all="ignore")
    def records(self) -> list[dict[str, Any]]:
        """Returns a summary's `directions`."""
        return [
            {"target": name, "rows": own.rows, "mean": own.total / own.rows, "signed_shares": own.signed_shares()}
            for name, own in self._targets.items()
        ]


class _Sums:
    def __init__(self) -> None:
        self.rows, self.total, self._by_presence = 0, 0.0, False
        self._scores: dict[str, Array] = {}  # by feature: the sums of its scores' sizes, themselves and their squares
        # These two go by feature, and then by the name of a level or of a group's column.
        self._moments: dict[tuple[str, str | None], Array] = {}
        self._levels: dict[tuple[str, str], Array] = {}  # the count of rows, and the sum of their scores

    def add(self, block: Explanations) -> None:
        self.rows, self.total = self.rows + len(block), self.total + float(block.values.sum(dtype=float))
        scores, schema = block.scores.astype(float), block.metadata.schema
        terms = np.stack([abs(scores), scores, scores**2], axis=-1)
        if block.row_parts is None:
            add_by_key(self._scores, schema.reported, terms.sum(axis=0))
            return self._add_columns(block, scores)
        self._by_presence = not schema.numeric or bool(schema.image)
        for place, parts in enumerate(block.row_parts):
            add_by_key(self._scores, (part.name for part in parts), terms[place])
            if (values := part_values(block, place)) is not None:
                moments = _moments(values[None], scores[place, None, : len(parts)])
                add_by_key(self._moments, ((part.name, None) for part in parts), moments)

    def _add_columns(self, block: Explanations, scores: Array) -> None:
        schema, values = block.metadata.schema, known_inputs(block)
        keys, numbers, owners = [], [], []
        for owner, (feature, columns) in enumerate(schema.members):
            for column in columns:
                name = schema.columns[column] if len(columns) > 1 else None
                if column in schema.categories or column in schema.indices:
                    codes, which, counts = np.unique(values[:, column], return_inverse=True, return_counts=True)
                    levels = (schema.written(column, code) for code in codes[~np.isnan(codes)].tolist())
                    names = ((feature, f"{name}={level}" if name else str(level)) for level in levels)
                    add_by_key(self._levels, names, np.column_stack([counts, np.bincount(which, scores[:, owner])]))
                else:
                    keys.append((feature, name))
                    numbers.append(column)
                    owners.append(owner)
        add_by_key(self._moments, keys, _moments(values[:, numbers], scores[:, owners]))

    def signed_shares(self) -> dict[str, Any]:
        """Returns each share times the correlation of the scores with the values, or with having each common level."""
        total = sum(terms[0] for terms in self._scores.values()) or 1
        if self._by_presence:  # a word or a patch has no value, so the sign is its scores' own
            return {name: float(terms[1] / total) for name, terms in self._scores.items()}
        moments = dict(self._moments)
        for (feature, level), (count, score) in self._levels.items():
            if count >= FEWEST_ROWS:
                _, scores, squares = self._scores[feature]
                moments[feature, level] = np.array([self.rows, count, scores, count, squares, score])
        shares: dict[str, Any] = {}
        for (feature, name), terms in moments.items():
            share = float(self._scores[feature][0] / total * _correlation(*terms))
            shares[feature] = share if name is None else shares.get(feature, {}) | {name: share}
        return shares


def _moments(x: Array, y: Array) -> Array:
    """Returns for each column the count, and the sums of x, y, x², y² and xy, over the rows that have an x."""
    known = np.isfinite(x)
    x, y = np.where(known, x, 0), np.where(known, y, 0)
    return np.column_stack([each.sum(axis=0) for each in (known, x, y, x * x, y * y, x * y)])


def _correlation(count: float, x: float, y: float, xx: float, yy: float, xy: float) -> float:
    """Returns 0 where either side is constant."""
    spreads = [np.sqrt(max(square - total**2 / count, FLAT * square)) for total, square in ((x, xx), (y, yy))]
    correlation = (xy - x * y / count) / spreads[0] / spreads[1]
    return correlation if np.isfinite(correlation) else 0.0
