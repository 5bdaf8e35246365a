"""Grad-CAM (Selvaraju et al., 2017): max(0, Σₖ mean(∂g/∂Aᵏ)·Aᵏ) over a layer's maps Aᵏ."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.walks import backward
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.explainer import Block, References, Scored
from nexplain_cli.methods.features.cam import OnGrid
from nexplain_cli.methods.features.positions import channel_axes, grid_of
from nexplain_cli.methods.features.splits import NoPositionsError
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.options.commands import FeatureImportanceOptions

NOTE = "Grad-CAM shows only what raises the target, on its layer's own grid."
MOST_OTHER_TOKENS = 8  # a transformer puts its class token and registers ahead of the patches


class GradCam(OnGrid):
    name = "grad-cam"
    grid: Shape

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        network, ref = self.target.network, _last_with_maps(self.target.network)
        last = None if ref is None else LayerTap.at(model, network, network.nodes[ref].name)
        patches = _grid(last) if last and len(_grid(last)) == 2 else None
        if (key := request.at) is None and last:
            key = (patches and _before_last_attention(network, patches)) or last.name
        if key is None:
            raise NoPositionsError("grad-cam needs a convolution's maps")
        self._maps = LayerTap.at(model, network, key)
        self._tokens = patches if patches and _are_tokens(self._maps.after.input_shape, patches) else None
        self.grid = self._tokens or _grid(self._maps)
        if max(self.grid, default=1) == 1:
            raise InputError(f"layer {quoted(self._maps.name)} has no feature maps. Name another with {option('at')}.")

    def place_settings(self) -> dict[str, Any]:
        return super().place_settings() | {"at": self._maps.name}

    def notes(self) -> tuple[str, ...]:
        return (NOTE,)

    def values_read(self) -> Collection[Ref]:
        return {self._maps.after.source, *self._maps.after.for_backward}

    def score(self, block: Block) -> Scored:
        trace = block.trace
        ref, axis = self._maps.after.source, 1 if self._maps.channel_axis == 0 else -1

        def by_channel(values: Array) -> Array:
            cells = np.moveaxis(values, axis, 1).reshape(len(values), self._maps.partition.count, -1)
            return cells[..., -math.prod(self.grid) :]

        maps = by_channel(trace.values[ref])
        weights = (by_channel(backward(trace, seed, [ref])[ref]).mean(axis=2) for seed in block.seeds)
        return Scored(np.stack([(each[:, None] @ maps)[:, 0].clip(0) for each in weights]))


def _last_with_maps(network: Graph) -> Ref | None:
    """Returns the last layer's value that a convolution's positions still run through."""
    axes = channel_axes(network)
    ends = (stage.last for stage in reversed(network.stages) if stage.last in axes and stage.last in network.varying)
    return next((ref for ref in ends if math.prod(grid_of(network.layer(ref).shape, axes[ref])) > 1), None)


def _grid(tap: LayerTap) -> Shape:
    return grid_of(tap.after.input_shape, tap.channel_axis)


def _are_tokens(shape: Shape, patches: Shape) -> bool:
    return len(shape) == 2 and 0 <= shape[0] - math.prod(patches) <= MOST_OTHER_TOKENS


def _before_last_attention(network: Graph, patches: Shape) -> str | None:
    """Returns the norm that feeds it. After that, a target that reads the class token has no gradient at any patch."""
    found = norm = None
    for ref in network.order:
        layer = network.layer(ref)
        if isinstance(layer, Norm) and _are_tokens(layer.shape, patches):
            norm = network.nodes[ref].name
        elif layer.kind == "softmax" and _are_tokens(layer.shape[-2:][::-1], patches):  # (keys, queries)
            found = norm
    return found
