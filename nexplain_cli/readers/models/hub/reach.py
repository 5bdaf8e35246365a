"""How a family's attention knows where tokens are: by rotary or relative positions, and its local blocks' window."""

import math
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.hub.config import Config

LAYER_TYPES = FULL, SLIDING = "full_attention", "sliding_attention"
# MPNet has a bias for each bucket of distances. These are the least in each, one way: 0 to 8, then 8 · √2ⁿ, rounded up.
BUCKET_STARTS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91)
RELATIVE_BUCKETS = 2 * len(BUCKET_STARTS)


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
