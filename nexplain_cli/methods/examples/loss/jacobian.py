"""Derivatives in a network's chosen parameters, taken through each layer's inputs and output gradients."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, flat
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.engine.walks import Trace, backward, forward, jvp
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.blocks import chunks

WHOLE = slice(None)


class Use(NamedTuple):
    """Where a block stands in one view's matrices."""

    view: int
    part: slice  # of the view's inputs
    flipped: bool


class Block(NamedTuple):
    """A matrix with its bias as the last input or, where their uses differ, either alone."""

    shape: tuple[int, int, int]  # (groups, inputs, units)
    uses: list[Use]


class FlatParameters:
    """The chosen parameters in blocks, with a tied one only once. Changes to them are arrays of (vectors, size)."""

    def __init__(self, network: Graph, chosen: Collection[Parameter]) -> None:
        self.network, self.chosen = network, chosen
        every = [(ref, view) for ref in network.order for view in network.layer(ref).weight_views]
        self.views = [(ref, view) for ref, view in every if view.matrix in chosen or view.bias in chosen]
        self.blocks = self._blocks(chosen)
        ends = list(itertools.accumulate((math.prod(block.shape) for block in self.blocks), initial=0))
        self.spans, self.size = list(itertools.starmap(slice, itertools.pairwise(ends))), ends[-1]
        self.views_at: dict[Ref, list[int]] = defaultdict(list)
        for place, (ref, _) in enumerate(self.views):
            self.views_at[ref].append(place)
        self.row_cost = 2 * network.row_cost + sum(self._patch_count(ref, view) for ref, view in self.views)

    def matrices(self, vectors: Array) -> list[Array]:
        """Returns each view's change as (groups, vectors, inputs, units)."""
        changes: dict[int, Array] = {}
        for block, span in zip(self.blocks, self.spans, strict=True):
            change = vectors[:, span].reshape(len(vectors), *block.shape).swapaxes(0, 1)
            for place, part, flipped in block.uses:
                if part == WHOLE:
                    changes[place] = change
                    continue
                groups, inputs, units = self.views[place][1].shape
                whole = changes.setdefault(place, np.zeros((groups, len(vectors), inputs, units), vectors.dtype))
                whole[:, :, part] = change.mT if flipped else change
        return [changes[place] for place in range(len(self.views))]

    def vectors(self, matrices: list[Array]) -> Array:
        """Applies the transpose of `matrices`."""
        vectors = np.empty((matrices[0].shape[1], self.size), matrices[0].dtype)
        for block, span in zip(self.blocks, self.spans, strict=True):
            parts = [
                matrices[n][:, :, part].mT if flipped else matrices[n][:, :, part] for n, part, flipped in block.uses
            ]
            vectors[:, span] = sum(parts[1:], parts[0]).swapaxes(0, 1).reshape(len(vectors), -1)
        return vectors

    def _blocks(self, chosen: Collection[Parameter]) -> list[Block]:
        roles: dict[Parameter | None, set[Hashable]] = defaultdict(set)
        for _, view in self.views:
            for parameter in filter(None, (view.matrix, view.bias)):
                roles[parameter].add((view.matrix, view.bias, view.transposed))
        blocks: dict[Parameter, Block] = {}
        for place, (ref, view) in enumerate(self.views):
            own, (groups, inputs, units) = list(filter(None, (view.matrix, view.bias))), view.form
            parts = [(own[0], view.shape, Use(place, WHOLE, False))]
            if not all(len(roles[parameter]) == 1 and parameter in chosen for parameter in own):
                parts, shape = [], (groups, units, inputs) if view.transposed else view.form
                if view.matrix and view.matrix in chosen:
                    parts.append((view.matrix, shape, Use(place, slice(inputs), view.transposed)))
                if view.bias and view.bias in chosen:
                    parts.append((view.bias, (groups, 1, units), Use(place, slice(inputs, None), False)))
            for parameter, shape, use in parts:
                if blocks.setdefault(parameter, Block(shape, [])).shape != shape:
                    name = quoted(self.network.nodes[ref].name)
                    raise InputError(
                        f"layer {name} shares weights with another kind of layer. Use {option('method', 'knn')}."
                    )
                blocks[parameter].uses.append(use)
        return list(blocks.values())

    def _patch_count(self, ref: Ref, view: WeightView) -> int:
        return view.patches(np.zeros((1, *self.network.layer(self.network.nodes[ref].inputs[0]).shape))).size


class Factors(Frozen):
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
        """Returns the gradients multiplied out, as (rows, parameters)."""
        if self.is_outer_product:
            return (self.patches[0, :, 0, :, None] * self.units[0]).reshape(len(self), -1)
        return (self.patches.swapaxes(2, 3) @ self.units).swapaxes(0, 1).reshape(len(self), -1)

    def explicit_in_chunks(self) -> Iterator[tuple[slice, Array]]:
        size = len(self.patches) * self.patches.shape[3] * self.units.shape[3]
        return ((part, self.take(part).explicit()) for part in chunks(len(self), size, blocks=4))

    def squares(self) -> Array:
        if self.is_outer_product:
            patches, units = (np.einsum("gnpi,gnpi->n", each, each) for each in (self.patches, self.units))
            return patches * units
        return np.concatenate([np.einsum("ij,ij->i", part, part) for _, part in self.explicit_in_chunks()])

    def products(self, other: "Factors") -> Array:
        """Returns ⟨gᵢ, gⱼ⟩ for every pair of rows. For a dense layer it is (aᵢ·aⱼ)(dᵢ·dⱼ)."""
        if self.is_outer_product:
            products = self.patches[0, :, 0] @ other.patches[0, :, 0].T
            products *= self.units[0, :, 0] @ other.units[0, :, 0].T
            return products
        return np.vstack([other.project(part) for _, part in self.explicit_in_chunks()])

    def project(self, vectors: Array) -> Array:
        """Returns ⟨v, gⱼ⟩ as (vectors, rows)."""
        if not self.is_outer_product:
            return np.hstack([vectors @ part.T for _, part in self.explicit_in_chunks()])
        inputs, units = self.patches[0, :, 0], self.units[0, :, 0]
        matrices = vectors.reshape(len(vectors), inputs.shape[1], -1)
        return np.vstack([np.vecdot(inputs @ matrices[part], units) for part in chunks(len(vectors), units.size)])


