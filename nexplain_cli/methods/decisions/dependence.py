"""Partial dependence (Friedman, 2001) and accumulated local effects (Apley and Zhu, 2020)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.categories import DROPPED
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import in_order
from nexplain_cli.core.results.dependence import Curve
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, by_group
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.blocks import in_parallel, rows_at_once
from nexplain_cli.methods.cost import Advance, Progress, RowCounter, refuse_if_too_long
from nexplain_cli.methods.decisions.one_hot import OneHot, level_places
from nexplain_cli.methods.targets import keyword, summed_if_asked, target_class
from nexplain_cli.options.commands import DependenceOptions

GRID_POINTS = 21
MOST_LEVELS = 100
MOST_TARGETS = 20
BLACK_BOX_ROWS = 1024  # A black box's pace is judged between calls, so no call may be very long.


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


def dependence_curves(
    model: Model, rows: RowStore, grids: Sequence[Grid], options: DependenceOptions, progress: Progress
) -> list[Curve]:
    """Returns a curve for each grid, target and group of rows."""
    model = replace(model, heads=(summed_if_asked(model.head, options.target),))
    units, is_partial = _target_units(model, options.target), options.method == "pdp"
    runs = len(rows) * sum(len(grid.values) if is_partial else 2 for grid in grids)
    if options.individual and (size := runs * len(units)) > limits.INDIVIDUAL_VALUES:
        raise InputError(
            f"{option('individual')} would hold {size:,} numbers, and the limit is {limits.INDIVIDUAL_VALUES:,}. "
            f"Use fewer {option('rows')}, or name a {option('feature')}.",
            "individual",
        )
    work = f"dependence on {counted(len(rows), 'row')}"
    refuse_if_too_long(runs * model.network.seconds_per_row, work, f"Use fewer {option('rows')} or features.")
    sweep = _Sweep(model, rows, units, RowCounter(model, progress, "trying values", runs))
    curves_of = partial(sweep.partial_dependence, individual=options.individual) if is_partial else sweep.local_effects
    return [curve for grid in grids for curve in curves_of(grid)]


def _target_units(model: Model, target: str | int | None) -> list[int]:
    names = model.head.classes
    if target is not None and keyword(target, names) != "all":
        return [target_class(model.head, target, ["all"])]
    if target is None and model.task == "classifier" and len(names) == 2:
        return [1]
    if target is None and len(names) > MOST_TARGETS:
        raise InputError(f"the model has {counted(len(names), 'output')}. Choose one with {option('target')}.")
    return list(range(len(names)))


class _Sweep(Frozen):
    """The targets of some rows, as one feature after another is overwritten."""

    model: Model
    rows: RowStore
    units: list[int]
    advance: Advance

    def partial_dependence(self, grid: Grid, individual: bool) -> Iterator[Curve]:
        def sweep(block: Rows) -> tuple[Rows, Array]:
            targets = []
            for value in grid.values:
                targets.append(self._targets(block, grid, value))
                self.advance(len(block))
            return block, np.stack(targets, axis=1)

        sums: dict[str | None, Array] = {}
        counts: dict[str | None, int] = {}
        lines: dict[str | None, list[tuple[Array, Array]]] = {}
        for block, curves in in_parallel(sweep, self._blocks()):
            for group, own in _groups(block):
                sums[group] = sums.get(group, 0) + curves[own].sum(axis=0, dtype=float)
                counts[group] = counts.get(group, 0) + len(curves[own])
                lines.setdefault(group, []).extend([(block.numbers[own], curves[own])] * individual)
        for place, unit in enumerate(self.units):
            for group in _ordered(sums):
                curve = self._curve(grid, unit, sums[group][:, place] / counts[group], counts[group], group)
                if individual:
                    numbers, curves = map(np.concatenate, zip(*lines[group], strict=True))
                    curve = replace(curve, rows=numbers, individual=curves[..., place])
                yield curve

    def local_effects(self, grid: Grid) -> Iterator[Curve]:
        """A bin lies between neighbouring values of the grid. Rows outside it, or with a gap, are left out."""
        if not (edges := self._edges(grid)):
            name = quoted(grid.feature)
            raise InputError(
                f"no row lies between two values of {name}, so it has no local effect. Use {option('method', 'pdp')}."
            )
        sums: dict[str | None, Array] = {}
        counts: dict[str | None, Array] = {}  # by bin, and by value of the grid
        size = len(grid.values)
        for members, ends, changes, weights in in_parallel(partial(self._steps, grid, edges), self._blocks()):
            for group, own in _groups(members):
                np.add.at(sums.setdefault(group, np.zeros((size, changes.shape[1]))), ends[own, 1], changes[own])
                tallies = counts.setdefault(group, np.zeros((2, size)))
                np.add.at(tallies[0], ends[own, 1], 1)
                np.add.at(tallies[1], ends[own], weights[own])
        for place, unit in enumerate(self.units):
            for group in _ordered(sums):
                (in_bin, weights), kept = counts[group], edges[group]
                effects = np.cumsum(sums[group][:, place] / np.maximum(in_bin, 1))
                centred = effects - effects @ weights / weights.sum()
                yield self._curve(grid.take(kept), unit, centred[kept], round(weights.sum()), group)

    def _edges(self, grid: Grid) -> dict[str | None, list[int]]:
        """Returns the places in the grid of each group's curve.

        A bin without rows has no measured effect, so it joins the next one. The curve ends where its rows do.
        """
        filled: dict[str | None, set[int]] = {}
        for block in self.rows:
            members, bins, _ = _binned(grid, block)
            for group, own in _groups(members):
                filled.setdefault(group, set()).update(np.unique(bins[own]).tolist())
        return {group: [min(bins) - 1, *sorted(bins)] for group, bins in filled.items()}

    def _steps(self, grid: Grid, edges: dict[str | None, list[int]], block: Rows) -> tuple[Rows, Array, Array, Array]:
        """Returns each row once for each of its bins, the bin's two ends, the change across it, and their weights."""
        members, bins, weights = _binned(grid, block)
        starts = np.empty_like(bins)
        for group, own in _groups(members):
            starts[own] = np.take(edges[group], np.searchsorted(edges[group], bins[own]) - 1)
        changes = self._targets(members, grid, grid.values[bins]) - self._targets(members, grid, grid.values[starts])
        self.advance(2 * len(block))
        return members, np.column_stack([starts, bins]), changes, weights

    def _blocks(self) -> Iterator[Rows]:
        size = rows_at_once(self.model.network, self.model.medium.row_cost)
        return self.rows.blocks(min(size, BLACK_BOX_ROWS) if self.model.is_black_box else size)

    def _targets(self, rows: Rows, grid: Grid, value: Array | float) -> Array:
        """Returns the targets as (rows, units), with the grid's feature at this value."""
        head, rows = self.model.head, replace(rows, values=grid.written(rows.values, value))
        if not head.has_logits:
            return self.model.run(head.output_network, rows).output[:, self.units]
        return head.probabilities(self.model.run(head.logit_network, rows).output)[:, self.units]

    def _curve(self, grid: Grid, unit: int, mean: Array, count: int, group: str | None) -> Curve:
        return Curve(grid.feature, self.model.head.classes[unit], grid.labels, mean, count, group)


