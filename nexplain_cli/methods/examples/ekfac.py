"""H⁻¹ by the eigenvalue-corrected Kronecker approximation (George et al., 2018)."""

from collections.abc import Iterator, Sequence

import numpy as np

from nexplain_cli.engine.layer import Array
from nexplain_cli.methods.examples.curvature import Curvature
from nexplain_cli.methods.examples.objective import Batch
from nexplain_cli.methods.examples.parameters import Factors
from nexplain_cli.methods.explainer import chunks

MOST_PROBES = 16  # with more outputs than this, as many random mixtures stand in for them


class Ekfac:
    def __init__(self, curvature: Curvature, seed: int) -> None:
        self._curvature, self._seed = curvature, seed
        shapes = [view.shape for _, view in curvature.parameters.views]
        inputs, units = ([np.zeros((shape[0], shape[axis], shape[axis])) for shape in shapes] for axis in (1, 2))
        for batch in curvature.batches("curvature, first pass"):
            for total, patches in zip(inputs, batch.linear.patches, strict=True):
                total += _gram(patches)
            for factors in self._probed(batch):
                for total, part in zip(units, factors, strict=True):
                    total += _gram(part.units)
        dtype = curvature.objective.model.dtype
        self._bases: list[list[Array]] = [
            [np.linalg.eigh(total)[1].astype(dtype) for total in pair] for pair in zip(inputs, units, strict=True)
        ]
        eigenvalues = [np.zeros(shape) for shape in shapes]
        for batch in curvature.batches("curvature, second pass"):
            self._add_eigenvalues(eigenvalues, batch)
        self._inverses: list[Array] = [
            (1 / (total / curvature.count + curvature.damping)).astype(dtype) for total in eigenvalues
        ]

    def __call__(self, vectors: Array) -> Array:
        result = np.empty_like(vectors)
        for span, (left, right), inverse in zip(
            self._curvature.parameters.spans, self._bases, self._inverses, strict=True
        ):
            for part in chunks(len(vectors), inverse.size):
                rotated = left.swapaxes(1, 2) @ vectors[part, span].reshape(-1, *inverse.shape) @ right
                result[part, span] = (left @ (rotated * inverse) @ right.swapaxes(1, 2)).reshape(len(rotated), -1)
        return result

    def quadratic(self, gradients: Sequence[Factors]) -> Array:
        """gᵀH⁻¹g for each row."""
        total = np.zeros(len(gradients[0]))
        for part, (left, right), inverse in zip(gradients, self._bases, self._inverses, strict=True):
            rotated = Factors(_rotate(part.patches, left), _rotate(part.units, right))
            if rotated.is_outer_product:
                total += np.vecdot(rotated.patches[0, :, 0] ** 2 @ inverse[0], rotated.units[0, :, 0] ** 2)
            else:
                total += np.concatenate([chunk**2 @ inverse.ravel() for _, chunk in rotated.explicit_in_chunks()])
        return total

    def _probed(self, batch: Batch) -> Iterator[list[Factors]]:
        if self._curvature.outputs <= MOST_PROBES:
            return map(batch.linear.factors, batch.curvature_seeds())
        generator = np.random.default_rng([self._seed, int(batch.places[0])])
        choices = np.array([-1, 1], batch.outputs.dtype) / MOST_PROBES**0.5
        mixtures = (generator.choice(choices, batch.outputs.shape) for _ in range(MOST_PROBES))
        return (batch.linear.factors(batch.loss.root_times(batch.outputs, mixture)) for mixture in mixtures)

    def _add_eigenvalues(self, totals: list[Array], batch: Batch) -> None:
        """The squares of the per-row gradients in the Kronecker basis."""
        patches = [_rotate(part, left) for part, (left, _) in zip(batch.linear.patches, self._bases, strict=True)]
        unit_squares: dict[int, Array] = {}
        for factors in self._probed(batch):
            for place, part in enumerate(factors):
                rotated = Factors(patches[place], _rotate(part.units, self._bases[place][1]))
                if rotated.is_outer_product:
                    unit_squares[place] = unit_squares.get(place, 0) + rotated.units[0, :, 0] ** 2
                    continue
                for _, chunk in rotated.explicit_in_chunks():
                    totals[place] += np.einsum("ij,ij->j", chunk, chunk).reshape(totals[place].shape)
        for place, squares in unit_squares.items():
            totals[place] += (patches[place][0, :, 0] ** 2).T @ squares


def _gram(factor: Array) -> Array:
    flat = factor.reshape(len(factor), -1, factor.shape[3])
    return flat.swapaxes(1, 2) @ flat


def _rotate(factor: Array, basis: Array) -> Array:
    return (factor.reshape(len(factor), -1, factor.shape[3]) @ basis).reshape(factor.shape)