class Jacobian:
    """J, the derivative of a block of rows' outputs in the parameters."""

    def __init__(self, parameters: FlatParameters, trace: Trace) -> None:
        self._parameters, self.trace, self.outputs = parameters, trace, trace.output
        self._patches = [view.patches(trace.io(ref).inputs[0]) for ref, view in parameters.views]

    def __len__(self) -> int:
        return len(self.trace.output)

    def factors(self, seed: Array) -> list[Factors]:
        """Returns each row's gradient of ⟨seed, output⟩, by block. A block's uses count as further positions."""
        units, factors = self._unit_gradients(self.trace, seed), []
        for block in self._parameters.blocks:
            sides = []
            for place, part, flipped in block.uses:
                patches = self._patches[place][..., part]
                sides.append((units[place], patches) if flipped else (patches, units[place]))
            joined = (each[0] if len(each) == 1 else np.concatenate(each, axis=2) for each in zip(*sides, strict=True))
            factors.append(Factors(*joined))
        return factors

    def jvp(self, vectors: Array) -> Array:
        """Returns J v as (vectors, rows, outputs)."""
        return np.concatenate([self._jvp(vectors[part]) for part in self._chunks(len(vectors))])

    def vjp(self, seeds: Array) -> Array:
        """Returns Jᵀ s summed over the rows, as (vectors, parameters), for seeds of (vectors, rows, outputs)."""
        return np.concatenate([self._vjp(seeds[part]) for part in self._chunks(len(seeds))])

    def outputs_after(self, vectors: Array) -> Array:
        """Returns the real network's outputs after each change of parameters, as (vectors, rows, outputs)."""
        views, views_at = self._parameters.views, self._parameters.views_at
        matrices = self._parameters.matrices(vectors)

        def perturbation(ref: Ref, inputs: Array) -> Array | None:
            patches = {place: views[place][1].patches(inputs) for place in views_at.get(ref, ())}
            return self._moved(patches, matrices, len(vectors))

        rows = np.tile(np.arange(len(self)), len(vectors))
        trace = forward(
            self._parameters.network, self.trace.inputs[rows], self.trace.aux_inputs.take(rows), perturbation
        )
        return trace.output.reshape(len(vectors), len(self), -1)

    def _jvp(self, vectors: Array) -> Array:
        matrices = self._parameters.matrices(vectors)

        def perturbation(ref: Ref, _: Array) -> Array | None:
            patches = {place: self._patches[place] for place in self._parameters.views_at.get(ref, ())}
            return self._moved(patches, matrices, 1)

        return jvp(self._repeated(len(vectors)), None, perturbation).reshape(len(vectors), len(self), -1)

    def _moved(self, patches: dict[int, Array], matrices: list[Array], copies: int) -> Array | None:
        """Returns what one layer's changed matrices add to its output. `patches` hold the rows `copies` times."""
        parts = []
        for place, own in patches.items():
            view, (groups, _, positions, inputs) = self._parameters.views[place][1], own.shape
            moved = own.reshape(groups, copies, -1, inputs) @ matrices[place]
            parts.append(flat(view.spread(moved.reshape(groups, -1, positions, view.shape[2]))))
        return sum(parts[1:], parts[0]) if parts else None

    def _vjp(self, seeds: Array) -> Array:
        gradients = self._unit_gradients(self._repeated(len(seeds)), seeds.reshape(len(seeds) * len(self), -1))
        sums = [
            patches.reshape(len(patches), 1, -1, patches.shape[3]).mT
            @ units.reshape(len(units), len(seeds), -1, units.shape[3])
            for patches, units in zip(self._patches, gradients, strict=True)
        ]
        return self._parameters.vectors(sums)

    def _chunks(self, count: int) -> Iterator[slice]:
        return chunks(count, 4 * len(self) * self.trace.graph.row_cost)

    def _repeated(self, times: int) -> Trace:
        return self.trace if times == 1 else self.trace.take(np.tile(np.arange(len(self)), times))

    def _unit_gradients(self, trace: Trace, seed: Array) -> list[Array]:
        reached = backward(trace, seed, self._parameters.views_at)
        return [view.units(reached[ref]) for ref, view in self._parameters.views]


def explicit(factors: Iterable[Factors]) -> Array:
    return np.hstack([part.explicit() for part in factors])


def products(first: Iterable[Factors], second: Iterable[Factors]) -> Array:
    pairs = zip(first, second, strict=True)
    total = Factors.products(*next(pairs))
    for pair in pairs:
        total += Factors.products(*pair)
    return total
