"""Grad-CAM (Selvaraju et al., 2017): max(0, Σₖ mean(∂g/∂Aᵏ)·Aᵏ) over a layer's maps Aᵏ."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Partition, Segmentation
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.walks import backward
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.taps import LayerTap, last_with_maps
from nexplain_cli.options.commands import FeatureImportanceOptions

NOTE = "Grad-CAM shows only what raises the target, on its layer's own grid."
ON_TOKENS = "In a transformer, its map often falls beside the object. deeplift gives a clearer map."
MOST_OTHER_TOKENS = 8  # a transformer puts its class token and registers ahead of the patches


class GradCam(Explainer):
    name, needs = "grad-cam", ("layers",)

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        # `at` names the maps, but their scores are laid over the inputs.
        super().__init__(model, request.of(request, at=None), references)
        network, ref = self.target.network, last_with_maps(self.target.network)
        last = None if ref is None else LayerTap.at(model, network, network.nodes[ref].name)
        patches = _grid(last) if last and len(_grid(last)) == 2 else None
        if (key := request.at) is None and last:
            key = (patches and _before_last_attention(network, patches)) or last.name
        if key is None or model.rows_differ:
            raise InputError("grad-cam needs a convolution's maps, of one size for all rows. Use another method.")
        self._maps = LayerTap.at(model, network, key)
        self._tokens = patches if patches and _are_tokens(self._maps.after.input_shape, patches) else None
        self._grid = self._tokens or _grid(self._maps)
        if len(self._grid) not in (1, 2) or max(self._grid) == 1:
            raise InputError(
                f"layer {quoted(self._maps.name)} has no maps over one or two axes. Name another with {option('at')}."
            )

    def place_settings(self) -> dict[str, Any]:
        return {"parts": "patch", "at": self._maps.name, "grid": list(self._grid)}

    def notes(self) -> tuple[str, ...]:
        return (NOTE, ON_TOKENS) if self._tokens else (NOTE,)

    def cost(self, partition: Partition) -> float:
        return (1 + self.target.count) * self.target.network.seconds_per_row

    def values_read(self) -> Collection[Ref]:
        return {self._maps.after.source, *self._maps.after.for_backward}

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        cells = Partition(np.arange(count := int(np.prod(self._grid))), count)
        return [Segmentation(cells, parts) for parts in self.model.medium.grid_parts(rows, self._grid)]

    def by_patch(self, scores: Array) -> Array:
        """Returns its scores on the patches that the other methods score."""
        return self.model.medium.from_grid(scores.reshape(-1, *self._grid))

    def score(self, block: Block) -> Scored:
        trace = block.trace
        ref, axis = self._maps.after.source, 1 if self._maps.channel_axis == 0 else -1

        def by_channel(values: Array) -> Array:
            cells = np.moveaxis(values, axis, 1).reshape(len(values), self._maps.partition.count, -1)
            return cells[..., -math.prod(self._grid) :]

        maps = by_channel(trace.values[ref])
        weights = (by_channel(backward(trace, seed, [ref])[ref]).mean(axis=2) for seed in block.seeds)
        return Scored(np.stack([(each[:, None] @ maps)[:, 0].clip(0) for each in weights]))


def _grid(tap: LayerTap) -> Shape:
    return tuple(np.delete(tap.after.input_shape, tap.channel_axis).tolist())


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
