"""Multi-head attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_broadcasts
from nexplain_cli.engine.layers.arithmetic import add, matmul, multiply, rescale, where
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef, checked_roles
from nexplain_cli.engine.layers.dense import Dense, dense
from nexplain_cli.engine.layers.discrete import constant
from nexplain_cli.engine.layers.rearrange import permute, repeat, reshape
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, choose, located

BARRED = 1e9  # taken from a logit, it leaves a weight of exactly 0


@dataclass(frozen=True, eq=False)
class Attention(Composite):
    projections: tuple[Dense, ...]  # of the queries, the keys, the values and the output
    heads: int
    key_value_heads: int
    scale: float
    causal: bool
    offset: Array | None
    zero_when_masked: bool
    returns: str

    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        def by_head(projection: Dense, source: ShapedRef, heads: int, order: Sequence[int]) -> ShapedRef:
            split = parts.add(reshape, parts.reuse(projection, source), shape=(source.shape[0], heads, -1))
            shared = split if heads == self.heads else parts.add(repeat, split, times=(1, self.heads // heads, 1))
            return parts.add(permute, shared, order=order)

        context, dtype = others.get("context", first), self.projections[0].matrix.dtype
        queries = by_head(self.projections[0], first, self.heads, (1, 0, 2))
        queries = parts.add(rescale, queries, factor=np.array(self.scale, dtype))
        keys = by_head(self.projections[1], others.get("keys", context), self.key_value_heads, (1, 2, 0))
        weights = self._weights(parts, parts.add(matmul, queries, keys), others.get("mask"), others.get("pair_mask"))
        if self.returns == "weights":
            return weights
        values = by_head(self.projections[2], context, self.key_value_heads, (1, 0, 2))
        if "mask" in others:
            # A query with no key left spreads over masked ones, which later steps are barred beyond, and gets zeros.
            values = parts.add(multiply, values, parts.add(reshape, others["mask"], shape=(1, -1, 1)))
        mixed = parts.add(permute, parts.add(matmul, weights, values), order=(1, 0, 2))
        return parts.reuse(self.projections[3], parts.add(reshape, mixed, shape=(first.shape[0], -1)))

    def _weights(
        self, parts: PartBuilder, logits: ShapedRef, mask: ShapedRef | None, pair_mask: ShapedRef | None
    ) -> ShapedRef:
        """Returns the attention weights, of shape (heads, queries, keys)."""
        dtype = self.projections[0].matrix.dtype

        def filled(value: ShapedRef, number: float) -> ShapedRef:
            if pair_mask is None:
                return value
            return parts.add(where, pair_mask, value, parts.add(constant, values=np.full((1, 1, 1), number, dtype)))

        offset = -2 * BARRED * (1 - np.tri(*logits.shape[1:], dtype=dtype)) if self.causal else None
        if self.offset is not None:
            offset = self.offset if offset is None else self.offset + offset
        if offset is not None:
            logits = parts.add(rescale, logits, offset=offset)
        if mask is not None:
            barred = parts.add(rescale, mask, factor=np.array(BARRED, dtype), offset=np.array(-BARRED, dtype))
            logits = parts.add(add, logits, parts.add(reshape, barred, shape=(1, 1, -1)))
        weights = parts.activate("softmax", filled(logits, -BARRED))
        return filled(weights, 0) if self.zero_when_masked else weights


def attention(
    input_shape: Shape,
    *other_shapes: Shape,
    heads: int,
    query: Parameter,
    key: Parameter,
    value: Parameter,
    output: Parameter,
    query_bias: Parameter | None = None,
    key_bias: Parameter | None = None,
    value_bias: Parameter | None = None,
    output_bias: Parameter | None = None,
    layout: str = "in-out",
    causal: bool = False,
    scale: float | None = None,
    offset: Array | None = None,
    key_value_heads: int | None = None,
    zero_when_masked: bool = False,
    returns: str = "output",
    given: Sequence[str] = (),
) -> Attention:
    """Keys and values come from the `context`, if one is given, and the keys may have an input of their own.

    A `mask` has a flag for each key, and a `pair_mask` broadcasts to (heads, queries, keys). Both are 1 where a key
    counts. A query that the pair mask leaves no key weighs all alike, or gets zeros with `zero_when_masked`.
    """
    shapes, returns = dict(zip(given, other_shapes, strict=False)), choose("'returns'", returns, ("output", "weights"))
    context = shapes.get("context", input_shape)
    if len(input_shape) != 2 or len(context) != 2:
        raise InputError(f"it receives shape {list(input_shape)}, but needs [steps, values].")
    keys, pairs = (context[0], shapes.get("keys", context)[-1]), (heads, input_shape[0], context[0])
    spread = zip_longest(shapes.get("pair_mask", pairs)[:3], pairs)
    pair_mask = tuple(1 if own == 1 else size for own, size in spread)
    wanted = {"context": context, "keys": keys, "mask": context[:1], "pair_mask": pair_mask}
    roles, shared_heads = checked_roles(given, other_shapes, wanted), key_value_heads or heads

    def project(name: str, shape: Shape, weights: Parameter, bias: Parameter | None) -> Dense:
        with located(f"'{name}'"):
            return dense(shape, weights=weights, bias=bias, layout=layout)

    projections = (
        project("query", input_shape, query, query_bias),
        project("key", keys, key, key_bias),
        project("value", context, value, value_bias),
    )
    width, key_width = projections[0].shape[1] / heads, projections[1].shape[1] / shared_heads
    if width != key_width or width % 1 or projections[2].shape[1] % shared_heads or heads % shared_heads:
        raise InputError(
            f"its queries must divide into {heads} heads, and its keys and values into {shared_heads}, with queries "
            "and keys equally wide and as many queries to each key."
        )
    last = project("output", (input_shape[0], projections[2].shape[1] * heads // shared_heads), output, output_bias)
    if offset is not None:
        check_broadcasts("offset", offset, pairs)
    parameters = (query, query_bias, key, key_bias, value, value_bias, output, output_bias)
    shape, scale = pairs if returns == "weights" else last.shape, width**-0.5 if scale is None else scale
    settings = (heads, shared_heads, scale, causal, offset, zero_when_masked, returns)
    return Attention("attention", shape, roles, parameters, (*projections, last), *settings)
