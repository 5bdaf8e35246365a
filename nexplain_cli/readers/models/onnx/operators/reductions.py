"""Sums, means, extremes and norms along axes."""

import math
from collections.abc import Callable
from functools import reduce as folded

import numpy as np

from nexplain_cli.readers.models.onnx.layouts import across, aligned, alike, with_axes
from nexplain_cli.readers.models.onnx.node import Node, full_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import negated, raised, rescaled
from nexplain_cli.readers.models.onnx.values import Flow

# Each keeps its axes, so that every spelling of it gives the same layers.


def averaged(node: Node, flow: Flow, axes: list[int]) -> Flow:
    return node.add("global_average_pool", [flow], axes=axes, keep_axes=True) if axes else flow


def largest(node: Node, flow: Flow, axes: list[int]) -> Flow:
    return node.add("global_max_pool", [flow], axes=axes, keep_axes=True) if axes else flow


def least(node: Node, flow: Flow, axes: list[int]) -> Flow:
    return negated(node, largest(node, negated(node, flow), axes))


def summed(node: Node, flow: Flow, axes: list[int]) -> Flow:
    if not axes:
        return flow
    if flow.kind != "float":  # a count must come out whole, and a mean times a size may not
        return node.add("sum", [flow], axes=axes, keep_axes=True)
    return rescaled(node, averaged(node, flow, axes), factor=np.array(math.prod(flow.shape[axis] for axis in axes)))


def _product(node: Node, flow: Flow, axes: list[int]) -> Flow:
    for axis in axes:
        parts = [node.add("slice", [flow], axis=axis, start=n, stop=n + 1) for n in range(flow.shape[axis])]
        flow = folded(lambda first, second: node.add("multiply", [first, second]), parts)
    return flow


def _log_sum_exp(node: Node, flow: Flow, axes: list[int]) -> Flow:
    """Any value minus its log-softmax, which cannot overflow. The largest loses no digits to a mask."""
    if not axes:
        return flow
    order = [*(axis for axis in range(len(flow.shape)) if axis not in axes), *axes]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(flow.shape))
    last = flow if order == sorted(order) else node.add("permute", [flow], order=order)
    last = node.reshape(last, (math.prod(kept), math.prod(flow.shape) // math.prod(kept)))
    parts = [largest(node, each, [1]) for each in (last, node.activate("log_softmax", last))]
    return node.reshape(node.add("add", parts, coefficients=np.array([1.0, -1.0])), kept)


REDUCTIONS: dict[str, Callable[[Node, Flow, list[int]], Flow]] = {
    "ReduceMean": averaged,
    "ReduceMax": largest,
    "ReduceMin": least,
    "ReduceSum": summed,
    "ReduceProd": _product,
    "ReduceSumSquare": lambda node, flow, axes: summed(node, raised(node, flow, 2), axes),
    "ReduceL1": lambda node, flow, axes: summed(node, node.activate("abs", flow), axes),
    "ReduceL2": lambda node, flow, axes: raised(node, summed(node, raised(node, flow, 2), axes), 0.5),
    "ReduceLogSum": lambda node, flow, axes: node.activate("log", summed(node, flow, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def reduced_axes(node: Node) -> list[int]:
    """As ONNX counts them."""
    rank = len(node.operand().full)
    axes = node.integers("axes", [], 1) or ([] if node.integer("noop_with_empty_axes", 0) else range(rank))
    return sorted({full_axis(axis, rank) for axis in axes})


def reduce(node: Node) -> Flow:
    if node.operand().kind != "float" and node.type in ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        raise unsupported("this reduction of integers")
    axes = reduced_axes(node)
    flow = REDUCTIONS[node.type](node, *across(node.operand(), axes))
    if node.integer("keepdims", 1) or not axes:
        return flow
    return with_axes(node, flow, [axis for axis in range(len(flow.full)) if axis not in axes])


def extreme(node: Node) -> Flow:
    """Max and Min of any values, as a pool over their stack."""
    flows = alike(node, aligned(node))
    if len(flows) == 1:
        return flows[0]
    stack = node.add("concatenate", [node.reshape(flow, (1, *flow.shape)) for flow in flows], axis=0)
    return node.reshape((largest if node.type == "Max" else least)(node, stack, [0]), flows[0].shape)


def cumulative_sum(node: Node) -> Flow:
    flow, (axis,) = across(node.operand(), node.integers("axis", index=1))
    size = flow.shape[axis]
    node.context.spend(size * size)
    counted = np.tri(size, k=-node.integer("exclusive", 0))
    matrix = node.stored((counted.T if node.integer("reverse", 0) else counted)[None], flow.batch)
    columns = node.reshape(flow, (math.prod(flow.shape[:axis]), size, math.prod(flow.shape[axis + 1 :])))
    return node.reshape(node.add("matmul", [matrix, columns]), flow.shape)
