"""Adding a published model's modules to a graph, and building any family's transformer from its settings."""

import math
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, widened
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.dense import times
from nexplain_cli.engine.layers.normalisation import layer_norm
from nexplain_cli.engine.layers.resizing import resize
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.readers.models.hub.family import BUCKET_STARTS, RELATIVE_BUCKETS, Disentangled, Family
from nexplain_cli.readers.models.hub.weights import Weights

PROJECTIONS = ("query", "key", "value", "output", "gate", "expand", "contract")  # in the order in which they are fused


class ModuleBuilder(GraphBuilder):
    """Makes layers from the arrays of PyTorch's modules, which it finds by their keys."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def dense(
        self, source: Ref, key: str, units: int, name: str, activation: str = "identity", has_bias: bool = True
    ) -> Ref:
        matrix = self.weights.array(f"{key}.weight", units, self.shape_of(source)[-1])
        bias = self.weights.array(f"{key}.bias", units) if has_bias else None
        return self.activate(activation, self.add("dense", [source], name, weights=matrix, bias=bias, layout="out-in"))


class TransformerBuilder(ModuleBuilder):
    """Its states have the shape (tokens, width)."""

    def __init__(self, weights: Weights, family: Family) -> None:
        super().__init__(weights)
        self.family = family

    def norm(self, source: Ref, key: str, name: str) -> Ref:
        family, width = self.family, self.shape_of(source)[-1]
        gain = self.weights.array(f"{key}.weight", width)
        bias = self.weights.array(f"{key}.bias", width) if "norm" in family.biases else None
        return self.add(family.norm, [source], name, gain=gain, bias=bias, epsilon=family.epsilon)

    def first_token(self, states: Ref) -> Ref:
        """Returns the first token's state as a vector."""
        if self.shape_of(states)[0] > 1:
            states = self.add("slice", [states], "first_token.slice", stop=1, axis=0)
        return self.add("flatten", [states], "first_token")

    def token_embeddings(self, length: int) -> Ref:
        """Adds the inputs for a text of exactly this many tokens, which needs no mask, and returns its first states."""
        family, keys = self.family, self.family.outer_keys

        def table(key: str, rows: int) -> Array:
            return self.weights.array(f"{key}.weight", rows, family.embedding_width, is_table=True)

        def with_vectors(states: Ref, name: str, ids: str, vectors: Array) -> Ref:
            looked_up = self.add("embedding", [self.input(ids, (length,))], f"{name}.vectors", weights=vectors)
            return self.add("add", [states, looked_up], name)

        ids = self.input("input_ids", (length,))
        states = self.add("embedding", [ids], "words", weights=table(keys.words, family.vocabulary))
        if family.segments > 1:
            states = with_vectors(states, "segments", "token_type_ids", table(keys.segments, family.segments))
        elif family.segments:
            states = self.add("rescale", [states], "segments", offset=table(keys.segments, 1)[0].astype(np.float32))
        if keys.positions:
            positions = table(keys.positions, family.positions)
            if family.takes_positions:
                states = with_vectors(states, "positions", "position_ids", positions)
            else:
                states = self.add("rescale", [states], "positions", offset=positions[:length].astype(np.float32))
        if keys.projection and keys.first_norm and family.embedding_width != family.width:
            normed = self.norm(states, keys.first_norm, "embeddings.norm")
            return self.dense(normed, keys.projection, family.width, "embeddings")
        return self.norm(states, keys.first_norm, "embeddings") if keys.first_norm else states

    def logits(self, states: Ref, classes: int) -> Ref:
        """Runs the blocks on these first states, and returns what the family's classifier of whole texts gives."""
        family = self.family
        if family.pooling == "cls":
            vector = self.first_token(self.blocks(states, first_only=True))
        elif family.pooling == "mean":
            vector = self.add("global_average_pool", [self.blocks(states)], "pooling", axes=[0])
        else:
            vector = self.add("sum", [self._last_token(states)], "last_token", axes=[0])
        if family.pooler:
            vector = self.dense(vector, family.pooler, family.width, "pooler", family.pooler_activation)
        vector = self.head_transform(vector)
        return self.dense(vector, family.classifier, classes, "classifier", has_bias="classifier" in family.biases)

    def head_transform(self, states: Ref) -> Ref:
        """Returns what a head's last layer reads. In most families that is the states as they are."""
        family, has_bias = self.family, "head" in self.family.biases
        if not (key := family.outer_keys.head):
            return states
        inner = self.dense(states, f"{key}.dense", family.width, "head", family.pooler_activation, has_bias)
        return self.norm(inner, f"{key}.norm", "head.norm")

    def _last_token(self, states: Ref) -> Ref:
        """Returns final states whose sum is that of the last token that is not padding."""
        if self.family.skipped_id < 0 or (length := self.shape_of(states)[0]) == 1:
            return self.blocks(states, last=1)
        places, pad = np.arange(length, dtype=np.float32), np.array([self.family.skipped_id], np.float32)
        is_pad = self.add("logic", [self.inputs["input_ids"], self.constant(pad)], function="equal")
        unpadded = self.add("rescale", [is_pad], "unpadded_places", factor=-places, offset=places)
        last = self.reshaped(self.add("arg_max", [unpadded], "last_place"), (1, 1), "last_place.column")
        column = self.add("constant", [], "places", values=places[:, None])
        is_last = self.add("logic", [last, column], "is_last", function="equal")
        return self.add("multiply", [self.blocks(states), is_last], "last_token.kept")

    def patch_embeddings(self, pixels: Ref) -> Ref:
        """Returns the states of a class token and the patches. Positions for another size are interpolated."""
        weights, width, keys, patch = self.weights, self.family.width, self.family.patch_keys, self.family.patch
        assert patch is not None
        kernels = weights.array(keys.kernels, width, self.shape_of(pixels)[0], patch, patch)
        bias, batch = weights.array(keys.bias, width) if keys.bias else None, [1] * keys.are_batched
        maps = self.add("conv", [pixels], "patches", weights=kernels, bias=bias, stride=patch)
        grid, trained_grid = self.shape_of(maps)[1:], tuple(side // patch for side in self.family.image_size)
        lines = self.add("reshape", [maps], "patches.flat", shape=(width, math.prod(grid)))
        tokens = self.add("permute", [lines], "patches.tokens", order=(1, 0))
        tokens = self.add("pad", [tokens], "tokens", padding=[[1, 0], [0, 0]])
        trained = widened(weights.array(keys.positions, *batch, 1 + math.prod(trained_grid), width)).reshape(-1, width)
        first = trained[:1] + weights.array(keys.class_token, *batch, *batch, width).ravel()
        positions = trained[1:].reshape(*trained_grid, width)
        stretched = resize(positions.shape, shape=(*grid, width), method="cubic").linear(positions[None])
        return self.add("rescale", [tokens], "embeddings", offset=np.concatenate([first, stretched.reshape(-1, width)]))

    def blocks(self, states: Ref, first_only: bool = False, last: int | None = None) -> Ref:
        """Returns the final states: with `first_only` the first token's alone, or else those of the `last` so many."""
        family, tokens = self.family, range(self.shape_of(states)[0])
        offset, wanted = self._relative_bias(len(tokens)), tokens[:1] if first_only else tokens[-(last or 0) :]
        for number in range(family.depth):
            states = self._block(states, number, offset, wanted if number == family.depth - 1 else tokens)
        return self.norm(states, key, "norm") if (key := family.outer_keys.last_norm) else states

    def _relative_bias(self, length: int) -> Array | None:
        """Returns what is added to the logits, (heads, queries, keys), as a view of one line of distances a head."""
        if self.family.relative_bias is None:
            return None
        ahead = np.arange(1 - length, length)
        buckets = np.searchsorted(BUCKET_STARTS, abs(ahead), side="right") - 1 + (ahead > 0) * len(BUCKET_STARTS)
        lines = self.weights.array(self.family.relative_bias, RELATIVE_BUCKETS, self.family.heads)[buckets].T
        return np.lib.stride_tricks.sliding_window_view(lines.astype(np.float32, "C"), length, axis=1)[:, ::-1]

    def _block(self, states: Ref, number: int, offset: Array | None, wanted: range) -> Ref:
        family, keys = self.family, self.family.keys
        within, name = keys.block.format(number), f"block{number}"

        def norm(source: Ref, key: str, norm_name: str, is_before: bool) -> Ref:
            return self.norm(source, f"{within}.{key}", norm_name) if is_before == family.norm_first else source

        def residual(trunk: Ref, branch: Ref, scale: str | None, sum_name: str) -> Ref:
            if scale:
                factor = self.weights.array(f"{within}.{scale}", family.width)
                branch = self.add("rescale", [branch], f"{self.nodes[branch].name}_scale", factor=factor)
            return self.add("add", [trunk, branch], sum_name)

        is_normed = family.skips_first_norm and number == 0
        sources = [states if is_normed else norm(states, keys.attention_norm, f"{name}.attention_norm", is_before=True)]
        if len(wanted) < self.shape_of(states)[0]:
            part: dict[str, Any] = {"start": wanted.start or None, "stop": wanted.stop, "axis": 0}
            queried, kept = ("last_tokens", "last_states") if wanted.start else ("first_token", "first_state")
            query = self.add("slice", sources, f"{name}.{queried}", **part)
            states = self.add("slice", [states], f"{name}.{kept}", **part) if family.norm_first else query
            sources, offset = [query, *sources], None if offset is None else offset[:, wanted.start : wanted.stop]
        mixed = self._attention(sources, number, offset, wanted)
        states = residual(states, mixed, keys.attention_scale, f"{name}.attention_sum")
        states = norm(states, keys.attention_norm, f"{name}.attention_norm", is_before=False)
        inner = self._mlp(norm(states, keys.output_norm, f"{name}.norm", is_before=True), number)
        states = residual(states, inner, keys.output_scale, name if family.norm_first else f"{name}.sum")
        return norm(states, keys.output_norm, name, is_before=False)

    def _attention(self, sources: list[Ref], number: int, offset: Array | None, wanted: range) -> Ref:
        family, options = self.family, dict[str, Any]()
        own, shared = family.heads * family.head_width, family.key_value_heads * family.head_width
        sizes = {"query": own, "key": shared, "value": shared}
        for role, units in sizes.items():
            options[role], options[f"{role}_bias"] = self._arrays(number, role, family.width, units, "qkv")
        options["output"], options["output_bias"] = self._arrays(number, "output", own, family.width, "output")
        for role, key in (("query", family.keys.query_norm), ("key", family.keys.key_norm)):
            if key:
                gain = self.weights.array(f"{family.keys.block.format(number)}.{key}.weight", family.head_width)
                options |= {f"{role}_gain": gain, "epsilon": family.epsilon}
        rotary, window = family.reach.of_block(number)
        options |= {"rotary": rotary and rotary.frequencies(family.head_width), "window": window, "offset": offset}
        options |= {"heads": family.heads, "key_value_heads": family.key_value_heads if shared != own else None}
        options |= {"causal": family.causal or None, "start": wanted.start or None}
        options["given"] = ["context"] if sources[1:] else None
        if family.reach.disentangled:
            ahead = np.arange(1 - wanted.stop, self.shape_of(sources[-1])[0] - wanted.start)
            options |= self._disentangled(family.reach.disentangled, number, ahead)
        return self.add("attention", sources, f"block{number}.attention", layout=family.layout, **options)

    def _disentangled(self, settings: Disentangled, number: int, ahead: Array) -> dict[str, Any]:
        """Returns attention's options for these distances, whose vectors are projected once for all texts."""
        family, weights, within = self.family, self.weights, self.family.keys.block.format(number)

        def projected(key: str) -> Array:
            table = widened(weights.array("encoder.rel_embeddings.weight", 2 * settings.span, family.width))
            if settings.is_normed:
                arrays = (weights.array(f"encoder.LayerNorm.{part}", family.width) for part in ("weight", "bias"))
                gain, bias = map(Parameter, arrays)
                table = layer_norm(table.shape[1:], gain=gain, bias=bias, epsilon=family.epsilon).forward(table)
            matrix = weights.array(f"{key}.weight", family.width, family.width)
            return times(table, matrix.T) + weights.array(f"{key}.bias", family.width)

        options: dict[str, Any] = {"scale": (family.head_width * (1 + len(settings.terms))) ** -0.5}
        for term, role, option in (("c2p", "key", "relative_keys"), ("p2c", "query", "relative_queries")):
            if settings.span and term in settings.terms:
                key = f"{within}.attention.self.{'' if settings.is_shared else 'pos_'}{role}_proj"
                # These tables are worked out once, so gradients in the weights take them as fixed.
                options[option] = weights.derived(key, partial(projected, key))[settings.rows(ahead)]
        return options

    def _mlp(self, states: Ref, number: int) -> Ref:
        family = self.family

        def dense(source: Ref, role: str, units: int) -> Ref:
            matrix, bias = self._arrays(number, role, self.shape_of(source)[-1], units, "mlp")
            return self.add("dense", [source], f"block{number}.{role}", weights=matrix, bias=bias, layout=family.layout)

        inner = dense(states, "gate" if family.keys.gate else "expand", family.inner_width)
        inner = self.activate(family.activation, inner)
        if family.keys.gate:
            inner = self.add("multiply", [inner, dense(states, "expand", family.inner_width)], f"block{number}.gated")
        return dense(inner, "contract", family.width)

    def _arrays(self, number: int, role: str, inputs: int, units: int, kind: str) -> tuple[Array, Array | None]:
        """Returns the matrix and the bias of one of a block's projections, which may be stored beside others."""
        keys, weights, axis = self.family.keys, self.weights, int(self.family.layout == "in-out")
        fused = [each for each in PROJECTIONS if getattr(keys, each) == getattr(keys, role)]
        key, count, place = f"{keys.block.format(number)}.{getattr(keys, role)}", len(fused), fused.index(role)
        matrix = weights.array(f"{key}.weight", *((inputs, count * units) if axis else (count * units, inputs)))
        bias = weights.array(f"{key}.bias", count * units) if kind in self.family.biases else None
        if count == 1:
            return matrix, bias
        part = weights.derived(f"{key}.{role}", partial(np.ascontiguousarray, np.split(matrix, count, axis)[place]))
        return part, None if bias is None else np.split(bias, count)[place]


def unembedding(weights: Weights, family: Family) -> Array:
    """Returns a language model's matrix of (vocabulary, width), which turns a final state into logits."""
    is_tied = family.tied and "lm_head.weight" not in weights
    key = family.outer_keys.words if is_tied else "lm_head"
    return weights.array(f"{key}.weight", family.vocabulary, family.width, is_table=is_tied)
