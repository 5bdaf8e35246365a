"""Nodes that only change a shape, or join, pad or repeat values."""

import math
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Shape, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.layouts import (
    HUGE,
    across,
    aligned,
    as_flows,
    batch_after_reshape,
    batch_of_one,
    broadcast,
    moved,
    permuted,
    relaid,
    unknown,
    widened,
    with_axes,
)
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, full_axis, malformed, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.operators.indexing import sliced
from nexplain_cli.readers.models.onnx.values import FIRST, NOWHERE, Constant, Flow


def _targets(node: Node) -> list[list[int]]:
    """The shape that is input 1, for each of the two batch sizes."""
    constant = node.constant(1, any_batch=True)
    return [whole_numbers(constant.array), whole_numbers(constant.second)]


def _for_one_row(node: Node, targets: list[list[int]]) -> list[int]:
    (few, more), sizes = node.context.batches, []
    for first, second in zip(*targets, strict=True):
        if first != second and (first % few or first * more != second * few):
            raise InputError(MIXES_ROWS)
        sizes.append(first if first == second else first // few)
    return sizes


def _filled(node: Node, target: list[int], own: Shape) -> Shape:
    """With the sizes that 0 and -1 stand for."""
    sizes = target if node.integer("allowzero", 0) else [size or own[axis] for axis, size in enumerate(target)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes = [math.prod(own) // -math.prod(sizes) if size == -1 else size for size in sizes]
    if min(sizes, default=1) < 1 or math.prod(sizes) != math.prod(own):
        node.context.misfits += target[:8]
        raise malformed(f"it cannot reshape to {target[:8]}")
    return tuple(sizes)


def reshape(node: Node) -> Flow:
    return _reshaped(node, node.operand(), _targets(node))


def _reshaped(node: Node, flow: Flow, targets: list[list[int]]) -> Flow:
    context, target = node.context, targets[0]
    # Tracing may bake the example's single row into a file whose batch is dynamic.
    baked = not context.fixed_batch and target == targets[1]
    if baked and flow.batch == FIRST and target[:1] == [1]:
        return relaid(node, flow, _filled(node, target, flow.full), FIRST)
    only_one = baked and min(target, default=1) > 0 and math.prod(target) == math.prod(flow.full)
    if only_one or context.fixed_batch == 1 or not flow.batch.known:
        full = _filled(node, _for_one_row(node, targets), flow.full)
        return relaid(node, flow, full, batch_of_one(flow, full))
    runs = list(zip(targets, context.batches, strict=True))[: 1 if context.fixed_batch else 2]
    found = {batch_after_reshape(flow, _filled(node, each, flow.sizes(rows)), rows) for each, rows in runs}
    if len(found) > 1:
        raise InputError(MIXES_ROWS)
    return relaid(node, flow, *found.pop())


def flatten(node: Node) -> Flow:
    flow, axis = node.operand(), node.integer("axis", 1)
    axis = axis if axis == len(flow.full) else full_axis(axis, len(flow.full))
    shapes = map(flow.sizes, node.context.batches)
    return _reshaped(node, flow, [[math.prod(sizes[:axis]), math.prod(sizes[axis:])] for sizes in shapes])


def squeeze(node: Node) -> Flow:
    flow = node.operand()
    ones = [axis for axis, size in enumerate(flow.sizes(node.context.batches[0])) if size == 1]
    axes = {full_axis(axis, len(flow.full)) for axis in node.integers("axes", [], 1) or ones}
    if not axes <= {*ones, *[flow.batch.own_axis] * (not node.context.fixed_batch)}:
        raise malformed("it drops an axis that is longer than 1")
    return node.shaped(with_axes(node, flow, [axis for axis in range(len(flow.full)) if axis not in axes]))


def unsqueeze(node: Node) -> Flow:
    flow, axes = node.operand(), node.integers("axes", index=1)
    origins: list[int | None] = list(range(len(flow.full)))
    for axis in sorted(full_axis(axis, len(origins) + len(axes)) for axis in axes):
        origins.insert(axis, None)
    full = tuple(1 if axis is None else flow.full[axis] for axis in origins)
    # In front of a single row, the new axis may be meant as the batch's.
    either = origins[:1] == [None] and node.context.fixed_batch == 1
    return relaid(node, flow, full, unknown(full) if either else moved(flow, origins, full))


def transpose(node: Node) -> Flow:
    flow = node.operand()
    return permuted(node, flow, node.integers("perm", range(len(flow.full))[::-1]))


def concat(node: Node) -> Flow:
    axis = node.integer("axis")
    parts = [n for n, value in enumerate(node.inputs) if not isinstance(value, Constant) or value.array.size]
    if len({len(node.shapes(index)[0]) for index in parts}) > 1:
        raise malformed("its inputs differ in rank")
    flows = as_flows(node, aligned(node, parts, along=[axis]))
    return flows[0] if len(flows) == 1 else node.add("concatenate", flows, axis=across(flows[0], [axis])[1][0])


def pad(node: Node) -> Flow:
    flow, pads = node.operand(), node.integers("pads", index=1)
    if not any(pads):
        return flow
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    fill = float(np.clip(node.scalar(2, 0), -HUGE, HUGE))
    border: dict[str, Any] = {"fill": fill or None} if mode == "constant" else {"mode": mode}
    if mode != "constant" and min(pads) < 0 < max(pads):
        raise unsupported(f"mode={mode} with padding that also crops")
    sides = np.zeros((len(flow.full), 2), np.int64)
    sides[node.integers("axes", range(len(sides)), 3)] = np.reshape(pads, (2, -1)).T
    flow, axes = across(flow, np.flatnonzero(sides.any(axis=1)).tolist())
    padding = np.zeros((len(flow.shape), 2), np.int64)
    padding[axes] = sides[sides.any(axis=1)]
    if padding.max() > 0:
        flow = node.add("pad", [flow], padding=padding.clip(0).tolist(), **border)
    for axis, (before, after) in enumerate((-padding).clip(0).tolist()):  # negative padding crops
        flow = sliced(node, flow, axis, range(before, flow.shape[axis] - after))
    return flow


def expand(node: Node) -> Flow:
    targets, context = _targets(node), node.context
    flow = widened(node.operand(), len(targets[0]))
    targets = [[1] * (len(flow.full) - len(target)) + target for target in targets]
    if not flow.batch.known:
        full = tuple(_for_one_row(node, targets))
        flow = flow if full[:1] == (1,) else Flow(flow.number, flow.full, NOWHERE)
        return broadcast(node, flow, Flow.laid(0, full, flow.batch).shape)
    axis = flow.batch.axis or 0
    for target, rows in list(zip(targets, context.batches, strict=True))[: 1 if context.fixed_batch else 2]:
        if target[axis] not in (1, flow.sizes(rows)[axis]):
            raise InputError(MIXES_ROWS)
    first, second = ((*target[:axis], *[1] * bool(flow.batch.inner), *target[axis + 1 :]) for target in targets)
    if first != second:
        raise InputError(MIXES_ROWS)
    return broadcast(node, flow, first)


def tile(node: Node) -> Flow:
    flow, repeats = node.operand(), node.integers("repeats", index=1)
    check_size(tuple(size * count for size, count in zip(flow.full, repeats, strict=True)))
    for wanted, count in enumerate(repeats):
        if count > 1:
            flow, (axis,) = across(flow, [wanted])
            flow = node.add("take", [flow], indices=np.tile(np.arange(flow.shape[axis]), count), axis=axis)
    return flow
