"""`influence`: (1/N) ∇L(z)ᵀ H⁻¹ ∇L(zⁿ), with the Gauss-Newton H (Koh and Liang, 2017).

`margin` is the influence on a classifier's margin (as in TRAK; Park et al., 2023), in the softened network.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import in_parallel
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.loss.curvature import POWER_STEPS, Curvature
from nexplain_cli.methods.examples.loss.finder import LossFinder
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.objective import Batch
from nexplain_cli.methods.examples.loss.softened import Softening
from nexplain_cli.methods.examples.loss.solver import Solver
from nexplain_cli.methods.loss import AbsoluteError, SquaredError

MOST_VALUES_SOLVED = 16_000_000
# Shares for `Curvature.choose_damping`. EK-FAC smears each row's curvature, which damps by itself.
# The softened share grows slowly with the rows, which suited both 50 texts and 4,000 digits.
AUTO_DAMPING, SOFTENED_DAMPING, EKFAC_SHARE = 20, 0.35, 0.1
# A model has learnt its rows by heart above this temperature, or below this share of the squared error of a fresh fit.
BY_HEART_TEMPERATURE, BY_HEART_ERROR = 1.5, 0.01
LEAST_SHORTFALL, MOST_RAISED = 0.5, 10  # chosen on other seeds than those of the benchmark `wrong-labels`


class Influence(LossFinder):
    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        self.softening, self.is_softened = Softening(self.objective, len(train), options.progress), False
        self.is_first_order = self.settings["loss"] in ("mse", "mae")
        fits_labels = self.settings["loss"] == "mse" and not self.objective.is_label_free
        fits_any = self.objective.parameters.size >= len(train) * self.objective.outputs
        self._may_relabel = fits_labels and fits_any and options.damping is None
        self.start()
        self.settings |= {"residual": None, "seed": options.seed}

    @property
    def cheaper(self) -> str:
        return (
            f"Use {option('solver', 'ekfac')}, {option('parameters', 'last')}, fewer {option('rows')}, or "
            f"{option('method', 'tracin')}."
        )

    def start(self) -> None:
        self.use(Curvature(self.objective, len(self.train), self.options.progress), self.options.solver)

    def soften(self) -> None:
        self.is_softened = True
        self.use(self.softening.curvature(), self.options.solver)

    def use(self, curvature: Curvature, solver: str | None) -> None:
        damping = self.options.damping or ("auto" if self.is_softened else curvature.damping)
        if damping != "auto":
            curvature.damping = damping
        self.curvature, self.solver = curvature, Solver(curvature, solver, self.options.seed)
        self.settings |= {"damping": damping, "solver": self.solver.name}

    def scoring_seconds(self, queries: int | None) -> float:
        product = self.curvature.seconds_per_product()
        choosing = POWER_STEPS * product if self.settings["damping"] == "auto" else 0
        if queries is None and self.solver.name == "ekfac":
            return choosing + self.solver.seconds(1) + product
        scoring = arithmetic_seconds((queries or 1) * len(self.train) * self.objective.parameters.size)
        return choosing + self.solver.seconds(queries or len(self.train)) + scoring

    def block_size(self) -> int:
        return max(1, min(super().block_size(), MOST_VALUES_SOLVED // self.objective.parameters.size))

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        self.prepare_for_queries()
        return self._changes(self.query_gradients(self.objective.batch(queries)))

    def query_gradients(self, batch: Batch) -> list[Factors]:
        return self.softening.gradients(batch, of_loss=True) if self.is_softened else batch.gradients()

    def whole_scores(self, queries: Rows) -> Array:
        """The outputs move to first order, one at a time, and the loss is taken where they land."""
        self.refuse_if_too_costly(len(queries), self.objective.outputs * self.scoring_seconds(len(queries)))
        batch, total = self.objective.batch(queries), np.zeros((len(queries), len(self.train)))
        for unit in np.arange(self.objective.outputs)[:, None]:
            seeds = np.zeros_like(batch.outputs)
            seeds[:, unit] = 1
            moves = np.hstack([part for _, part in self._changes(batch.jacobian.factors(seeds))])
            outputs, targets = batch.outputs[:, None, unit], batch.targets[:, None, unit]
            total += batch.loss.value(outputs + moves[..., None], targets) - batch.loss.value(outputs, targets)
        return total / self.objective.outputs

    def _changes(self, gradients: list[Factors]) -> Iterator[tuple[Array, Array]]:
        """Yields how leaving out each training row would change the quantities that have these gradients."""
        solved, in_basis = self.solver.for_products(gradients)
        relabelled = self.relabelled
        self.report()

        def score(batch: Batch) -> tuple[Array, Array]:
            total = np.zeros((len(solved), len(batch.places)))
            for span, factors in zip(
                self.objective.parameters.spans, in_basis(relabelled(batch).gradients()), strict=True
            ):
                total += factors.project(solved[:, span])
            return batch.places, total / len(self.train)

        return in_parallel(score, self.curvature.batches())

    def self_scores(self) -> Iterator[Array]:
        if self._may_relabel:
            self.settings["damping"] = "auto"  # so that a fresh fit does not learn the wrong labels too
        self.prepare()
        for batch in self.curvature.batches():
            yield self.solver.quadratic(self.relabelled(batch).gradients()) / len(self.train)
        self.report()

    @cached_property
    def relabelled(self) -> Callable[[Batch], Batch]:
        """Returns a function that gives a batch the targets to score it by.

        What a regressor misses of labels that it has learnt by heart is noise, so a fresh fit's misses stand in.
        """
        if not self._may_relabel:
            return lambda batch: batch
        parts = [(batch.outputs, batch.targets) for batch in self.curvature.batches()]
        outputs, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
        bar, centred = np.mean((outputs - labels) ** 2) / BY_HEART_ERROR, labels - labels.mean(axis=0)
        if np.mean(centred**2) > bar:
            misses = fresh_fit(self.solver.exactly(), centred) - centred
            if np.mean(misses**2) > bar:
                self.settings["residuals"], labels = "of a fresh fit", outputs - misses
        return lambda batch: batch._replace(targets=labels[batch.places])

    def prepare_for_queries(self) -> None:
        may_soften = self.objective.has_margins and self.options.damping is None and not self.is_softened
        if may_soften and self.softening.temperature > BY_HEART_TEMPERATURE:
            self.soften()
        self.prepare(of_the_rest=self.is_softened)

    def prepare(self, of_the_rest: bool = False) -> None:
        """Does the set-up that takes a pass over the rows, and so must wait until the run's cost is accepted."""
        if isinstance(loss := self.objective.loss, AbsoluteError) and "mean_error" not in self.settings:
            total = sum(float(batch.losses().sum()) for batch in self.curvature.batches())
            loss.spread = self.settings["mean_error"] = total / len(self.train)
        if self.settings["damping"] == "auto":
            share = SOFTENED_DAMPING * len(self.train) ** (1 / 6) if of_the_rest else AUTO_DAMPING
            share *= EKFAC_SHARE if self.settings["solver"] == "ekfac" else 1
            self.curvature.choose_damping(share, self.options.seed, of_the_rest)
            self.settings["damping"] = self.curvature.damping

    def report(self) -> None:
        self.settings["residual"], self.trouble = self.solver.residual, self.solver.trouble
        if self.is_softened:
            self.settings["margin_temperature"] = self.softening.temperature


