"""The changes that some rows are allowed. A point has a value per feature, and its owner is the row that it changes."""

from collections.abc import Callable, Sequence

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.decisions.counterfactuals.features import MutableFeature
from nexplain_cli.methods.decisions.counterfactuals.goals import Goal
from nexplain_cli.methods.decisions.one_hot import level_places

NO_OPTION = -1.0  # the value of a choice that holds a gap, an unseen or barred level, or no valid one-hot


class Space:
    def __init__(
        self, features: Sequence[MutableFeature], most: int | None, rows: Rows, goal: Goal, run: Callable[[Rows], Array]
    ) -> None:
        """`run` gives the outputs that `goal` reads, and is all that the search knows of the model."""
        self.features, self.rows, self.goal, self.run = features, rows, goal, run
        self.most = min(most or len(features), len(features))
        self.units = goal.units(run(rows))
        self.is_choice = np.array([feature.options is not None for feature in features])
        self.scale, self.whole, self.low, self.high, up, down, floor, ceiling = (
            np.array([getattr(feature, key) for feature in features])
            for key in ("scale", "whole", "low", "high", "up", "down", "floor", "ceiling")
        )
        self._columns = np.array([feature.columns[0] for feature in features])
        self._one_hots = [(n, list(feature.columns)) for n, feature in enumerate(features) if len(feature.columns) > 1]
        self.original = original = self.points_of(rows.values)
        is_gap = np.isnan(original)  # no distance can be measured from it, so it stays
        original[is_gap] = 0
        stays = is_gap.copy()
        for n, _ in self._one_hots:
            stays[:, n] = np.isin(original[:, n], features[n].kept)
            original[np.isin(original[:, n], features[n].barred), n] = NO_OPTION
        self.low = np.where(down, self.low, np.maximum(self.low, np.where(self.whole, np.ceil(original), original)))
        self.high = np.where(up, self.high, np.minimum(self.high, np.where(self.whole, np.floor(original), original)))
        self.movable = (self.low <= self.high) & ~stays & ((self.low != original) | (self.high != original))
        self.must_move = ((original < floor) | (original > ceiling)) & ~is_gap
        # The distance at which a change would pass the end of a range that the rows may have cut short.
        room = np.minimum(
            np.where(up & np.isinf(ceiling), self.high - original, np.inf),
            np.where(down & np.isinf(floor), original - self.low, np.inf),
        )
        room = np.where(self.is_choice & np.isfinite(room), 1, room / self.scale)
        self.sure_within = np.where([feature.is_doubtful for feature in features] & ~stays, room, np.inf)
        # What earlier answers changed. A later one must leave some of each alone.
        self.earlier: list[Array] = []

    def points_of(self, values: Array) -> Array:
        points = values[:, self._columns].astype(np.float64)
        for n, columns in self._one_hots:
            points[:, n] = level_places(values[:, columns])
        return np.where(self.is_choice & ~(points >= 0), NO_OPTION, points)

    def changed_rows(self, points: Array, owners: Array) -> Rows:
        values, moved = self.rows.values[owners].astype(np.float64, copy=False), points != self.original[owners]
        values[:, self._columns] = np.where(moved, points, values[:, self._columns])
        for n, columns in self._one_hots:
            values[np.ix_(moved[:, n], columns)] = points[moved[:, n], n, None] == np.arange(len(columns))
        return Rows(self.rows.numbers[owners], values)

    def margins(self, points: Array, owners: Array) -> Array:
        if not len(points):
            return np.empty(0)
        parts = chunks(len(points), self.rows.values.shape[1], blocks=4)
        with np.errstate(all="ignore"):
            outputs = np.vstack([self.run(self.changed_rows(points[part], owners[part])) for part in parts])
            margins = self.goal.margins(outputs, self.units[owners])
        return np.where(np.isfinite(margins), margins, -1e300)

    def shares(self, values: Array, owners: Array | int, features: Array | int) -> Array:
        """Returns the part of the distance that these features make at these values."""
        moves = abs(values - self.original[owners, features])
        return np.where(self.is_choice[features], moves > 0, moves / self.scale[features])

    def distances(self, points: Array, owners: Array) -> Array:
        distances = np.empty(len(points))
        for part in chunks(len(points), len(self.features)):
            moves = abs(points[part] - self.original[owners[part]])
            distances[part] = np.where(self.is_choice, moves > 0, moves) @ (1 / self.scale)
        return distances

    def allows(self, points: Array, owners: Array) -> Array:
        """Tells whether points from `snapped` meet the constraints that concern several features, or force a move."""
        moved = points != self.original[owners]
        allowed = np.ones(len(points), bool) if self.most == len(self.features) else moved.sum(axis=1) <= self.most
        if self.must_move.any():
            allowed &= (moved | ~self.must_move[owners]).all(axis=1)
        for changed in self.earlier:
            allowed &= (changed[owners] & ~moved).any(axis=1)
        return allowed

    def snapped(self, values: Array, owners: Array, features: Array) -> Array:
        """Returns the nearest values that these features may take. The three arguments broadcast."""
        original = self.original[owners, features]
        inside = np.where(self.whole[features], np.rint(values), values)
        inside = np.minimum(np.maximum(inside, self.low[owners, features]), self.high[owners, features])
        stays = ~self.movable[owners, features] | ((values == original) & ~self.must_move[owners, features])
        return np.where(stays, original, inside)

    def snapped_points(self, points: Array, owners: Array) -> Array:
        return self.snapped(points, owners[:, None], np.arange(len(self.features)))

    def values_of(self, row: int, feature: int, most: int) -> Array | None:
        """Returns all that a feature may take, its own value first; None for a number with more than `most`."""
        original, low, high = self.original[row, feature], self.low[row, feature], self.high[row, feature]
        if not self.movable[row, feature]:
            return np.array([original])
        if (values := self.features[feature].options) is None:
            if low < high and (not self.whole[feature] or high - low >= most):
                return None
            values = low + np.arange(high - low + 1)
        return np.append(original, values[(values != original) & (values >= low) & (values <= high)])

    def options(self) -> tuple[Array, Array]:
        """Returns the feature and the value of every option of every choice."""
        each = [np.empty(0) if feature.options is None else feature.options for feature in self.features]
        return np.arange(len(each)).repeat(list(map(len, each))), np.concatenate(each)


def with_values(points: Array, features: Array, values: Array) -> Array:
    """Sets one feature in each point, in place."""
    points[np.arange(len(points)), features] = values
    return points


def least(keys: Array, groups: Array, count: int = 1) -> Array:
    """Returns the places of each group's smallest keys, by group."""
    order = np.lexsort((keys, groups))
    ranked = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(ranked, ranked) < count]
