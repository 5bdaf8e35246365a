"""Choosing values by their place, and looking vectors up by a computed index."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.layouts import across, moved, permuted, relaid, with_axes
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, full_axis, malformed, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.folding import kept_by, slices, triangle
from nexplain_cli.readers.models.onnx.operators.logic import converted
from nexplain_cli.readers.models.onnx.values import Constant, Flow


def sliced(node: Node, flow: Flow, axis: int, kept: range) -> Flow:
    if kept == range(flow.shape[axis]):
        return flow
    if not kept:
        raise unsupported("an empty slice")
    node.context.spend(math.prod(flow.shape))
    stop = kept[-1] + (1 if kept.step > 0 else -1)
    return node.add("slice", [flow], axis=axis, start=kept[0], stop=None if stop < 0 else stop, step=kept.step)


def slice_(node: Node) -> Flow:
    flow, rows = node.operand(), node.context.fixed_batch
    for wanted, part in slices(node, len(flow.full)).items():
        if wanted != flow.batch.axis or not flow.batch.known:
            flow, (axis,) = across(flow, [wanted])
            flow = sliced(node, flow, axis, kept_by(part, flow.shape[axis]))
        elif part.start or part.step != 1 or part.stop < (flow.sizes(rows)[wanted] if rows else (1 << 31) - 1):
            raise InputError(MIXES_ROWS)
    return flow


def split(node: Node) -> list[Flow] | list[Constant]:
    if isinstance(whole := node.input(0), Constant):  # such as attention's packed weights
        axis = full_axis(node.integer("axis", 0), whole.array.ndim)
        node.context.spend(whole.array.size)
        both = (
            [each.take(np.array(run, np.intp), axis) for run in _runs(node, each.shape[axis])]
            for each in (whole.array, whole.second)
        )
        return [Constant.of(first, second) for first, second in zip(*both, strict=True)]
    flow, (axis,) = across(node.operand(), [node.integer("axis", 0)])
    return [sliced(node, flow, axis, run) for run in _runs(node, flow.shape[axis])]


def _runs(node: Node, size: int) -> list[range]:
    count = len(node.outputs)
    each = -(-size // count)
    sizes = node.integers("split", [each] * (count - 1) + [size - each * (count - 1)], 1)
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or node.integer("num_outputs", count) != count:
        raise malformed(f"it cannot split {size} values into {sizes[:8]}")
    return [range(end - n, end) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def picked(node: Node, flow: Flow, axis: int, indices: Sequence[int]) -> Flow:
    """As slices of neighbours, joined."""
    runs: list[range] = []
    for index in (range(flow.shape[axis])[index] for index in indices):
        runs.append(range(runs.pop().start if runs and runs[-1].stop == index else index, index + 1))
    parts = [sliced(node, flow, axis, run) for run in runs]
    return parts[0] if len(parts) == 1 else node.add("concatenate", parts, axis=axis)


def gather(node: Node) -> Flow:
    if isinstance(node.input(0), Constant):
        table = node.weights(0)
        return _looked_up(node, node.operand(1), table, full_axis(node.integer("axis", 0), table.ndim))
    if not isinstance(node.input(1), Constant):
        raise unsupported("choosing among computed values by a computed index")
    source, indices = node.operand(), node.constant(1).array
    wanted = full_axis(node.integer("axis", 0), len(source.full))
    flow, (axis,) = across(source, [wanted])
    return _spread(node, picked(node, flow, axis, whole_numbers(indices.ravel())), wanted, 1, indices.shape)


def gather_nd(node: Node) -> Flow:
    """As `x[:, rows, columns]` and `table[ids]` are exported."""
    if node.integer("batch_dims", 0):
        raise unsupported("batch_dims above 0")
    if isinstance(node.input(0), Constant) and (ids := across(node.operand(1), [-1])[0]).full[-1] == 1:
        return _looked_up(node, with_axes(node, ids, range(len(ids.full) - 1)), node.weights(0), 0)
    indices = node.constant(1).array
    flow, axes = across(node.operand(), range(count := indices.shape[-1]))
    sizes = flow.shape[: len(axes)]
    places = np.ravel_multi_index(tuple(np.where(indices < 0, indices + sizes, indices).reshape(-1, count).T), sizes)
    merged = node.reshape(flow, (math.prod(sizes), *flow.shape[count:]))
    chosen = node.add("take", [merged], indices=places, axis=0)
    return _spread(node, Flow(chosen.number, flow.shape, flow.batch), 0, count, indices.shape[:-1])


def _spread(node: Node, flow: Flow, axis: int, count: int, sizes: Sequence[int]) -> Flow:
    """With these sizes in place of `count` axes."""
    origins = [*range(axis), *[None] * len(sizes), *range(axis + count, len(flow.full))]
    full = (*flow.full[:axis], *sizes, *flow.full[axis + count :])
    return relaid(node, flow, full, moved(flow, origins, full))


def _looked_up(node: Node, ids: Flow, table: Array, axis: int) -> Flow:
    rows = np.moveaxis(table, axis, 0)
    weights = node.parameter(0, rows.reshape(len(rows), -1))
    return _vectors(node, ids, weights, node.layer_name(0), rows.shape[1:], axis)


def _vectors(node: Node, ids: Flow, weights: Parameter | None, name: str, shape: Sequence[int], before: int) -> Flow:
    """Each index's vector, in this shape, of whose axes some go `before` those of the indices."""
    vectors, rank = node.add("embedding", [ids], name, weights=weights), len(ids.full)
    full = (*ids.full, *shape)
    flow = relaid(node, vectors, full, moved(ids, range(rank), full))
    return permuted(node, flow, [*range(rank, rank + before), *range(rank), *range(rank + before, len(full))])


def one_hot(node: Node) -> Flow:
    """An embedding whose table is the identity."""
    ids, depth = converted(node, node.operand(), "whole"), int(node.scalar(1, 0))
    check_size((depth, depth))
    off, on = node.weights(2).tolist()
    flow = _vectors(node, ids, Parameter(np.where(np.eye(depth, dtype=bool), on, off)), "", (depth,), 0)
    order = list(range(len(ids.full)))
    order.insert(full_axis(node.integer("axis", -1), len(order) + 1), len(order))
    return permuted(node, flow, order)


def trilu(node: Node) -> Flow:
    flow, _ = across(node.operand(), [-2, -1])
    return rescaled(node, flow, factor=triangle(node, np.ones((1,) * (len(flow.shape) - 2) + flow.shape[-2:])))
