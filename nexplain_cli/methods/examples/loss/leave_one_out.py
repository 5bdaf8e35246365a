"""`leave-one-out`: the change in a row's loss, on the real network, after a refit without one training row.

The refit is on the network linearised at its parameters (Bae et al., 2022). Their change Δ minimises
(1/N) Σₘ Dₘ(fₘ + JₘΔ) − (1/N) Lₙ(fₙ + JₙΔ) + (λ/2)‖Δ‖², where Dₘ is the loss's Bregman divergence from fₘ.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks
from nexplain_cli.methods.examples.finder import MOST_PAIRS_HELD, ExampleOptions
from nexplain_cli.methods.examples.loss.curvature import Curvature, conjugate_gradients, relative_residuals
from nexplain_cli.methods.examples.loss.influence import Influence
from nexplain_cli.methods.examples.loss.jacobian import explicit
from nexplain_cli.methods.examples.loss.objective import Batch, loss_name
from nexplain_cli.methods.examples.loss.solver import MOST_STEPS, TYPICAL_STEPS, Solver
from nexplain_cli.methods.loss import SquaredError

MOST_NEWTON_STEPS = 50
# Over a move of the outputs this small the objective is as good as quadratic, and its gradient mostly rounding.
NEGLIGIBLE_MOVE = 1e-6
# Over a move this small the curvature barely changes, so a Newton step needs no line search.
SAFE_MOVE = 0.1


class LeaveOneOut(Influence):
    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        if loss_name(model, options) == "contrastive":
            raise InputError(
                "leave-one-out is not defined for the contrastive loss, where a row is also a negative for the others. "
                f"Use {option('method', 'influence')} or tracin."
            )
        super().__init__(model, train, options)
        if self.objective.dtype is not np.float64:
            raise InputError(
                f"leave-one-out measures changes in loss that float32 cannot hold. Leave out {option('dtype')}."
            )
        self.is_first_order = False
        is_linear = len(self.objective.parameters.network.order) == 1
        self.settings |= {
            "refit_steps": options.refit_steps,
            "estimate": not is_linear or options.refit_steps is not None or self.settings["loss"] == "mae",
        }

    @property
    def cheaper(self) -> str:
        return f"Use {option('method', 'influence')}, {option('refit_steps', 1)}, or {option('parameters', 'last')}."

    def use(self, curvature: Curvature, solver: str | None) -> None:
        super().use(curvature, solver)
        # Newton's steps need the true H, which EK-FAC only preconditions.
        self.settings["solver"] = "exact" if self.solver.name == "exact" else "cg"
        self._refitter = Refitter(curvature, self.solver, self.options.refit_steps)

    def scoring_seconds(self, queries: int | None) -> float:
        steps = 1 if self._refitter.is_quadratic else self.options.refit_steps or 5
        if self.solver.name == "exact":
            setup = self.solver.seconds(len(self.train) * self.curvature.outputs)
            products = 0 if self._refitter.is_quadratic else 1 + 6 * (steps - 1)
        else:
            setup, products = self.solver.seconds(1), steps * TYPICAL_STEPS
        forward_passes = 3 * (queries or 1) * self.objective.parameters.network.seconds_per_row
        blocks = -(-(queries or 1) // self.block_size())
        refit = products * self.curvature.seconds_per_product()
        return blocks * setup + len(self.train) * (blocks * refit + forward_passes)

    def block_size(self) -> int:
        # Every block of queries repeats the refits.
        return max(1, min(MOST_PAIRS_HELD // self.top, 8 * self.objective.block_size))

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        self.prepare_for_queries()
        batches = list(self.objective.query_batches(queries))
        for left_out, changes in self._refits():
            yield left_out.places, np.hstack([self._loss_changes(batch, changes) for batch in batches]).T

    def self_scores(self) -> Iterator[Array]:
        self.prepare()
        for left_out, changes in self._refits():
            yield self._loss_changes(left_out, changes).diagonal()

    def _refits(self) -> Iterator[tuple[Batch, Array]]:
        per_row = self.curvature.outputs * (len(self.train) + self.objective.parameters.size)
        for batch in self.objective.training_batches(max(1, min(64, 4 * BLOCK_VALUES // per_row))):
            left_out = self.relabelled(self.curvature.soften(batch))
            yield left_out, self._refitter.changes(left_out)
        self.report()
        self.settings["estimate"] |= self.is_softened or "residuals" in self.settings
        self.settings["residual"] = residual = max(self._refitter.residual, self.solver.residual or 0.0)
        if residual > self.solver.tolerance and (self.options.refit_steps is None or self._refitter.is_quadratic):
            self.trouble = (
                f"The refits did not converge: the residual is {residual:.2g}, and the tolerance is "
                f"{self.solver.tolerance:.2g}. Raise {option('damping')}."
            )

    def _loss_changes(self, batch: Batch, changes: Array) -> Array:
        """Returns how each change of parameters moves each row's loss, as (changes, rows)."""
        outputs = (
            batch.jacobian.outputs_after(changes[part])
            for part in chunks(len(changes), len(batch.places) * self.objective.parameters.row_cost)
        )
        return np.concatenate([batch.loss.value(each, batch.targets) for each in outputs]) - batch.losses()


