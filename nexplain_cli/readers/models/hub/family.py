"""What a family of transformers declares, its kind of positions included, and how a config.json changes that."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.media.text import Role
from nexplain_cli.readers.models.hub.config import UNSUPPORTED, Config

LAYER_TYPES = FULL, SLIDING = "full_attention", "sliding_attention"
# MPNet has a bias for each bucket of distances. These are the least in each, one way: 0 to 8, then 8 · √2ⁿ, rounded up.
BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)
RELATIVE_BUCKETS = 2 * len(BUCKET_STARTS)
LENGTH_STEP = 256
# From transformers' names to the engine's.
ACTIVATIONS: Mapping[str, str] = {
    **{name: name for name in ("gelu", "quick_gelu", "relu", "relu6", "silu", "mish", "tanh", "sigmoid")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    "gelu_python": "gelu",
    "swish": "silu",
    "hardswish": "hard_swish",
    "linear": "identity",
}


class Rotary(NamedTuple):
    theta: float
    factor: float = 1.0  # by which the turning is slowed
    # Llama 3 slows in full only the pairs that made fewer turns than the first over its trained length.
    turns: tuple[float, float] | None = None
    trained_length: int = 0

    def frequencies(self, head_width: int) -> Array:
        """Returns the angle by which each pair of a head's values turns from one token to the next."""
        plain = self.theta ** -(np.arange(0, head_width, 2) / head_width)
        kept = np.interp(plain * self.trained_length / (2 * math.pi), self.turns, (0, 1)) if self.turns else 0
        return (plain * (kept + (1 - kept) / self.factor)).astype(np.float32)


class Disentangled(NamedTuple):
    """DeBERTa's attention, where queries and keys also meet a vector for their distance."""

    terms: frozenset[str]  # c2p is a query with the distance's key, and p2c a key with the distance's query
    span: int  # rows of the table each way, or 0 without one
    farthest: int | None  # where the rows are buckets, the distance at which they end
    is_normed: bool
    is_shared: bool  # the tokens' own projections serve the distances too

    def rows(self, ahead: Array) -> Array:
        """Returns the table's row for keys that are so far ahead of their query."""
        distances, exact = abs(ahead), self.span // 2
        if self.farthest:
            # Single precision decides at the edge of a bucket, as it does in transformers.
            logs = np.log(np.append(distances.clip(exact), self.farthest - 1).astype(np.float32) / exact)
            distances = np.where(distances > exact, np.ceil(logs[:-1] / logs[-1] * (exact - 1)) + exact, distances)
        return (self.span - np.sign(ahead) * distances).clip(0, 2 * self.span - 1).astype(np.intp)


class Reach(NamedTuple):
    """Says how attention knows where tokens are: by rotary or relative positions, and its local blocks' window."""

    rotary: Rotary | None = None
    window: int | None = None  # a local block attends only to tokens that are less far away
    local_blocks: frozenset[int] = frozenset()
    local_rotary: Rotary | None = None
    disentangled: Disentangled | None = None

    def of_block(self, number: int) -> tuple[Rotary | None, int | None]:
        """Returns the block's rotary positions and window."""
        return (self.local_rotary or self.rotary, self.window) if number in self.local_blocks else (self.rotary, None)


def llama_reach(config: Config, depth: int) -> Reach:
    config.require(partial_rotary_factor=1, original_max_position_embeddings=None)
    newer, older = config.within("rope_parameters"), config.within("rope_scaling")
    return Reach(_rotary(older if older.values else newer, config.positive("rope_theta", 1e4)))


def mistral_reach(config: Config, depth: int) -> Reach:
    config.require(layer_types=None)  # transformers would take it for another family
    return llama_reach(config, depth)._replace(window=_window(config), local_blocks=frozenset(_numbers(depth)))


def qwen_reach(config: Config, depth: int) -> Reach:
    window, first = _window(config), config.get("max_window_layers", 28)
    if not config.get("use_sliding_window", False):
        window, first = None, depth
    local_blocks = _local_blocks(config, depth, [number for number in _numbers(depth) if number >= first])
    if local_blocks and config.raw("layer_types") and not window:
        raise config.error("layer_types", "no sliding window is in use")
    return llama_reach(config, depth)._replace(window=window, local_blocks=local_blocks)


