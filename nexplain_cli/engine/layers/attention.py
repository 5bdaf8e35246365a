"""Multi-head attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.arithmetic import add, matmul, multiply, rescale
from nexplain_cli.engine.layers.composite import Composite, Parts, Value, checked_roles
from nexplain_cli.engine.layers.dense import Dense, dense
from nexplain_cli.engine.layers.rearrange import permute, reshape
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, located

BARRED = 1e9  # taken from a logit, it leaves a weight of exactly 0


@dataclass(frozen=True, eq=False)
class Attention(Composite):
    projections: tuple[Dense, ...]  # of the queries, the keys, the values and the output
    heads: int
    scale: float
    causal: bool
    offset: Array | None

    def unroll(self, parts: Parts, first: Value, **others: Value) -> Value:
        def by_head(projection: Dense, source: Value, order: Sequence[int]) -> Value:
            split = parts.add(reshape, parts.reuse(projection, source), shape=(source.shape[0], self.heads, -1))
            return parts.add(permute, split, order=order)

        context, dtype = others.get("context", first), self.projections[0].matrix.dtype
        queries = parts.add(rescale, by_head(self.projections[0], first, (1, 0, 2)), factor=np.array(self.scale, dtype))
        logits = parts.add(matmul, queries, by_head(self.projections[1], context, (1, 2, 0)))
        offset = -2 * BARRED * (1 - np.tri(*logits.shape[1:], dtype=dtype)) if self.causal else None
        if self.offset is not None:
            offset = self.offset if offset is None else self.offset + offset
        if offset is not None:
            logits = parts.add(rescale, logits, offset=offset)
        values = by_head(self.projections[2], context, (1, 0, 2))
        if "mask" in others:
            # A query with no key left spreads over masked ones, which later steps are barred beyond, and gets zeros.
            values = parts.add(multiply, values, parts.add(reshape, others["mask"], shape=(1, -1, 1)))
            barred = parts.add(rescale, others["mask"], factor=np.array(BARRED, dtype), offset=np.array(-BARRED, dtype))
            logits = parts.add(add, logits, parts.add(reshape, barred, shape=(1, 1, -1)))
        mixed = parts.add(matmul, parts.activate("softmax", logits), values)
        joined = parts.add(reshape, parts.add(permute, mixed, order=(1, 0, 2)), shape=(first.shape[0], -1))
        return parts.reuse(self.projections[3], joined)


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
    given: Sequence[str] = (),
) -> Attention:
    """Keys and values come from the `context`, if one is given. A mask is 1 where they count, and 0 elsewhere."""
    context = dict(zip(given, other_shapes, strict=False)).get("context", input_shape)
    if len(input_shape) != 2 or len(context) != 2:
        raise InputError(f"it receives shape {list(input_shape)}, but needs [steps, values].")
    roles = checked_roles(given, other_shapes, {"context": context, "mask": context[:1]})
    trained = {
        "query": (query, query_bias),
        "key": (key, key_bias),
        "value": (value, value_bias),
        "output": (output, output_bias),
    }
    projections: list[Dense] = []
    for name, (weights, bias) in trained.items():
        shape = (
            (input_shape[0], projections[2].shape[1]) if name == "output" else context if projections else input_shape
        )
        with located(f"'{name}'"):
            projections.append(dense(shape, weights=weights, bias=bias, layout=layout))
    asked, keyed, valued = (each.shape[1] for each in projections[:3])
    if asked != keyed or asked % heads or valued % heads:
        raise InputError(f"queries and keys must be equally wide, and they and the values divide into {heads} heads.")
    rescale((heads, input_shape[0], context[0]), offset=offset)  # refuses one that does not broadcast
    parameters = tuple(part for pair in trained.values() for part in pair)
    scale = (asked // heads) ** -0.5 if scale is None else scale
    return Attention(
        "attention", projections[3].shape, roles, parameters, tuple(projections), heads, scale, causal, offset
    )
