"""Sums, means, extremes and norms along axes. Each keeps its axes, so that every spelling gives the same layers."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nexplain_cli.readers.models.onnx.batch_axis import aligned, broadcast_all, locate_axes, without_axes
from nexplain_cli.readers.models.onnx.node import OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import negated, raised, rescaled
from nexplain_cli.readers.models.onnx.values import SymbolicTensor


def averaged(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    return node.add("global_average_pool", [tensor], axes=axes, keep_axes=True) if axes else tensor


def largest(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    return node.add("global_max_pool", [tensor], axes=axes, keep_axes=True) if axes else tensor


def least(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    return negated(node, largest(node, negated(node, tensor), axes))


def summed(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    if not axes:
        return tensor
    if tensor.kind != "float":  # a count must come out whole, and a mean times a size may not
        return node.add("sum", [tensor], axes=axes, keep_axes=True)
    return rescaled(node, averaged(node, tensor, axes), factor=math.prod(tensor.shape[axis] for axis in axes))


def _product(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    for axis in axes:
        parts = [node.add("slice", [tensor], axis=axis, start=n, stop=n + 1) for n in range(tensor.shape[axis])]
        tensor = functools.reduce(lambda first, second: node.add("multiply", [first, second]), parts)
    return tensor


def _log_sum_exp(node: OnnxNode, tensor: SymbolicTensor, axes: list[int]) -> SymbolicTensor:
    """Returns the largest value minus its log-softmax, which neither overflows nor loses digits to a mask."""
    if not axes:
        return tensor
    order = [*(axis for axis in range(len(tensor.shape)) if axis not in axes), *axes]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(tensor.shape))
    last = tensor if order == sorted(order) else node.add("permute", [tensor], order=order)
    last = node.reshape(last, (math.prod(kept), math.prod(tensor.shape) // math.prod(kept)))
    parts = [largest(node, each, [1]) for each in (last, node.activate("log_softmax", last))]
    return node.reshape(node.add("add", parts, coefficients=np.array([1.0, -1.0])), kept)


REDUCTIONS: dict[str, Callable[[OnnxNode, SymbolicTensor, list[int]], SymbolicTensor]] = {
    "ReduceMean": averaged,
    "ReduceMax": largest,
    "ReduceMin": least,
    "ReduceSum": summed,
    "ReduceProd": _product,
    "ReduceSumSquare": lambda node, tensor, axes: summed(node, raised(node, tensor, 2), axes),
    "ReduceL1": lambda node, tensor, axes: summed(node, node.activate("abs", tensor), axes),
    "ReduceL2": lambda node, tensor, axes: raised(node, summed(node, raised(node, tensor, 2), axes), 0.5),
    "ReduceLogSum": lambda node, tensor, axes: node.activate("log", summed(node, tensor, axes)),
    "ReduceLogSumExp": _log_sum_exp,
}


def reduced_axes(node: OnnxNode) -> list[int]:
    """Returns the axes as ONNX counts them."""
    rank = node.operand().rank
    axes = node.integers("axes", [], 1) or ([] if node.integer("noop_with_empty_axes", 0) else range(rank))
    return sorted({positive_axis(axis, rank) for axis in axes})


def reduce(node: OnnxNode) -> SymbolicTensor:
    if node.operand().kind != "float" and node.type in ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"):
        raise unsupported("this reduction of integers")
    axes = reduced_axes(node)
    tensor = REDUCTIONS[node.type](node, *locate_axes(node.operand(), axes))
    return tensor if node.integer("keepdims", 1) or not axes else without_axes(node, tensor, axes)


def extreme(node: OnnxNode) -> SymbolicTensor:
    """Translates Max and Min of any values, as a pool over their stack."""
    tensors = broadcast_all(node, aligned(node))
    if len(tensors) == 1:
        return tensors[0]
    stack = node.add("concatenate", [node.reshape(tensor, (1, *tensor.shape)) for tensor in tensors], axis=0)
    return node.reshape((largest if node.type == "Max" else least)(node, stack, [0]), tensors[0].shape)


def cumulative_sum(node: OnnxNode) -> SymbolicTensor:
    tensor, (axis,) = locate_axes(node.operand(), node.integers("axis", index=1))
    size = tensor.shape[axis]
    node.context.spend(size * size)
    counted = np.tri(size, k=-node.integer("exclusive", 0))
    matrix = node.stored((counted.T if node.integer("reverse", 0) else counted)[None], tensor.batch)
    columns = node.reshape(tensor, (math.prod(tensor.shape[:axis]), size, math.prod(tensor.shape[axis + 1 :])))
    return node.reshape(node.add("matmul", [matrix, columns]), tensor.shape)
