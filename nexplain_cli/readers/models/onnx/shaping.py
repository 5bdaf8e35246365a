"""Nodes that only move values about."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.arithmetic import broadcast
from nexplain_cli.readers.models.onnx.folding import kept_by, slices
from nexplain_cli.readers.models.onnx.node import (
    MIXES_ROWS,
    Node,
    full_axis,
    malformed,
    row_axis,
    unsupported,
    whole_numbers,
)
from nexplain_cli.readers.models.onnx.values import Flow


def target_shape(node: Node, index: int) -> tuple[int | None, list[int]]:
    """A shape's first size, None where it is the batch's, and its other sizes."""
    constant = node.constant(index, any_batch=True)
    first, second = whole_numbers(constant.array), whole_numbers(constant.second)
    if first[1:] != second[1:]:
        raise InputError(MIXES_ROWS)
    if not first:
        return 0, []
    baked = first[0] == second[0] == (node.context.fixed_batch or 1)
    return None if baked or (first[0], second[0]) == node.context.batches else first[0], first[1:]


def _unbatched(node: Node, flow: Flow) -> Flow:
    """The values keep their order, so this is harmless at the output, or if a later reshape undoes it."""
    return Flow(flow.number, flow.shape, flow.unbatched_by or node.place)


def reshape(node: Node) -> Flow:
    flow = node.flow(any_layout=True)
    lead, sizes = target_shape(node, 1)
    if not node.integer("allowzero", 0) and 0 in whole_numbers(node.constant(1, any_batch=True).array):
        own = node.flow().shape
        lead, sizes = lead or None, [size or own[axis] for axis, size in enumerate(sizes)]
    if min(sizes, default=1) < -1 or 0 in sizes or [lead, *sizes].count(-1) > 1:
        raise malformed(f"it cannot reshape to {[lead, *sizes[:8]]}")
    size = math.prod(flow.shape)
    if lead is None and -1 in sizes:
        sizes[sizes.index(-1)] = size // -math.prod(sizes)
    if lead is None or (lead == -1 and math.prod(sizes) == size):
        return node.reshape(flow, sizes)
    return _unbatched(node, flow)


def flatten(node: Node) -> Flow:
    flow, axis = node.flow(), node.integer("axis", 1)
    axis = axis if axis == len(flow.shape) + 1 else full_axis(axis, len(flow.shape) + 1)
    keeps_rows = math.prod(flow.shape[: axis - 1]) == 1 if axis else node.context.fixed_batch == 1
    return node.reshape(flow, [math.prod(flow.shape)]) if keeps_rows else _unbatched(node, flow)


def squeeze(node: Node) -> Flow:
    flow = node.flow()
    full = (node.context.fixed_batch, *flow.shape)
    ones = [axis for axis, size in enumerate(full) if size == 1]
    axes = {full_axis(axis, len(full)) for axis in node.integers("axes", [], 1) or ones}
    if not axes <= {0, *ones}:
        raise malformed("it drops an axis that is longer than 1")
    squeezed = node.reshape(flow, [size for axis, size in enumerate(flow.shape, 1) if axis not in axes])
    return _unbatched(node, squeezed) if 0 in axes else squeezed


def unsqueeze(node: Node) -> Flow:
    flow, axes = node.flow(), node.integers("axes", index=1)
    full = [node.context.batches[0], *flow.shape]
    places = sorted(full_axis(axis, len(full) + len(axes)) for axis in axes)
    for axis in places:
        full.insert(axis, 1)
    return _unbatched(node, flow) if 0 in places and node.context.fixed_batch != 1 else node.reshape(flow, full[1:])


def transpose(node: Node) -> Flow:
    flow = node.flow()
    first, *order = node.integers("perm", range(len(flow.shape), -1, -1))
    if first:
        raise InputError(MIXES_ROWS)
    if order == list(range(1, len(flow.shape) + 1)):
        return flow
    return node.add("permute", [flow], order=[axis - 1 for axis in order])


def concat(node: Node) -> Flow:
    flows = [node.flow(index) for index in range(len(node.inputs))]
    axis = row_axis(node.integer("axis"), flows[0].shape)
    return flows[0] if len(flows) == 1 else node.add("concatenate", flows, axis=axis)


def _sliced(node: Node, flow: Flow, axis: int, kept: range) -> Flow:
    if kept == range(flow.shape[axis]):
        return flow
    if not kept:
        raise unsupported("an empty slice")
    node.context.spend(math.prod(flow.shape))
    stop = kept[-1] + (1 if kept.step > 0 else -1)
    return node.add("slice", [flow], axis=axis, start=kept[0], stop=None if stop < 0 else stop, step=kept.step)


def slice_(node: Node) -> Flow:
    flow = node.flow()
    for axis, part in slices(node, len(flow.shape) + 1).items():
        if axis:
            flow = _sliced(node, flow, axis - 1, kept_by(part, flow.shape[axis - 1]))
        elif part.start or part.step != 1 or part.stop < (node.context.fixed_batch or (1 << 31) - 1):
            raise InputError(MIXES_ROWS)
    return flow


def split(node: Node) -> list[Flow]:
    flow, count = node.flow(), len(node.outputs)
    axis = row_axis(node.integer("axis", 0), flow.shape)
    size = flow.shape[axis]
    each = -(-size // count)
    sizes = node.integers("split", [each] * (count - 1) + [size - each * (count - 1)], 1)
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or node.integer("num_outputs", count) != count:
        raise malformed(f"it cannot split {size} values into {sizes[:8]}")
    return [_sliced(node, flow, axis, range(end - n, end)) for n, end in zip(sizes, accumulate(sizes), strict=True)]


def picked(node: Node, flow: Flow, axis: int, indices: Sequence[int]) -> Flow:
    """As slices of neighbours, joined."""
    runs: list[range] = []
    for index in (range(flow.shape[axis])[index] for index in indices):
        runs.append(range(runs.pop().start if runs and runs[-1].stop == index else index, index + 1))
    parts = [_sliced(node, flow, axis, run) for run in runs]
    return parts[0] if len(parts) == 1 else node.add("concatenate", parts, axis=axis)


def gather(node: Node) -> Flow:
    if isinstance(node.input(1), Flow):
        raise unsupported("a look-up by computed indices, as in an embedding,")
    flow, indices = node.flow(), node.constant(1).array
    axis = row_axis(node.integer("axis", 0), flow.shape)
    chosen = picked(node, flow, axis, whole_numbers(indices.ravel()))
    return node.reshape(chosen, (*flow.shape[:axis], *indices.shape, *flow.shape[axis + 1 :]))


def pad(node: Node) -> Flow:
    flow, pads = node.flow(), node.integers("pads", index=1)
    if not any(pads):
        return flow
    node.choice("mode", "constant")
    if node.scalar(2, 0):
        raise unsupported("padding with anything but zeros")
    padding = np.zeros((len(flow.shape) + 1, 2), np.int64)
    padding[node.integers("axes", range(len(padding)), 3)] = np.reshape(pads, (2, -1)).T
    if padding[0].any():
        raise InputError(MIXES_ROWS)
    if padding.max() > 0:
        flow = node.add("pad", [flow], padding=padding[1:].clip(0).tolist())
    for axis, (before, after) in enumerate((-padding[1:]).clip(0).tolist()):  # negative padding crops
        flow = _sliced(node, flow, axis, range(before, flow.shape[axis] - after))
    return flow


def expand(node: Node) -> Flow:
    flow = node.flow()
    if node.constant(1, any_batch=True).array.size <= len(flow.shape):
        return broadcast(node, flow, tuple(node.integers("shape", index=1)))
    lead, sizes = target_shape(node, 1)
    if lead not in (None, 1) or len(sizes) != len(flow.shape):
        raise InputError(MIXES_ROWS)
    return broadcast(node, flow, tuple(sizes))
