"""Gather and its kin: embeddings, choices within a row, and indices that name the rows too.

Exporters write the last kind for `out[:, t] = y` and `states[arange(rows), lengths - 1]`. A computed index that
is out of range wraps round.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import (
    HUGE,
    batch_after_move,
    locate_axes,
    permuted,
    presumed_batch,
    row_constant,
    with_dims,
    without_axes,
)
from nexplain_cli.readers.models.onnx.node import (
    BATCH_SIZE,
    MIXES_ROWS,
    OnnxNode,
    integer_list,
    unsupported,
)
from nexplain_cli.readers.models.onnx.operators.elementwise import converted, rescaled
from nexplain_cli.readers.models.onnx.operators.folding import evaluate
from nexplain_cli.readers.models.onnx.operators.shaping import sliced
from nexplain_cli.readers.models.onnx.values import (
    BatchAxis,
    Constant,
    Label,
    OnnxValue,
    RowIndex,
    SymbolicTensor,
    kind_of,
)

INDICES = 1  # the place of that input, in every operator here
STORED = -1  # the row and the place of a value that is not computed
COMPUTED_INDEX = "choosing among computed values by a computed index"


def gather(node: OnnxNode) -> OnnxValue:
    if isinstance(node.input(0), Constant):
        return embedding(node)
    source, index = node.operand(), node.input(INDICES)
    axis, is_alone = node.axis(source.rank, 0), node.context.fixed_batch == 1
    may_name_rows, steps = axis == 0 and not isinstance(node.input(0), Label), source.dims[0]
    if isinstance(index, Constant):
        if may_name_rows and (index.other is not None or (source.batch.axis == 0 and not is_alone)):
            return rearranged(node)
        source, (own_axis,) = locate_axes(source, [axis])
        indices = integer_list(node.constant(INDICES).array.ravel())
        return _spread(node, picked(node, source, own_axis, indices), axis, 1, index.array.shape)
    if not may_name_rows:
        raise unsupported(COMPUTED_INDEX)
    if isinstance(index, RowIndex) and index.stride == steps and (is_alone or source.batch == BatchAxis(0, steps)):
        index = index.tensor
    elif not is_alone or (index := node.operand(INDICES)).dims != (1,):
        raise unsupported(COMPUTED_INDEX)
    return _one_step(node, SymbolicTensor(source.ref, source.dims, index.batch), index)


def gather_nd(node: OnnxNode) -> OnnxValue:
    source, index = node.inputs
    if node.integer("batch_dims", 0):
        raise unsupported("batch_dims above 0")
    if isinstance(source, Constant) and (ids := locate_axes(node.operand(INDICES), [-1])[0]).dims[-1] == 1:
        return _looked_up(node, without_axes(node, ids, [ids.rank - 1]), node.weights(0), 0)
    if isinstance(source, SymbolicTensor):
        if isinstance(index, RowIndex) and not index.stride:
            return _one_step(node, node.batch_first(), index.tensor)
        if not isinstance(index, Constant):
            raise unsupported(COMPUTED_INDEX)
        if source.batch.own_axis == 0:
            return rearranged(node)
    # An exporter moves the indexed axes of `x[:, rows, columns]` to the front.
    indices = node.constant(INDICES).array
    tensor, axes = locate_axes(node.operand(), range(count := indices.shape[-1]))
    sizes = tensor.shape[: len(axes)]
    places = np.ravel_multi_index(tuple(np.where(indices < 0, indices + sizes, indices).reshape(-1, count).T), sizes)
    merged = node.reshape(tensor, (math.prod(sizes), *tensor.shape[count:]))
    chosen = node.add("take", [merged], indices=places, axis=0)
    return _spread(node, SymbolicTensor(chosen.ref, tensor.shape, tensor.batch), 0, count, indices.shape[:-1])


def gather_elements(node: OnnxNode) -> OnnxValue:
    if isinstance(node.input(INDICES), Constant):
        return rearranged(node)
    if isinstance(table := node.input(0), Constant) and table.array.ndim == 2 and node.integer("axis", 0) in (1, -1):
        flat = row_constant(node, 0, table.array.shape[1:])  # as RoBERTa looks its segments up by position
        return node.run("Gather", flat, node.batch_first(INDICES))
    source, index = node.operand(), node.operand(INDICES)
    axis = node.axis(source.rank, 0)
    locate_axes(source, [axis])
    if index.dims != (*source.dims[:axis], index.dims[axis], *source.dims[axis + 1 :]):
        raise unsupported("an index that covers only a part of the other axes")
    return _chosen(node, source, index, axis)


def row_index(node: OnnxNode) -> RowIndex | None:
    """Recognises an Add or a Concat that joins each row's number to one computed index."""
    if len(node.inputs) != 2 or any(kind_of(value) != "integer" for value in node.inputs):
        return None
    is_sum = node.type == "Add"
    numbers, index = node.inputs[:: -1 if is_sum and isinstance(node.inputs[1], Constant) else 1]
    index = index.tensor if isinstance(index, Label) else index
    if not isinstance(numbers, Constant) or not isinstance(index, SymbolicTensor) or index.batch.own_axis != 0:
        return None
    rows, stride = node.context.batches[0], None
    if is_sum and index.dims == (1,) and numbers.array.shape == (rows,) and numbers.second.size > 1:
        stride = int(numbers.second.flat[1])
    elif is_sum or index.dims != (1, 1) or node.integer("axis") not in (1, -1) or numbers.array.shape != (rows, 1):
        return None
    step = 1 if stride is None else stride
    runs = zip((numbers.array, numbers.second), node.context.possible_batches, strict=False)
    are_numbers = step and all(np.array_equal(array.ravel(), step * np.arange(count)) for array, count in runs)
    return RowIndex(index, stride) if are_numbers else None


