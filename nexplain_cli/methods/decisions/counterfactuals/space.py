"""The changes that some rows are allowed. A point has a value per feature, and its owner is the row that it changes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.decisions.counterfactuals.features import MutableFeature
from nexplain_cli.methods.decisions.counterfactuals.goals import Goal
from nexplain_cli.methods.decisions.counterfactuals.ties import Ties
from nexplain_cli.methods.decisions.one_hot import level_places

NO_OPTION = -1.0  # the value of a category that holds a gap, an unseen or barred level, or no valid one-hot


class Space:
    def __init__(
        self,
        features: Sequence[MutableFeature],
        ties: Ties,
        most: int | None,
        rows: Rows,
        goal: Goal,
        run: Callable[[Rows], Array],
    ) -> None:
        """`run` gives the outputs that `goal` reads, and is all that the search knows of the model."""
        self.features, self.ties, self.rows, self.goal, self.run = features, ties, rows, goal, run
        self.most = min(most or len(features), len(features))
        self.units = goal.units(run(rows))
        self.is_choice = np.array([feature.options is not None for feature in features])
        self._is_level = np.array([feature.median is None for feature in features])
        self.scale, self.cost, self.whole, self.low, self.high, up, down, floor, ceiling = (
            np.array([getattr(feature, key) for feature in features])
            for key in ("scale", "cost", "whole", "low", "high", "up", "down", "floor", "ceiling")
        )
        self._columns = np.array([feature.columns[0] for feature in features])
        self._one_hots = [(n, list(feature.columns)) for n, feature in enumerate(features) if len(feature.columns) > 1]
        self.original = original = self.points_of(rows.values)
        self.is_gap = is_gap = np.isnan(original)
        # A gap stands right beside the median, so that distances count from there and any real value is a move.
        self.nearest = np.where(is_gap, [feature.median or 0.0 for feature in features], original)
        original[is_gap] = np.nextafter(self.nearest[is_gap], np.inf)
        up, down, stays = up | is_gap, down | is_gap, np.zeros(original.shape, bool)
        for n in (n for n, feature in enumerate(features) if feature.kept or feature.barred):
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
        room = np.where(self._is_level & np.isfinite(room), 1, room) / self.scale + is_gap * self.cost
        self.sure_within = np.where([feature.is_doubtful for feature in features] & ~stays, room, np.inf)
        # What earlier answers changed. A later one must leave some of each alone.
        self.earlier: list[Array] = []
        places = {feature.columns: n for n, feature in enumerate(features)}
        # The feature of each of the ties' factors that is not frozen, and every factor's ids in the unchanged rows.
        self.tied = {n: places[each.columns] for n, each in enumerate(ties.factors) if each.columns in places}
        own = [ties.ids(n, each.points(rows.values)) for n, each in enumerate(ties.factors)]
        self.own_ids = np.array(own, np.intp).reshape(len(own), len(rows)).T

    def halves(self) -> Iterator["Space"]:
        """Yields the same space for each side of a goal that is a band."""
        for side in self.goal.sides if self.goal.is_band else ():
            half = copy.copy(self)
            half.goal = side
            yield half

    def points_of(self, values: Array) -> Array:
        points = values[:, self._columns].astype(np.float64)
        for n, columns in self._one_hots:
            points[:, n] = level_places(values[:, columns])
        return np.where(self._is_level & ~(points >= 0), NO_OPTION, points)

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
        supplied = (self.is_gap[owners, features] & (moves > 0)) * self.cost[features]
        return np.asarray(np.where(self._is_level[features], moves > 0, moves) / self.scale[features] + supplied)

    def distances(self, points: Array, owners: Array) -> Array:
        distances = np.empty(len(points))
        for part in chunks(len(points), len(self.features)):
            moves = abs(points[part] - self.original[owners[part]])
            distances[part] = np.where(self._is_level, moves > 0, moves) @ (1 / self.scale)
            if self.is_gap.any():
                distances[part] += (self.is_gap[owners[part]] & (moves > 0)) @ self.cost
        return distances

    def allows(self, points: Array, owners: Array) -> Array:
        """Tells whether points from `snapped` meet the constraints that concern several features, or force a move."""
        moved = points != self.original[owners]
        allowed = np.ones(len(points), bool) if self.most == len(self.features) else moved.sum(axis=1) <= self.most
        if self.must_move.any():
            allowed &= (moved | ~self.must_move[owners]).all(axis=1)
        for changed in self.earlier:
            allowed &= (changed[owners] & ~moved).any(axis=1)
        return allowed & self.keeps_ties(points, owners)

    def keeps_ties(self, points: Array, owners: Array) -> Array:
        if not self.tied:
            return np.ones(len(points), bool)
        return self.ties.are_kept(self._all_ids(points, owners), self.own_ids[owners])

    def ids(self, values: Array, owners: Array | int, factor: int) -> Array:
        """Returns the ties' ids for these values of a factor that is not frozen."""
        is_own = values == self.original[owners, self.tied[factor]]
        return np.where(is_own, self.own_ids[owners, factor], self.ties.ids(factor, values))

    def _all_ids(self, points: Array, owners: Array) -> Array:
        ids = self.own_ids[owners]
        for factor, feature in self.tied.items():
            moved = np.flatnonzero(points[:, feature] != self.original[owners, feature])
            ids[moved, factor] = self.ties.ids(factor, points[moved, feature])
        return ids

    def repaired(self, points: Array, owners: Array, held: Array | None = None) -> Array:
        """Returns the points with levels changed to go with the others, and first with each one's `held` feature.

        It is greedy, so `allows` must still judge the result.
        """
        if not len(broken := np.flatnonzero(~self.keeps_ties(points, owners))):
            return points
        points, owners = points.copy(), owners[broken]
        ids, own = self._all_ids(points[broken], owners), self.own_ids[owners]
        fixed = np.ones(ids.shape, bool)
        for factor, feature in self.tied.items():
            fixed[:, factor] = ~self.movable[owners, feature] | (False if held is None else held[broken] == feature)

        def clashes(n: Array, factor: int, levels: Array) -> Array:
            """Returns whether each of (points, levels) would make a lacking pair with a fixed level."""
            is_created = (levels != own[n, factor, None])[..., None] | (ids[n] != own[n])[:, None]
            return np.asarray((self.ties.lacking[levels[..., None], (ids[n] * fixed[n])[:, None]] & is_created).any(-1))

        while True:
            before = fixed.sum()
            for factor, feature in self.tied.items():
                n = np.flatnonzero(~fixed[:, factor])
                n = n[clashes(n, factor, ids[n, factor, None])[:, 0]]
                values = self._preferred[factor][owners[n]]
                levels = self.ids(values, owners[n, None], factor)
                first = np.arange(len(n)), clashes(n, factor, levels).argmin(axis=1)
                points[broken[n], feature], ids[n, factor], fixed[n, factor] = values[first], levels[first], True
                fixed[:, factor] |= ids[:, factor] != own[:, factor]
            if fixed.sum() == before:
                return points

    @cached_property
    def _preferred(self) -> dict[int, Array]:
        """For each tied factor, (rows, values): the row's own, and then those that alone do most for the goal."""
        preferred, rows = {}, np.arange(len(self.original))[:, None]
        for factor, feature in self.tied.items():
            options, place = self.features[feature].options, np.array([feature])
            others = self.nearest[:, place] if options is None else np.tile(options, (len(rows), 1))
            values = self.snapped(np.hstack([self.original[:, place], others]), rows, place)
            owners = rows.repeat(values.shape[1])
            margins = self.margins(with_values(self.original[owners], place, values.ravel()), owners)
            merit = np.where(values == self.original[:, place], np.inf, margins.reshape(values.shape))
            preferred[factor] = np.take_along_axis(values, np.argsort(-merit, axis=1, kind="stable"), axis=1)
        return preferred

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
