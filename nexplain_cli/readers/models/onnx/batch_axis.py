"""Following the batch axis through axes that move and broadcast. Whatever would mix the rows is refused here."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import BATCH_SIZE, MIXES_ROWS, OnnxNode, malformed, positive_axis
from nexplain_cli.readers.models.onnx.values import (
    FIRST,
    NOWHERE,
    PRESUMED_FIRST,
    BatchAxis,
    Constant,
    SymbolicTensor,
    rank_of,
)
from nexplain_cli.readers.models.weights.arrays import as_weights

Operand = SymbolicTensor | Array
HUGE = 1e30  # stands for a mask's infinity, since the engine's numbers are finite


def presumed_batch(dims: Shape) -> BatchAxis:
    return PRESUMED_FIRST if dims[:1] == (1,) else NOWHERE


def batch_after_move(tensor: SymbolicTensor, origins: Sequence[int | None], dims: Shape) -> BatchAxis:
    """Returns the batch axis of a result whose axes were these of the tensor, or are new where None."""
    if tensor.batch.known and tensor.batch.axis in origins:
        return tensor.batch._replace(axis=origins.index(tensor.batch.axis))
    return presumed_batch(dims)


def with_dims(node: OnnxNode, tensor: SymbolicTensor, dims: Shape, batch: BatchAxis) -> SymbolicTensor:
    """Returns the same values in another shape. A layer is added only for a shape that has the batch first."""
    result = SymbolicTensor.from_dims(tensor.ref, dims, batch)
    return node.shaped(result) if result.batch.own_axis == 0 else result


def with_axes(node: OnnxNode, tensor: SymbolicTensor, origins: Sequence[int | None]) -> SymbolicTensor:
    """Returns the tensor with only these of its axes, and with a new one of size 1 for each None."""
    dims = tuple(1 if axis is None else tensor.dims[axis] for axis in origins)
    return with_dims(node, tensor, dims, batch_after_move(tensor, origins, dims))


def without_axes(node: OnnxNode, tensor: SymbolicTensor, axes: Collection[int]) -> SymbolicTensor:
    return with_axes(node, tensor, [axis for axis in range(tensor.rank) if axis not in axes])


def permuted(node: OnnxNode, tensor: SymbolicTensor, order: Sequence[int]) -> SymbolicTensor:
    if sorted(order) != list(range(tensor.rank)):
        raise malformed(f"{list(order[:8])} is no order of its axes")
    if list(order) == sorted(order):
        return tensor
    dims = tuple(tensor.dims[axis] for axis in order)
    kept = [axis for axis in order if axis != tensor.batch.own_axis]
    # Files that put the rows elsewhere move axes of size 1 about all the time.
    moving = kept if tensor.batch.own_axis == order[0] == 0 else [axis for axis in kept if tensor.dims[axis] > 1]
    batch = batch_after_move(tensor, order, dims)
    if moving != sorted(moving):
        tensor = node.add("permute", [tensor], order=np.argsort(np.argsort(kept)).tolist())
    return SymbolicTensor.from_dims(tensor.ref, dims, batch)


def locate_axes(tensor: SymbolicTensor, axes: Iterable[int]) -> tuple[SymbolicTensor, list[int]]:
    """Returns the tensor, ready for work along these of ONNX's axes, and those axes as the engine counts them."""
    axes = [positive_axis(axis, tensor.rank) for axis in axes]
    if tensor.batch.axis in axes:
        if tensor.batch.known:
            raise InputError(MIXES_ROWS)
        tensor = SymbolicTensor(tensor.ref, tensor.dims, NOWHERE)
    own = tensor.batch.own_axis
    return tensor, [axis - (own is not None and own < axis) for axis in axes]


def row_constant(node: OnnxNode, index: int, shape: Shape, batch: BatchAxis = FIRST) -> Array:
    """Returns a constant input with the axes of one row of this shape. It must be the same for every row."""
    constant, context = node.constant(index, any_batch=True), node.context
    context.spend(constant.array.size)
    rank = len(shape) + (batch.own_axis is not None)
    size = 1 if batch.axis is None else _padded(constant.array.shape, rank)[batch.axis]
    if context.fixed_batch and size not in (1, context.fixed_batch * (shape[batch.axis or 0] if batch.inner else 1)):
        raise InputError(MIXES_ROWS)
    array, other = _one_row(constant.array, rank, batch, context.batches[0]), constant.other
    if other is not None and not np.array_equal(array, _one_row(other, rank, batch, context.batches[1])):
        raise InputError(BATCH_SIZE)
    if node.type not in ("Gemm", "MatMul", "LayerNormalization") and array.dtype.kind not in "OSU":
        array = array.astype(float).clip(-HUGE, HUGE)
    return as_weights(array, constant.name or f"input {index}")


