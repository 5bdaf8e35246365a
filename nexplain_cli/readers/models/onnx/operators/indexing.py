"""Choosing values by their place, and looking vectors up by a computed index."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import batch_after_move, locate_axes, permuted, with_axes, with_dims
from nexplain_cli.readers.models.onnx.node import (
    MIXES_ROWS,
    OnnxNode,
    integer_list,
    malformed,
    positive_axis,
    unsupported,
)
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.logic import converted
from nexplain_cli.readers.models.onnx.values import Constant, SymbolicTensor


def sliced(node: OnnxNode, tensor: SymbolicTensor, axis: int, kept: range) -> SymbolicTensor:
    if kept == range(tensor.shape[axis]):
        return tensor
    if not kept:
        raise unsupported("an empty slice")
    node.context.spend(math.prod(tensor.shape))
    stop = kept[-1] + (1 if kept.step > 0 else -1)
    return node.add("slice", [tensor], axis=axis, start=kept[0], stop=None if stop < 0 else stop, step=kept.step)


def slice_(node: OnnxNode) -> SymbolicTensor:
    tensor, rows = node.operand(), node.context.fixed_batch
    for wanted, part in _slices(node, len(tensor.dims)).items():
        if wanted != tensor.batch.axis or not tensor.batch.known:
            tensor, (axis,) = locate_axes(tensor, [wanted])
            tensor = sliced(node, tensor, axis, _kept_by(part, tensor.shape[axis]))
        elif part.start or part.step != 1 or part.stop < (tensor.dims_for(rows)[wanted] if rows else (1 << 31) - 1):
            raise InputError(MIXES_ROWS)
    return tensor


def split(node: OnnxNode) -> list[SymbolicTensor] | list[Constant]:
    if isinstance(whole := node.input(0), Constant):  # such as attention's packed weights
        axis = positive_axis(node.integer("axis", 0), whole.array.ndim)
        node.context.spend(whole.array.size)
        both = (
            [each.take(np.array(run, np.intp), axis) for run in _runs(node, each.shape[axis])]
            for each in (whole.array, whole.second)
        )
        return [Constant.of(first, second) for first, second in zip(*both, strict=True)]
    tensor, (axis,) = locate_axes(node.operand(), [node.integer("axis", 0)])
    return [sliced(node, tensor, axis, run) for run in _runs(node, tensor.shape[axis])]


def _runs(node: OnnxNode, size: int) -> list[range]:
    count = len(node.outputs)
    each = -(-size // count)
    sizes = node.integers("split", [each] * (count - 1) + [size - each * (count - 1)], 1)
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or node.integer("num_outputs", count) != count:
        raise malformed(f"it cannot split {size} values into {sizes[:8]}")
    return [range(end - n, end) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def picked(node: OnnxNode, tensor: SymbolicTensor, axis: int, indices: Sequence[int]) -> SymbolicTensor:
    """As slices of neighbours, joined."""
    runs: list[range] = []
    for index in (range(tensor.shape[axis])[index] for index in indices):
        runs.append(range(runs.pop().start if runs and runs[-1].stop == index else index, index + 1))
    parts = [sliced(node, tensor, axis, run) for run in runs]
    return node.concatenate(parts, axis)


def gather_in_row(node: OnnxNode) -> SymbolicTensor:
    if isinstance(node.input(0), Constant):
        table = node.weights(0)
        return _looked_up(node, node.operand(1), table, positive_axis(node.integer("axis", 0), table.ndim))
    if not isinstance(node.input(1), Constant):
        raise unsupported("choosing among computed values by a computed index")
    source, indices = node.operand(), node.constant(1).array
    wanted = positive_axis(node.integer("axis", 0), len(source.dims))
    tensor, (axis,) = locate_axes(source, [wanted])
    return _spread(node, picked(node, tensor, axis, integer_list(indices.ravel())), wanted, 1, indices.shape)


def gather_nd_in_row(node: OnnxNode) -> SymbolicTensor:
    """As `x[:, rows, columns]` and `table[ids]` are exported."""
    if node.integer("batch_dims", 0):
        raise unsupported("batch_dims above 0")
    if isinstance(node.input(0), Constant) and (ids := locate_axes(node.operand(1), [-1])[0]).dims[-1] == 1:
        return _looked_up(node, with_axes(node, ids, range(len(ids.dims) - 1)), node.weights(0), 0)
    indices = node.constant(1).array
    tensor, axes = locate_axes(node.operand(), range(count := indices.shape[-1]))
    sizes = tensor.shape[: len(axes)]
    places = np.ravel_multi_index(tuple(np.where(indices < 0, indices + sizes, indices).reshape(-1, count).T), sizes)
    merged = node.reshape(tensor, (math.prod(sizes), *tensor.shape[count:]))
    chosen = node.add("take", [merged], indices=places, axis=0)
    return _spread(node, SymbolicTensor(chosen.ref, tensor.shape, tensor.batch), 0, count, indices.shape[:-1])


def _spread(node: OnnxNode, tensor: SymbolicTensor, axis: int, count: int, sizes: Sequence[int]) -> SymbolicTensor:
    """With these sizes in place of `count` axes."""
    origins = [*range(axis), *[None] * len(sizes), *range(axis + count, len(tensor.dims))]
    dims = (*tensor.dims[:axis], *sizes, *tensor.dims[axis + count :])
    return with_dims(node, tensor, dims, batch_after_move(tensor, origins, dims))


def _looked_up(node: OnnxNode, ids: SymbolicTensor, table: Array, axis: int) -> SymbolicTensor:
    rows = np.moveaxis(table, axis, 0)
    weights = node.parameter(0, rows.reshape(len(rows), -1))
    return _vectors(node, ids, weights, node.layer_name(0), rows.shape[1:], axis)


def _vectors(
    node: OnnxNode, ids: SymbolicTensor, weights: Parameter | None, name: str, shape: Sequence[int], before: int
) -> SymbolicTensor:
    """Each index's vector, in this shape, of whose axes some go `before` those of the indices."""
    vectors, rank = node.add("embedding", [ids], name, weights=weights), len(ids.dims)
    dims = (*ids.dims, *shape)
    tensor = with_dims(node, vectors, dims, batch_after_move(ids, range(rank), dims))
    return permuted(node, tensor, [*range(rank, rank + before), *range(rank), *range(rank + before, len(dims))])


