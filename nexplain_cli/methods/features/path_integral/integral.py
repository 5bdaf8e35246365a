"""The mean of a network's gradient along straight paths: exact where it is polynomial, adaptive elsewhere."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import forward, vjp
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.features.path_integral.pieces import Paths, Pieces, find_pieces

WIDE = 1 / 16  # wider pieces take the 15-point rule, narrower ones the 7-point rule
MOST_HALVINGS = 40


class Quadrature(NamedTuple):
    """A Gauss-Kronrod rule on [0, 1]."""

    points: Array
    weights: Array  # two rows: for the integral, and for its difference from the embedded Gauss rule


@cache
def kronrod(order: int) -> Quadrature:
    """Returns the rule with the Gauss points of this order, and between them the Stieltjes polynomial's roots."""
    gauss, gauss_weights = legendre.leggauss(order)
    grid, grid_weights = legendre.leggauss(2 * order + 2)
    basis = legendre.legvander(grid, order + 1)
    moments = (basis[:, :-1] * (grid_weights * basis[:, order])[:, None]).T @ basis
    stieltjes = np.append(np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1)
    points = np.concatenate([gauss, legendre.legroots(stieltjes)])
    weights = np.linalg.solve(legendre.legvander(points, 2 * order).T, np.eye(len(points))[0])
    return Quadrature(
        (points + 1) / 2, np.array([weights, weights - np.append(gauss_weights / 2, np.zeros(order + 1))])
    )


class PathIntegral:
    def __init__(self, paths: Paths, tolerance: float, budget: int) -> None:
        self._paths, self._tolerance, self._budget = paths, tolerance, budget
        self._pieces = find_pieces(paths)

    def mean_gradient(self, seeds: Array, reach: Callable[[], Array]) -> Array:
        """Returns (paths, inputs). `reach` says how much an error at each input changes the scores."""
        total = np.zeros_like(self._paths.starts)
        if self._paths.network.degree <= 2:
            self._add_midpoints(total, seeds)
        else:
            self._add_smooth(total, seeds, reach())
        return total

    def _add_midpoints(self, total: Array, seeds: Array) -> None:
        """The gradient is at most linear on each piece, so its middle is its mean."""
        for part in chunks(len(self._pieces.paths), 2 * self._paths.network.row_cost):
            pieces = self._pieces.take(part)
            weighted = seeds[pieces.paths] * pieces.widths[:, None].astype(seeds.dtype)
            add_by_path(total, pieces.paths, vjp(self._paths.trace(pieces.paths, pieces.middles), weighted))

    def _add_smooth(self, total: Array, seeds: Array, reach: Array) -> None:
        paths, pieces = self._paths, self._pieces
        value, base = (
            (seeds * forward(paths.network, point, paths.aux_inputs).output).sum(axis=1)
            for point in (paths.ends, paths.starts)
        )
        budgets = self._budget + 500 * np.bincount(pieces.paths, minlength=len(total))
        finest = 500 * float(np.finfo(total.dtype).eps)
        accuracy = max(finest, min(self._tolerance, finest**0.5 * 3) / 100)
        self._add_adaptively(total, pieces, seeds, reach, abs(value - base), accuracy, budgets)
        # Where large scores cancel, accuracy relative to the scores is not enough for their sum.
        residuals = abs(value - base - (total * paths.steps).sum(axis=1))
        again = residuals > self._tolerance / 10 * (abs(value) + abs(base))
        if again.any() and accuracy > finest:
            total[again] = 0
            self._add_adaptively(
                total, pieces.take(again[pieces.paths]), seeds, reach, abs(value - base), finest, budgets
            )

    def _add_adaptively(
        self, total: Array, pieces: Pieces, seeds: Array, reach: Array, changes: Array, accuracy: float, budgets: Array
    ) -> None:
        """Halves each piece until the error in its scores is small beside them, worst pieces first."""
        left, urgency = budgets.copy(), pieces.widths
        for halvings in range(MOST_HALVINGS + 1):
            wide = pieces.widths > WIDE
            left -= np.bincount(pieces.paths, np.where(wide, 15, 7), len(left)).astype(left.dtype)
            may_halve = (_ranks(pieces.paths, urgency) < left[pieces.paths] // 14) & (halvings < MOST_HALVINGS)
            errors, halve = np.zeros(len(wide)), np.zeros(len(wide), bool)
            for rule, chosen in ((kronrod(7), np.flatnonzero(wide)), (kronrod(3), np.flatnonzero(~wide))):
                for part in chunks(len(chosen), 2 * len(rule.points) * self._paths.network.row_cost):
                    index = chosen[part]
                    some = pieces.take(index)
                    sums = self._apply(rule, some, seeds)
                    sizes, errors[index] = np.einsum("pki,pi->kp", abs(sums), reach[some.paths])
                    halve[index] = may_halve[index] & (
                        errors[index] > accuracy * (sizes + changes[some.paths] * some.widths)
                    )
                    add_by_path(total, some.paths[~halve[index]], sums[~halve[index], 0])
            if not halve.any():
                return
            pieces, urgency = pieces.take(halve).halves(), errors[halve].repeat(2)

    def _apply(self, rule: Quadrature, pieces: Pieces, seeds: Array) -> Array:
        """Returns the gradient's integral and its error, as (pieces, 2, inputs)."""
        paths = pieces.paths.repeat(len(rule.points))
        times = (pieces.starts[:, None] + pieces.widths[:, None] * rule.points).ravel()
        gradients = vjp(self._paths.trace(paths, times), seeds[paths])
        return rule.weights @ gradients.reshape(len(pieces.paths), len(rule.points), -1) * pieces.widths[:, None, None]


def _ranks(paths: Array, urgency: Array) -> Array:
    """Returns each piece's place among those of its path, the most urgent first. `paths` is sorted."""
    ranks = np.empty(len(paths), np.intp)
    ranks[np.lexsort((-urgency, paths))] = np.arange(len(paths)) - np.searchsorted(paths, paths)
    return ranks


def add_by_path(total: Array, paths: Array, terms: Array) -> None:
    """Adds each term to its path's total. `paths` is sorted. Either way here is faster than `np.add.reduceat`."""
    distinct, firsts, counts = np.unique(paths, return_index=True, return_counts=True)
    if len(distinct) <= counts.max(initial=0):
        for path, first, count in zip(distinct, firsts, counts, strict=True):
            total[path] += terms[first : first + count].sum(axis=0)
        return
    for rank in range(counts.max()):
        total[distinct[counts > rank]] += terms[firsts[counts > rank] + rank]
