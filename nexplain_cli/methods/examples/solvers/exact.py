"""H⁻¹ by Cholesky factorisation, in parameter space or in the space of the rows' outputs."""

from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.loss.jacobian import explicit, products
from nexplain_cli.methods.examples.solvers.curvature import Curvature

# Row space subtracts nearly equal numbers where the curvature dwarfs the damping by more than this.
ROW_SPACE_RANGE = 1e9
AFFORDABLE_DIMENSION, AFFORDABLE_SECONDS = 5_000, 30


def dimension(curvature: Curvature) -> int:
    return min(curvature.theta.size, curvature.count * curvature.outputs)


def seconds(curvature: Curvature) -> float:
    rows, size, network = curvature.count * curvature.outputs, dimension(curvature), curvature.theta.network
    per_pair = curvature.theta.row_cost if size == rows else size
    return (rows * size * per_pair + size**3) / 4e10 + 2 * rows * network.seconds_per_row


def is_affordable(curvature: Curvature) -> bool:
    return dimension(curvature) <= AFFORDABLE_DIMENSION and seconds(curvature) <= AFFORDABLE_SECONDS


def exact_inverse(curvature: Curvature) -> Callable[[Array], Array]:
    size = curvature.theta.size
    if dimension(curvature) < size:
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
    """B Bᵀ, where H = BᵀB + λI. Its rows go by batch, then output, then row."""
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
    """Woodbury: H⁻¹v = (v − Bᵀ(BBᵀ + λI)⁻¹Bv) / λ."""

    def solve(vectors: Array) -> Array:
        batches, result = list(curvature.batches()), vectors.copy()
        moves = [batch.loss.root_transposed_times(batch.outputs, batch.jacobian.push(vectors)) for batch in batches]
        mixed = np.hstack([move.swapaxes(1, 2).reshape(len(vectors), -1) for move in moves]) @ factor.T @ factor
        for batch in batches:
            span = slice(batch.places[0] * curvature.outputs, (batch.places[-1] + 1) * curvature.outputs)
            seeds = mixed[:, span].reshape(len(vectors), curvature.outputs, -1).swapaxes(1, 2)
            result -= batch.jacobian.vjp(batch.loss.root_times(batch.outputs, seeds) / curvature.count)
        return result / curvature.damping

    return solve


def _inverse_factor(matrix: Array, damping: float) -> Array:
    """W with WᵀW = (matrix + λI)⁻¹. If rounding leaves that indefinite, W is close, and the caller refines."""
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
    """In place, by halves: NumPy has no triangular solver."""
    half = len(lower) // 2
    if half:
        first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
        lower[half:, :half] = -second @ (lower[half:, :half] @ first)
    else:
        lower[0, 0] = 1 / lower[0, 0]
    return lower