def one_hot(node: OnnxNode) -> SymbolicTensor:
    """An embedding whose table is the identity."""
    ids, depth = converted(node, node.operand(), "integer"), int(node.scalar(1, 0))
    check_size((depth, depth))
    off, on = node.weights(2).tolist()
    tensor = _vectors(node, ids, Parameter(np.where(np.eye(depth, dtype=bool), on, off)), "", (depth,), 0)
    order = list(range(len(ids.dims)))
    order.insert(positive_axis(node.integer("axis", -1), len(order) + 1), len(order))
    return permuted(node, tensor, order)


def trilu(node: OnnxNode) -> SymbolicTensor:
    tensor, _ = locate_axes(node.operand(), [-2, -1])
    ones = np.ones((1,) * (len(tensor.shape) - 2) + tensor.shape[-2:])
    triangle = np.triu if node.integer("upper", 1) else np.tril
    return rescaled(node, tensor, factor=triangle(ones, int(node.scalar(1, 0))))


def _slices(node: OnnxNode, rank: int) -> dict[int, slice]:
    starts, ends = node.integers("starts", index=1), node.integers("ends", index=2)
    axes, steps = node.integers("axes", range(len(starts)), 3), node.integers("steps", [1] * len(starts), 4)
    return {positive_axis(axis, rank): slice(*part) for axis, *part in zip(axes, starts, ends, steps, strict=True)}


def _kept_by(part: slice, size: int) -> range:
    """Going backwards, ONNX clamps the start to the first item, where Python would keep nothing."""
    return range(size)[slice(max(part.start, -size), part.stop, part.step)]
