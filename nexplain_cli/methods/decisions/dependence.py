"""Partial dependence (Friedman, 2001) and accumulated local effects (Apley and Zhu, 2020)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import in_order
from nexplain_cli.core.results.dependence import Curve
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, by_group
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.methods.blocks import rows_at_once
from nexplain_cli.methods.cost import Progress, refuse_if_too_long, timed
from nexplain_cli.methods.decisions.grids import Grid
from nexplain_cli.methods.parallel import in_parallel
from nexplain_cli.methods.targets import keyword, target_class

Result = TypeVar("Result")
MOST_TARGETS = 20


@dataclass(frozen=True, eq=False)
class Sweeper:
    """The targets of some rows, as one feature after another is overwritten."""

    model: Model
    rows: RowStore
    target: str | int | None
    progress: Progress

    @property
    def names(self) -> tuple[str, ...]:
        return self.model.head.classes

    def units(self) -> list[int]:
        if self.target is not None and keyword(self.target, self.names) != "all":
            return [target_class(self.model.head, self.target, ["all"])]
        if self.target is None and self.model.task == "classifier" and len(self.names) == 2:
            return [1]
        if self.target is None and len(self.names) > MOST_TARGETS:
            raise InputError(f"the model has {counted(len(self.names), 'output')}. Choose one with {option('target')}.")
        return list(range(len(self.names)))

    def refuse_if_too_costly(self, passes: int, individual: bool) -> None:
        if individual and (size := passes * len(self.rows) * len(self.units())) > limits.INDIVIDUAL_VALUES:
            raise InputError(
                f"{option('individual')} would hold {size:,} numbers, and the limit is {limits.INDIVIDUAL_VALUES:,}. "
                f"Use fewer {option('rows')}, or name a {option('feature')}."
            )
        first = next(self._blocks())
        seconds = timed(lambda size: len(self._targets(first.take(slice(size)))), passes * len(self.rows))
        refuse_if_too_long(
            seconds, f"dependence on {counted(len(self.rows), 'row')}", f"Use fewer {option('rows')} or features."
        )

    def partial_dependence(self, grid: Grid, individual: bool) -> Iterator[Curve]:
        def sweep(block: Rows) -> tuple[Rows, Array]:
            return block, np.stack([self._at(block, grid, value) for value in grid.values], axis=1)

        sums: dict[str | None, Array] = {}
        counts: dict[str | None, int] = {}
        lines: dict[str | None, list[tuple[Array, Array]]] = {}
        for block, curves in self._followed(grid, in_parallel(sweep, self._blocks())):
            for group, own in _groups(block):
                sums[group] = sums.get(group, 0) + curves[own].sum(axis=0, dtype=float)
                counts[group] = counts.get(group, 0) + len(curves[own])
                lines.setdefault(group, []).extend([(block.numbers[own], curves[own])] * individual)
        for place, unit in enumerate(self.units()):
            for group in _ordered(sums):
                curve = self._curve(grid, unit, sums[group][:, place] / counts[group], counts[group], group)
                if individual:
                    numbers, curves = map(np.concatenate, zip(*lines[group], strict=True))
                    curve = replace(curve, rows=numbers, individual=curves[..., place])
                yield curve

    def local_effects(self, grid: Grid) -> Iterator[Curve]:
        """A bin lies between neighbouring values of the grid. Rows outside it, or with a gap, are left out."""
        sums: dict[str | None, Array] = {}
        counts: dict[str | None, Array] = {}  # by bin, and by value of the grid
        steps, size = in_parallel(partial(self._steps, grid), self._blocks()), len(grid.values)
        for members, (bins, changes, weights) in self._followed(grid, steps):
            for group, own in _groups(members):
                np.add.at(sums.setdefault(group, np.zeros((size, changes.shape[1]))), bins[own], changes[own])
                tallies = counts.setdefault(group, np.zeros((2, size)))
                np.add.at(tallies[0], bins[own], 1)
                np.add.at(tallies[1], np.column_stack([bins[own] - 1, bins[own]]), weights[own])
        if not sums:
            name = quoted(grid.feature)
            raise InputError(
                f"no row lies between two values of {name}, so it has no local effect. Use {option('method', 'pdp')}."
            )
        for place, unit in enumerate(self.units()):
            for group in _ordered(sums):
                in_bin, weights = counts[group]
                effects = np.cumsum(sums[group][:, place] / np.maximum(in_bin, 1))
                centred = effects - effects @ weights / weights.sum()
                yield self._curve(grid, unit, centred, round(weights.sum()), group)

    def _steps(self, grid: Grid, block: Rows) -> tuple[Rows, tuple[Array, ...]]:
        """Each row once for each bin that it is in, with the change across that, and its weight at either edge."""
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
        members, bins = block.take(rows[real]), bins[real]
        changes = self._at(members, grid, edges[bins]) - self._at(members, grid, edges[bins - 1])
        return members, (bins, changes, weights[real])

    def _blocks(self) -> Iterator[Rows]:
        return self.rows.blocks(rows_at_once(self.model.network, self.model.medium.row_cost))

    def _followed(self, grid: Grid, results: Iterator[tuple[Rows, Result]]) -> Iterator[tuple[Rows, Result]]:
        for done, result in enumerate(results, 1):
            size = rows_at_once(self.model.network, self.model.medium.row_cost)
            self.progress(grid.feature, min(done * size, len(self.rows)), len(self.rows))
            yield result

    def _at(self, rows: Rows, grid: Grid, value: Array | float) -> Array:
        return self._targets(replace(rows, values=grid.written(rows.values, value)))

    def _targets(self, rows: Rows) -> Array:
        head = self.model.head
        if not head.has_logits:
            return self.model.run(head.output_network, rows).output[:, self.units()]
        return head.probabilities(self.model.run(head.logit_network, rows).output)[:, self.units()]

    def _curve(self, grid: Grid, unit: int, mean: Array, count: int, group: str | None) -> Curve:
        return Curve(grid.feature, self.names[unit], grid.labels, mean, count, group)


def _groups(rows: Rows) -> Iterator[tuple[str | None, Array | slice]]:
    if rows.groups is None:
        return iter([(None, slice(None))] * bool(len(rows)))
    return by_group(rows.groups[:, 0])


def _ordered(groups: Iterable[str | None]) -> Sequence[str | None]:
    return in_order(group for group in groups if group is not None) or [None]