def modernbert_reach(config: Config, depth: int) -> Reach:
    config.require(rope_scaling=None, sliding_window=None)
    ropes, period = config.within("rope_parameters"), config.count("global_attn_every_n_layers", 3)
    rotary = _rotary(ropes.within(FULL), config.positive("global_rope_theta", 1.6e5))
    local_theta = rotary.theta if config.is_null("local_rope_theta") else config.positive("local_rope_theta", 1e4)
    local_rotary = _rotary(ropes.within(SLIDING), local_theta)
    ropes.refuse_unread()
    local_blocks = _local_blocks(config, depth, [number for number in _numbers(depth) if number % period])
    return Reach(rotary, config.count("local_attention", 128) // 2 + 1, local_blocks, local_rotary)


def deberta_reach(config: Config, depth: int) -> Reach:
    def words(key: str) -> frozenset[str]:
        given = config.raw(key) or []
        return frozenset(map(str, given) if isinstance(given, list) else map(str.strip, str(given).lower().split("|")))

    buckets, farthest = max(0, config.get("position_buckets", 0)), config.get("max_relative_positions", 0)
    farthest = farthest if farthest > 0 else config.count("max_position_embeddings", 512)
    if buckets and not 0 < buckets // 2 < farthest - 1:
        raise config.error("position_buckets", f"expected 2 to {2 * farthest - 3}")
    span = (buckets or farthest) * config.get("relative_attention", False)
    settings = "layer_norm" in words("norm_rel_ebd"), config.get("share_att_key", False)
    terms = words("pos_att_type") & {"c2p", "p2c"}
    return Reach(disentangled=Disentangled(terms, span, farthest if buckets else None, *settings))


def _numbers(depth: int) -> range:
    return range(min(depth, limits.LAYER_COUNT))


def _window(config: Config) -> int | None:
    return None if config.is_null("sliding_window") else config.count("sliding_window", 4096)


def _local_blocks(config: Config, depth: int, usual: list[int]) -> frozenset[int]:
    if not (types := config.get("layer_types", list[Any]())):
        return frozenset(usual)
    if len(types) != depth or any(each not in LAYER_TYPES for each in types):
        raise config.error("layer_types", f"expected {FULL} or {SLIDING} for each of its {depth} layers")
    return frozenset(number for number, each in enumerate(types) if each == SLIDING)


def _rotary(rope: Config, theta: float) -> Rotary:
    key = "type" if rope.raw("type") and not rope.raw("rope_type") else "rope_type"
    kind = rope.choice(key, "default", {name: name for name in ("default", "linear", "llama3")})
    rotary = Rotary(rope.positive("rope_theta", theta), 1.0 if kind == "default" else rope.positive("factor", 0.0))
    if kind == "llama3":
        turns = rope.positive("low_freq_factor", 0.0), rope.positive("high_freq_factor", 0.0)
        if turns[0] > turns[1]:
            raise rope.error("high_freq_factor", "expected at least 'low_freq_factor'")
        rotary = rotary._replace(turns=turns, trained_length=rope.count("original_max_position_embeddings", 0))
    rope.require(partial_rotary_factor=1)
    rope.refuse_unread()
    return rotary


class BlockKeys(NamedTuple):
    """Says where a family keeps a block's modules, within `block`. Roles that share a key are stored side by side."""

    block: str = "encoder.layer.{}"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: str = "intermediate.dense"
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"
    attention_scale: str | None = None  # arrays that scale each branch before it is added
    output_scale: str | None = None
    gate: str | None = None  # whose activation multiplies what `expand` gives
    query_norm: str | None = None
    key_norm: str | None = None


class OuterKeys(NamedTuple):
    """Says where a family of text keeps the modules before and after its blocks."""

    words: str = "embeddings.word_embeddings"
    positions: str | None = "embeddings.position_embeddings"
    segments: str = "embeddings.token_type_embeddings"
    first_norm: str | None = "embeddings.LayerNorm"
    projection: str | None = None  # from embeddings of another width
    last_norm: str | None = None
    head: str | None = None  # a dense layer and a norm, which every head reads through
    spare: tuple[str, ...] = ()  # modules that no output depends on


class PatchKeys(NamedTuple):
    """Says where a family of images keeps the arrays that make its tokens."""

    kernels: str = "embeddings.patch_embeddings.projection.weight"
    bias: str | None = "embeddings.patch_embeddings.projection.bias"
    class_token: str = "embeddings.cls_token"
    positions: str = "embeddings.position_embeddings"
    are_batched: bool = True  # whether the last two have the three axes of a batch of states


@dataclass(frozen=True)
class Family:
    """The settings from which a transformer is built. A row gives the defaults of its class in transformers."""

    prefix: str  # of the backbone's arrays, in a model with a head
    reads: str  # the keys of config.json that change these settings; a later one overrules an earlier
    requires: Mapping[str, Any] = field(default_factory=dict)  # keys that are supported at one value only
    ignores: str = ""  # keys of its own that change no output
    keys: BlockKeys = field(default_factory=BlockKeys)
    outer_keys: OuterKeys = field(default_factory=OuterKeys)
    layout: str = "out-in"  # of the blocks' matrices
    depth: int = 12
    width: int = 768
    heads: int = 12
    key_value_heads: int = 0  # 0 is one for each head
    head_width: int = 0  # 0 is an equal share of the width
    inner_width: int = 3072
    inner_ratio: float | None = None  # to the width, where `inner_width` is 0
    activation: str = "gelu"
    epsilon: float = 1e-12
    norm_first: bool = False
    skips_first_norm: bool = False  # the embeddings' norm serves the first block too
    norm: str = "layer_norm"
    biases: frozenset[str] = frozenset({"qkv", "output", "mlp", "norm", "classifier"})
    causal: bool = False
    reach: Reach = field(default_factory=Reach)
    read_reach: Callable[[Config, int], Reach] | None = None
    relative_bias: str | None = None  # the array that adds to attention's logits by how far apart two tokens are
    pooling: str = "cls"  # what a classifier of text reads: the first token, the last, or the mean
    pooler: str = "pooler.dense"  # or empty for none
    pooler_activation: str = "tanh"
    classifier: str = "classifier"
    # These are for text.
    vocabulary: int = 30522
    positions: int = 512
    segments: int = 0
    embedding_width: int = 0  # 0 is the width
    pad_id: int | None = None  # where positions count on from it
    skipped_id: int = -1  # the padding, if any, which a classifier of the last token looks past
    tied: bool = False  # whether the word embeddings are the unembedding too
    # These are for images.
    patch: int | None = None
    patch_keys: PatchKeys = field(default_factory=PatchKeys)
    image_size: tuple[int, int] = (224, 224)
    takes_any_size: bool = False  # by interpolating its positions
    classifies_mean: bool = False  # the classifier reads the mean of the patches beside the class token

    def configured(self, config: Config) -> "Family":
        """Returns the settings of one model of this family."""
        config.require(is_causal=self.causal, **self.requires)
        config.asked.update(self.ignores.split())
        family = self
        for key in self.reads.split():
            setting, read = SETTINGS[key]
            family = replace(family, **{setting: read(config, key, getattr(family, setting))})
        if family.embedding_width not in (0, family.width) and not family.outer_keys.projection:
            raise config.error("embedding_size", UNSUPPORTED)
        return replace(
            family,
            embedding_width=family.embedding_width or family.width,
            skipped_id=config.get("pad_token_id", -1) if family.pooling == "last" else -1,
            key_value_heads=family.key_value_heads or family.heads,
            head_width=family.head_width or family.width // family.heads,
            inner_width=family.inner_width or int(family.width * (family.inner_ratio or 0)),
            reach=family.read_reach(config, family.depth) if family.read_reach else family.reach,
        )

    @property
    def takes_positions(self) -> bool:
        """Tells whether positions are an input. A decoder's are, so that it can carry on from cached tokens."""
        return self.outer_keys.positions is not None and (self.causal or self.pad_id is not None)

    @property
    def most_tokens(self) -> int:
        """Returns how many tokens it has positions for, or fewer where a pass of so many would break the limits."""
        widest = max(self.width, self.heads * self.head_width)

        def is_too_long(length: int) -> bool:
            # A pass holds each block's two sums, then one branch, in which attention has three values for each pair.
            per_token = 2 * self.depth * self.width + 16 * widest + 4 * self.inner_width + 3 * self.heads * length
            layer = length * max(widest, self.inner_width)
            return 4 * length * per_token > limits.MEMORY_BYTES or layer > limits.LAYER_WIDTH

        positions = self.positions - (0 if self.pad_id is None else self.pad_id + 1)
        longer = range(2 * LENGTH_STEP, positions + LENGTH_STEP, LENGTH_STEP)[: limits.LAYER_WIDTH]
        return min(positions, LENGTH_STEP * (1 + bisect_left(longer, True, key=is_too_long)))

    @property
    def roles(self) -> tuple[Role, ...]:
        """Returns what each input of a model of text is."""
        is_taken: dict[Role, bool] = {"ids": True, "segments": self.segments > 1, "positions": self.takes_positions}
        return tuple(role for role in is_taken if is_taken[role])


def _size(config: Config, key: str, default: int) -> int:
    """Returns 0, for a size that follows from the others, if the key is null."""
    return config.count(key, 1) if config.raw(key) is not None else 0 if config.is_null(key) else default


def _biased(modules: str, config: Config, key: str, biases: frozenset[str]) -> frozenset[str]:
    named = frozenset(modules.split())
    return biases | named if config.get(key, named <= biases) else biases - named


def _with_positions(config: Config, key: str, keys: OuterKeys) -> OuterKeys:
    """Older files of DeBERTa hold a table of positions even where it is not added."""
    return keys if config.get(key, True) else keys._replace(positions=None, spare=(*keys.spare, str(keys.positions)))


def _square(config: Config, key: str, default: int) -> int:
    height, width = config.sides(key, (default, default))
    if height != width:
        raise config.error(key, "only square patches are supported")
    return height


_activation = partial(Config.choice, known=ACTIVATIONS)
# For each key of config.json: the setting that it gives, and how it is read.
SETTINGS: dict[str, tuple[str, Callable[[Config, str, Any], Any]]] = {
    **dict.fromkeys(("num_hidden_layers", "n_layers", "n_layer"), ("depth", Config.count)),
    **dict.fromkeys(("hidden_size", "dim", "n_embd"), ("width", Config.count)),
    **dict.fromkeys(("num_attention_heads", "n_heads", "n_head"), ("heads", Config.count)),
    **dict.fromkeys(("intermediate_size", "hidden_dim"), ("inner_width", Config.count)),
    **dict.fromkeys(
        ("hidden_act", "activation", "activation_function", "hidden_activation"), ("activation", _activation)
    ),
    **dict.fromkeys(("pooler_hidden_act", "classifier_activation"), ("pooler_activation", _activation)),
    "mlp_ratio": ("inner_ratio", Config.get),
    "n_inner": ("inner_width", _size),
    "num_key_value_heads": ("key_value_heads", _size),
    **dict.fromkeys(("head_dim", "attention_head_size"), ("head_width", _size)),
    "embedding_size": ("embedding_width", _size),
    **dict.fromkeys(("layer_norm_eps", "layer_norm_epsilon", "rms_norm_eps", "norm_eps"), ("epsilon", Config.get)),
    "qkv_bias": ("biases", partial(_biased, "qkv")),
    "attention_bias": ("biases", partial(_biased, "qkv output")),
    "mlp_bias": ("biases", partial(_biased, "mlp")),
    "norm_bias": ("biases", partial(_biased, "norm")),
    "classifier_bias": ("biases", partial(_biased, "head")),
    "classifier_pooling": ("pooling", partial(Config.choice, known={"cls": "cls", "mean": "mean"})),
    "position_biased_input": ("outer_keys", _with_positions),
    "tie_word_embeddings": ("tied", Config.get),
    "vocab_size": ("vocabulary", Config.count),
    **dict.fromkeys(("max_position_embeddings", "n_positions"), ("positions", Config.count)),
    "type_vocab_size": ("segments", partial(Config.count, least=0)),
    "pad_token_id": ("pad_id", Config.get),
    "patch_size": ("patch", _square),
    "image_size": ("image_size", Config.sides),
}
