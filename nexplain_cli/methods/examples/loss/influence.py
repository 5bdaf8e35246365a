"""`influence`: (1/N) ∇L(z)ᵀ H⁻¹ ∇L(zⁿ) (Koh and Liang, 2017), with the Gauss-Newton H."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.examples.loss.finder import LossFinder
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.objective import Batch
from nexplain_cli.methods.examples.request import ExampleOptions
from nexplain_cli.methods.examples.solvers.curvature import POWER_STEPS, Curvature, Fitted
from nexplain_cli.methods.examples.solvers.solver import AUTO_DAMPING, DEFAULT_DAMPING, Solver
from nexplain_cli.methods.parallel import in_parallel

MOST_VALUES_SOLVED = 16_000_000
# Once a score is this many times the loss that it changes, the terms beyond first order lead.
SCORE_TO_LOSS = 3


class Influence(LossFinder):
    cheaper = "Use --solver ekfac, --parameters last, fewer --rows, or --method tracin."
    default_damping: float | Literal["auto"] = DEFAULT_DAMPING

    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        super().__init__(model, train, request)
        given = request.damping or self.default_damping
        self.curvature = Curvature(
            self.fitted(), len(train), DEFAULT_DAMPING if given == "auto" else given, request.progress
        )
        self.solver = Solver(self.curvature, request.solver, request.seed)
        self.settings |= {
            "damping": given,
            "solver": self.solver.name,
            "residual": None,
            "seed": request.seed,
        }
        if self.settings["loss"] == "mae":
            self.settings["curvature"] = "mse"
            self.notices.append("mae has no curvature, so that of mse stands in for it.")

    def fitted(self) -> Fitted:
        return self.objective

    def query_gradients(self, queries: Rows) -> list[Factors]:
        return self.objective.batch(queries, self.request.names[0]).gradients()

    def seconds(self, queries: int | None) -> float:
        product = self.curvature.seconds_per_product()
        choosing = POWER_STEPS * product if self.settings["damping"] == "auto" else 0
        if queries is None and self.solver.name == "ekfac":
            return choosing + self.solver.seconds(1) + product
        scoring = (queries or 1) * len(self.train) * self.objective.theta.size / 3e10
        return choosing + self.solver.seconds(queries or len(self.train)) + scoring

    def block_size(self) -> int:
        return max(1, min(super().block_size(), MOST_VALUES_SOLVED // self.objective.theta.size))

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        self.prepare()
        solved, in_basis = self.solver.for_products(self.query_gradients(queries))
        self.report()

        def score(batch: Batch) -> tuple[Array, Array]:
            total = np.zeros((len(queries), len(batch.places)))
            for span, factors in zip(self.objective.theta.spans, in_basis(batch.gradients()), strict=True):
                total += factors.project(solved[:, span])
            return batch.places, total / len(self.train)

        return in_parallel(score, self.curvature.batches())

    def warnings(self, queries: Rows, losses: Array, largest_scores: Array) -> tuple[Diagnostic, ...]:
        message = (
            "The loss is so small beside its scores that first order does not predict a refit, even in sign. "
            "Use --method leave-one-out."
        )
        return Diagnostic.about("small-loss", message, queries.numbers[largest_scores >= SCORE_TO_LOSS * losses])

    def self_scores(self) -> Iterator[Array]:
        self.prepare()
        for batch in self.curvature.batches():
            yield self.solver.quadratic(batch.gradients()) / len(self.train)
        self.report()

    def prepare(self) -> None:
        """What takes a pass over the rows, and so waits until the run has not been refused."""
        if self.settings["damping"] == "auto":
            self.curvature.choose_damping(AUTO_DAMPING[self.settings["solver"]], self.request.seed)
            self.settings["damping"] = self.curvature.damping

    def report(self) -> None:
        self.settings["residual"], self.trouble = self.solver.residual, self.solver.trouble
