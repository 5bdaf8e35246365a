"""`contrib` at a transformer's heads, which is known as direct logit attribution (Elhage et al., 2021)."""

import math
from typing import Any

import numpy as np

from nexplain_cli.choices import HEADS
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Part, Partition, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features.residual_stream import ResidualStream
from nexplain_cli.options.commands import ContribOptions


class HeadContributions(Explainer):
    """Scores what the embeddings, each attention head and each MLP wrote into the states that the target reads."""

    name, needs, complete = "contrib", ("layers",), True

    def __init__(self, model: Model, request: ContribOptions, references: References) -> None:
        for name in request.given().keys() & {"bias", "trace", "parts", "patch"}:
            raise InputError(f"{option(name)} does not go with {option('at', HEADS)}. Leave one out.", name)
        super().__init__(model, request.of(request, at=None), references)
        self.given, self._stream = request, _stream_of(self.target.network)

    def settings(self) -> dict[str, Any]:
        return {"bias": "separate", "at": HEADS, "parts": "component"}

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        names = ["embeddings"]
        for block, values in enumerate(self._stream.attentions):
            heads = math.prod(self.target.network.layer(values.ref).shape[:-2])
            names += [*(f"block{block}.head{head}" for head in range(heads)), f"block{block}.mlp"]
        parts = tuple(Part(name, {"name": name}) for name in names)
        return [Segmentation(Partition(np.arange(len(parts)), len(parts)), parts)] * len(rows)

    def score(self, block: Block) -> Scored:
        scores, bases = zip(*(self._scores(block, seed) for seed in block.meter.over(block.seeds)), strict=True)
        return Scored(np.stack(scores), bases=np.stack(bases))

    def _scores(self, block: Block, seed: Array) -> tuple[Array, Array]:
        terms = self._stream.split(block.trace, seed)
        columns = [terms.embedding]
        for by_token, mlp in zip(terms.attentions, terms.mlps, strict=True):
            columns += [by_token.sum(axis=2), mlp]
        return np.column_stack(columns), terms.biases


def _stream_of(network: Graph) -> ResidualStream:
    stream = ResidualStream.of(network)
    if stream is not None and stream.others:
        layer = quoted(network.nodes[stream.others[0]].name)
        cause = f"whose norms come first in each block, and here layer {layer} changes the sum of the blocks before it"
    elif stream is None or not stream.embeddings or len(stream.mlps) != len(stream.attentions):
        cause = "with one attention and one MLP in each block, and this model is none"
    else:
        return stream
    raise InputError(
        f"{option('at', HEADS)} needs a transformer {cause}. Leave it out, or name a layer with {option('at')}.", "at"
    )
