"""Resize and Upsample, and the operators that trade channels for positions."""

import math

import numpy as np

from nexplain_cli.engine.arrays import check_size
from nexplain_cli.engine.layers.resizing import COORDINATES, ROUNDINGS, Stretch, nearest_places
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, full_axis, malformed, whole_numbers
from nexplain_cli.readers.models.onnx.values import Constant, Flow


def resize(node: Node) -> Flow:
    flow, method = node.flow(), node.choice("mode", "nearest", "linear", "cubic")
    node.choice("keep_aspect_ratio_policy", "stretch")
    axes = _stretches(node, flow)
    check_size(shape := tuple(axis.new for axis in axes))
    coordinates, rounding = "asymmetric", "floor"
    if node.type == "Resize":
        coordinates = node.choice("coordinate_transformation_mode", *COORDINATES)
        rounding = node.choice("nearest_mode", *ROUNDINGS)
    if method == "nearest":
        return _nearest(node, flow, axes, coordinates, rounding)
    is_rounded = any(axis.factor != axis.new / axis.old for axis in axes)
    return node.add(
        "resize",
        [flow],
        shape=shape,
        method=method,
        coordinates=coordinates,
        cubic=node.real("cubic_coeff_a", -0.75) if method == "cubic" else None,
        antialias=bool(node.integer("antialias", 0)) or None,
        exclude_outside=bool(node.integer("exclude_outside", 0)) or None,
        factors=np.array([axis.factor for axis in axes]) if is_rounded else None,
    )


def _nearest(node: Node, flow: Flow, axes: list[Stretch], coordinates: str, rounding: str) -> Flow:
    times = [1] * len(axes)
    for number, axis in enumerate(axes):
        places = nearest_places(axis, coordinates, rounding) if axis.factor != 1 else np.arange(axis.old)
        if np.array_equal(places, np.arange(axis.old).repeat(axis.new // axis.old)):
            times[number] = axis.new // axis.old
        else:
            flow = node.add("take", [flow], indices=places, axis=number)
    return node.add("repeat", [flow], times=times)


def _stretches(node: Node, flow: Flow) -> list[Stretch]:
    full, sizes = flow.full, node.input(3)
    axes = [full_axis(axis, len(full)) for axis in node.integers("axes", range(len(full)))]
    stretches = [Stretch(size, size, 1) for size in full]
    if not isinstance(sizes, Constant) or not sizes.array.size:
        for axis, factor in zip(axes, node.weights(2 if node.type == "Resize" else 1).tolist(), strict=True):
            # Runtimes multiply in single precision, where 10 * 0.7 is 7.
            stretches[axis] = Stretch(full[axis], math.floor(np.float32(full[axis] * factor)), factor)
    else:
        for axis, size, other in zip(axes, whole_numbers(sizes.array), whole_numbers(sizes.second), strict=True):
            is_batch = (size, other) == node.context.batches or size == other == (node.context.fixed_batch or 1)
            if (axis and size != other) or not (axis or is_batch):
                raise InputError(MIXES_ROWS)
            if axis:
                stretches[axis] = Stretch(full[axis], size, size / full[axis])
    if stretches[0].factor != 1:
        raise InputError(MIXES_ROWS)
    return stretches[1:]


def depth_to_space(node: Node) -> Flow:
    flow, side = node.flow(), _block_side(node)
    (_, height, width), blocks_first = flow.shape, node.choice("mode", "DCR", "CRD") == "DCR"
    apart = node.add(
        "reshape", [flow], shape=(*((side, side, -1) if blocks_first else (-1, side, side)), height, width)
    )
    moved = node.add("permute", [apart], order=(2, 3, 0, 4, 1) if blocks_first else (0, 3, 1, 4, 2))
    return node.add("reshape", [moved], shape=(-1, height * side, width * side))


def space_to_depth(node: Node) -> Flow:
    flow, side = node.flow(), _block_side(node)
    (count, height, width), blocks_first = flow.shape, node.choice("mode", "DCR", "CRD") == "DCR"
    apart = node.add("reshape", [flow], shape=(count, height // side, side, width // side, side))
    moved = node.add("permute", [apart], order=(2, 4, 0, 1, 3) if blocks_first else (0, 2, 4, 1, 3))
    return node.add("reshape", [moved], shape=(-1, height // side, width // side))


def _block_side(node: Node) -> int:
    if (side := node.integer("blocksize")) < 1:
        raise malformed(f"'blocksize' is {side}")
    return side