def fresh_fit(solver: Solver, labels: Array) -> Array:
    """Returns the training rows' outputs after one damped least-squares step from 0 towards the labels."""
    batches = solver.curvature.batches
    gradients = (batch.jacobian.vjp(labels[None, batch.places]) for batch in batches())
    step = solver.solve(2 / labels.size * np.asarray(sum(gradients)))
    return np.concatenate([batch.jacobian.jvp(step)[0] for batch in batches("a fresh fit")])


class Margin(Influence):
    def start(self) -> None:
        if not self.objective.has_margins:
            raise InputError(
                "margin needs a classifier or a multilabel model, and cross-entropy. Use "
                f"{option('method', 'influence')}."
            )
        self.soften()

    def scoring_seconds(self, queries: int | None) -> float:
        return 2 * self._margin_solver.seconds(1) if queries is None else super().scoring_seconds(queries)

    def query_gradients(self, batch: Batch) -> list[Factors]:
        return self.softening.gradients(batch, of_loss=False)

    def self_scores(self) -> Iterator[Array]:
        """Yields how far each row falls short when one damped step tries to raise every margin by 1.

        Rows that agree move the weights one way, so the step leaves behind a row whose label goes against theirs. The
        model's own doubt is added.
        """
        self.use(self._margin_solver.curvature, self._margin_solver.name)
        self.prepare()
        scores = self._shortfalls()
        if self.options.damping in (None, "auto") and (mean := float(scores.mean())) < LEAST_SHORTFALL:
            # The step has fitted the wrong labels too. The mean grows about as the cube root of the damping.
            self.curvature.damping *= min(MOST_RAISED, (LEAST_SHORTFALL / max(mean, 0.01)) ** 3)
            self.solver = Solver(self.curvature, self.solver.name, self.options.seed)
            self.settings["damping"], scores = self.curvature.damping, self._shortfalls()
        yield scores.max(axis=1)
        self.report()

    def _shortfalls(self) -> Array:
        margins = np.concatenate([batch.outputs for batch in self.curvature.batches()])
        return np.maximum(1 - fresh_fit(self.solver, np.ones_like(margins)), 0) + sigmoid(-margins)

    @cached_property
    def _margin_solver(self) -> Solver:
        """Returns the solver for that step. There is one system to solve, so EK-FAC only preconditions."""
        curvature = self.softening.of_margins(SquaredError(), is_capped=False)
        return Solver(curvature, self.options.solver, self.options.seed).exactly()
