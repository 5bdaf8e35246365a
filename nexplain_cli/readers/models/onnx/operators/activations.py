"""Activation functions, and other curves."""

import math
from collections.abc import Callable

import numpy as np

from nexplain_cli.readers.models.onnx.batch_axis import locate_axes, row_constant, with_rank
from nexplain_cli.readers.models.onnx.node import OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.attention import masked_logits, zero_fully_masked
from nexplain_cli.readers.models.onnx.operators.reductions import extreme
from nexplain_cli.readers.models.onnx.values import Constant, OnnxValue, SymbolicTensor, rank_of

LARGEST = 3e38  # exporters write float32's largest number for "no bound"


def plain(name: str, **required: float) -> Callable[[OnnxNode], SymbolicTensor]:
    """Returns the translator of an activation. The `required` attributes must keep these, their default values."""

    def translate(node: OnnxNode) -> SymbolicTensor:
        for key, value in required.items():
            if not math.isclose(node.real(key, value), value, rel_tol=1e-6):
                raise unsupported(f"{key}={node.real(key, value):g}")
        return node.activate(name, node.operand())

    return translate


def with_alpha(name: str, default: float) -> Callable[[OnnxNode], SymbolicTensor]:
    return lambda node: node.activate(f"{name}:{node.real('alpha', default)}", node.operand())


def celu(node: OnnxNode) -> SymbolicTensor:
    if (alpha := node.real("alpha", 1.0)) <= 0:
        raise unsupported(f"alpha={alpha:g}")
    return rescaled(node, node.activate("elu:1", rescaled(node, node.operand(), factor=1 / alpha)), factor=alpha)


def gelu(node: OnnxNode) -> SymbolicTensor:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return node.activate("gelu" if exact else "gelu_tanh", node.operand())


def hard_sigmoid(node: OnnxNode) -> SymbolicTensor:
    tensor, slope, middle = node.operand(), node.real("alpha", 0.2), node.real("beta", 0.5)
    if middle != 0.5 or slope <= 0:
        return node.activate("clip:0:1", rescaled(node, tensor, factor=slope, offset=middle))
    is_default = math.isclose(slope, 1 / 6, rel_tol=1e-6)
    return node.activate("hard_sigmoid" if is_default else f"hard_sigmoid:{slope}", tensor)


def prelu(node: OnnxNode) -> SymbolicTensor:
    tensor = node.operand()
    slopes = row_constant(node, 1, tensor.shape, tensor.batch)
    if np.ptp(slopes):
        return node.add("prelu", [tensor], node.layer_name(1), slopes=slopes)
    return node.activate(f"leaky_relu:{Constant(np.ravel(node.constant(1).array)[:1]).scalar}", tensor)


def _clipped(node: OnnxNode, tensor: SymbolicTensor, low: float, high: float) -> SymbolicTensor:
    low, high = -math.inf if low < -LARGEST else low, math.inf if high > LARGEST else high
    names = {(-math.inf, math.inf): "", (0, math.inf): "relu", (0, 6): "relu6"}
    name = names.get((low, high), f"clip:{min(low, high)}:{high}")
    return node.activate(name, tensor) if name else tensor


def clip(node: OnnxNode) -> SymbolicTensor:
    return _clipped(node, node.operand(), node.scalar(1, -math.inf), node.scalar(2, math.inf))


def bound(node: OnnxNode) -> SymbolicTensor:
    """Translates Max and Min, as a clip where one of two inputs is a number."""
    for side, value in enumerate(node.inputs):
        if len(node.inputs) == 2 and isinstance(value, Constant) and (edge := value.scalar) is not None:
            tensor = with_rank(node.operand(1 - side), rank_of(value))
            return _clipped(node, tensor, *((edge, math.inf) if node.type == "Max" else (-math.inf, edge)))
    return extreme(node)


def softmax(node: OnnxNode) -> OnnxValue:
    """Translates both softmaxes. The attention weights of a query with no key are zeros, as in PyTorch."""
    weights = _softmax(node)
    is_attention = node.type == "Softmax" and weights.rank == 4 and node.integer("axis", -1) in (-1, 3)
    return zero_fully_masked(node, masked_logits(node, node.input(0)), weights) if is_attention else weights


def _softmax(node: OnnxNode) -> SymbolicTensor:
    name, rank = "softmax" if node.type == "Softmax" else "log_softmax", node.operand().rank
    flattens = node.context.opset < 13  # then it covered every axis from `axis` on
    first = positive_axis(node.integer("axis", 1 if flattens else -1), rank)
    tensor, (axis, *_) = locate_axes(node.operand(), range(first, rank if flattens else first + 1))
    last = len(tensor.shape) - 1
    if flattens or math.prod(tensor.shape[axis + 1 :]) == 1:
        merged = node.reshape(tensor, (*tensor.shape[:axis], math.prod(tensor.shape[axis:])))
        return node.reshape(node.activate(name, merged), tensor.shape)
    order = [*range(axis), last, *range(axis + 1, last), axis]
    return node.add("permute", [node.activate(name, node.add("permute", [tensor], order=order))], order=order)
