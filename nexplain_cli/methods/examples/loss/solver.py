"""Applying H⁻¹ by Cholesky factors, EK-FAC or conjugate gradients, and measuring how well that went."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.loss.curvature import (
    MOST_PROBES,
    Curvature,
    conjugate_gradients,
    relative_residuals,
)
from nexplain_cli.methods.examples.loss.ekfac import Ekfac
from nexplain_cli.methods.examples.loss.jacobian import Factors, explicit, products

TOLERANCE = 1e-6
MOST_STEPS = 1000
TYPICAL_STEPS = 60
VECTORS_CHECKED = 8
# Row space subtracts nearly equal numbers where the curvature dwarfs the damping by more than this.
ROW_SPACE_RANGE = 1e9
AFFORDABLE_DIMENSION, AFFORDABLE_SECONDS = 5_000, 30


class Solver:
    """Applies H⁻¹. `residual` is the largest so far, measured on every vector for cg and otherwise on the first few."""

    def __init__(self, curvature: Curvature, name: str | None, seed: int) -> None:
        self.curvature, self._seed = curvature, seed
        if name is None or name == "auto":
            name = "exact" if is_affordable(curvature) else "ekfac"
        self.name, shapes = name, [view.shape for _, view in curvature.parameters.views]
        size = _dimension(curvature) if name == "exact" else max(max(shape[1:]) for shape in shapes)
        if size > limits.EXACT_DIMENSION:
            cheaper = (
                f"{option('solver', 'ekfac')} or cg"
                if self.name == "exact"
                else f"{option('parameters', 'last')}, or {option('method', 'tracin')}"
            )
            raise InputError(
                f"the {self.name} solver would factor a matrix of {size:,} by {size:,}, and the limit is "
                f"{limits.EXACT_DIMENSION:,}. Use {cheaper}."
            )
        self.residual: float | None = None
        self.tolerance = max(TOLERANCE, 1000 * float(np.finfo(curvature.objective.dtype).eps))
        self._iterates = self.name == "cg"

    @cached_property
    def precondition(self) -> Callable[[Array], Array]:
        return _exact_inverse(self.curvature) if self.name == "exact" else Ekfac(self.curvature, self._seed)

    @property
    def trouble(self) -> str | None:
        if self.name == "ekfac" or self.residual is None or self.residual <= self.tolerance:
            return None
        return (
            f"The {self.name} solver did not converge: its residual is {self.residual:.2g}, and the tolerance is "
            f"{self.tolerance:.2g}. Raise {option('damping')}."
        )

    def exactly(self) -> "Solver":
        """Returns this solver or, in place of EK-FAC, conjugate gradients."""
        return Solver(self.curvature, "cg", self._seed) if self.name == "ekfac" else self

    def seconds(self, vectors: int) -> float:
        curvature = self.curvature
        if self.name == "exact":
            return _exact_seconds(curvature) + vectors * arithmetic_seconds(_dimension(curvature) ** 2)
        shapes = [view.shape for _, view in curvature.parameters.views]
        rotations = arithmetic_seconds(2 * sum(math.prod(shape) * sum(shape[1:]) for shape in shapes))
        bases = arithmetic_seconds(5 * sum(max(shape[1:]) ** 3 for shape in shapes))
        product = curvature.seconds_per_product()
        each = TYPICAL_STEPS * (product + rotations) if self._iterates else rotations
        return bases + min(curvature.outputs, MOST_PROBES) * product + vectors * each

    def solve(self, vectors: Array) -> Array:
        if not self._iterates:
            solutions = self.precondition(vectors)
            if self.residual is not None:
                return solutions
            first = slice(VECTORS_CHECKED if self.name == "exact" else 1)
            residual = self._measure(solutions[first], vectors[first])
            if self.name == "ekfac" or residual <= self.tolerance / 100:
                self.residual = residual
                return solutions
            # Rounding spoilt the factorisation, but it is still an excellent preconditioner.
            self._iterates = True
        parts = [self._iterate(vectors[part]) for part in chunks(len(vectors), vectors.shape[1], blocks=8)]
        return np.concatenate(parts)

    def quadratic(self, gradients: Sequence[Factors]) -> Array:
        """Returns gᵀH⁻¹g for each row."""
        if ekfac := self._ekfac(gradients):
            return ekfac.quadratic(gradients)
        parts = chunks(len(gradients[0]), self.curvature.parameters.size, blocks=8)
        vectors = (explicit(each.take(part) for each in gradients) for part in parts)
        return np.concatenate([np.vecdot(some, self.solve(some)) for some in vectors])

    def for_products(self, gradients: Sequence[Factors]) -> tuple[Array, Callable[[list[Factors]], list[Factors]]]:
        """Returns H⁻¹g for each row in some orthonormal basis, and what takes other gradients to that basis."""
        if ekfac := self._ekfac(gradients):
            return ekfac.solved_in_basis(gradients), ekfac.rotated
        return self.solve(explicit(gradients)), list

    def _ekfac(self, gradients: Sequence[Factors]) -> Ekfac | None:
        if self.name != "ekfac" or not isinstance(self.precondition, Ekfac):
            return None
        if self.residual is None:
            self.solve(explicit(each.take(slice(1)) for each in gradients))
        return self.precondition

    def _iterate(self, vectors: Array) -> Array:
        # Unit length keeps the gradient of a row that the model is sure of from underflowing when squared.
        sizes = np.maximum(abs(vectors).max(axis=1, keepdims=True), np.finfo(vectors.dtype).tiny)
        solutions = conjugate_gradients(
            lambda directions, _: self.curvature.times(directions),
            self.precondition,
            vectors / sizes,
            self.tolerance / 10,
            MOST_STEPS,
            lambda step: self.curvature.progress("conjugate gradient steps", step, None),
        )
        self.residual = max(self.residual or 0.0, self._measure(solutions, vectors / sizes))
        return solutions * sizes

    def _measure(self, solutions: Array, vectors: Array) -> float:
        residuals = relative_residuals(vectors - self.curvature.times(solutions), vectors, self.precondition)
        return float(np.nan_to_num(residuals, nan=np.finfo(residuals.dtype).max).max())


def _dimension(curvature: Curvature) -> int:
    return min(curvature.parameters.size, curvature.count * curvature.outputs)


def _exact_seconds(curvature: Curvature) -> float:
    rows, size, network = curvature.count * curvature.outputs, _dimension(curvature), curvature.parameters.network
    per_pair = curvature.parameters.row_cost if size == rows else size
    return arithmetic_seconds((rows * size * per_pair + size**3) / 2) + 2 * rows * network.seconds_per_row


def is_affordable(curvature: Curvature) -> bool:
    return _dimension(curvature) <= AFFORDABLE_DIMENSION and _exact_seconds(curvature) <= AFFORDABLE_SECONDS


def _exact_inverse(curvature: Curvature) -> Callable[[Array], Array]:
    """Returns H⁻¹ by Cholesky factorisation, in the space of the parameters or of the rows' outputs."""
    size = curvature.parameters.size
    if _dimension(curvature) < size:
        gram = _row_gram(curvature)
        if size > AFFORDABLE_DIMENSION or gram.trace() < ROW_SPACE_RANGE * curvature.damping:
            return _in_row_space(curvature, _inverse_factor(gram, curvature.damping))
    hessian = np.zeros((size, size))
    for batch in curvature.batches("curvature"):
        for seed in batch.curvature_seeds():
            factors = batch.jacobian.factors(seed)
            for part in chunks(len(seed), size, blocks=16):
                gradients = explicit(each.take(part) for each in factors).astype(np.float64, copy=False)
                hessian += gradients.T @ gradients
    hessian /= curvature.count
    factor = _inverse_factor(hessian, curvature.damping)
    return lambda vectors: (vectors @ factor.T @ factor).astype(vectors.dtype, copy=False)


