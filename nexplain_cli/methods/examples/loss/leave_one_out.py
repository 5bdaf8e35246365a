"""`leave-one-out`: the change in a row's loss, on the real network, after a refit without one training row."""

from collections.abc import Iterator

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks
from nexplain_cli.methods.examples.loss.influence import Influence
from nexplain_cli.methods.examples.loss.kinds import loss_name
from nexplain_cli.methods.examples.loss.objective import Batch
from nexplain_cli.methods.examples.request import MOST_PAIRS_HELD, ExampleOptions
from nexplain_cli.methods.examples.solvers.curvature import Curvature
from nexplain_cli.methods.examples.solvers.refit import Refitter
from nexplain_cli.methods.examples.solvers.solver import TYPICAL_STEPS


class LeaveOneOut(Influence):
    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        if loss_name(model, request) == "contrastive":
            raise InputError(
                "leave-one-out is not defined for the contrastive loss, where a row is also a negative for the others. "
                f"Use {option('method', 'influence')} or tracin."
            )
        super().__init__(model, train, request)
        if self.objective.dtype is not np.float64:
            raise InputError(
                f"leave-one-out measures changes in loss that float32 cannot hold. Leave out {option('dtype')}."
            )
        self.is_first_order = False
        is_linear = len(self.objective.theta.network.order) == 1
        self.settings |= {
            "refit_steps": request.refit_steps,
            "estimate": not is_linear or request.refit_steps is not None or self.settings["loss"] == "mae",
        }

    @property
    def cheaper(self) -> str:
        return f"Use {option('method', 'influence')}, {option('refit_steps', 1)}, or {option('parameters', 'last')}."

    def use(self, curvature: Curvature, solver: str | None) -> None:
        super().use(curvature, solver)
        # Newton's steps need the true H, which EK-FAC only preconditions.
        self.settings["solver"] = "exact" if self.solver.name == "exact" else "cg"
        self._refitter = Refitter(curvature, self.solver, self.request.refit_steps)

    def seconds(self, queries: int | None) -> float:
        steps = 1 if self._refitter.is_quadratic else self.request.refit_steps or 5
        if self.solver.name == "exact":
            setup = self.solver.seconds(len(self.train) * self.curvature.outputs)
            products = 0 if self._refitter.is_quadratic else 1 + 6 * (steps - 1)
        else:
            setup, products = self.solver.seconds(1), steps * TYPICAL_STEPS
        forward_passes = 3 * (queries or 1) * self.objective.theta.network.seconds_per_row
        blocks = -(-(queries or 1) // self.block_size())
        return blocks * setup + len(self.train) * (
            blocks * products * self.curvature.seconds_per_product() + forward_passes
        )

    def block_size(self) -> int:
        # Every block of queries repeats the refits.
        return max(1, min(MOST_PAIRS_HELD // self.top, 8 * self.objective.block_size))

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        self.prepare_for_queries()
        batches = [
            self.objective.batch(part, self.request.names[0]) for part in queries.split(self.objective.block_size)
        ]
        for left_out, changes in self._refits():
            yield left_out.places, np.hstack([self._loss_changes(batch, changes) for batch in batches]).T

    def self_scores(self) -> Iterator[Array]:
        self.prepare()
        for left_out, changes in self._refits():
            yield self._loss_changes(left_out, changes).diagonal()

    def _refits(self) -> Iterator[tuple[Batch, Array]]:
        per_row = self.curvature.outputs * (len(self.train) + self.objective.theta.size)
        for batch in self.objective.training_batches(max(1, min(64, 4 * BLOCK_VALUES // per_row))):
            left_out = self.relabelled(self.curvature.soften(batch))
            yield left_out, self._refitter.changes(left_out)
        self.report()
        self.settings["estimate"] |= self.is_softened or "residuals" in self.settings
        self.settings["residual"] = residual = max(self._refitter.residual, self.solver.residual or 0.0)
        if residual > self.solver.tolerance and (self.request.refit_steps is None or self._refitter.is_quadratic):
            self.trouble = (
                f"The refits did not converge: the residual is {residual:.2g}, and the tolerance is "
                f"{self.solver.tolerance:.2g}. Raise {option('damping')}."
            )

    def _loss_changes(self, batch: Batch, changes: Array) -> Array:
        """(changes, rows)"""
        outputs = (
            batch.jacobian.outputs_after(changes[part])
            for part in chunks(len(changes), len(batch.places) * self.objective.theta.row_cost)
        )
        return np.concatenate([batch.loss.value(each, batch.targets) for each in outputs]) - batch.losses()
