"""The layers that families share, each made from the arrays of one PyTorch module."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.hub.weights import Weights

# From transformers' names.
ACTIVATIONS: Mapping[str, str] = {
    **{name: name for name in ("gelu", "relu", "relu6", "silu", "mish", "tanh", "sigmoid")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
    "hardswish": "hard_swish",
    "linear": "identity",
}


class BlockKeys(NamedTuple):
    """Where a family keeps an encoder block's modules. All but `block` are within the block."""

    block: str  # with {} for its number
    query: str
    key: str
    value: str
    output: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str
    attention_scale: str | None = None  # arrays that scale each branch before it is added
    output_scale: str | None = None


@dataclass(frozen=True)
class Encoder:
    keys: BlockKeys
    depth: int
    width: int
    heads: int
    inner_width: int
    activation: str
    epsilon: float
    norm_first: bool = False
    biased_projections: bool = True  # of the queries, keys and values


class Blocks(GraphBuilder):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights = weights

    def dense(self, source: Ref, key: str, units: int, name: str, activation: str = "", bias: bool = True) -> Ref:
        matrix = self.weights.array(f"{key}.weight", units, self.shape_of(source)[-1])
        shift = self.weights.array(f"{key}.bias", units) if bias else None
        product = self.add("dense", [source], name, weights=matrix, bias=shift, layout="out-in")
        return self.activate(activation or "identity", product)

    def layer_norm(self, source: Ref, key: str, epsilon: float, name: str) -> Ref:
        gain, bias = (self.weights.array(f"{key}.{part}", self.shape_of(source)[-1]) for part in ("weight", "bias"))
        return self.add("layer_norm", [source], name, gain=gain, bias=bias, epsilon=epsilon)

    def first_token(self, states: Ref, name: str = "first_token") -> Ref:
        """As a vector."""
        if self.shape_of(states)[0] > 1:
            states = self.add("slice", [states], f"{name}.slice", stop=1, axis=0)
        return self.add("flatten", [states], name)

    def encoder(self, states: Ref, encoder: Encoder, offset: Array | None = None, first_only: bool = False) -> Ref:
        """`offset` is added to every block's logits. With `first_only`, the last block gives one token's state."""
        for number in range(encoder.depth):
            states = self._block(states, encoder, number, offset, first_only and number == encoder.depth - 1)
        return states

    def _block(self, states: Ref, encoder: Encoder, number: int, offset: Array | None, first_only: bool) -> Ref:
        keys, within, name = encoder.keys, encoder.keys.block.format(number), f"block{number}"

        def norm(source: Ref, key: str, norm_name: str, is_before: bool) -> Ref:
            is_here = is_before == encoder.norm_first
            return self.layer_norm(source, f"{within}.{key}", encoder.epsilon, norm_name) if is_here else source

        def joined(trunk: Ref, branch: Ref, scale: str | None, sum_name: str) -> Ref:
            if scale:
                factor = self.weights.array(f"{within}.{scale}", encoder.width)
                branch = self.add("rescale", [branch], f"{self.nodes[branch].name}_scale", factor=factor)
            return self.add("add", [trunk, branch], sum_name)

        sources = [norm(states, keys.attention_norm, f"{name}.attention_norm", True)]
        if first_only:
            asking = self.add("slice", sources, f"{name}.first_token", stop=1, axis=0)
            if encoder.norm_first:
                states = self.add("slice", [states], f"{name}.first_state", stop=1, axis=0)
            sources, states = [asking, *sources], states if encoder.norm_first else asking
            offset = None if offset is None else offset[:, :1]
        mixed = self._attention(sources, encoder, within, offset, f"{name}.attention")
        states = joined(states, mixed, keys.attention_scale, f"{name}.attention_sum")
        states = norm(states, keys.attention_norm, f"{name}.attention_norm", False)
        inner = norm(states, keys.output_norm, f"{name}.norm", True)
        inner = self.dense(inner, f"{within}.{keys.expand}", encoder.inner_width, f"{name}.expand", encoder.activation)
        inner = self.dense(inner, f"{within}.{keys.contract}", encoder.width, f"{name}.contract")
        states = joined(states, inner, keys.output_scale, name if encoder.norm_first else f"{name}.sum")
        return norm(states, keys.output_norm, name, False)

    def _attention(self, sources: list[Ref], encoder: Encoder, within: str, offset: Array | None, name: str) -> Ref:
        arrays = {}
        for role in ("query", "key", "value", "output"):
            key = f"{within}.{getattr(encoder.keys, role)}"
            arrays[role] = self.weights.array(f"{key}.weight", encoder.width, encoder.width)
            if encoder.biased_projections or role == "output":
                arrays[f"{role}_bias"] = self.weights.array(f"{key}.bias", encoder.width)
        given = ["context"] if len(sources) > 1 else None
        return self.add(
            "attention", sources, name, heads=encoder.heads, layout="out-in", offset=offset, given=given, **arrays
        )
