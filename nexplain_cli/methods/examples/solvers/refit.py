"""Refitting without one row, on the network linearised at θ (Bae et al., 2022).

Δ minimises (1/N) Σₘ Dₘ(fₘ + JₘΔ) − (1/N) Lₙ(fₙ + JₙΔ) + (λ/2)‖Δ‖², where Dₘ is the loss's Bregman divergence from fₘ.
"""

from functools import cached_property, partial

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.examples.loss.jacobian import explicit
from nexplain_cli.methods.examples.loss.objective import Batch
from nexplain_cli.methods.examples.solvers.curvature import Curvature, conjugate_gradients, relative_residuals
from nexplain_cli.methods.examples.solvers.solver import MOST_STEPS, Solver
from nexplain_cli.methods.loss import SquaredError

MOST_NEWTON_STEPS = 50
# Over a move of the outputs this small the objective is as good as quadratic, and its gradient mostly rounding.
NEGLIGIBLE_MOVE = 1e-6
# Over a move this small the curvature barely changes, so a Newton step needs no line search.
SAFE_MOVE = 0.1


class Refitter:
    def __init__(self, curvature: Curvature, solver: Solver, steps: int | None) -> None:
        self._curvature, self._solver, self._steps = curvature, solver, steps
        self._loss = curvature.loss
        self.is_quadratic = isinstance(self._loss, SquaredError)
        self.residual = 0.0  # the largest gradient left, relative to the first

    def changes(self, left_out: Batch) -> Array:
        """Δ for each of these training rows."""
        places, start = left_out.places, explicit(left_out.gradients()) / self._curvature.count
        changes = np.zeros_like(start)
        if self._solver.name == "exact":
            direction = self._woodbury_step(left_out)
            if self.is_quadratic:
                return direction
        moves = np.zeros((len(places), *self._outputs.shape), start.dtype)
        active, descent = np.arange(len(places)), start
        residuals = np.zeros(len(places))
        for step in range(self._steps or MOST_NEWTON_STEPS):
            if step or self._solver.name != "exact":
                direction = self._newton_step(places[active], moves[active], descent, first=not step)
            pushed = self._push(direction)
            lengths = self._line_search(places[active], changes[active], moves[active], direction, pushed, descent)
            changes[active] += lengths[:, None] * direction
            moves[active] += lengths[:, None, None] * pushed
            descent = start[active] - self._curvature.damping * changes[active]
            descent -= self._vjp(self._without(places[active], self._slope_changes(moves[active])))
            residuals[active] = relative_residuals(descent, start[active], self._solver.precondition)
            residuals[active[abs(moves[active]).max(axis=(1, 2)) < NEGLIGIBLE_MOVE]] = 0
            unfinished = ~(residuals[active] <= self._solver.tolerance / 10)
            active, descent = active[unfinished], descent[unfinished]
            if not len(active):
                break
        self.residual = max(self.residual, float(np.nan_to_num(residuals, nan=np.finfo(float).max).max()))
        return changes

    def _woodbury_step(self, rows: Batch) -> Array:
        """Newton's first step. Leaving a row out changes H by a matrix of the rank of its outputs."""
        count, outputs = rows.outputs.shape
        identity = np.eye(outputs, dtype=rows.outputs.dtype)
        jacobians = np.stack([explicit(rows.jacobian.factors(np.tile(unit, (count, 1)))) for unit in identity], axis=1)
        solved = (
            self._solver.solve(jacobians.reshape(count * outputs, -1)).reshape(jacobians.shape) / self._curvature.count
        )
        leverage = self._loss.hessian_times(rows.outputs[:, None], solved @ jacobians.swapaxes(1, 2)).swapaxes(1, 2)
        slopes = self._loss.gradient(rows.outputs, rows.targets)[..., None]
        try:
            return (np.linalg.solve(identity - leverage, slopes).swapaxes(1, 2) @ solved)[:, 0]
        except np.linalg.LinAlgError:
            self.residual = 1.0  # the damping is lost in rounding
            return (slopes.swapaxes(1, 2) @ solved)[:, 0]

    def _newton_step(self, places: Array, moves: Array, descent: Array, first: bool) -> Array:
        # The first step may be the only one; later ones are corrected by those after them.
        tolerance = self._solver.tolerance / 100 if first or self._steps else 1e-3
        times = partial(self._hessian_times, places, self._outputs + moves)
        return conjugate_gradients(times, self._solver.precondition, descent, tolerance, MOST_STEPS)

    def _hessian_times(self, places: Array, outputs: Array, vectors: Array, which: Array) -> Array:
        curved = self._loss.hessian_times(outputs[which], self._push(vectors))
        return self._vjp(self._without(places[which], curved)) + self._curvature.damping * vectors

    def _line_search(
        self, places: Array, changes: Array, moves: Array, direction: Array, pushed: Array, descent: Array
    ) -> Array:
        lengths, reach = np.ones(len(places), changes.dtype), abs(pushed).max(axis=(1, 2))
        active = np.flatnonzero((reach > SAFE_MOVE) & np.isfinite(reach) & (not self.is_quadratic))
        before = np.zeros(len(places))
        before[active] = self._objective(places[active], changes[active], moves[active])
        while len(active):
            length = lengths[active, None]
            after = self._objective(
                places[active],
                changes[active] + length * direction[active],
                moves[active] + length[..., None] * pushed[active],
            )
            active = active[
                ~(after <= before[active] - 1e-4 * length[:, 0] * np.vecdot(descent[active], direction[active]))
            ]
            lengths[active] /= 2
            active = active[lengths[active] * reach[active] > SAFE_MOVE]
        return lengths

    def _objective(self, places: Array, changes: Array, moves: Array) -> Array:
        """Up to a constant. The left-out row's own loss cancels against its divergence."""
        losses = self._without(places, self._loss.value(self._outputs + moves, self._targets))
        linear = np.einsum("vno,no->v", moves, self._slopes(0.0))
        return (losses.sum(axis=1) - linear) / self._curvature.count + self._curvature.damping / 2 * np.vecdot(
            changes, changes
        )

    def _slopes(self, moves: Array | float) -> Array:
        return self._loss.gradient(self._outputs + moves, self._targets)

    def _slope_changes(self, moves: Array) -> Array:
        if self.is_quadratic:  # or, as the absolute error is, taken to be
            return self._loss.hessian_times(self._outputs, moves)
        return self._slopes(moves) - self._slopes(0.0)

    @staticmethod
    def _without(places: Array, per_row: Array) -> Array:
        per_row[np.arange(len(places)), places] = 0
        return per_row

    def _push(self, vectors: Array) -> Array:
        return np.concatenate([batch.jacobian.push(vectors) for batch in self._curvature.batches()], axis=1)

    def _vjp(self, seeds: Array) -> Array:
        first, *others = (batch.jacobian.vjp(seeds[:, batch.places]) for batch in self._curvature.batches())
        return sum(others, first) / self._curvature.count

    @cached_property
    def _outputs(self) -> Array:
        return np.concatenate([batch.outputs for batch in self._curvature.batches()])

    @cached_property
    def _targets(self) -> Array:
        return np.concatenate([batch.targets for batch in self._curvature.batches()])
