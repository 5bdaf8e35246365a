"""Adding a published model's modules to a graph, and building any family's transformer from its settings."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.resizing import resize
from nexplain_cli.readers.models.hub.families import RELATIVE_BUCKETS, Family
from nexplain_cli.readers.models.hub.weights import Weights

# The least distance in each bucket of one direction: one each up to 8, and then 8 · √2ⁿ, rounded up.
BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)


class ModuleBuilder(GraphBuilder):
    """Makes layers from the arrays of PyTorch's modules, which it finds by their keys."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def dense(self, source: Ref, key: str, units: int, name: str, activation: str = "identity") -> Ref:
        matrix = self.weights.array(f"{key}.weight", units, self.shape_of(source)[-1])
        bias = self.weights.array(f"{key}.bias", units)
        return self.activate(activation, self.add("dense", [source], name, weights=matrix, bias=bias, layout="out-in"))


class TransformerBuilder(ModuleBuilder):
    """Its states have the shape (tokens, width)."""

    def __init__(self, weights: Weights, family: Family) -> None:
        super().__init__(weights)
        self.family = family

    def norm(self, source: Ref, key: str, name: str) -> Ref:
        gain, bias = (self.weights.array(f"{key}.{part}", self.family.width) for part in ("weight", "bias"))
        return self.add("layer_norm", [source], name, gain=gain, bias=bias, epsilon=self.family.epsilon)

    def first_token(self, states: Ref) -> Ref:
        """Returns the first token's state as a vector."""
        if self.shape_of(states)[0] > 1:
            states = self.add("slice", [states], "first_token.slice", stop=1, axis=0)
        return self.add("flatten", [states], "first_token")

    def token_embeddings(self, length: int) -> Ref:
        """Adds the inputs for a text of exactly this many tokens, which needs no mask, and returns its first states."""
        family = self.family

        def table(kind: str, rows: int) -> Array:
            return self.weights.array(f"embeddings.{kind}_embeddings.weight", rows, family.width, is_table=True)

        def with_vectors(states: Ref, name: str, ids: str, vectors: Array) -> Ref:
            looked_up = self.add("embedding", [self.input(ids, (length,))], f"{name}.vectors", weights=vectors)
            return self.add("add", [states, looked_up], name)

        ids, positions = self.input("input_ids", (length,)), table("position", family.positions)
        states = self.add("embedding", [ids], "words", weights=table("word", family.vocabulary))
        if family.segments > 1:
            states = with_vectors(states, "segments", "token_type_ids", table("token_type", family.segments))
        elif family.segments:
            states = self.add("rescale", [states], "segments", offset=table("token_type", family.segments)[0].copy())
        if family.pad_id is None:
            states = self.add("rescale", [states], "positions", offset=positions[:length].copy())
        else:
            states = with_vectors(states, "positions", "position_ids", positions)
        return self.norm(states, "embeddings.LayerNorm", "embeddings")

    def patch_embeddings(self, pixels: Ref, patch: int) -> Ref:
        """Returns the states of a class token and the patches. Positions for another size are interpolated."""
        weights, width, key = self.weights, self.family.width, "embeddings.patch_embeddings.projection"
        kernels = weights.array(f"{key}.weight", width, self.shape_of(pixels)[0], patch, patch)
        bias = weights.array(f"{key}.bias", width)
        maps = self.add("conv", [pixels], "patches", weights=kernels, bias=bias, stride=patch)
        grid, trained_grid = self.shape_of(maps)[1:], tuple(side // patch for side in self.family.image_size)
        lines = self.add("reshape", [maps], "patches.flat", shape=(width, math.prod(grid)))
        tokens = self.add("permute", [lines], "patches.tokens", order=(1, 0))
        tokens = self.add("pad", [tokens], "tokens", padding=[[1, 0], [0, 0]])
        trained = weights.array("embeddings.position_embeddings", 1, 1 + math.prod(trained_grid), width)[0]
        first = trained[:1] + weights.array("embeddings.cls_token", 1, 1, width)[0]
        positions = trained[1:].reshape(*trained_grid, width)
        stretched = resize(positions.shape, shape=(*grid, width), method="cubic").linear(positions[None])
        return self.add("rescale", [tokens], "embeddings", offset=np.concatenate([first, stretched.reshape(-1, width)]))

    def blocks(self, states: Ref, first_only: bool = False) -> Ref:
        """Returns the last block's states. With `first_only`, it computes only that of the first token."""
        offset = self._relative_bias(self.shape_of(states)[0])
        for number in range(self.family.depth):
            states = self._block(states, number, offset, first_only and number == self.family.depth - 1)
        return states

    def _relative_bias(self, length: int) -> Array | None:
        """Returns what is added to the logits, (heads, queries, keys), as a view of one line of distances a head."""
        if self.family.relative_bias is None:
            return None
        ahead = np.arange(1 - length, length)
        buckets = np.searchsorted(BUCKET_STARTS, abs(ahead), side="right") - 1 + (ahead > 0) * len(BUCKET_STARTS)
        lines = self.weights.array(self.family.relative_bias, RELATIVE_BUCKETS, self.family.heads)[buckets].T.copy()
        return np.lib.stride_tricks.sliding_window_view(lines, length, axis=1)[:, ::-1]

    def _block(self, states: Ref, number: int, offset: Array | None, first_only: bool) -> Ref:
        family, keys = self.family, self.family.keys
        within, name = keys.block.format(number), f"block{number}"

        def norm(source: Ref, key: str, norm_name: str, is_before: bool) -> Ref:
            return self.norm(source, f"{within}.{key}", norm_name) if is_before == family.norm_first else source

        def residual(trunk: Ref, branch: Ref, scale: str | None, sum_name: str) -> Ref:
            if scale:
                factor = self.weights.array(f"{within}.{scale}", family.width)
                branch = self.add("rescale", [branch], f"{self.nodes[branch].name}_scale", factor=factor)
            return self.add("add", [trunk, branch], sum_name)

        sources = [norm(states, keys.attention_norm, f"{name}.attention_norm", is_before=True)]
        if first_only:
            query = self.add("slice", sources, f"{name}.first_token", stop=1, axis=0)
            states = self.add("slice", [states], f"{name}.first_state", stop=1, axis=0) if family.norm_first else query
            sources, offset = [query, *sources], None if offset is None else offset[:, :1]
        mixed = self._attention(sources, within, offset, f"{name}.attention")
        states = residual(states, mixed, keys.attention_scale, f"{name}.attention_sum")
        states = norm(states, keys.attention_norm, f"{name}.attention_norm", is_before=False)
        inner = norm(states, keys.output_norm, f"{name}.norm", is_before=True)
        inner = self.dense(inner, f"{within}.{keys.expand}", family.inner_width, f"{name}.expand", family.activation)
        inner = self.dense(inner, f"{within}.{keys.contract}", family.width, f"{name}.contract")
        states = residual(states, inner, keys.output_scale, name if family.norm_first else f"{name}.sum")
        return norm(states, keys.output_norm, name, is_before=False)

    def _attention(self, sources: list[Ref], within: str, offset: Array | None, name: str) -> Ref:
        family, arrays = self.family, {}
        for role in ("query", "key", "value", "output"):
            key = f"{within}.{getattr(family.keys, role)}"
            arrays[role] = self.weights.array(f"{key}.weight", family.width, family.width)
            if family.qkv_bias or role == "output":
                arrays[f"{role}_bias"] = self.weights.array(f"{key}.bias", family.width)
        settings = {"heads": family.heads, "offset": offset, "given": ["context"] if len(sources) > 1 else None}
        return self.add("attention", sources, name, layout="out-in", **settings, **arrays)