def rearranged(node: OnnxNode) -> SymbolicTensor:
    """Translates stored indices, by running the operator on each value's row and place to see where it goes."""
    if not isinstance(node.input(INDICES), Constant):
        raise unsupported("writing to a computed index")
    tensors = [node.operand(n) for n, value in enumerate(node.inputs) if not isinstance(value, Constant)]
    (batch, places, stored), *others = (_sources(node, *run) for run in enumerate(node.context.possible_batches))
    for other, other_places, other_stored in others:
        if other != batch or not (np.array_equal(places, other_places) and np.array_equal(stored, other_stored)):
            raise InputError(BATCH_SIZE)
    flat = node.concatenate([node.reshape(tensor, (math.prod(tensor.shape),)) for tensor in tensors], 0)
    flat = node.add("take", [flat], indices=places.ravel().clip(0), axis=0)
    if (places == STORED).any():
        flat = rescaled(node, flat, factor=(places != STORED).ravel().astype(float), offset=stored.ravel())
    return with_dims(node, flat, places.shape, batch)


def _sources(node: OnnxNode, run: int, rows: int) -> tuple[BatchAxis, Array, Array]:
    """Returns the result's batch axis and, for one row, each value's place in the inputs and the value stored."""
    sizes = [0 if isinstance(each, Constant) else math.prod(node.on(each).operand().shape) for each in node.inputs]

    def moved(computed: Callable[[int, Array, Array], Array], stored: Callable[[Array], Array]) -> Array:
        arrays = []
        for n, value in enumerate(node.inputs):
            if isinstance(value, Constant):
                array = value.second if run else value.array
                arrays.append(array if n == INDICES else stored(array))
            else:
                arrays.append(computed(n, *_rows_and_places(node.operand(n), rows)))
        node.context.spend(sum(array.size for array in arrays))
        return evaluate(node, *arrays)

    def nowhere(array: Array) -> Array:
        return np.full(array.shape, STORED)

    owners = moved(lambda n, owners, places: owners, nowhere)
    places = moved(lambda n, owners, places: sum(sizes[:n]) + places, nowhere)
    stored = moved(lambda n, owners, places: np.zeros(places.shape), lambda each: each.astype(float).clip(-HUGE, HUGE))
    if rows == 1:
        return presumed_batch(places.shape), places, stored
    for axis in np.flatnonzero(np.mod(owners.shape, rows) == 0).tolist():
        inner = owners.shape[axis] // rows  # the rows may share the axis, as with attention's heads
        apart = (*owners.shape[:axis], rows, inner, *owners.shape[axis + 1 :])
        own, *both = (np.moveaxis(each.reshape(apart), axis, -1) for each in (owners, places, stored))
        if ((own == STORED) | (own == np.arange(rows))).all() and all((each == each[..., :1]).all() for each in both):
            return BatchAxis(axis, inner if inner > 1 else 0), both[0][..., 0], both[1][..., 0]
    raise InputError(MIXES_ROWS)


