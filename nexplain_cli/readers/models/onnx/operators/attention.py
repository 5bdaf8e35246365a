"""Softmax, attention, and the queries whose keys are all masked.

Infinity is a finite number in the engine, so such queries are found from the masks themselves.
"""

import math

import numpy as np

from nexplain_cli.readers.models.onnx.batch_axis import HUGE, locate_axes
from nexplain_cli.readers.models.onnx.node import OnnxNode, unsupported
from nexplain_cli.readers.models.onnx.values import Constant, OnnxValue, SymbolicTensor, kind_of

MOVES = ("Reshape", "Expand", "Unsqueeze", "Squeeze", "Transpose", "Slice", "Tile")
LOWEST = float(np.finfo(np.float32).min)
MASK_DEPTH = 10  # the most nodes between a mask's making and its use


def attention(node: OnnxNode) -> OnnxValue:
    keys = ("q_num_heads", "kv_num_heads", "kv_num_heads")
    query, key, value = (_by_head(node, index, key) for index, key in enumerate(keys))
    (_, heads, queries, width), (_, shared, length, _) = (node.on(each).shapes(0)[0] for each in (query, key))
    if heads != shared:
        groups = np.arange(shared).repeat(heads // shared)
        key, value = (node.run("Gather", each, groups, axis=1) for each in (key, value))
    scores = node.run("MatMul", query, node.run("Transpose", key, perm=[0, 1, 3, 2]))
    scores = node.run("Mul", scores, node.real("scale", 0.0) or width**-0.5)
    if (cap := node.real("softcap", 0.0)) > 0:
        scores = node.run("Mul", node.run("Tanh", node.run("Div", scores, cap)), cap)
    earlier = np.tri(queries, length, length * (not node.integer("is_causal", 0)), dtype=bool)
    if not earlier.all():
        scores = node.run("Add", scores, np.where(earlier, 0, -HUGE))
    if (mask := node.input(3)) is not None:
        if node.shapes(3)[0][-1] != length:
            raise unsupported("a mask that is shorter than the keys")
        scores = node.run("Where", mask, scores, -HUGE) if kind_of(mask) == "bool" else node.run("Add", scores, mask)
    mixed = node.run("MatMul", node.run("Softmax", scores, axis=-1), value)
    if masked := mask and (node.run("Not", mask) if kind_of(mask) == "bool" else masked_logits(node, mask)):
        mixed = zero_fully_masked(node, node.run("Or", masked, ~earlier), mixed)
    if len(node.shapes(0)[0]) == 4:
        return mixed
    return node.run("Reshape", node.run("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def _by_head(node: OnnxNode, index: int, count: str) -> OnnxValue | None:
    """Returns an input as (batch, heads, positions, width)."""
    if len(node.shapes(index)[0]) == 4:
        return node.input(index)
    apart = node.run("Reshape", node.input(index), [0, 0, node.integer(count), -1])
    return node.run("Transpose", apart, perm=[0, 2, 1, 3])


def masked_logits(
    node: OnnxNode, logits: OnnxValue | None, fill: float = -math.inf, steps: int = MASK_DEPTH
) -> OnnxValue | None:
    """Returns where a mask has put `fill`, as booleans that broadcast against the logits, or None if nowhere."""
    if isinstance(logits, Constant):
        has_fill = kind_of(logits) == "float" and (logits.array.astype(float) == fill).any()
        return node.run("Equal", logits, fill) if has_fill else None
    if logits is None or not steps or (producer := node.context.producers.get(logits)) is None:
        return None
    if producer.type == "Add":
        return _either(node, *(masked_logits(node, each, fill, steps - 1) for each in producer.inputs))
    if producer.type == "Where":
        condition, *branches = producer.inputs
        chosen, other = (masked_logits(node, each, fill, steps - 1) for each in branches)
        chosen = chosen and node.run("And", condition, chosen)
        return _either(node, chosen, other and node.run("And", node.run("Not", condition), other))
    masked = masked_logits(node, producer.inputs[0], fill, steps - 1) if producer.type in (*MOVES, "Cast") else None
    if masked is None or producer.type == "Cast":
        return masked
    whole = node.run("Expand", masked, node.run("Shape", producer.inputs[0]))
    return node.run(producer.type, whole, *producer.inputs[1:], **producer.attributes)


def _either(node: OnnxNode, first: OnnxValue | None, second: OnnxValue | None) -> OnnxValue | None:
    return node.run("Or", first, second) if first and second else first or second


def zero_fully_masked(node: OnnxNode, masked: OnnxValue | None, values: OnnxValue) -> OnnxValue:
    """Returns the values with zeros for each query that has no key. `masked` has the keys on its last axis."""
    if masked is None:
        return values
    has_key = node.run("ReduceMax", node.run("Not", masked), [-1])
    return values if isinstance(has_key, Constant) and has_key.array.all() else node.run("Where", has_key, values, 0.0)


def softmax(node: OnnxNode) -> OnnxValue:
    """Translates both softmaxes. The attention weights of a query with no key are zeros, as in PyTorch."""
    weights = _softmax(node)
    is_attention = node.type == "Softmax" and weights.rank == 4 and node.integer("axis", -1) in (-1, 3)
    return zero_fully_masked(node, masked_logits(node, node.input(0)), weights) if is_attention else weights


def _softmax(node: OnnxNode) -> SymbolicTensor:
    name, rank = "softmax" if node.type == "Softmax" else "log_softmax", node.operand().rank
    flattens = node.context.opset < 13  # then it covered every axis from `axis` on
    first = node.axis(rank, 1 if flattens else -1)
    tensor, (axis, *_) = locate_axes(node.operand(), range(first, rank if flattens else first + 1))
    last = len(tensor.shape) - 1
    if flattens or math.prod(tensor.shape[axis + 1 :]) == 1:
        merged = node.reshape(tensor, (*tensor.shape[:axis], math.prod(tensor.shape[axis:])))
        return node.reshape(node.activate(name, merged), tensor.shape)
    order = [*range(axis), last, *range(axis + 1, last), axis]
    return node.add("permute", [node.activate(name, node.add("permute", [tensor], order=order))], order=order)
