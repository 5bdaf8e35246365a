"""Keras's attention layers, as products and a softmax."""

import math
from functools import partial

import numpy as np

from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layers.attention import BARRED
from nexplain_cli.readers.models.keras.call import Call, Value
from nexplain_cli.readers.models.keras.layers import masking
from nexplain_cli.readers.models.keras.refusals import unsupported

PROJECTIONS = ("query", "key", "value", "output")
MASK_SHAPES = {"query": (1, -1, 1), "key": (1, 1, -1), "value": (1, 1, -1)}


def multi_head(call: Call) -> list[Value]:
    """Returns the output, and the attention weights if they are asked for. Queries may be grouped."""
    given = dict(zip(("query", "value", "key"), call.values, strict=False))
    given.setdefault("key", given["value"])
    is_over_steps = call.integers("attention_axes", 1) in ([1], [-2])
    if not is_over_steps or any(len(call.dims(value)) != 2 for value in given.values()):
        raise unsupported("attention over anything but one axis of steps")
    has_bias = call.config.get("use_bias", True)
    present = {f"{role}{end}": not end or has_bias for role in PROJECTIONS for end in ("", "_bias")}
    found = call.weights([f"{role}_dense" for role in PROJECTIONS], **present)
    # Keras gives the heads an axis of their own, which the engine's matrices do not have.
    arrays = {role: array.ravel() if "bias" in role else array.reshape(len(array), -1) for role, array in found.items()}
    arrays["output"] = found["output"].reshape(-1, math.prod(outputs := found["output"].shape[2:]))

    masks = {role: call.mask(given[role], f"{role}_mask") for role in MASK_SHAPES}
    allowed = [call.reshaped(mask, MASK_SHAPES[role], "mask") for role, mask in masks.items() if mask is not None]
    if (explicit := call.keywords.get("attention_mask")) is not None:
        allowed.append(_explicit(call, explicit))
    steps, keys = (call.dims(given[role])[0] for role in ("query", "key"))
    inputs = {"context": given["value"].ref, "keys": given["key"].ref}
    if (pair_mask := _pair_mask(call, allowed, (1, steps, keys))) is not None:
        inputs["pair_mask"] = pair_mask
    # Where nothing may be attended to, the fused kernel takes the mean, as older versions do. The other path gives 0.
    returns_weights = call.keywords.get("return_attention_scores")
    is_fused = not (call.config.get("dropout") or returns_weights)
    attend = partial(
        call.add,
        "attention",
        [given["query"].ref, *inputs.values()],
        given=list(inputs),
        heads=found["query"].shape[1],
        key_value_heads=found["key"].shape[1],
        zero_when_masked=not is_fused and call.shop.version >= (3, 10),
        **call.parameters("attention", "", arrays),
    )
    weights = [Value(attend("weights", returns="weights"))] if returns_weights else []
    result = call.reshaped(attend("output" * (len(outputs) > 1)), (steps, *outputs), "")
    if call.shop.version >= (3, 8) and call.entry.kind == "MultiHeadAttention":
        for each in given.values():  # as Keras does, so that their later readers see no mask
            each.mask = None
    return [Value(result, masks["query"]), *weights]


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


def _pair_mask(call: Call, masks: list[int], shape: Shape) -> int | None:
    """Returns the pairs of a query and a key that all the masks allow, and any causal one; None if there are none."""
    if call.keywords.get("use_causal_mask") or call.config.get("causal"):
        masks = [*masks, call.constant(np.tri(shape[-2], shape[-1]), len(shape))]
    return masking.joined(call, masks, "and") if masks else None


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
    if (mask := _pair_mask(call, allowed, call.graph.shape_of(scores))) is not None:
        scores = masking.kept(call, mask, scores, "masked", -BARRED)
    weights = call.activate("softmax", scores, "weights")
    if mask is not None and call.shop.version >= (3, 15):
        weights = masking.kept(call, mask, weights, "kept")
    result = call.add("matmul", [weights, value.ref], "" if query_mask is None else "mixed")
    if query_mask is not None:
        result = masking.kept(call, masking.spread(call, query_mask), result)
    return [Value(result, query_mask), Value(weights)]
