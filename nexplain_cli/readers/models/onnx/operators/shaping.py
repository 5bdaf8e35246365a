"""Operators that pass values on, change their shape, or slice, join, pad or repeat them."""

import math
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Shape, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import (
    HUGE,
    aligned,
    as_tensors,
    batch_after_move,
    broadcast,
    locate_axes,
    permuted,
    presumed_batch,
    with_dims,
    with_rank,
    without_axes,
)
from nexplain_cli.readers.models.onnx.node import (
    MIXES_ROWS,
    TRAINING,
    OnnxNode,
    integer_list,
    malformed,
    positive_axis,
    unsupported,
)
from nexplain_cli.readers.models.onnx.operators.elementwise import rescaled
from nexplain_cli.readers.models.onnx.values import FIRST, NOWHERE, BatchAxis, Constant, OnnxValue, SymbolicTensor


def _targets(node: OnnxNode) -> list[list[int]]:
    """Returns the shape that is input 1, for each of the two batch sizes."""
    constant = node.constant(1, any_batch=True)
    return [integer_list(constant.array), integer_list(constant.second)]


def _for_one_row(node: OnnxNode, targets: list[list[int]]) -> list[int]:
    (few, more), sizes = node.context.batches, []
    for first, second in zip(*targets, strict=True):
        if first != second and (first % few or first * more != second * few):
            raise InputError(MIXES_ROWS)
        sizes.append(first if first == second else first // few)
    return sizes


def _resolved(node: OnnxNode, target: list[int], own: Shape) -> Shape:
    """Returns the target with the sizes that 0 and -1 stand for."""
    sizes = target if node.integer("allowzero", 0) else [size or own[axis] for axis, size in enumerate(target)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes = [math.prod(own) // -math.prod(sizes) if size == -1 else size for size in sizes]
    if min(sizes, default=1) < 1 or math.prod(sizes) != math.prod(own):
        node.context.misfits += target[:8]
        raise malformed(f"it cannot reshape to {target[:8]}")
    return tuple(sizes)


def reshape(node: OnnxNode) -> SymbolicTensor:
    return _reshaped(node, node.operand(), _targets(node))


def _reshaped(node: OnnxNode, tensor: SymbolicTensor, targets: list[list[int]]) -> SymbolicTensor:
    context, target = node.context, targets[0]
    # Tracing may bake the example's single row into a file whose batch is dynamic.
    baked = not context.fixed_batch and target == targets[1]
    if baked and tensor.batch == FIRST and target[:1] == [1]:
        return with_dims(node, tensor, _resolved(node, target, tensor.dims), FIRST)
    only_one = baked and min(target, default=1) > 0 and math.prod(target) == math.prod(tensor.dims)
    if only_one or context.fixed_batch == 1 or not tensor.batch.known:
        dims = _resolved(node, _for_one_row(node, targets), tensor.dims)
        return with_dims(node, tensor, dims, _batch_of_one(tensor, dims))
    runs = zip(targets, context.possible_batches, strict=False)
    found = {_batch_after_reshape(tensor, _resolved(node, each, tensor.dims_for(rows)), rows) for each, rows in runs}
    if len(found) > 1:
        raise InputError(MIXES_ROWS)
    return with_dims(node, tensor, *found.pop())


def _batch_after_reshape(tensor: SymbolicTensor, sizes: Shape, rows: int) -> tuple[Shape, BatchAxis]:
    """Returns the new shape for one row, and its batch axis. `sizes` is that shape for `rows` rows, above one."""
    axis = tensor.batch.axis or 0
    after = math.prod(tensor.dims[axis + 1 :]) * (tensor.batch.inner or 1)
    for axis, size in enumerate(sizes):
        inner, rest = divmod(after, math.prod(sizes[axis + 1 :]))
        if inner and not rest and size % (rows * inner) == 0:
            return (*sizes[:axis], size // rows, *sizes[axis + 1 :]), BatchAxis(axis, inner)
    raise InputError(MIXES_ROWS)


def _batch_of_one(tensor: SymbolicTensor, dims: Shape) -> BatchAxis:
    """Returns the batch axis after a reshape of a single row. It is known only if one axis alone can be it."""
    if not tensor.batch.known or (own := tensor.batch.own_axis) is None:
        return presumed_batch(dims)
    before = math.prod(tensor.dims[:own])
    places, earlier = (
        [axis for axis, size in enumerate(shape) if size == 1 and math.prod(shape[:axis]) == before]
        for shape in (dims, tensor.dims)
    )
    return BatchAxis(places[0]) if len(places) == 1 and (own == 0 or len(earlier) == 1) else presumed_batch(dims)


def flatten(node: OnnxNode) -> SymbolicTensor:
    tensor, axis = node.operand(), node.integer("axis", 1)
    axis = axis if axis == tensor.rank else positive_axis(axis, tensor.rank)
    shapes = map(tensor.dims_for, node.context.batches)
    return _reshaped(node, tensor, [[math.prod(sizes[:axis]), math.prod(sizes[axis:])] for sizes in shapes])


def squeeze(node: OnnxNode) -> SymbolicTensor:
    tensor = node.operand()
    ones = [axis for axis, size in enumerate(tensor.dims_for(node.context.batches[0])) if size == 1]
    axes = {positive_axis(axis, tensor.rank) for axis in node.integers("axes", [], 1) or ones}
    if not axes <= {*ones, *[tensor.batch.own_axis] * (not node.context.fixed_batch)}:
        raise malformed("it drops an axis that is longer than 1")
    return node.shaped(without_axes(node, tensor, axes))


def unsqueeze(node: OnnxNode) -> SymbolicTensor:
    tensor, axes = node.operand(), node.integers("axes", index=1)
    origins: list[int | None] = list(range(tensor.rank))
    for axis in sorted(positive_axis(axis, len(origins) + len(axes)) for axis in axes):
        origins.insert(axis, None)
    dims = tuple(1 if axis is None else tensor.dims[axis] for axis in origins)
    # In front of a single row, the new axis may be meant as the batch's.
    either = origins[:1] == [None] and node.context.fixed_batch == 1
    return with_dims(node, tensor, dims, presumed_batch(dims) if either else batch_after_move(tensor, origins, dims))


def transpose(node: OnnxNode) -> SymbolicTensor:
    tensor = node.operand()
    return permuted(node, tensor, node.integers("perm", range(tensor.rank)[::-1]))


def concat(node: OnnxNode) -> SymbolicTensor:
    axis = node.integer("axis")
    parts = [n for n, value in enumerate(node.inputs) if not isinstance(value, Constant) or value.array.size]
    if len({len(node.shapes(index)[0]) for index in parts}) > 1:
        raise malformed("its inputs differ in rank")
    tensors = as_tensors(node, aligned(node, parts, along=[axis]))
    _, (own_axis,) = locate_axes(tensors[0], [axis])
    return node.concatenate(tensors, own_axis)


def pad(node: OnnxNode) -> SymbolicTensor:
    tensor, pads = node.operand(), node.integers("pads", index=1)
    if not any(pads):
        return tensor
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    fill = float(np.clip(node.scalar(2, 0), -HUGE, HUGE))
    border: dict[str, Any] = {"fill": fill or None} if mode == "constant" else {"mode": mode}
    if mode != "constant" and min(pads) < 0 < max(pads):
        raise unsupported(f"mode={mode} with padding that also crops")
    sides = np.zeros((tensor.rank, 2), np.int64)
    sides[node.integers("axes", range(len(sides)), 3)] = np.reshape(pads, (2, -1)).T
    tensor, axes = locate_axes(tensor, np.flatnonzero(sides.any(axis=1)).tolist())
    padding = np.zeros((len(tensor.shape), 2), np.int64)
    padding[axes] = sides[sides.any(axis=1)]
    if padding.max() > 0:
        tensor = node.add("pad", [tensor], padding=padding.clip(0).tolist(), **border)
    for axis, (before, after) in enumerate((-padding).clip(0).tolist()):  # negative padding crops
        tensor = sliced(node, tensor, axis, range(before, tensor.shape[axis] - after))
    return tensor


def expand(node: OnnxNode) -> SymbolicTensor:
    targets, context = _targets(node), node.context
    tensor = with_rank(node.operand(), len(targets[0]))
    targets = [[1] * (tensor.rank - len(target)) + target for target in targets]
    if not tensor.batch.known:
        dims = tuple(_for_one_row(node, targets))
        tensor = tensor if dims[:1] == (1,) else SymbolicTensor(tensor.ref, tensor.dims, NOWHERE)
        return broadcast(node, tensor, SymbolicTensor.from_dims(0, dims, tensor.batch).shape)
    axis = tensor.batch.axis or 0
    for target, rows in zip(targets, context.possible_batches, strict=False):
        if target[axis] not in (1, tensor.dims_for(rows)[axis]):
            raise InputError(MIXES_ROWS)
    first, second = ((*target[:axis], *[1] * bool(tensor.batch.inner), *target[axis + 1 :]) for target in targets)
    if first != second:
        raise InputError(MIXES_ROWS)
    return broadcast(node, tensor, first)


def tile(node: OnnxNode) -> SymbolicTensor:
    tensor, repeats = node.operand(), node.integers("repeats", index=1)
    check_size(tuple(size * count for size, count in zip(tensor.dims, repeats, strict=True)))
    for wanted, count in enumerate(repeats):
        if count > 1:
            tensor, (axis,) = locate_axes(tensor, [wanted])
            tensor = node.add("take", [tensor], indices=np.tile(np.arange(tensor.shape[axis]), count), axis=axis)
    return tensor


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
    starts, ends = node.integers("starts", index=1), node.integers("ends", index=2)
    axes, steps = node.integers("axes", range(len(starts)), 3), node.integers("steps", [1] * len(starts), 4)
    parts = {positive_axis(axis, tensor.rank): part for axis, *part in zip(axes, starts, ends, steps, strict=True)}
    for wanted, (start, stop, step) in parts.items():
        if wanted != tensor.batch.axis or not tensor.batch.known:
            tensor, (axis,) = locate_axes(tensor, [wanted])
            size = tensor.shape[axis]  # Going backwards, ONNX clamps the start to the first place, but Python does not.
            tensor = sliced(node, tensor, axis, range(size)[max(start, -size) : stop : step])
        elif start or step != 1 or stop < (tensor.dims_for(rows)[wanted] if rows else (1 << 31) - 1):
            raise InputError(MIXES_ROWS)
    return tensor


def split(node: OnnxNode) -> list[SymbolicTensor] | list[Constant]:
    if isinstance(whole := node.input(0), Constant):  # such as attention's packed weights
        axis = node.axis(whole.array.ndim, 0)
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


def trilu(node: OnnxNode) -> SymbolicTensor:
    tensor, _ = locate_axes(node.operand(), [-2, -1])
    ones = np.ones((1,) * (len(tensor.shape) - 2) + tensor.shape[-2:])
    triangle = np.triu if node.integer("upper", 1) else np.tril
    return rescaled(node, tensor, factor=triangle(ones, int(node.scalar(1, 0))))


def identity(node: OnnxNode) -> OnnxValue:
    value = node.input(0)
    if isinstance(value, Constant):  # the exporter stores equal parameters once, and names the copies this way
        renamed = replace(value, name=node.outputs[0])
        return renamed if renamed.module else value
    return node.operand()


def dropout(node: OnnxNode) -> SymbolicTensor:
    if node.input(2) is not None and node.constant(2).array.any():
        raise InputError(TRAINING)
    return node.operand()