def _binned(grid: Grid, block: Rows) -> tuple[Rows, Array, Array]:
    """Returns each row once for each bin that it is in, the place of that bin's upper edge, and two edges' weights."""
    own, edges = grid.read(block.values), grid.values
    if grid.has_levels:  # a level borders two bins, and counts once at its own place
        rows, places = np.nonzero(own[:, None] == edges)
        bins = np.concatenate([places, places + 1])
        weights = np.eye(2)[np.repeat([1, 0], len(rows))] * np.tile(places == 0, 2)[:, None]
        weights[: len(rows), 1] = 1
        rows = np.tile(rows, 2)
    else:
        rows = np.flatnonzero((own >= edges[0]) & (own <= edges[-1]))
        bins, weights = np.searchsorted(edges, own[rows]).clip(1), np.full((len(rows), 2), 0.5)
    real = (bins > 0) & (bins < len(edges))
    return block.take(rows[real]), bins[real], weights[real]


def _groups(rows: Rows) -> Iterator[tuple[str | None, Array | slice]]:
    if rows.groups is None:
        return iter([(None, slice(None))] * bool(len(rows)))
    return by_group(rows.groups[:, 0])


def _ordered(groups: Iterable[str | None]) -> Sequence[str | None]:
    return in_order(group for group in groups if group is not None) or [None]