def _one_row(array: Array, rank: int, batch: BatchAxis, rows: int) -> Array:
    array = array.reshape(_padded(array.shape, rank))
    if (axis := batch.axis) is None or (batch.inner and array.shape[axis] == 1):
        return array
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    middle = (-1, rows, batch.inner) if batch.inner else (1, -1, 1)
    each = np.moveaxis(array.reshape(*before, *middle, *after), axis + 1, 0)
    if (each[1:] != each[0]).any():
        raise InputError(MIXES_ROWS)
    return each[0].reshape((*before, *[-1] * bool(batch.inner), *after))


def _padded(shape: Shape, rank: int) -> Shape:
    if len(shape) > rank:
        raise InputError(MIXES_ROWS)
    return (1,) * (rank - len(shape)) + shape


def with_rank(tensor: SymbolicTensor, rank: int) -> SymbolicTensor:
    """Returns the tensor with axes of size 1 in front, as broadcasting adds them."""
    if (extra := rank - tensor.rank) <= 0:
        return tensor
    dims = _padded(tensor.dims, rank)
    batch = batch_after_move(tensor, [*[None] * extra, *range(tensor.rank)], dims)
    return SymbolicTensor.from_dims(tensor.ref, dims, batch)


def aligned(node: OnnxNode, indices: Iterable[int] | None = None, along: Collection[int] = ()) -> list[Operand]:
    """Returns inputs that broadcast together, at one rank and with one batch axis, which is not among `along`."""
    indices = list(range(len(node.inputs)) if indices is None else indices)
    constants = {index: value for index in indices if isinstance(value := node.input(index), Constant)}
    tensors = {index: node.operand(index) for index in indices if index not in constants}
    rank = max(map(rank_of, [*constants.values(), *tensors.values()]))
    tensors = {index: with_rank(tensor, rank) for index, tensor in tensors.items()}
    batch = _common_batch(list(tensors.values()), {positive_axis(axis, rank) for axis in along})
    if not batch.known and any(_padded(each.array.shape, rank)[:1] != (1,) for each in constants.values()):
        batch = NOWHERE
    tensors |= {n: each.from_dims(each.ref, each.dims, batch) for n, each in tensors.items() if each.batch != batch}
    shape = next(iter(tensors.values())).shape
    return [tensors[index] if index in tensors else row_constant(node, index, shape, batch) for index in indices]


def _common_batch(tensors: list[SymbolicTensor], along: set[int]) -> BatchAxis:
    places = {(tensor.batch, tensor.dims[tensor.batch.axis or 0]) for tensor in tensors if tensor.batch.known}
    if all(tensor.batch.known for tensor in tensors):
        if len(places) > 1 or tensors[0].batch.axis in along:
            raise InputError(MIXES_ROWS)
        return tensors[0].batch
    batch = places.pop()[0] if len(places) == 1 else PRESUMED_FIRST
    axis = batch.own_axis
    fits = axis is not None and axis not in along and all(tensor.dims[axis : axis + 1] == (1,) for tensor in tensors)
    return batch if fits else NOWHERE


def as_tensors(node: OnnxNode, operands: Sequence[Operand]) -> list[SymbolicTensor]:
    """Returns the operands, with a layer for each constant."""
    batch = next(each.batch for each in operands if isinstance(each, SymbolicTensor))
    return [each if isinstance(each, SymbolicTensor) else node.stored(each, batch) for each in operands]


def broadcast(node: OnnxNode, tensor: SymbolicTensor, shape: Shape) -> SymbolicTensor:
    if (shape := np.broadcast_shapes(tensor.shape, shape)) == tensor.shape:
        return tensor
    return node.add("repeat", [tensor], times=[size // own for size, own in zip(shape, tensor.shape, strict=True)])


def broadcast_all(node: OnnxNode, operands: Sequence[Operand]) -> list[SymbolicTensor]:
    shape = np.broadcast_shapes(*{each.shape for each in operands})
    return [broadcast(node, tensor, shape) for tensor in as_tensors(node, operands)]