def _row_gram(curvature: Curvature) -> Array:
    """Returns B Bᵀ, where H = BᵀB + λI. Its rows go by batch, then output, then row."""
    gram = np.zeros((curvature.count * curvature.outputs,) * 2)
    parts = [(batch, seed) for batch in curvature.batches() for seed in batch.curvature_seeds()]
    factors = [batch.jacobian.factors(seed) for batch, seed in parts]
    starts = np.cumsum([0, *(len(seed) for _, seed in parts)])
    for i, first in enumerate(factors):
        curvature.progress("curvature", i, len(factors))
        for j, second in enumerate(factors[: i + 1]):
            gram[starts[i] : starts[i + 1], starts[j] : starts[j + 1]] = products(first, second) / curvature.count
    return gram  # only its lower triangle is read


def _in_row_space(curvature: Curvature, factor: Array) -> Callable[[Array], Array]:
    """Returns H⁻¹ by Woodbury's identity: H⁻¹v = (v − Bᵀ(BBᵀ + λI)⁻¹Bv) / λ."""

    def solve(vectors: Array) -> Array:
        batches, result = list(curvature.batches()), vectors.copy()
        moves = [batch.loss.root_transposed_times(batch.outputs, batch.jacobian.jvp(vectors)) for batch in batches]
        mixed = np.hstack([move.swapaxes(1, 2).reshape(len(vectors), -1) for move in moves]) @ factor.T @ factor
        for batch in batches:
            span = slice(batch.places[0] * curvature.outputs, (batch.places[-1] + 1) * curvature.outputs)
            seeds = mixed[:, span].reshape(len(vectors), curvature.outputs, -1).swapaxes(1, 2)
            result -= batch.jacobian.vjp(batch.loss.root_times(batch.outputs, seeds) / curvature.count)
        return result / curvature.damping

    return solve


def _inverse_factor(matrix: Array, damping: float) -> Array:
    """Returns W with WᵀW = (matrix + λI)⁻¹. If rounding leaves that indefinite, W is only close."""
    diagonal = np.einsum("ii->i", matrix)
    diagonal += damping
    for jitter in (0, 1e-15, 1e-12, 1e-9, 1e-6):
        diagonal *= 1 + jitter * len(matrix)
        try:
            return _invert_lower(np.linalg.cholesky(matrix))
        except np.linalg.LinAlgError:
            continue
    return np.diag(diagonal**-0.5)


def _invert_lower(lower: Array) -> Array:
    """Inverts a triangular matrix in place, by halves, since NumPy has no triangular solver."""
    half = len(lower) // 2
    if half:
        first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
        lower[half:, :half] = -second @ (lower[half:, :half] @ first)
    else:
        lower[0, 0] = 1 / lower[0, 0]
    return lower
