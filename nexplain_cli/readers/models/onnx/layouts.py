"""Following the rows through axes that move, merge and broadcast. Whatever would mix them is refused here."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import BATCH_SIZE, MIXES_ROWS, Node, full_axis, malformed
from nexplain_cli.readers.models.onnx.values import FIRST, NOWHERE, PRESUMED_FIRST, Batch, Constant, Flow, Value
from nexplain_cli.readers.models.weights.arrays import as_weights

Operand = Flow | Array
HUGE = 1e30  # stands for a mask's infinity, since the engine's numbers are finite


def rank_of(value: Value | None) -> int:
    return len(value.full) if isinstance(value, Flow) else value.array.ndim if isinstance(value, Constant) else 0


def unknown(full: Shape) -> Batch:
    return PRESUMED_FIRST if full[:1] == (1,) else NOWHERE


def moved(flow: Flow, origins: Sequence[int | None], full: Shape) -> Batch:
    """The rows' place in a tensor whose axes were these of the flow's."""
    if flow.batch.known and flow.batch.axis in origins:
        return flow.batch._replace(axis=origins.index(flow.batch.axis))
    return unknown(full)


def relaid(node: Node, flow: Flow, full: Shape, batch: Batch) -> Flow:
    """The same values in another shape. Only a shape that has the rows first is worth a layer of its own."""
    laid = Flow.laid(flow.number, full, batch)
    return node.shaped(laid) if laid.batch.own_axis == 0 else laid


def with_axes(node: Node, flow: Flow, origins: Sequence[int | None]) -> Flow:
    """Without some axes of size 1, and with new ones where `origins` has None."""
    full = tuple(1 if axis is None else flow.full[axis] for axis in origins)
    return relaid(node, flow, full, moved(flow, origins, full))


def permuted(node: Node, flow: Flow, order: Sequence[int]) -> Flow:
    if sorted(order) != list(range(len(flow.full))):
        raise malformed(f"{list(order[:8])} is no order of its axes")
    if list(order) == sorted(order):
        return flow
    full = tuple(flow.full[axis] for axis in order)
    kept = [axis for axis in order if axis != flow.batch.own_axis]
    # Files that put the rows elsewhere move axes of size 1 about all the time.
    moving = kept if flow.batch.own_axis == order[0] == 0 else [axis for axis in kept if flow.full[axis] > 1]
    batch = moved(flow, order, full)
    if moving != sorted(moving):
        flow = node.add("permute", [flow], order=np.argsort(np.argsort(kept)).tolist())
    return Flow.laid(flow.number, full, batch)


def across(flow: Flow, axes: Iterable[int]) -> tuple[Flow, list[int]]:
    """The flow, ready for work along these of ONNX's axes; and those as the engine counts them."""
    axes = [full_axis(axis, len(flow.full)) for axis in axes]
    if flow.batch.axis in axes:
        if flow.batch.known:
            raise InputError(MIXES_ROWS)
        flow = Flow(flow.number, flow.full, NOWHERE)
    own = flow.batch.own_axis
    return flow, [axis - (own is not None and own < axis) for axis in axes]


def batch_after_reshape(flow: Flow, sizes: Shape, rows: int) -> tuple[Shape, Batch]:
    """`sizes` is the new shape for this many rows, above one. Gives that for one row, and the place of the rows."""
    axis = flow.batch.axis or 0
    after = math.prod(flow.full[axis + 1 :]) * (flow.batch.inner or 1)
    for axis, size in enumerate(sizes):
        inner, rest = divmod(after, math.prod(sizes[axis + 1 :]))
        if inner and not rest and size % (rows * inner) == 0:
            return (*sizes[:axis], size // rows, *sizes[axis + 1 :]), Batch(axis, inner)
    raise InputError(MIXES_ROWS)


def batch_of_one(flow: Flow, full: Shape) -> Batch:
    """After a reshape of a single row, its place is known only if one axis alone can be it."""
    if not flow.batch.known or (own := flow.batch.own_axis) is None:
        return unknown(full)
    before = math.prod(flow.full[:own])
    places, earlier = (
        [axis for axis, size in enumerate(shape) if size == 1 and math.prod(shape[:axis]) == before]
        for shape in (full, flow.full)
    )
    return Batch(places[0]) if len(places) == 1 and (own == 0 or len(earlier) == 1) else unknown(full)


def per_row(node: Node, index: int, shape: Shape, batch: Batch = FIRST) -> Array:
    """A constant that broadcasts against a batch of rows of this shape, with the axes of one row."""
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


def _one_row(array: Array, rank: int, batch: Batch, rows: int) -> Array:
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


def widened(flow: Flow, rank: int) -> Flow:
    """With axes of size 1 in front, as broadcasting adds them."""
    if (extra := rank - len(flow.full)) <= 0:
        return flow
    full = _padded(flow.full, rank)
    return Flow.laid(flow.number, full, moved(flow, [*[None] * extra, *range(len(flow.full))], full))


def aligned(node: Node, indices: Iterable[int] | None = None, along: Collection[int] = ()) -> list[Operand]:
    """Inputs that broadcast together, at one rank and with the rows in one place, which is not on the axes `along`."""
    indices = list(range(len(node.inputs)) if indices is None else indices)
    constants = {index: value for index in indices if isinstance(value := node.input(index), Constant)}
    flows = {index: node.operand(index) for index in indices if index not in constants}
    rank = max(map(rank_of, [*constants.values(), *flows.values()]))
    flows = {index: widened(flow, rank) for index, flow in flows.items()}
    batch = _common_batch(list(flows.values()), {full_axis(axis, rank) for axis in along})
    if not batch.known and any(_padded(each.array.shape, rank)[:1] != (1,) for each in constants.values()):
        batch = NOWHERE
    flows = {n: flow if flow.batch == batch else Flow.laid(flow.number, flow.full, batch) for n, flow in flows.items()}
    shape = next(iter(flows.values())).shape
    return [flows[index] if index in flows else per_row(node, index, shape, batch) for index in indices]


def _common_batch(flows: list[Flow], along: set[int]) -> Batch:
    places = {(flow.batch, flow.full[flow.batch.axis or 0]) for flow in flows if flow.batch.known}
    if all(flow.batch.known for flow in flows):
        if len(places) > 1 or flows[0].batch.axis in along:
            raise InputError(MIXES_ROWS)
        return flows[0].batch
    batch = places.pop()[0] if len(places) == 1 else PRESUMED_FIRST
    axis = batch.own_axis
    fits = axis is not None and axis not in along and all(flow.full[axis : axis + 1] == (1,) for flow in flows)
    return batch if fits else NOWHERE


def as_flows(node: Node, operands: Sequence[Operand]) -> list[Flow]:
    """With a layer for each constant."""
    batch = next(each.batch for each in operands if isinstance(each, Flow))
    return [each if isinstance(each, Flow) else node.stored(each, batch) for each in operands]


def broadcast(node: Node, flow: Flow, shape: Shape) -> Flow:
    if (shape := np.broadcast_shapes(flow.shape, shape)) == flow.shape:
        return flow
    return node.add("repeat", [flow], times=[size // own for size, own in zip(shape, flow.shape, strict=True)])


def alike(node: Node, operands: Sequence[Operand]) -> list[Flow]:
    """Repeated to one shape."""
    shape = np.broadcast_shapes(*{each.shape for each in operands})
    return [broadcast(node, flow, shape) for flow in as_flows(node, operands)]
