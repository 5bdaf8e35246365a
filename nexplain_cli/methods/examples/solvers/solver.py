"""Choosing how H⁻¹ is applied, and measuring how well it was."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.loss.jacobian import Factors, explicit
from nexplain_cli.methods.examples.solvers import exact
from nexplain_cli.methods.examples.solvers.curvature import (
    MOST_PROBES,
    Curvature,
    conjugate_gradients,
    relative_residuals,
)
from nexplain_cli.methods.examples.solvers.ekfac import Ekfac

TOLERANCE = 1e-6
MOST_STEPS = 1000
TYPICAL_STEPS = 60
VECTORS_CHECKED = 8


class Solver:
    """`residual` is the largest measured so far: on every vector for cg, and on the first few otherwise."""

    def __init__(self, curvature: Curvature, name: str | None, seed: int) -> None:
        self.curvature, self._seed = curvature, seed
        self.name = choose("solver", name or "auto", ["auto", "exact", "ekfac", "cg"])
        size = exact.dimension(curvature)
        if self.name == "auto":
            self.name = "exact" if exact.is_affordable(curvature) else "ekfac"
        if self.name != "exact":
            size = max(max(view.shape[1:]) for _, view in curvature.theta.views)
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
        return exact.exact_inverse(self.curvature) if self.name == "exact" else Ekfac(self.curvature, self._seed)

    @property
    def trouble(self) -> str | None:
        if self.name == "ekfac" or self.residual is None or self.residual <= self.tolerance:
            return None
        return (
            f"The {self.name} solver did not converge: its residual is {self.residual:.2g}, and the tolerance is "
            f"{self.tolerance:.2g}. Raise {option('damping')}."
        )

    def exactly(self) -> "Solver":
        """This solver or, in place of EK-FAC, conjugate gradients."""
        return Solver(self.curvature, "cg", self._seed) if self.name == "ekfac" else self

    def seconds(self, vectors: int) -> float:
        curvature = self.curvature
        if self.name == "exact":
            return exact.seconds(curvature) + vectors * exact.dimension(curvature) ** 2 / 2e10
        shapes = [view.shape for _, view in curvature.theta.views]
        rotations = sum(groups * inputs * units * (inputs + units) for groups, inputs, units in shapes) / 1e10
        setup = (
            min(curvature.outputs, MOST_PROBES) * curvature.seconds_per_product()
            + sum(max(shape[1:]) ** 3 for shape in shapes) / 4e9
        )
        return setup + vectors * (
            TYPICAL_STEPS * (curvature.seconds_per_product() + rotations) if self._iterates else rotations
        )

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
        """gᵀH⁻¹g for each row."""
        if ekfac := self._ekfac(gradients):
            return ekfac.quadratic(gradients)
        parts = chunks(len(gradients[0]), self.curvature.theta.size, blocks=8)
        vectors = (explicit(each.take(part) for each in gradients) for part in parts)
        return np.concatenate([np.vecdot(some, self.solve(some)) for some in vectors])

    def for_products(self, gradients: Sequence[Factors]) -> tuple[Array, Callable[[list[Factors]], list[Factors]]]:
        """H⁻¹g for each row in some orthonormal basis, and what takes other gradients to that basis."""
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
