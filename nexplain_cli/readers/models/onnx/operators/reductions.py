"""Sums, means, extremes and norms along axes. Each keeps its axes, so that every spelling gives the same layers."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import (
    aligned,
    broadcast_all,
    locate_axes,
    row_constant,
    with_rank,
    without_axes,
)
from nexplain_cli.readers.models.onnx.node import TRAINING, OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.elementwise import clipped, negated, raised, rescaled, vector_along
from nexplain_cli.readers.models.onnx.values import Constant, Label, SymbolicTensor

LEAST_LENGTH = 1e-12  # below which a vector is not scaled up to length 1, where the file sets no limit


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
    """Translates Max and Min, as a clip where one of two inputs is a number, and else as a pool over their stack."""
    for side, value in enumerate(node.inputs):
        if len(node.inputs) == 2 and isinstance(value, Constant) and (edge := value.scalar) is not None:
            tensor = with_rank(node.operand(1 - side), value.rank)
            return clipped(node, tensor, *((edge, math.inf) if node.type == "Max" else (-math.inf, edge)))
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


def arg_max(node: OnnxNode) -> Label:
    tensor, (axis,) = locate_axes(scores := node.operand(), [node.integer("axis", 0)])
    tensor, last = negated(node, tensor) if node.type == "ArgMin" else tensor, tensor.shape[axis] - 1
    if node.integer("select_last_index", 0):
        backwards = node.add("arg_max", [node.add("slice", [tensor], axis=axis, start=-1, step=-1)], axis=axis)
        tensor = rescaled(node, backwards, factor=-1.0, offset=last)
    else:
        tensor = node.add("arg_max", [tensor], axis=axis)
    if not node.integer("keepdims", 1):
        tensor = without_axes(node, tensor, [node.axis(tensor.rank, 0)])
    return Label(scores.ref, tensor=replace(tensor, kind="integer"))


def batch_norm(node: OnnxNode) -> SymbolicTensor:
    if node.integer("training_mode", 0) or any(node.outputs[1:]):
        raise InputError(TRAINING)
    tensor = node.operand()
    several = tensor.rank == 2 and tensor.dims[0] > 1  # vectors to a row, as after x.view(-1, channels)
    return node.add(
        "batch_norm",
        [locate_axes(tensor, [1])[0] if several else node.batch_first()],
        node.layer_name(1, 2, 3),
        gain=node.parameter(1, node.trained(1, neutral=1)),
        bias=node.parameter(2, node.trained(2)),
        mean=node.weights(3),
        variance=node.weights(4),
        epsilon=node.real("epsilon", 1e-5),
        channels="last" if several else None,
    )


def layer_norm(node: OnnxNode) -> SymbolicTensor:
    kind, rank = "rms_norm" if node.type == "RMSNormalization" else "layer_norm", node.operand().rank
    tensor, axes = locate_axes(node.operand(), range(node.axis(rank, -1), rank))
    parts = {
        index: row_constant(node, index, tensor.shape, tensor.batch)
        for index, neutral in ((1, 1), (2, 0))
        if node.trained(index, neutral) is not None
    }
    vectors = {index: vector_along(part, tensor.shape, range(axes[0], axes[-1] + 1)) for index, part in parts.items()}
    name, epsilon = node.layer_name(1, 2), node.real("epsilon", 1e-5)
    if all(vector is not None for vector in vectors.values()):
        gain, bias = (node.parameter(index, vectors.get(index)) for index in (1, 2))
        return node.add(kind, [tensor], name, axes=axes, epsilon=epsilon, gain=gain, bias=bias)
    standard = node.add(kind, [tensor], name, axes=axes, epsilon=epsilon)
    return rescaled(node, standard, **{"factor" if index == 1 else "offset": part for index, part in parts.items()})


def group_norm(node: OnnxNode) -> SymbolicTensor:
    tensor = node.batch_first()
    groups = node.integer("num_groups") if node.type == "GroupNormalization" else tensor.shape[0]
    gain, bias = node.trained(1, neutral=1), node.trained(2)
    if node.type == "GroupNormalization" and node.context.opset < 21:  # then they were for each group
        width = tensor.shape[0] // groups
        gain, bias = (part if part is None or part.size != groups else part.repeat(width) for part in (gain, bias))
    trained = {"gain": node.parameter(1, gain), "bias": node.parameter(2, bias)}
    epsilon = node.real("epsilon", 1e-5)
    return node.add("group_norm", [tensor], node.layer_name(1, 2), groups=groups, epsilon=epsilon, **trained)


def lp_norm(node: OnnxNode) -> SymbolicTensor:
    if node.integer("p", 2) != 2:
        raise unsupported(f"p={node.integer('p')}")
    tensor, axes = locate_axes(node.operand(), [node.integer("axis", -1)])
    return node.add("l2_norm", [tensor], axes=axes, epsilon=LEAST_LENGTH)
