"""Derivatives in a network's weights, taken through each layer's inputs and output gradients."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.layer import Array
from nexplain_cli.engine.network import Network
from nexplain_cli.engine.walks import Trace, backward, forward, tangent
from nexplain_cli.engine.weights import WeightView
from nexplain_cli.methods.explainer import chunks


@dataclass(frozen=True, eq=False)
class Factors:
    """Per-row gradients of one weight view, never multiplied out: both are (groups, rows, positions, size)."""

    patches: Array
    units: Array

    @property
    def is_outer_product(self) -> bool:
        return self.patches.shape[0] == self.patches.shape[2] == 1

    def __len__(self) -> int:
        return self.patches.shape[1]

    def take(self, rows: slice) -> "Factors":
        return Factors(self.patches[:, rows], self.units[:, rows])

    def explicit(self) -> Array:
        """(rows, parameters)"""
        if self.is_outer_product:
            return (self.patches[0, :, 0, :, None] * self.units[0]).reshape(len(self), -1)
        return (self.patches.swapaxes(2, 3) @ self.units).swapaxes(0, 1).reshape(len(self), -1)

    def explicit_in_chunks(self) -> Iterator[tuple[slice, Array]]:
        size = len(self.patches) * self.patches.shape[3] * self.units.shape[3]
        return ((part, self.take(part).explicit()) for part in chunks(len(self), size, blocks=4))

    def squares(self) -> Array:
        if self.is_outer_product:
            return np.einsum("gnpi,gnpi->n", self.patches, self.patches) * np.einsum(
                "gnpo,gnpo->n", self.units, self.units
            )
        return np.concatenate([np.einsum("ij,ij->i", part, part) for _, part in self.explicit_in_chunks()])

    def products(self, other: "Factors") -> Array:
        """⟨gᵢ, gⱼ⟩ for every pair of rows. For a dense layer it is (aᵢ·aⱼ)(dᵢ·dⱼ)."""
        if self.is_outer_product:
            products = self.patches[0, :, 0] @ other.patches[0, :, 0].T
            products *= self.units[0, :, 0] @ other.units[0, :, 0].T
            return products
        return np.vstack([other.project(part) for _, part in self.explicit_in_chunks()])

    def project(self, vectors: Array) -> Array:
        """⟨v, gⱼ⟩ as (vectors, rows)."""
        if not self.is_outer_product:
            return np.hstack([vectors @ part.T for _, part in self.explicit_in_chunks()])
        inputs, units = self.patches[0, :, 0], self.units[0, :, 0]
        matrices = vectors.reshape(len(vectors), inputs.shape[1], -1)
        return np.vstack([np.vecdot(inputs @ matrices[part], units) for part in chunks(len(vectors), units.size)])


class Parameters:
    """θ: the chosen layers' weights, laid end to end. Changes to θ are arrays of (vectors, size)."""

    def __init__(self, network: Network, values: Sequence[int]) -> None:
        self.network = network
        self.views: list[tuple[int, WeightView]] = [
            (value, view) for value in values for view in network.node(value).layer.weight_views
        ]
        ends = list(itertools.accumulate((math.prod(view.shape) for _, view in self.views), initial=0))
        self.spans, self.size = list(itertools.starmap(slice, itertools.pairwise(ends))), ends[-1]
        probe = Linearisation(self, forward(network, np.zeros((1, network.input_size))))
        self.row_cost = 2 * network.row_cost + sum(patches.size for patches in probe.patches)

    def changes(self, value: int, vectors: Array) -> Iterator[tuple[int, WeightView, Array]]:
        """For each view of this node: its place, itself, and matrices of (groups, vectors, inputs, units)."""
        for place, ((owner, view), span) in enumerate(zip(self.views, self.spans, strict=True)):
            if owner == value:
                yield place, view, vectors[:, span].reshape(len(vectors), *view.shape).swapaxes(0, 1)

    def outputs_after(self, vectors: Array, inputs: Array) -> Array:
        """The real network's outputs at θ + Δ for each Δ: (vectors, rows, outputs)."""

        def nudge(value: int, layer_inputs: Array) -> Array | None:
            parts = []
            for _, view, matrices in self.changes(value, vectors):
                patches = view.patches(layer_inputs)
                moved = patches.reshape(len(patches), len(vectors), -1, view.shape[1]) @ matrices
                parts.append(view.spread(moved.reshape(*patches.shape[:3], -1)))
            return _total(parts)

        outputs = forward(self.network, np.tile(inputs, (len(vectors), 1)), nudge).output
        return outputs.reshape(len(vectors), len(inputs), -1)


