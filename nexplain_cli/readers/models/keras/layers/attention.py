"""Keras's attention layers, as products and a softmax."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.keras.call import Call, Value
from nexplain_cli.readers.models.keras.layers import masking
from nexplain_cli.readers.models.keras.refusals import unsupported

SHUT = -1e9  # the score of a masked pair
ROLES = ("query", "key", "value")
PROJECTIONS = (*ROLES, "output")


def multi_head(call: Call) -> list[Value]:
    """Also with grouped queries. Heads are the first axis of the scores."""
    given = dict(zip(("query", "value", "key"), call.values, strict=False))
    given.setdefault("key", given["value"])
    is_over_steps = call.integers("attention_axes", 1) in ([1], [-2])
    if not is_over_steps or any(len(call.dims(value)) != 2 for value in given.values()):
        raise unsupported("attention over anything but one axis of steps")
    has_bias = call.config.get("use_bias", True)
    present = {f"{role}{end}": not end or has_bias for role in PROJECTIONS for end in ("", "_bias")}
    found = call.weights([f"{role}_dense" for role in PROJECTIONS], **present)
    _, heads, width = found["query"].shape
    query, key, value = (_in_heads(call, given[role].ref, found, role, heads) for role in ROLES)
    scores = call.add("matmul", [query, key], "products")
    scores = call.add("rescale", [scores], "scores", factor=np.full(1, width**-0.5))

    masks = {role: call.mask(given[role], f"{role}_mask") for role in ROLES}
    shapes = {"query": (1, -1, 1), "key": (1, 1, -1), "value": (1, 1, -1)}
    allowed = [call.reshaped(mask, shapes[role], "mask") for role, mask in masks.items() if mask is not None]
    if (explicit := call.keywords.get("attention_mask")) is not None:
        allowed.append(_explicit(call, explicit))
    # Where nothing may be attended to, the fused kernel takes the mean, as older versions do. The other path gives 0.
    is_fused = not (call.config.get("dropout") or call.keywords.get("return_attention_scores"))
    weights = _weights(call, scores, allowed, zeroes=not is_fused and call.shop.version >= (3, 10))

    mixed = call.add("permute", [call.add("matmul", [weights, value], "mixed")], "steps", order=[1, 0, 2])
    steps, kernel = call.graph.shape_of(mixed)[0], found["output"]
    outputs = kernel.shape[2:]
    result = _dense(
        call, call.reshaped(mixed, (steps, -1), "joined"), found, "output", 2, "output" * (len(outputs) > 1)
    )
    if call.shop.version >= (3, 8) and call.entry.kind == "MultiHeadAttention":
        for each in given.values():  # as Keras does, so that their later readers see no mask
            each.mask = None
    return [Value(call.reshaped(result, (steps, *outputs), ""), masks["query"]), Value(weights)]


def _dense(call: Call, source: int, found: dict[str, Array], role: str, input_axes: int, part: str) -> int:
    kernel, bias = found[role], found.get(f"{role}_bias")
    matrix = kernel.reshape(math.prod(kernel.shape[:input_axes]), -1)
    return call.add("dense", [source], part, weights=matrix, bias=None if bias is None else bias.ravel())


def _in_heads(call: Call, source: int, found: dict[str, Array], role: str, heads: int) -> int:
    own, width = found[role].shape[1:]
    split = call.reshaped(_dense(call, source, found, role, 1, role), (-1, own, width), f"{role}_split")
    if own != heads:
        split = call.add("repeat", [split], f"{role}_shared", times=[1, heads // own, 1])
    return call.add("permute", [split], f"{role}_heads", order=[1, 2, 0] if role == "key" else [1, 0, 2])


def _explicit(call: Call, mask: object) -> int:
    """Keras adds the axes that a mask lacks before its last two, which may include the batch."""
    if not isinstance(mask, Value):
        array = np.asarray(mask, np.float64)
        if array.ndim > 2 and len(array) > 1:
            raise unsupported("a constant attention mask for each row of a batch")
        return call.constant(array[0] if array.ndim > 2 else array, 3)
    if len(dims := call.dims(mask)) < 2:
        raise unsupported("an attention mask without an axis for the queries")
    return call.reshaped(mask.ref, (1, *dims)[-3:], "mask")


def _weights(call: Call, scores: int, allowed: list[int], zeroes: bool) -> int:
    shape = call.graph.shape_of(scores)
    if call.keywords.get("use_causal_mask") or call.config.get("causal"):
        allowed = [*allowed, call.constant(np.tri(shape[-2], shape[-1]), len(shape))]
    if not allowed:
        return call.activate("softmax", scores, "weights")
    mask = masking.joined(call, allowed, "and")
    weights = call.activate("softmax", masking.kept(call, mask, scores, "masked", SHUT), "weights")
    return masking.kept(call, mask, weights, "kept") if zeroes else weights


def _dot_scores(call: Call, query: int, key: int) -> int:
    scores = call.add("matmul", [query, call.add("permute", [key], "key", order=[1, 0])], "products")
    if not call.config.get("use_scale"):
        return scores
    return call.add("rescale", [scores], "scores", factor=call.weights(scale=True)["scale"].reshape(1))


def _additive_scores(call: Call, query: int, key: int) -> int:
    width = call.graph.shape_of(key)[-1]
    sides = [call.reshaped(query, (-1, 1, width), "query"), call.reshaped(key, (1, -1, width), "key")]
    pairs = call.activate("tanh", call.add("add", sides, "pairs"), "bent")
    if call.config.get("use_scale"):
        pairs = call.add("rescale", [pairs], "scaled", factor=call.weights(scale=True)["scale"])
    return call.add("sum", [pairs], "scores")


def single_head(call: Call) -> list[Value]:
    """Luong's attention, and Bahdanau's additive one."""
    query, value, *rest = call.values
    if call.config.get("score_mode", "dot") != "dot" or len(call.dims(query)) != 2:
        raise unsupported("Attention with scores that are not dot products of steps")
    scoring = _additive_scores if call.entry.kind == "AdditiveAttention" else _dot_scores
    scores = scoring(call, query.ref, (rest[0] if rest else value).ref)
    passed = zip(call.keywords.get("mask") or (None, None), (query, value), strict=False)
    query_mask, value_mask = (own.mask if mask is None else mask.ref for mask, own in passed)
    allowed = [] if value_mask is None else [call.reshaped(value_mask, (1, -1), "mask")]
    weights = _weights(call, scores, allowed, zeroes=call.shop.version >= (3, 15))
    result = call.add("matmul", [weights, value.ref], "" if query_mask is None else "mixed")
    if query_mask is not None:
        result = masking.kept(call, masking.spread(call, query_mask), result)
    return [Value(result, query_mask), Value(weights)]