def _rows_and_places(tensor: SymbolicTensor, rows: int) -> tuple[Array, Array]:
    """Returns the row of each value in a batch, and its place in that row. Both have the batch's shape."""
    after = math.prod(tensor.dims[(tensor.batch.axis or 0) + 1 :]) * (tensor.batch.inner or 1) if rows > 1 else 1
    places = np.arange(math.prod(tensor.dims)).reshape(-1, 1, after)
    both = np.broadcast_arrays(np.arange(rows)[:, None], places)
    return both[0].reshape(tensor.dims_for(rows)), both[1].reshape(tensor.dims_for(rows))


def _one_step(node: OnnxNode, source: SymbolicTensor, index: SymbolicTensor) -> OnnxValue:
    """Returns one step of each row, from a source of (rows, steps, ...)."""
    spread = SymbolicTensor(index.ref, (1,) * len(source.shape), index.batch, kind="integer")
    return node.run("Squeeze", _chosen(node, source, spread, 1), [1])


def _chosen(node: OnnxNode, source: SymbolicTensor, index: SymbolicTensor, axis: int) -> OnnxValue:
    """Returns the values at a computed index as a sum under a mask, which gets no score, like any other."""
    count, after = source.dims[axis], source.rank - axis - 1
    wanted = node.run("Unsqueeze", node.run("Mod", index, count), [axis + 1])
    mask = node.run("Cast", node.run("Equal", wanted, np.arange(count).reshape(-1, *[1] * after)), to=1)
    return node.run("ReduceSum", node.run("Mul", node.run("Unsqueeze", source, [axis]), mask), [axis + 1], keepdims=0)


def picked(node: OnnxNode, tensor: SymbolicTensor, axis: int, indices: Sequence[int]) -> SymbolicTensor:
    """Returns these places along an axis, as joined slices."""
    runs: list[range] = []
    for index in (range(tensor.shape[axis])[index] for index in indices):
        runs.append(range(runs.pop().start if runs and runs[-1].stop == index else index, index + 1))
    parts = [sliced(node, tensor, axis, run) for run in runs]
    return node.concatenate(parts, axis)


def _spread(node: OnnxNode, tensor: SymbolicTensor, axis: int, count: int, sizes: Sequence[int]) -> SymbolicTensor:
    """Returns the tensor with these sizes in place of `count` axes."""
    origins = [*range(axis), *[None] * len(sizes), *range(axis + count, tensor.rank)]
    dims = (*tensor.dims[:axis], *sizes, *tensor.dims[axis + count :])
    return with_dims(node, tensor, dims, batch_after_move(tensor, origins, dims))


def embedding(node: OnnxNode) -> SymbolicTensor:
    """Translates a Gather from a stored table."""
    table = node.weights(0)
    return _looked_up(node, node.operand(INDICES), table, node.axis(table.ndim, 0))


def _looked_up(node: OnnxNode, ids: SymbolicTensor, table: Array, axis: int) -> SymbolicTensor:
    rows = np.moveaxis(table, axis, 0)
    weights = node.parameter(0, rows.reshape(len(rows), -1))
    return _vectors(node, ids, weights, node.layer_name(0), rows.shape[1:], axis)


def _vectors(
    node: OnnxNode, ids: SymbolicTensor, weights: Parameter | None, name: str, shape: Sequence[int], before: int
) -> SymbolicTensor:
    """Returns each index's vector in this shape, whose first `before` axes go before those of the indices."""
    vectors, rank = node.add("embedding", [ids], name, weights=weights), ids.rank
    dims = (*ids.dims, *shape)
    tensor = with_dims(node, vectors, dims, batch_after_move(ids, range(rank), dims))
    return permuted(node, tensor, [*range(rank, rank + before), *range(rank), *range(rank + before, len(dims))])


def one_hot(node: OnnxNode) -> SymbolicTensor:
    """Translates to an embedding whose table is the identity."""
    ids, depth = converted(node, node.operand(), "integer"), int(node.scalar(1, 0))
    check_size((depth, depth))
    off, on = node.weights(2).tolist()
    tensor = _vectors(node, ids, Parameter(np.where(np.eye(depth, dtype=bool), on, off)), "", (depth,), 0)
    order = list(range(ids.rank))
    order.insert(node.axis(len(order) + 1, -1), len(order))
    return permuted(node, tensor, order)
