"""`margin`: influence on a classifier's margin (as in TRAK; Park et al., 2023), in the softened network."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError
from nexplain_cli.methods.examples.loss.influence import Influence
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.softened import Margins, Softening
from nexplain_cli.methods.examples.solvers.curvature import Curvature
from nexplain_cli.methods.examples.solvers.solver import Solver
from nexplain_cli.methods.loss import BinaryCrossEntropy, Loss, SquaredError

LEAST_SHORTFALL, MOST_RAISED = 0.5, 10  # chosen on other seeds than those of `benchmarks/wrong_labels.py`


class Margin(Influence):
    default_damping = "auto"

    def fitted(self) -> Margins:
        labels = next(iter(self.train)).labels
        has_classes = self.model.task == "classifier" and labels is not None and labels.shape[1] == 1
        if not has_classes or self.settings["loss"] != "cross-entropy":
            raise InputError(
                "margin needs a classifier, one --label column of classes, and cross-entropy. "
                "Use --method influence --damping auto."
            )
        return self._margins(BinaryCrossEntropy())

    def seconds(self, queries: int | None) -> float:
        return 2 * self._of_votes.seconds(1) if queries is None else super().seconds(queries)

    def query_gradients(self, queries: Rows) -> list[Factors]:
        """Of minus the margin, which stands where the loss would."""
        batch = self._softening.margins(self.objective.batch(queries, self.request.names[0]), BinaryCrossEntropy())
        return batch.jacobian.factors(-self._softening.temperature * batch.targets)

    def warnings(self, queries: Rows, losses: Array, largest_scores: Array) -> tuple[Diagnostic, ...]:
        """None: a margin has no floor for first order to miss."""
        return ()

    def self_scores(self) -> Iterator[Array]:
        """How far each row falls short when one damped step tries to raise every margin by 1, plus the model's doubt.

        Rows that agree pull the weights one way, so the step leaves behind a row whose label pulls against theirs.
        """
        self.solver, self.curvature = self._of_votes, self._of_votes.curvature
        self.settings["solver"] = self.solver.name
        self.prepare()
        scores = self._shortfalls()
        if self.request.damping in (None, "auto") and (mean := float(scores.mean())) < LEAST_SHORTFALL:
            # The step has fitted the wrong labels too. The mean grows about as the cube root of the damping.
            self.curvature.damping *= min(MOST_RAISED, (LEAST_SHORTFALL / max(mean, 0.01)) ** 3)
            self.solver = Solver(self.curvature, self.solver.name, self.request.seed)
            self.settings["damping"], scores = self.curvature.damping, self._shortfalls()
        yield scores
        self.report()

    def _shortfalls(self) -> Array:
        pulls = (batch.jacobian.pull(batch.targets[None]) for batch in self.curvature.batches())
        step = self.solver.solve(2 / len(self.train) * np.asarray(sum(pulls)))
        batches = self.curvature.batches("shortfalls")
        return np.concatenate(
            [np.maximum(1 - batch.jacobian.push(step)[0], 0) + sigmoid(-batch.outputs) for batch in batches]
        )[:, 0]

    def report(self) -> None:
        super().report()
        self.settings["margin_temperature"] = self._softening.temperature

    @cached_property
    def _softening(self) -> Softening:
        return Softening(self.objective, len(self.train), self.request.progress)

    @cached_property
    def _of_votes(self) -> Solver:
        """There is one system to solve, so EK-FAC only preconditions."""
        margins = self._margins(SquaredError())
        curvature = Curvature(margins, len(self.train), self.curvature.damping, self.request.progress)
        return Solver(curvature, "exact" if self.solver.name == "exact" else "cg", self.request.seed)

    def _margins(self, loss: Loss) -> Margins:
        return Margins(self._softening, loss, self.objective.theta, self.objective.dtype)
