"""Multi-head attention."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_broadcasts
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.arithmetic import add, matmul, multiply, rescale, where
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef, checked_roles
from nexplain_cli.engine.layers.dense import Dense, dense
from nexplain_cli.engine.layers.discrete import constant
from nexplain_cli.engine.layers.normalisation import Norm, rms_norm
from nexplain_cli.engine.layers.rearrange import permute, repeat, reshape, slice_
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, choose, located

BARRED = 1e9  # taken from a logit, it leaves a weight of exactly 0


class Rotation(Affine):
    """Rotary positions: value i of a head turns with value i + width / 2, by an angle that grows with the step."""

    cosines: Array  # (steps, 1, width)
    sines: Array  # the same, negated in the first half

    @classmethod
    def of(cls, shape: Shape, frequencies: Array, start: int = 0) -> "Rotation":
        """Returns the layer for values of (steps, heads, width), whose first step is `start`."""
        angles = np.arange(start, start + shape[0], dtype=frequencies.dtype)[:, None, None] * frequencies
        sines = np.sin(angles)
        return cls("rotation", shape, np.tile(np.cos(angles), 2), np.concatenate([-sines, sines], axis=-1))

    def linear(self, *inputs: Array) -> Array:
        return _turned(inputs[0], self.cosines, self.sines)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (_turned(gradient, self.cosines, -self.sines),)

    def term_count(self) -> int:
        return 2

    def magnitude(self, *inputs: Array) -> Array:
        return _turned(abs(inputs[0]), abs(self.cosines), abs(self.sines))


def _turned(values: Array, cosines: Array, sines: Array) -> Array:
    partners = np.roll(values, values.shape[-1] // 2, axis=-1)
    partners *= sines
    partners += values * cosines
    return partners


class Attention(Composite):
    projections: tuple[Dense, ...]  # of the queries, the keys, the values and the output
    heads: int
    key_value_heads: int
    scale: float
    causal: bool
    offset: Array | None
    zero_when_masked: bool
    returns: str
    norms: tuple[Norm | None, ...]  # of each head's queries, keys and values
    rotary: Array | None
    window: int | None
    start: int
    relative_keys: Array | None
    relative_queries: Array | None

    def projected(self, parts: PartBuilder, role: int, source: ShapedRef) -> ShapedRef:
        """Returns the queries, keys or values, for a role of 0, 1 or 2, as (steps, heads, width) and not yet turned."""
        shape = (source.shape[0], self.key_value_heads if role else self.heads, -1)
        split = parts.add(reshape, parts.reuse(self.projections[role], source), shape=shape)
        return parts.reuse(norm, split) if (norm := self.norms[role]) else split

    def barring(self, queries: int, keys: int, start: int) -> Array | None:
        """Returns what bars the keys that are ahead or too far, as a view of (queries, keys), or None if none is."""
        behind = np.arange(start + queries - 1, start - keys, -1)
        is_barred = (self.causal & (behind < 0)) | (abs(behind) >= (self.window or np.inf))
        line = (-2 * BARRED * is_barred).astype(self.projections[0].dtype)
        return np.lib.stride_tricks.sliding_window_view(line, keys)[::-1] if is_barred.any() else None

    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        def by_head(role: int, source: ShapedRef, order: Sequence[int]) -> ShapedRef:
            split = self.projected(parts, role, source)
            if self.rotary is not None and role < 2:
                split = parts.add(Rotation.of, split, frequencies=self.rotary, start=0 if role else self.start)
            if (sharers := self.heads // split.shape[1]) > 1:
                split = parts.add(repeat, split, times=(1, sharers, 1))
            return parts.add(permute, split, order=order)

        context, dtype = others.get("context", first), self.projections[0].dtype
        queries = by_head(0, first, (1, 0, 2))
        queries = parts.add(rescale, queries, factor=np.array(self.scale, dtype))
        keys = by_head(1, others.get("keys", context), (1, 2, 0))
        weights = self._weights(parts, self._logits(parts, queries, keys), others.get("mask"), others.get("pair_mask"))
        if self.returns == "weights":
            return weights
        values = by_head(2, context, (1, 0, 2))
        if "mask" in others:
            # A query with no key left spreads over masked ones, which later steps are barred beyond, and gets zeros.
            values = parts.add(multiply, values, parts.add(reshape, others["mask"], shape=(1, -1, 1)))
        mixed = parts.add(permute, parts.add(matmul, weights, values), order=(1, 0, 2))
        return parts.reuse(self.projections[3], parts.add(reshape, mixed, shape=(first.shape[0], -1)))

    def _logits(self, parts: PartBuilder, queries: ShapedRef, keys: ShapedRef) -> ShapedRef:
        terms = [parts.add(matmul, queries, keys)]
        if self.relative_keys is not None:
            terms.append(_by_distance(parts, queries, self.relative_keys))
        if self.relative_queries is not None:
            turned = parts.add(permute, keys, order=(0, 2, 1))
            by_key = _by_distance(parts, turned, self.relative_queries[::-1] * self.scale)
            terms.append(parts.add(permute, by_key, order=(0, 2, 1)))
        return parts.add(add, *terms) if terms[1:] else terms[0]

    def _weights(
        self, parts: PartBuilder, logits: ShapedRef, mask: ShapedRef | None, pair_mask: ShapedRef | None
    ) -> ShapedRef:
        """Returns the attention weights, of shape (heads, queries, keys)."""
        dtype = self.projections[0].dtype

        def filled(value: ShapedRef, number: float) -> ShapedRef:
            if pair_mask is None:
                return value
            return parts.add(where, pair_mask, value, parts.add(constant, values=np.full((1, 1, 1), number, dtype)))

        offset = self.barring(logits.shape[1], logits.shape[2], self.start)
        if self.offset is not None:
            offset = self.offset if offset is None else self.offset + offset
        if offset is not None:
            logits = parts.add(rescale, logits, offset=offset)
        if mask is not None:
            barred = parts.add(rescale, mask, factor=np.array(BARRED, dtype), offset=np.array(-BARRED, dtype))
            logits = parts.add(add, logits, parts.add(reshape, barred, shape=(1, 1, -1)))
        weights = parts.activate("softmax", filled(logits, -BARRED))
        return filled(weights, 0) if self.zero_when_masked else weights


def _by_distance(parts: PartBuilder, vectors: ShapedRef, table: Array) -> ShapedRef:
    """Returns each step's product with the table's row for its distance to each other, as (heads, steps, others).

    With a spare column, the products with all rows can be cut into lines one shorter, which shifts each by its step.
    """
    (heads, steps, width), distances = vectors.shape, len(table)
    columns = np.pad(table, ((0, 1), (0, 0))).T.reshape(heads, width, -1)
    products = parts.add(reshape, parts.add(matmul, vectors, parts.add(constant, values=columns)), shape=(heads, -1))
    lines = parts.add(reshape, parts.add(slice_, products, start=steps - 1, stop=-1), shape=(heads, steps, distances))
    return parts.add(slice_, lines, stop=distances - steps + 1)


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
    query_gain: Parameter | None = None,
    key_gain: Parameter | None = None,
    epsilon: float = 1e-6,
    rotary: Array | None = None,
    window: int | None = None,
    start: int = 0,
    relative_keys: Array | None = None,
    relative_queries: Array | None = None,
    given: Sequence[str] = (),
) -> Attention:
    """Keys and values come from the `context`, if one is given, and the keys may have an input of their own.

    A `mask` has a flag for each key, and a `pair_mask` broadcasts to (heads, queries, keys). Both are 1 where a key
    counts. A query that the pair mask leaves no key weighs all alike, or gets zeros with `zero_when_masked`.

    A gain brings an RMS norm of each head's queries or keys. `rotary` has the angle by which each pair of their values
    turns in a step. A query sees only the keys less than `window` steps away, and the first query is at step `start`.
    As in DeBERTa, each query may also meet one of the `relative_keys`, and each key one of the `relative_queries`.
    These have a row for each distance, from that of the last query and the first key on.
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
    if rotary is not None and rotary.shape != (width / 2,):
        raise InputError(f"its heads are {width:.0f} wide, and 'rotary' must have an angle for each pair of values.")
    if (window is not None and window < 1) or start < 0:
        raise InputError("its 'window' must be 1 or more, and its 'start' 0 or more.")
    for name, table in (("relative_keys", relative_keys), ("relative_queries", relative_queries)):
        if table is not None and table.shape != (fit := (sum(pairs[1:]) - 1, projections[0].shape[1])):
            raise InputError(f"its '{name}' have shape {list(table.shape)}, but {list(fit)} is expected.")
    norms = [
        rms_norm((projection.shape[0], count, int(width)), gain=gain, epsilon=epsilon) if gain else None
        for projection, count, gain in zip(
            projections, (heads, shared_heads, 0), (query_gain, key_gain, None), strict=True
        )
    ]
    parameters = (query, query_bias, key, key_bias, value, value_bias, output, output_bias, query_gain, key_gain)
    shape, scale = pairs if returns == "weights" else last.shape, width**-0.5 if scale is None else scale
    settings = (heads, shared_heads, scale, causal, offset, zero_when_masked, returns, tuple(norms))
    positions = (rotary, window, start, relative_keys, relative_queries)
    return Attention("attention", shape, roles, parameters, (*projections, last), *settings, *positions)
