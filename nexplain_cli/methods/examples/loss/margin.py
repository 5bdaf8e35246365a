"""`margin`: influence on a classifier's margin (as in TRAK; Park et al., 2023), in the softened network."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.examples.loss.influence import Influence, fresh_fit
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.objective import Batch
from nexplain_cli.methods.examples.solvers.solver import Solver
from nexplain_cli.methods.loss import SquaredError

LEAST_SHORTFALL, MOST_RAISED = 0.5, 10  # chosen on other seeds than those of `benchmarks/wrong_labels.py`


class Margin(Influence):
    def start(self) -> None:
        if not self.objective.has_margins:
            raise InputError(
                "margin needs a classifier or a multilabel model, and cross-entropy. Use "
                f"{option('method', 'influence')}."
            )
        self.soften()

    def seconds(self, queries: int | None) -> float:
        return 2 * self._of_votes.seconds(1) if queries is None else super().seconds(queries)

    def query_gradients(self, batch: Batch) -> list[Factors]:
        return self.softening.gradients(batch, of_loss=False)

    def self_scores(self) -> Iterator[Array]:
        """How far each row falls short when one damped step tries to raise every margin by 1, plus the model's doubt.

        Rows that agree pull the weights one way, so the step leaves behind a row whose label pulls against theirs.
        """
        self.use(self._of_votes.curvature, self._of_votes.name)
        self.prepare()
        scores = self._shortfalls()
        if self.request.damping in (None, "auto") and (mean := float(scores.mean())) < LEAST_SHORTFALL:
            # The step has fitted the wrong labels too. The mean grows about as the cube root of the damping.
            self.curvature.damping *= min(MOST_RAISED, (LEAST_SHORTFALL / max(mean, 0.01)) ** 3)
            self.solver = Solver(self.curvature, self.solver.name, self.request.seed)
            self.settings["damping"], scores = self.curvature.damping, self._shortfalls()
        yield scores.max(axis=1)
        self.report()

    def _shortfalls(self) -> Array:
        margins = np.concatenate([batch.outputs for batch in self.curvature.batches()])
        return np.maximum(1 - fresh_fit(self.solver, np.ones_like(margins)), 0) + sigmoid(-margins)

    @cached_property
    def _of_votes(self) -> Solver:
        """There is one system to solve, so EK-FAC only preconditions."""
        curvature = self.softening.of_margins(SquaredError(), is_capped=False)
        return Solver(curvature, self.request.solver, self.request.seed).exactly()
