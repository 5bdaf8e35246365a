"""The changes that some rows are allowed. A point has a value per lever, and its owner is the row that it changes."""

from collections.abc import Callable, Sequence

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.decisions.counterfactuals.goals import Goal
from nexplain_cli.methods.decisions.counterfactuals.levers import Lever
from nexplain_cli.methods.decisions.one_hot import level_places

NO_OPTION = -1.0  # the value of a choice that holds a gap, an unseen or barred level, or no valid one-hot


class Space:
    def __init__(
        self, levers: Sequence[Lever], most: int | None, rows: Rows, goal: Goal, run: Callable[[Rows], Array]
    ) -> None:
        """`run` gives the outputs that `goal` reads, and is all that the search knows of the model."""
        self.levers, self.rows, self.goal, self.run = levers, rows, goal, run
        self.most = min(most or len(levers), len(levers))
        self.units = goal.units(run(rows))
        self.is_choice = np.array([lever.options is not None for lever in levers])
        self.scale, self.whole, self.low, self.high, up, down, floor, ceiling = (
            np.array([getattr(lever, key) for lever in levers])
            for key in ("scale", "whole", "low", "high", "up", "down", "floor", "ceiling")
        )
        self._columns = np.array([lever.columns[0] for lever in levers])
        self._one_hots = [(n, list(lever.columns)) for n, lever in enumerate(levers) if len(lever.columns) > 1]
        self.home = home = self.points_of(rows.values)
        is_gap = np.isnan(home)  # no distance can be measured from it, so it stays
        home[is_gap] = 0
        stays = is_gap.copy()
        for n, _ in self._one_hots:
            stays[:, n] = np.isin(home[:, n], levers[n].kept)
            home[np.isin(home[:, n], levers[n].barred), n] = NO_OPTION
        self.low = np.where(down, self.low, np.maximum(self.low, np.where(self.whole, np.ceil(home), home)))
        self.high = np.where(up, self.high, np.minimum(self.high, np.where(self.whole, np.floor(home), home)))
        self.movable = (self.low <= self.high) & ~stays & ((self.low != home) | (self.high != home))
        self.must_move = ((home < floor) | (home > ceiling)) & ~is_gap
        # The distance at which a change would pass the end of a range that the rows may have cut short.
        room = np.minimum(
            np.where(up & np.isinf(ceiling), self.high - home, np.inf),
            np.where(down & np.isinf(floor), home - self.low, np.inf),
        )
        room = np.where(self.is_choice & np.isfinite(room), 1, room / self.scale)
        self.sure_within = np.where([lever.is_doubtful for lever in levers] & ~stays, room, np.inf)
        # What earlier answers changed. A later one must leave some of each alone.
        self.earlier: list[Array] = []

    def points_of(self, values: Array) -> Array:
        points = values[:, self._columns].astype(np.float64)
        for n, columns in self._one_hots:
            points[:, n] = level_places(values[:, columns])
        return np.where(self.is_choice & ~(points >= 0), NO_OPTION, points)

    def changed_rows(self, points: Array, owners: Array) -> Rows:
        values, moved = self.rows.values[owners].astype(np.float64, copy=False), points != self.home[owners]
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

    def shares(self, values: Array, owners: Array | int, levers: Array | int) -> Array:
        """The part of the distance that these levers make at these values."""
        moves = abs(values - self.home[owners, levers])
        return np.where(self.is_choice[levers], moves > 0, moves / self.scale[levers])

    def distances(self, points: Array, owners: Array) -> Array:
        distances = np.empty(len(points))
        for part in chunks(len(points), len(self.levers)):
            moves = abs(points[part] - self.home[owners[part]])
            distances[part] = np.where(self.is_choice, moves > 0, moves) @ (1 / self.scale)
        return distances

    def allows(self, points: Array, owners: Array) -> Array:
        """Whether points from `snapped` meet the constraints that concern several levers, or force one to move."""
        moved = points != self.home[owners]
        allowed = np.ones(len(points), bool) if self.most == len(self.levers) else moved.sum(axis=1) <= self.most
        if self.must_move.any():
            allowed &= (moved | ~self.must_move[owners]).all(axis=1)
        for changed in self.earlier:
            allowed &= (changed[owners] & ~moved).any(axis=1)
        return allowed

    def snapped(self, values: Array, owners: Array, levers: Array) -> Array:
        """The nearest values that these levers may take. The three arguments broadcast."""
        home = self.home[owners, levers]
        inside = np.where(self.whole[levers], np.rint(values), values)
        inside = np.minimum(np.maximum(inside, self.low[owners, levers]), self.high[owners, levers])
        stays = ~self.movable[owners, levers] | ((values == home) & ~self.must_move[owners, levers])
        return np.where(stays, home, inside)

    def snapped_points(self, points: Array, owners: Array) -> Array:
        return self.snapped(points, owners[:, None], np.arange(len(self.levers)))

    def values_of(self, row: int, lever: int, most: int) -> Array | None:
        """All that a lever may take, its own value first; None for a number that has more than `most`."""
        home, low, high = self.home[row, lever], self.low[row, lever], self.high[row, lever]
        if not self.movable[row, lever]:
            return np.array([home])
        if (values := self.levers[lever].options) is None:
            if low < high and (not self.whole[lever] or high - low >= most):
                return None
            values = low + np.arange(high - low + 1)
        return np.append(home, values[(values != home) & (values >= low) & (values <= high)])

    def options(self) -> tuple[Array, Array]:
        """Every option of every choice, as its lever and its value."""
        each = [np.empty(0) if lever.options is None else lever.options for lever in self.levers]
        return np.arange(len(each)).repeat(list(map(len, each))), np.concatenate(each)


def with_values(points: Array, levers: Array, values: Array) -> Array:
    """Sets one lever in each point, in place."""
    points[np.arange(len(points)), levers] = values
    return points


def least(keys: Array, groups: Array, count: int = 1) -> Array:
    """The places of each group's smallest keys, by group."""
    order = np.lexsort((keys, groups))
    ranked = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(ranked, ranked) < count]
