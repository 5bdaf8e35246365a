"""H = (1/N) Σ JᵀSJ + λI over the training rows, as an operator; and conjugate gradients for it."""

from collections.abc import Callable, Iterator

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.cost import Progress
from nexplain_cli.methods.examples.loss.jacobian import Factors
from nexplain_cli.methods.examples.loss.objective import Batch, Objective
from nexplain_cli.methods.loss import Loss

DEFAULT_DAMPING = 0.01  # docs/figures.md has the measurements behind this
MOST_VALUES_KEPT = 16_000_000
MOST_PROBES = 16  # with more outputs than this, as many random mixtures stand in for them
POWER_STEPS = 15  # enough for the first digit


class Curvature:
    """The Gauss-Newton H. `soften` turns batches into those that are fitted, with `outputs` each and `loss`."""

    def __init__(
        self,
        objective: Objective,
        count: int,
        progress: Progress,
        soften: Callable[[Batch], Batch] = lambda batch: batch,
        outputs: int | None = None,
        loss: Loss | None = None,
    ) -> None:
        self.objective, self.count, self.progress, self.soften = objective, count, progress, soften
        self.outputs, self.loss = outputs or objective.outputs, loss or objective.loss
        self.parameters, self.damping = objective.parameters, DEFAULT_DAMPING
        self._kept: list[Batch] | None = None

    def batches(self, stage: str | None = None) -> Iterator[Batch]:
        """Yields the training rows, linearised. Solvers make many passes, so a small table's are kept."""
        fresh = map(self.soften, self.objective.training_batches())
        if self._kept is None and self.count * self.parameters.row_cost <= MOST_VALUES_KEPT:
            self._kept = list(fresh)
        for batch in self._kept or fresh:
            yield batch
            if stage:
                self.progress(stage, int(batch.places[-1]) + 1, self.count)

    def times(self, vectors: Array) -> Array:
        result = self.damping * vectors
        for batch in self.batches():
            for part in chunks(len(vectors), batch.outputs.size + self.parameters.size, blocks=4):
                moves = batch.loss.hessian_times(batch.outputs, batch.jacobian.jvp(vectors[part]))
                result[part] += batch.jacobian.vjp(moves / self.count)
        return result

    def choose_damping(self, share: float, seed: int, of_the_rest: bool) -> None:
        """Sets the damping to a share of H's largest eigenvalue for each row, unless H is zero.

        Gradient descent's rate is bounded by that eigenvalue, its steps grow with the rows, and it leaves unfitted the
        directions below 1 / (rate × steps). `of_the_rest` takes the sum of the other eigenvalues instead: where the
        rows of a class have drawn together, the largest dwarfs all that tells them apart.
        """
        given, self.damping, dtype = self.damping, 0.0, self.objective.dtype
        vector: Array = np.random.default_rng(seed).normal(size=(1, self.parameters.size)).astype(dtype)
        for step in range(POWER_STEPS):
            self.progress("choosing the damping", step, POWER_STEPS)
            product = self.times(vector)
            largest = float(np.vdot(vector, product) / np.vdot(vector, vector))
            vector = product / abs(product).max()
        scale = max(self._trace(seed) - largest, largest / 1000) if of_the_rest else largest
        damping = share * scale / self.count
        self.damping = damping if np.finfo(dtype).tiny < damping < np.inf else given

    def probed(self, batch: Batch, seed: int) -> Iterator[list[Factors]]:
        """Yields gradients whose outer products add up to each row's share of H."""
        if self.outputs <= MOST_PROBES:
            return map(batch.jacobian.factors, batch.curvature_seeds())
        generator = np.random.default_rng([seed, int(batch.places[0])])
        choices = np.array([-1, 1], batch.outputs.dtype) / MOST_PROBES**0.5
        mixtures = (generator.choice(choices, batch.outputs.shape) for _ in range(MOST_PROBES))
        return (batch.jacobian.factors(batch.loss.root_times(batch.outputs, mixture)) for mixture in mixtures)

    def _trace(self, seed: int) -> float:
        parts = (part for batch in self.batches() for factors in self.probed(batch, seed) for part in factors)
        return sum(float(part.squares().sum()) for part in parts) / self.count

    def seconds_per_product(self) -> float:
        return 3 * self.count * self.parameters.network.seconds_per_row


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
            active, energies = active[unsolved], energies[unsolved]
            residuals, directions = residuals[unsolved], directions[unsolved]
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
    """Returns each system's residual in the preconditioner's norm, which ignores the columns' scales."""
    top, bottom = (abs(np.vecdot(vectors, precondition(vectors))) for vectors in (residuals, right))
    return np.sqrt(top / np.where(bottom > 0, bottom, 1))
