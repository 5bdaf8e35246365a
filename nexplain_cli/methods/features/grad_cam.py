"""Grad-CAM (Selvaraju et al., 2017): max(0, Σₖ mean(∂g/∂Aᵏ)·Aᵏ) over a layer's maps Aᵏ."""

import numpy as np

from nexplain_cli.core.inputs.image import PixelInputs
from nexplain_cli.core.inputs.parts import Division, Partition
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Metadata
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace, backward
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.methods.explainer import Explainer, Scored, checked_tolerance
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions
from nexplain_cli.methods.sites import Site, last_with_maps
from nexplain_cli.methods.targets import Pick


class GradCam(FeatureImportance):
    steps_per_row = 1

    def __init__(self, model: Model, request: FeatureOptions) -> None:
        target, settings = request.target_for(model)
        if (key := request.at) is None and (ref := last_with_maps(target.network)) is not None:
            key = target.network.nodes[ref].name
        if key is None or model.resize or model.layout.medium == "text":
            raise InputError("grad-cam needs a convolution's maps, of one size for all rows. Use another method.")
        self._maps = Site.at(model, target.network, key)
        self._grid = tuple(np.delete(self._maps.after.input_shape, self._maps.channel_axis).tolist())
        if len(self._grid) not in (1, 2) or max(self._grid) == 1:
            raise InputError(
                f"layer {quoted(self._maps.name)} has no maps over one or two axes. Name another with --at."
            )
        self.seconds_per_row = (1 + target.count) * target.network.seconds_per_row
        settings |= {"parts": "patch", "at": self._maps.name, "grid": list(self._grid), **model.settings}
        metadata = Metadata(
            "feature-importance", "grad-cam", model.task, settings, model.layout, target.quantity, False,
            checked_tolerance(request.tolerance, model), ("Grad-CAM shows only what raises the target.",),
        )  # fmt: skip
        super().__init__(model, target, metadata)

    def lightened(self, steps: int) -> tuple[Explainer, float]:
        return self, 1.0

    def divisions(self, rows: Rows) -> list[Division]:
        cells = Partition(np.arange(count := int(np.prod(self._grid))), count)
        return [Division(cells, parts) for parts in self.model.inputs.grid_parts(rows, self._grid)]

    def by_patch(self, scores: Array) -> Array:
        """Its scores on the patches that the other methods score."""
        assert isinstance(self.model.inputs, PixelInputs)
        return self.model.inputs.from_grid(scores.reshape(-1, *self._grid))

    def score(self, rows: Rows, trace: Trace, picks: list[Pick], divisions: list[Division] | None) -> list[Scored]:
        ref, axis = self._maps.after.source, 1 if self._maps.channel_axis == 0 else -1

        def by_channel(values: Array) -> Array:
            return np.moveaxis(values, axis, 1).reshape(len(rows), self._maps.partition.count, -1)

        maps = by_channel(trace.values[ref])
        weights = (by_channel(backward(trace, pick.seed, [ref])[ref]).mean(axis=2) for pick in picks)
        return [Scored((each[:, None] @ maps)[:, 0].clip(0), np.zeros(len(rows))) for each in weights]
