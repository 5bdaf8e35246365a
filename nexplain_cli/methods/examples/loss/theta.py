"""θ: the chosen parameters, laid end to end in blocks. A parameter that several layers use is in it once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError, option, quoted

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


class Theta:
    """Changes to θ are arrays of (vectors, size)."""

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
        """For each view, its change as (groups, vectors, inputs, units)."""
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
        """The transpose of `matrices`."""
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
                shape = (groups, units, inputs) if view.transposed else view.form
                matrix = (view.matrix, shape, Use(place, slice(inputs), view.transposed))
                bias = (view.bias, (groups, 1, units), Use(place, slice(inputs, None), False))
                parts = [(parameter, *rest) for parameter, *rest in (matrix, bias) if parameter and parameter in chosen]  # type: ignore[misc]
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