class Linearisation:
    """J, the Jacobian of a block of rows' outputs in θ."""

    def __init__(self, parameters: Parameters, trace: Trace) -> None:
        self._parameters, self.trace = parameters, trace
        self.patches = [view.patches(trace.step(value).inputs[0]) for value, view in parameters.views]

    def __len__(self) -> int:
        return len(self.trace.output)

    def factors(self, seed: Array) -> list[Factors]:
        """Of each row's gradient of ⟨seed, output⟩."""
        return list(map(Factors, self.patches, self._unit_gradients(self.trace, seed)))

    def push(self, vectors: Array) -> Array:
        """J v as (vectors, rows, outputs)."""
        return np.concatenate([self._push(vectors[part]) for part in self._chunks(len(vectors))])

    def pull(self, seeds: Array) -> Array:
        """Jᵀ s, summed over the rows, for seeds of (vectors, rows, outputs)."""
        pulled = np.empty((len(seeds), self._parameters.size), self.trace.output.dtype)
        for part in self._chunks(len(seeds)):
            count = len(seeds[part])
            gradients = self._unit_gradients(self._repeated(count), seeds[part].reshape(count * len(self), -1))
            for span, patches, units in zip(self._parameters.spans, self.patches, gradients, strict=True):
                flat = patches.reshape(len(patches), 1, -1, patches.shape[3]).swapaxes(2, 3)
                summed = flat @ units.reshape(len(units), count, -1, units.shape[3])
                pulled[part, span] = summed.swapaxes(0, 1).reshape(count, -1)
        return pulled

    def _push(self, vectors: Array) -> Array:
        def nudge(value: int, _: Array) -> Array | None:
            parts = []
            for place, view, matrices in self._parameters.changes(value, vectors):
                groups, _rows, positions, inputs = self.patches[place].shape
                moved = self.patches[place].reshape(groups, 1, -1, inputs) @ matrices
                parts.append(view.spread(moved.reshape(groups, -1, positions, view.shape[2])))
            return _total(parts)

        return tangent(self._repeated(len(vectors)), None, nudge).reshape(len(vectors), len(self), -1)

    def _chunks(self, count: int) -> Iterator[slice]:
        return chunks(count, 4 * len(self) * self.trace.network.row_cost)

    def _repeated(self, times: int) -> Trace:
        return self.trace if times == 1 else self.trace.take(np.tile(np.arange(len(self)), times))

    def _unit_gradients(self, trace: Trace, seed: Array) -> list[Array]:
        views, reached = self._parameters.views, {}

        def record(value: int, gradient: Array) -> Sequence[Array]:
            reached[value] = gradient
            return trace.gradient_rule(value, gradient) if value > views[0][0] else ()

        backward(trace, seed, record)
        return [view.units(reached[value] if value in reached else 0 * trace.values[value]) for value, view in views]


def explicit(factors: Iterable[Factors]) -> Array:
    return np.hstack([part.explicit() for part in factors])


def products(first: Iterable[Factors], second: Iterable[Factors]) -> Array:
    pairs = zip(first, second, strict=True)
    total = Factors.products(*next(pairs))
    for pair in pairs:
        total += Factors.products(*pair)
    return total


def _total(parts: list[Array]) -> Array | None:
    return sum(parts[1:], parts[0]) if parts else None
