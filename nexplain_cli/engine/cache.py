"""The key-value cache, with which a causal transformer's graph for one token reads a text of any length."""

from dataclasses import dataclass, field, replace

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import unrolled
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Discrete
from nexplain_cli.engine.layers.attention import Attention, Rotation
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef

QUERIES_AT_ONCE = 128


@dataclass
class KeyValueCache:
    """Holds what each attention made of the first `length` tokens. A smaller length forgets the later ones."""

    length: int = 0
    arrays: dict[Attention, Array] = field(default_factory=dict)  # each of (2, heads, room for tokens, width)

    def extended(self, attention: Attention, keys: Array, values: Array) -> Array:
        """Takes the next tokens' keys and values, each (tokens, heads, width), and returns those of all so far."""
        end, held = self.length + len(keys), self.arrays.get(attention)
        if held is None or held.shape[2] < end:
            self.arrays[attention] = np.empty((2, keys.shape[1], end + end // 4 + 64, keys.shape[2]), keys.dtype)
            if held is not None:
                self.arrays[attention][:, :, : self.length] = held[:, :, : self.length]
        known = self.arrays[attention][:, :, :end]
        known[0, :, self.length :], known[1, :, self.length :] = keys.swapaxes(0, 1), values.swapaxes(0, 1)
        return known


def with_cache(written: Graph, cache: KeyValueCache) -> Graph:
    """Returns the unrolled graph whose rows are the tokens that follow those in the cache, given that for one token.

    Only attention looks beyond its own token, so every other layer serves as it is. The caller moves the length on.
    """
    nodes = list(written.nodes)
    for ref, node in enumerate(nodes):
        if isinstance(layer := node.layer, Attention):
            assert layer.causal and not layer.given and layer.offset is None
            nodes[ref] = replace(node, layer=_CachedAttention(layer.kind, layer.shape, (), layer.trained, layer, cache))
    return unrolled(replace(written, nodes=tuple(nodes)))


class _CachedAttention(Composite):
    attention: Attention
    cache: KeyValueCache

    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        output = self.attention.projections[3]
        mixing = _Mixing("attention", (1, len(output.matrix)), self.attention, self.cache)
        mixed = parts.reuse(mixing, *(self.attention.projected(parts, role, first) for role in range(3)))
        return parts.reuse(output, mixed)


class _Mixing(Discrete):
    """Unlike any other layer, it has a state, and each row depends on those before it."""

    attention: Attention
    cache: KeyValueCache

    def forward(self, *inputs: Array) -> Array:
        (queries, keys, values), attention, start = (each[:, 0] for each in inputs), self.attention, self.cache.length
        if attention.rotary is not None:
            rotation = Rotation.of(queries.shape, attention.rotary, start)
            queries, keys = rotation.linear(queries), rotation.linear(keys)
        known, queries = self.cache.extended(attention, keys, values), queries * attention.scale
        pieces = ((queries[n : n + QUERIES_AT_ONCE], start + n) for n in range(0, len(queries), QUERIES_AT_ONCE))
        return np.concatenate([self._mixed(own, first, known[:, :, : first + len(own)]) for own, first in pieces])

    def _mixed(self, queries: Array, start: int, known: Array) -> Array:
        """Returns (tokens, 1, heads · width). The heads that share their keys and values make one product."""
        (count, heads, width), (keys, values) = queries.shape, known
        logits = queries.swapaxes(0, 1).reshape(len(keys), -1, width) @ keys.mT
        if (barred := self.attention.barring(count, keys.shape[1], start)) is not None:
            logits.reshape(heads, count, -1)[:] += barred
        logits -= logits.max(axis=-1, keepdims=True)
        weights = np.exp(logits, out=logits)
        mixed = weights @ values / weights.sum(axis=-1, keepdims=True)
        return mixed.reshape(heads, count, width).swapaxes(0, 1).reshape(count, *self.shape)
