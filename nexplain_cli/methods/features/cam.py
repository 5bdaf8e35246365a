"""Class activation maps: scores for the cells of a layer's grid."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Partition, Segmentation
from nexplain_cli.engine.arrays import Array, Shape, flat, regridded
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.walks import backward
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features.positions import (
    AtMaps,
    NoPositionsError,
    Split,
    channel_axes,
    grid_of,
    last_positions,
    walked,
)
from nexplain_cli.methods.rules.rates import LinearMap
from nexplain_cli.methods.taps import LayerTap
from nexplain_cli.methods.targets import at_positions
from nexplain_cli.options.methods import AttributionOptions

MOST_OTHER_TOKENS = 8  # a transformer puts its class token and registers ahead of the patches


class OnGrid(Explainer):
    """A method that scores the cells of a layer's grid, laid over the input. Its `at` names that layer."""

    needs = ("layers",)
    grid: Shape | None  # None where it scores the parts that the other methods do.

    def __init__(self, model: Model, request: AttributionOptions, references: References) -> None:
        super().__init__(model, request.of(request, at=None), references)
        self.given = request
        if not model.medium.shares_parts:
            raise NoPositionsError(f"{self.name} needs a convolution's maps over an image, a volume or a series")
        if at_positions(model, request) and request.at is None:
            raise NoPositionsError(
                f"this model's last maps are its output, so {self.name} would only repeat that unless {option('at')} "
                "names an earlier layer"
            )

    def place_settings(self) -> dict[str, Any]:
        if self.grid is None:
            return super().place_settings()
        return {"parts": "patch"} | ({} if self.model.rows_differ else {"grid": list(self.grid)})

    def segmentations(self, rows: Rows) -> list[Segmentation] | None:
        if self.grid is None:
            return super().segmentations(rows)
        cells = Partition(np.arange(count := math.prod(self.grid)), count)
        return [Segmentation(cells, parts) for parts in self.model.medium.grid_parts(rows, self.grid)]

    def by_patch(self, scores: Array) -> Array:
        """Returns its scores on the patches that the other methods score."""
        if self.grid is not None and len(self.grid) != 2:
            raise NoPositionsError(f"{self.name} is ranked on an image's patches, and these maps make no picture")
        return scores if self.grid is None else self.model.medium.from_grid(scores.reshape(-1, *self.grid))


class Cam(OnGrid):
    """The output, split by the rules of `contrib` where the network last has positions."""

    name, complete = "cam", True

    def __init__(self, model: Model, request: AttributionOptions, references: References) -> None:
        super().__init__(model, request, references)
        self._layer = None if request.at is None else LayerTap.at(model, self.target.network, request.at)
        self._split = self._named_split(self._layer) if self._layer else last_positions(model, self.target.network)
        if self._split and model.medium.has_grid and len(self._split.grid) != 2:  # Its cells make no picture.
            self._split = None
        self.grid = None if self._split is None or model.medium.has_chosen_grid else self._split.grid

    def _named_split(self, tap: LayerTap) -> Split:
        if (axis := channel_axes(tap.before).get(tap.before.output)) is None:
            raise InputError(f"layer {quoted(tap.name)} has no feature maps. Name another with {option('at')}.", "at")
        return AtMaps(self.target.network, {tap.before.output: axis})

    def place_settings(self) -> dict[str, Any]:
        return super().place_settings() | ({"at": self._layer.name} if self._layer else {})

    def values_read(self) -> Collection[Ref] | None:
        return walked(self.target.network, self._split.refs) if self._split else None

    def score(self, block: Block) -> Scored:
        scores, bases = zip(*(self._scores(block, seed) for seed in block.meter.over(block.seeds)), strict=True)
        return Scored(np.stack(scores), bases=np.stack(bases))

    def _scores(self, block: Block, seed: Array) -> tuple[Array, Array]:
        if self._split is None:
            by_input, base = LinearMap(block.trace).vjp(seed)
            return self.gathered(block, by_input), base
        maps, base = self._split.maps(block.trace, seed)
        return flat(maps if self.grid else regridded(maps, self.model.medium.edges)), base


class GradCam(OnGrid):
    """Grad-CAM (Selvaraju et al., 2017): max(0, Σₖ mean(∂g/∂Aᵏ)·Aᵏ) over a layer's maps Aᵏ."""

    name, notes = "grad-cam", ("Grad-CAM shows only what raises the target, on its layer's own grid.",)
    grid: Shape

    def __init__(self, model: Model, request: AttributionOptions, references: References) -> None:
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
