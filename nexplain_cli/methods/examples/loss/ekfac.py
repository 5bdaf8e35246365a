"""H⁻¹ by the eigenvalue-corrected Kronecker approximation (George et al., 2018)."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks, in_parallel
from nexplain_cli.methods.examples.loss.curvature import Curvature
from nexplain_cli.methods.examples.loss.jacobian import Factors, explicit
from nexplain_cli.methods.examples.loss.objective import Batch


class Ekfac:
    def __init__(self, curvature: Curvature, seed: int) -> None:
        self._curvature, self._seed = curvature, seed
        dtype = curvature.objective.dtype
        grams = _summed(in_parallel(self._grams, curvature.batches("curvature, first pass")))
        bases: list[Array] = [np.linalg.eigh(gram)[1].astype(dtype) for gram in grams]
        self._bases = list(zip(bases[: len(bases) // 2], bases[len(bases) // 2 :], strict=True))
        eigenvalues = _summed(in_parallel(self._eigenvalues, curvature.batches("curvature, second pass")))
        self._inverses: list[Array] = [
            (1 / (total / curvature.count + curvature.damping)).astype(dtype) for total in eigenvalues
        ]

    def __call__(self, vectors: Array) -> Array:
        result, spans = np.empty_like(vectors), self._curvature.parameters.spans
        for span, (left, right), inverse in zip(spans, self._bases, self._inverses, strict=True):
            for part in chunks(len(vectors), inverse.size):
                rotated = left.swapaxes(1, 2) @ vectors[part, span].reshape(-1, *inverse.shape) @ right
                result[part, span] = (left @ (rotated * inverse) @ right.swapaxes(1, 2)).reshape(len(rotated), -1)
        return result

    def rotated(self, gradients: Sequence[Factors]) -> list[Factors]:
        """Returns the gradients in the Kronecker basis, where H is diagonal. Thin factors rotate cheaply."""
        pairs = zip(gradients, self._bases, strict=True)
        return [Factors(_rotate(part.patches, left), _rotate(part.units, right)) for part, (left, right) in pairs]

    def solved_in_basis(self, gradients: Sequence[Factors]) -> Array:
        solved = explicit(self.rotated(gradients))
        solved *= np.concatenate([inverse.ravel() for inverse in self._inverses])
        return solved

    def quadratic(self, gradients: Sequence[Factors]) -> Array:
        """Returns gᵀH⁻¹g for each row."""
        total = np.zeros(len(gradients[0]))
        for rotated, inverse in zip(self.rotated(gradients), self._inverses, strict=True):
            if rotated.is_outer_product:
                total += np.vecdot(rotated.patches[0, :, 0] ** 2 @ inverse[0], rotated.units[0, :, 0] ** 2)
            else:
                total += np.concatenate([chunk**2 @ inverse.ravel() for _, chunk in rotated.explicit_in_chunks()])
        return total

    def _grams(self, batch: Batch) -> list[Array]:
        """Returns the Gram matrices of every block's inputs, and then of every block's output gradients."""
        probes = self._curvature.probed(batch, self._seed)
        first = next(probes)
        units = _summed([_gram(part.units) for part in factors] for factors in chain([first], probes))
        return [*(_gram(part.patches) for part in first), *units]

    def _eigenvalues(self, batch: Batch) -> list[Array]:
        """Returns, for each block, the summed squares of the per-row gradients in the Kronecker basis."""
        blocks = self._curvature.parameters.blocks
        totals = [np.zeros(block.shape) for block in blocks]
        patches: dict[int, Array] = {}
        unit_squares: dict[int, Array] = {}
        for factors in self._curvature.probed(batch, self._seed):
            for place, part in enumerate(factors):
                # The patches are the same for every probe, unless a transposed use has put gradients among them.
                if place not in patches or any(use.flipped for use in blocks[place].uses):
                    patches[place] = _rotate(part.patches, self._bases[place][0])
                rotated = Factors(patches[place], _rotate(part.units, self._bases[place][1]))
                if rotated.is_outer_product and not blocks[place].uses[0].flipped:
                    unit_squares[place] = unit_squares.get(place, 0) + rotated.units[0, :, 0] ** 2
                    continue
                for _, chunk in rotated.explicit_in_chunks():
                    totals[place] += np.einsum("ij,ij->j", chunk, chunk).reshape(totals[place].shape)
        for place, squares in unit_squares.items():
            totals[place] += (patches[place][0, :, 0] ** 2).T @ squares
        return totals


def _summed(lists: Iterable[list[Array]]) -> list[Array]:
    totals: list[Array] = []
    for terms in lists:
        for total, term in zip(totals, terms, strict=False):
            total += term
        totals = totals or [term.astype(np.float64, copy=False) for term in terms]
    return totals


def _gram(factor: Array) -> Array:
    flat = factor.reshape(len(factor), -1, factor.shape[3])
    return flat.swapaxes(1, 2) @ flat


def _rotate(factor: Array, basis: Array) -> Array:
    return (factor.reshape(len(factor), -1, factor.shape[3]) @ basis).reshape(factor.shape)
