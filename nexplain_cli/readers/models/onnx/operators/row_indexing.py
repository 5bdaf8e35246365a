"""Indices that name the rows too, as `out[:, t] = y` and `states[arange(rows), lengths - 1]` are exported."""

import math
from collections.abc import Callable
from itertools import accumulate

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import HUGE, locate_axes, presumed_batch, row_constant, with_dims
from nexplain_cli.readers.models.onnx.node import BATCH_SIZE, MIXES_ROWS, OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.folding import evaluate
from nexplain_cli.readers.models.onnx.operators.indexing import gather_in_row, gather_nd_in_row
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
    source, index = node.inputs
    if not isinstance(source, SymbolicTensor) or positive_axis(node.integer("axis", 0), len(source.dims)):
        return gather_in_row(node)
    steps, is_alone = source.dims[0], node.context.fixed_batch == 1
    if isinstance(index, Constant):
        is_among_rows = index.other is not None or (source.batch.axis == 0 and not is_alone)
        return rearranged(node) if is_among_rows else gather_in_row(node)
    if isinstance(index, RowIndex) and index.stride == steps and (is_alone or source.batch == BatchAxis(0, steps)):
        index = index.tensor
    elif not is_alone or (index := node.operand(INDICES)).dims != (1,):
        raise unsupported(COMPUTED_INDEX)
    return _one_step(node, SymbolicTensor(source.ref, source.dims, index.batch), index)


def gather_nd(node: OnnxNode) -> OnnxValue:
    source, index = node.inputs
    if (
        isinstance(source, SymbolicTensor)
        and isinstance(index, RowIndex)
        and not (index.stride or node.integer("batch_dims", 0))
    ):
        return _one_step(node, node.batch_first(), index.tensor)
    if isinstance(source, SymbolicTensor) and not isinstance(index, Constant):
        raise unsupported(COMPUTED_INDEX)
    return (
        rearranged(node)
        if isinstance(source, SymbolicTensor) and source.batch.own_axis == 0
        else gather_nd_in_row(node)
    )


def gather_elements(node: OnnxNode) -> OnnxValue:
    if isinstance(node.input(INDICES), Constant):
        return rearranged(node)
    if isinstance(table := node.input(0), Constant) and table.array.ndim == 2 and node.integer("axis", 0) in (1, -1):
        line = row_constant(node, 0, table.array.shape[1:])  # as RoBERTa looks its segments up by position
        return node.run("Gather", line, node.batch_first(INDICES))
    source, index = node.operand(), node.operand(INDICES)
    axis = positive_axis(node.integer("axis", 0), len(source.dims))
    locate_axes(source, [axis])
    if index.dims != (*source.dims[:axis], index.dims[axis], *source.dims[axis + 1 :]):
        raise unsupported("an index that covers only a part of the other axes")
    return _chosen(node, source, index, axis)


def row_index(node: OnnxNode) -> RowIndex | None:
    """An Add or a Concat that joins the rows' numbers to one computed index each."""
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
    step, runs = (
        1 if stride is None else stride,
        zip((numbers.array, numbers.second), node.context.possible_batches, strict=False),
    )
    are_numbers = step and all(np.array_equal(array.ravel(), step * np.arange(count)) for array, count in runs)
    return RowIndex(index, stride) if are_numbers else None


def rearranged(node: OnnxNode) -> SymbolicTensor:
    """By stored indices. The operator itself is run on the values' rows and places, which shows where each goes."""
    if not isinstance(node.input(INDICES), Constant):
        raise unsupported("writing to a computed index")
    tensors = {n: node.operand(n) for n, value in enumerate(node.inputs) if not isinstance(value, Constant)}
    (batch, places, stored), *others = (
        _followed(node, tensors, *run) for run in enumerate(node.context.possible_batches)
    )
    for other, other_places, other_stored in others:
        if other != batch or not (np.array_equal(places, other_places) and np.array_equal(stored, other_stored)):
            raise InputError(BATCH_SIZE)
    lines = [node.reshape(tensor, (math.prod(tensor.shape),)) for tensor in tensors.values()]
    line = node.concatenate(lines, 0)
    line = node.add("take", [line], indices=places.ravel().clip(0), axis=0)
    if (places == STORED).any():
        line = rescaled(node, line, factor=(places != STORED).ravel().astype(float), offset=stored.ravel())
    return with_dims(node, line, places.shape, batch)


def _followed(
    node: OnnxNode, tensors: dict[int, SymbolicTensor], run: int, rows: int
) -> tuple[BatchAxis, Array, Array]:
    """Where the result has its rows. And for one row: each value's place among the flows', and what is stored there."""
    starts = dict(
        zip(tensors, accumulate((math.prod(tensor.shape) for tensor in tensors.values()), initial=0), strict=False)
    )

    def moved(computed: Callable[[int, Array, Array], Array], stored: Callable[[Array], Array]) -> Array:
        arrays = []
        for n, value in enumerate(node.inputs):
            if isinstance(value, Constant):
                array = value.second if run else value.array
                arrays.append(array if n == INDICES else stored(array))
            else:
                arrays.append(computed(n, *_rows_and_places(tensors[n], rows)))
        node.context.spend(sum(array.size for array in arrays))
        return evaluate(node, *arrays)

    def nowhere(array: Array) -> Array:
        return np.full(array.shape, STORED)

    owners = moved(lambda n, owners, places: owners, nowhere)
    places = moved(lambda n, owners, places: starts[n] + places, nowhere)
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
    """Of each value in a batch."""
    after = math.prod(tensor.dims[(tensor.batch.axis or 0) + 1 :]) * (tensor.batch.inner or 1) if rows > 1 else 1
    places = np.arange(math.prod(tensor.dims)).reshape(-1, 1, after)
    both = np.broadcast_arrays(np.arange(rows)[:, None], places)
    return both[0].reshape(tensor.dims_for(rows)), both[1].reshape(tensor.dims_for(rows))


def _one_step(node: OnnxNode, source: SymbolicTensor, index: SymbolicTensor) -> OnnxValue:
    """From (rows, steps, ...), by one index a row."""
    spread = SymbolicTensor(index.ref, (1,) * len(source.shape), index.batch, kind="integer")
    return node.run("Squeeze", _chosen(node, source, spread, 1), [1])


def _chosen(node: OnnxNode, source: SymbolicTensor, index: SymbolicTensor, axis: int) -> OnnxValue:
    """As a sum under a mask, which is then held as any other is."""
    count, after = source.dims[axis], len(source.dims) - axis - 1
    wanted = node.run("Unsqueeze", node.run("Mod", index, count), [axis + 1])
    mask = node.run("Cast", node.run("Equal", wanted, np.arange(count).reshape(-1, *[1] * after)), to=1)
    return node.run("ReduceSum", node.run("Mul", node.run("Unsqueeze", source, [axis]), mask), [axis + 1], keepdims=0)
