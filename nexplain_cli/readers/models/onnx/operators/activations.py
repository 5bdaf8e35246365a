"""Activation functions, and other curves."""

import math
from collections.abc import Callable

import numpy as np

from nexplain_cli.readers.models.onnx.layouts import across, per_row, rank_of, widened
from nexplain_cli.readers.models.onnx.node import Node, full_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.masking import is_barred, zero_where_blind
from nexplain_cli.readers.models.onnx.operators.reductions import extreme
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Value

LARGEST = 3e38  # exporters write float32's largest number for "no bound"


def plain(name: str, **required: float) -> Callable[[Node], Flow]:
    """`required` are attributes that must keep these, their default values."""

    def translate(node: Node) -> Flow:
        for key, value in required.items():
            if not math.isclose(node.real(key, value), value, rel_tol=1e-6):
                raise unsupported(f"{key}={node.real(key, value):g}")
        return node.activate(name, node.operand())

    return translate


def with_alpha(name: str, default: float) -> Callable[[Node], Flow]:
    return lambda node: node.activate(f"{name}:{node.real('alpha', default)}", node.operand())


def celu(node: Node) -> Flow:
    alpha = np.array(node.real("alpha", 1.0))
    if alpha <= 0:
        raise unsupported(f"alpha={alpha:g}")
    return rescaled(node, node.activate("elu:1", rescaled(node, node.operand(), factor=1 / alpha)), factor=alpha)


def gelu(node: Node) -> Flow:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return node.activate("gelu" if exact else "gelu_tanh", node.operand())


def hard_sigmoid(node: Node) -> Flow:
    flow, slope, middle = node.operand(), node.real("alpha", 0.2), node.real("beta", 0.5)
    if middle != 0.5 or slope <= 0:
        return node.activate("clip:0:1", rescaled(node, flow, factor=np.array(slope), offset=np.array(middle)))
    return node.activate("hard_sigmoid" if math.isclose(slope, 1 / 6, rel_tol=1e-6) else f"hard_sigmoid:{slope}", flow)


def prelu(node: Node) -> Flow:
    flow = node.operand()
    slopes = per_row(node, 1, flow.shape, flow.batch)
    if np.ptp(slopes):
        return node.add("prelu", [flow], node.layer_name(1), slopes=slopes)
    return node.activate(f"leaky_relu:{Constant(np.ravel(node.constant(1).array)[:1]).number}", flow)


def _clipped(node: Node, flow: Flow, low: float, high: float) -> Flow:
    low, high = -math.inf if low < -LARGEST else low, math.inf if high > LARGEST else high
    names = {(-math.inf, math.inf): "", (0, math.inf): "relu", (0, 6): "relu6"}
    name = names.get((low, high), f"clip:{min(low, high)}:{high}")
    return node.activate(name, flow) if name else flow


def clip(node: Node) -> Flow:
    return _clipped(node, node.operand(), node.scalar(1, -math.inf), node.scalar(2, math.inf))


def bound(node: Node) -> Flow:
    """Max and Min."""
    for side, value in enumerate(node.inputs):
        if len(node.inputs) == 2 and isinstance(value, Constant) and (edge := value.number) is not None:
            flow = widened(node.operand(1 - side), rank_of(value))
            return _clipped(node, flow, *((edge, math.inf) if node.type == "Max" else (-math.inf, edge)))
    return extreme(node)


def softmax(node: Node) -> Value:
    """Among attention's weights, those of a query with no key are zeros, as in PyTorch."""
    weights = _softmax(node)
    is_attention = node.type == "Softmax" and len(weights.full) == 4 and node.integer("axis", -1) in (-1, 3)
    return zero_where_blind(node, is_barred(node, node.input(0)), weights) if is_attention else weights


def _softmax(node: Node) -> Flow:
    name, rank = "softmax" if node.type == "Softmax" else "log_softmax", len(node.operand().full)
    flattens = node.context.opset < 13  # then it covered every axis from `axis` on
    first = full_axis(node.integer("axis", 1 if flattens else -1), rank)
    flow, (axis, *_) = across(node.operand(), range(first, rank if flattens else first + 1))
    last = len(flow.shape) - 1
    if flattens or math.prod(flow.shape[axis + 1 :]) == 1:
        merged = node.reshape(flow, (*flow.shape[:axis], math.prod(flow.shape[axis:])))
        return node.reshape(node.activate(name, merged), flow.shape)
    order = [*range(axis), last, *range(axis + 1, last), axis]
    return node.add("permute", [node.activate(name, node.add("permute", [flow], order=order))], order=order)
