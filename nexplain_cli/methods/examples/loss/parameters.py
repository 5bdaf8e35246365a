"""The parameters that may change, laid end to end; and the backbone before them, which need run only once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.examples.backbone import Backbone, representation_of

WHOLE = slice(None)
MOST_WEIGHTS_OF_A_SMALL_MODEL = 1_000_000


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


def chosen_parameters(
    model: Model, network: Graph, given: str | None, layer: str | int | None, rebuilds: bool
) -> tuple[FlatParameters, Backbone | None, dict[str, str | None]]:
    """Returns the parameters, any backbone, and settings. After a backbone, their network is only the head."""
    is_large = not model.schema.numeric and network.weight_count > MOST_WEIGHTS_OF_A_SMALL_MODEL
    prefers_head = is_large or model.resize is not None
    which = given or ("encoder" if rebuilds else "head" if prefers_head else "all")
    if rebuilds and (which == "head" or model.resize):
        what = "rows of varying length" if model.resize else option("parameters", "head")
        raise InputError(
            f"an autoencoder's loss cannot be taken with {what}. Use {option('method', 'knn')} or simplex."
        )
    if model.resize and which in ("all", "encoder"):
        raise InputError(
            f"{option('parameters')} {which} needs rows of one length, and this model's vary. Use "
            f"{option('parameters', 'head')}.",
            "parameters",
        )
    encoder, name = representation_of(model, layer)
    trained = _trained(network)
    layers = {
        "all": trained,
        "last": _trained(model.network)[-1:],
        "encoder": [ref for ref in trained if ref in encoder.order],
        "head": [ref for ref in trained if ref not in encoder.order],
    }
    chosen = {parameter for ref in layers[which] for parameter in network.layer(ref).parameters}
    if not chosen:
        other = "an earlier" if which == "head" else "a later"
        raise InputError(
            f"{option('parameters')} {which} selects no weights. Choose others, or {other} {option('layer')}.",
            "parameters",
        )
    backbone = None
    if which == "head" or (which == "last" and prefers_head and not rebuilds):
        backbone = Backbone(model, partial(representation_of, layer=layer) if which == "head" else _before_last)
        network = _head_after(backbone, network)
    return (
        FlatParameters(network, chosen),
        backbone,
        {"parameters": which, "layer": name if which in ("encoder", "head") else None},
    )


def _trained(network: Graph) -> list[Ref]:
    return [ref for ref in network.order if network.layer(ref).weight_views]


def _before_last(model: Model) -> tuple[Graph, str]:
    network = model.network
    ref = network.nodes[_trained(network)[-1]].inputs[0]
    return network.until(ref), network.nodes[ref].name


def _head_after(backbone: Backbone, network: Graph) -> Graph:
    head = network.between(backbone.network.output, network.output)
    if any(head.readers[ref] for ref in head.aux_inputs) or set(head.parameters) & set(backbone.network.parameters):
        raise InputError(
            f"the layers after {quoted(backbone.layer)} read values or share weights with those before it, so they are "
            f"no head. Use {option('parameters', 'head')} with another {option('layer')}, or {option('method', 'knn')}."
        )
    return Graph(head.nodes, {backbone.layer: head.source}, head.outputs)