class Refitter:
    def __init__(self, curvature: Curvature, solver: Solver, steps: int | None) -> None:
        self._curvature, self._solver, self._steps = curvature, solver, steps
        self._loss = curvature.loss
        self.is_quadratic = isinstance(self._loss, SquaredError)
        self.residual = 0.0  # the largest gradient left, relative to the first

    def changes(self, left_out: Batch) -> Array:
        """Returns Δ for each of these training rows, as (rows, parameters)."""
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
            shifts = self._jvp(direction)
            lengths = self._line_search(places[active], changes[active], moves[active], direction, shifts, descent)
            changes[active] += lengths[:, None] * direction
            moves[active] += lengths[:, None, None] * shifts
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
        """Returns Newton's first step. Leaving a row out changes H by a matrix of the rank of its outputs."""
        count, outputs = rows.outputs.shape
        identity = np.eye(outputs, dtype=rows.outputs.dtype)
        jacobians = np.stack([explicit(rows.jacobian.factors(np.tile(unit, (count, 1)))) for unit in identity], axis=1)
        solved = self._solver.solve(jacobians.reshape(count * outputs, -1)) / self._curvature.count
        solved = solved.reshape(jacobians.shape)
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
        curved = self._loss.hessian_times(outputs[which], self._jvp(vectors))
        return self._vjp(self._without(places[which], curved)) + self._curvature.damping * vectors

    def _line_search(
        self, places: Array, changes: Array, moves: Array, direction: Array, shifts: Array, descent: Array
    ) -> Array:
        lengths, reach = np.ones(len(places), changes.dtype), abs(shifts).max(axis=(1, 2))
        active = np.flatnonzero((reach > SAFE_MOVE) & np.isfinite(reach) & (not self.is_quadratic))
        before = np.zeros(len(places))
        before[active] = self._objective(places[active], changes[active], moves[active])
        while len(active):
            length = lengths[active, None]
            after = self._objective(
                places[active],
                changes[active] + length * direction[active],
                moves[active] + length[..., None] * shifts[active],
            )
            wanted = 1e-4 * length[:, 0] * np.vecdot(descent[active], direction[active])
            active = active[~(after <= before[active] - wanted)]
            lengths[active] /= 2
            active = active[lengths[active] * reach[active] > SAFE_MOVE]
        return lengths

    def _objective(self, places: Array, changes: Array, moves: Array) -> Array:
        """Returns the objective up to a constant. The left-out row's own loss cancels against its divergence."""
        losses = self._without(places, self._loss.value(self._outputs + moves, self._targets))
        linear = np.einsum("vno,no->v", moves, self._slopes(0.0))
        penalty = self._curvature.damping / 2 * np.vecdot(changes, changes)
        return (losses.sum(axis=1) - linear) / self._curvature.count + penalty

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

    def _jvp(self, vectors: Array) -> Array:
        return np.concatenate([batch.jacobian.jvp(vectors) for batch in self._curvature.batches()], axis=1)

    def _vjp(self, seeds: Array) -> Array:
        first, *others = (batch.jacobian.vjp(seeds[:, batch.places]) for batch in self._curvature.batches())
        return sum(others, first) / self._curvature.count

    @cached_property
    def _outputs(self) -> Array:
        return np.concatenate([batch.outputs for batch in self._curvature.batches()])

    @cached_property
    def _targets(self) -> Array:
        return np.concatenate([batch.targets for batch in self._curvature.batches()])
