"""Activation functions."""

import math
from collections.abc import Callable

import numpy as np

from nexplain_cli.readers.models.onnx.arithmetic import per_row
from nexplain_cli.readers.models.onnx.node import Node, row_axis, unsupported
from nexplain_cli.readers.models.onnx.values import Constant, Flow

LARGEST = 3e38  # exporters write float32's largest number for "no bound"


def plain(name: str, **required: float) -> Callable[[Node], Flow]:
    """`required` are attributes that must keep these, their default values."""

    def translate(node: Node) -> Flow:
        for key, value in required.items():
            if not math.isclose(node.real(key, value), value, rel_tol=1e-6):
                raise unsupported(f"{key}={node.real(key, value):g}")
        return node.activate(name, node.flow(any_layout=True))

    return translate


def with_alpha(name: str, default: float) -> Callable[[Node], Flow]:
    return lambda node: node.activate(f"{name}:{node.real('alpha', default)}", node.flow(any_layout=True))


def gelu(node: Node) -> Flow:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return node.activate("gelu" if exact else "gelu_tanh", node.flow(any_layout=True))


def prelu(node: Node) -> Flow:
    slopes = per_row(node, 1, node.flow().shape).ravel()
    if (slopes != slopes[0]).any():
        raise unsupported("a slope for each channel")
    return node.activate(f"leaky_relu:{Constant(np.ravel(node.constant(1).array)[:1]).number}", node.flow())


def clip(node: Node) -> Flow:
    low, high = node.scalar(1, -math.inf), node.scalar(2, math.inf)
    if low < -LARGEST and high > LARGEST:
        return node.flow()
    if low != 0 or (high != 6 and not high > LARGEST):
        raise unsupported(f"clipping to [{low:g}, {high:g}], which is neither ReLU nor ReLU6,")
    return node.activate("relu6" if high == 6 else "relu", node.flow())


def maximum(node: Node) -> Flow:
    for side, value in enumerate(node.inputs):
        if len(node.inputs) == 2 and isinstance(value, Constant) and value.number == 0 and value.array.ndim < 2:
            return node.activate("relu", node.flow(1 - side))
    raise unsupported("a maximum with anything but 0")


def softmax(node: Node) -> Flow:
    flow, name = node.flow(), "softmax" if node.type == "Softmax" else "log_softmax"
    flattens = node.context.opset < 13  # then it covered every axis from `axis` on
    axis, last = row_axis(node.integer("axis", 1 if flattens else -1), flow.shape), len(flow.shape) - 1
    if flattens or math.prod(flow.shape[axis + 1 :]) == 1:
        merged = node.reshape(flow, (*flow.shape[:axis], math.prod(flow.shape[axis:])))
        return node.reshape(node.activate(name, merged), flow.shape)
    order = [*range(axis), last, *range(axis + 1, last), axis]
    return node.add("permute", [node.activate(name, node.add("permute", [flow], order=order))], order=order)
