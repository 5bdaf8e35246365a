"""H = (1/N) Σ JᵀSJ + λI over the training rows, as an operator; and conjugate gradients for it."""

from collections.abc import Callable, Iterator

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.cost import Progress
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.objective import Batch, Objective
from nexplain_cli.methods.parallel import in_parallel

MOST_VALUES_KEPT = 16_000_000
MOST_PROBES = 16  # with more outputs than this, as many random mixtures stand in for them


class Curvature:
    def __init__(self, objective: Objective, count: int, damping: float, progress: Progress) -> None:
        self.objective, self.count, self.damping, self.progress = objective, count, damping, progress
        self.theta = objective.theta
        self.outputs = self.theta.network.output_size
        self._kept: list[Batch] | None = None

    def batches(self, stage: str | None = None) -> Iterator[Batch]:
        """Solvers pass over the rows many times, so a small table is linearised once."""
        if self._kept is None and self.count * self.theta.row_cost <= MOST_VALUES_KEPT:
            self._kept = list(self.objective.training_batches())
        for batch in self._kept or self.objective.training_batches():
            yield batch
            if stage:
                self.progress(stage, int(batch.places[-1]) + 1, self.count)

    def times(self, vectors: Array) -> Array:
        result = self.damping * vectors
        for batch in self.batches():
            for part in chunks(len(vectors), batch.outputs.size + self.theta.size, blocks=4):
                moves = batch.loss.hessian_times(batch.outputs, batch.jacobian.push(vectors[part]))
                result[part] += batch.jacobian.pull(moves / self.count)
        return result

    def trace(self, seed: int) -> float:
        """Without the damping."""

        def squares(batch: Batch) -> float:
            return sum(float(part.squares().sum()) for factors in probed(batch, seed) for part in factors)

        return sum(in_parallel(squares, self.batches("choosing the damping"))) / self.count

    def seconds_per_product(self) -> float:
        return 3 * self.count * self.theta.network.seconds_per_row


def probed(batch: Batch, seed: int) -> Iterator[list[Factors]]:
    """Gradients whose outer products add up to each row's JᵀSJ; with many outputs, on average."""
    if batch.outputs.shape[1] <= MOST_PROBES:
        return map(batch.jacobian.factors, batch.curvature_seeds())
    generator = np.random.default_rng([seed, int(batch.places[0])])
    choices = np.array([-1, 1], batch.outputs.dtype) / MOST_PROBES**0.5
    mixtures = (generator.choice(choices, batch.outputs.shape) for _ in range(MOST_PROBES))
    return (batch.jacobian.factors(batch.loss.root_times(batch.outputs, mixture)) for mixture in mixtures)


def conjugate_gradients(
    times: Callable[[Array, Array], Array],
    precondition: Callable[[Array], Array],
    right: Array,
    tolerance: float,
    most_steps: int,
    on_step: Callable[[int], None] = lambda step: None,
) -> Array:
    """Solves a system per row of `right`. `times` takes vectors and the numbers of their systems."""
    solutions, residuals = np.zeros_like(right), right.copy()
    directions = precondition(residuals)
    energies = np.vecdot(residuals, directions)
    goals, active = tolerance**2 * energies, np.arange(len(right))
    for step in range(most_steps):
        unsolved = energies > goals[active]
        if not unsolved.all():
            active, energies, residuals, directions = (
                part[unsolved] for part in (active, energies, residuals, directions)
            )
        if not len(active):
            break
        on_step(step)
        products = times(directions, active)
        lengths = np.nan_to_num(energies / np.vecdot(directions, products), posinf=0)[:, None]
        solutions[active] += lengths * directions
        residuals -= lengths * products
        preconditioned = precondition(residuals)
        previous, energies = energies, np.vecdot(residuals, preconditioned)
        directions *= (energies / previous)[:, None]
        directions += preconditioned
    return solutions


def relative_residuals(residuals: Array, right: Array, precondition: Callable[[Array], Array]) -> Array:
    """In the preconditioner's norm, which does not depend on the columns' scales."""
    top, bottom = (abs(np.vecdot(vectors, precondition(vectors))) for vectors in (residuals, right))
    return np.sqrt(top / np.where(bottom > 0, bottom, 1))
