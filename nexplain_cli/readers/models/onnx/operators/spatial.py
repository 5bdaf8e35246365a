"""Operators over the positions of a signal or an image: convolution, pooling and resizing."""

import math
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.engine.layers.resizing import COORDINATES, ROUNDINGS, Stretch, nearest_places
from nexplain_cli.engine.layers.window import spans_of
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import locate_axes
from nexplain_cli.readers.models.onnx.node import (
    MIXES_ROWS,
    OnnxNode,
    integer_list,
    malformed,
    positive_axis,
    unsupported,
)
from nexplain_cli.readers.models.onnx.operators.reductions import averaged, largest
from nexplain_cli.readers.models.onnx.values import Constant, SymbolicTensor


def _auto_pad(node: OnnxNode) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _sizes(node: OnnxNode, key: str, default: int, count: int) -> list[int]:
    sizes = node.integers(key, [default] * count)
    if len(sizes) != count or not all(default <= size < 1 << 31 for size in sizes):
        raise malformed(f"'{key}' is {sizes[:8]}")
    return sizes


def _halves(node: OnnxNode, total: int) -> list[int]:
    halves = [total // 2, total - total // 2]
    return halves if _auto_pad(node) == "SAME_UPPER" else halves[::-1]


def _geometry(node: OnnxNode, kernel: Shape) -> dict[str, Any]:
    extent = node.batch_first().shape[1:]
    if not 1 <= len(extent) <= 3 or len(kernel) != len(extent):
        raise malformed(f"a window of {list(kernel[:8])} does not fit rows of shape {list(node.batch_first().shape)}")
    stride, dilation = _sizes(node, "strides", 1, len(extent)), _sizes(node, "dilations", 1, len(extent))
    pads = _sizes(node, "pads", 0, 2 * len(extent))
    if _auto_pad(node) != "NOTSET" and any(pads):
        raise malformed("it has both 'pads' and 'auto_pad'")
    padding = [[pads[axis], pads[axis + len(extent)]] for axis in range(len(extent))]
    if _auto_pad(node).startswith("SAME"):
        each = zip(extent, stride, spans_of(kernel, tuple(dilation)), strict=True)
        padding = [_halves(node, max(0, (-(-size // step) - 1) * step + span - size)) for size, step, span in each]
    return {"stride": stride, "dilation": dilation, "padding": padding}


def _filter(node: OnnxNode) -> dict[str, Any]:
    weights: Array = node.weights(1)
    if tuple(node.integers("kernel_shape", weights.shape[2:])) != weights.shape[2:]:
        raise malformed("'kernel_shape' does not match its weights")
    options = {"weights": node.parameter(1, weights), "bias": node.parameter(2, node.trained(2))}
    return options | {"groups": node.integer("group", 1)} | _geometry(node, weights.shape[2:])


def conv(node: OnnxNode) -> SymbolicTensor:
    """Translates Conv, and fuses a Pad of zeros before it, as some exporters do and others do not."""
    tensor, options, builder = node.batch_first(), _filter(node), node.builder
    if (before := builder.nodes[tensor.ref]).recipe and before.recipe.type == "pad":
        channels, *padding = before.recipe.options["padding"]
        if not any(channels) and before.recipe.options.keys() == {"padding"}:
            tensor = SymbolicTensor(before.inputs[0], builder.shape_of(before.inputs[0]), tensor.batch)
            options["padding"] = np.add(options["padding"], padding).tolist()
    return node.add("conv", [tensor], node.layer_name(1, 2), **options)


def conv_transpose(node: OnnxNode) -> SymbolicTensor:
    options, extent = _filter(node), node.batch_first().shape[1:]
    extra = _sizes(node, "output_padding", 0, len(extent))
    spans = spans_of(options["weights"].array.shape[2:], options["dilation"])
    same = [size * step for size, step in zip(extent, options["stride"], strict=True)]
    wanted = node.integers("output_shape", same if _auto_pad(node).startswith("SAME") else [])
    if len(wanted) not in (0, len(extent)):
        raise malformed("'output_shape' has the wrong length")
    for axis, size in enumerate(wanted):
        step = options["stride"][axis]
        total = step * (extent[axis] - 1) + extra[axis] + spans[axis] - size
        if total < 0 and (_auto_pad(node).startswith("SAME") or total <= -step):
            raise unsupported("an output larger than its windows cover")
        options["padding"][axis] = _halves(node, max(total, 0))
        extra[axis] -= min(total, 0)
    return node.add("conv_transpose", [node.batch_first()], node.layer_name(1, 2), output_padding=extra, **options)


def pool(node: OnnxNode) -> SymbolicTensor:
    kernel = node.integers("kernel_shape")
    options = _geometry(node, tuple(kernel))
    whole = tuple(kernel) == node.batch_first().shape[1:] and max(options["dilation"]) == 1
    if whole and not np.any(options["padding"]):
        return global_pool(node)
    options["ceil"] = bool(node.integer("ceil_mode", 0)) and _auto_pad(node) == "NOTSET"
    if node.type == "MaxPool":
        return node.add("max_pool", [node.batch_first()], size=kernel, **options)
    counts = bool(node.integer("count_include_pad", 0))
    return node.add("average_pool", [node.batch_first()], size=kernel, count_padding=counts, **options)


def global_pool(node: OnnxNode) -> SymbolicTensor:
    tensor, axes = locate_axes(node.operand(), range(2, node.operand().rank))
    return (largest if "Max" in node.type else averaged)(node, tensor, axes)


def resize(node: OnnxNode) -> SymbolicTensor:
    tensor, method = node.batch_first(), node.choice("mode", "nearest", "linear", "cubic")
    node.choice("keep_aspect_ratio_policy", "stretch")
    axes = _stretches(node, tensor)
    check_size(shape := tuple(axis.new for axis in axes))
    coordinates = node.choice("coordinate_transformation_mode", *COORDINATES)
    rounding = node.choice("nearest_mode", *ROUNDINGS)
    if method == "nearest":
        return _nearest(node, tensor, axes, coordinates, rounding)
    is_rounded = any(axis.factor != axis.new / axis.old for axis in axes)
    return node.add(
        "resize",
        [tensor],
        shape=shape,
        method=method,
        coordinates=coordinates,
        cubic=node.real("cubic_coeff_a", -0.75) if method == "cubic" else None,
        antialias=bool(node.integer("antialias", 0)) or None,
        exclude_outside=bool(node.integer("exclude_outside", 0)) or None,
        factors=np.array([axis.factor for axis in axes]) if is_rounded else None,
    )


def _nearest(
    node: OnnxNode, tensor: SymbolicTensor, axes: list[Stretch], coordinates: str, rounding: str
) -> SymbolicTensor:
    times = [1] * len(axes)
    for number, axis in enumerate(axes):
        places = nearest_places(axis, coordinates, rounding) if axis.factor != 1 else np.arange(axis.old)
        if np.array_equal(places, np.arange(axis.old).repeat(axis.new // axis.old)):
            times[number] = axis.new // axis.old
        else:
            tensor = node.add("take", [tensor], indices=places, axis=number)
    return node.add("repeat", [tensor], times=times)


def _stretches(node: OnnxNode, tensor: SymbolicTensor) -> list[Stretch]:
    dims, sizes = tensor.dims, node.input(3)
    axes = [positive_axis(axis, len(dims)) for axis in node.integers("axes", range(len(dims)))]
    stretches = [Stretch(size, size, 1) for size in dims]
    if not isinstance(sizes, Constant) or not sizes.array.size:
        for axis, factor in zip(axes, node.weights(2).tolist(), strict=True):
            # Runtimes multiply in single precision, where 10 * 0.7 is 7.
            stretches[axis] = Stretch(dims[axis], math.floor(np.float32(dims[axis] * factor)), factor)
    else:
        for axis, size, other in zip(axes, integer_list(sizes.array), integer_list(sizes.second), strict=True):
            is_batch = (size, other) == node.context.batches or size == other == (node.context.fixed_batch or 1)
            if (axis and size != other) or not (axis or is_batch):
                raise InputError(MIXES_ROWS)
            if axis:
                stretches[axis] = Stretch(dims[axis], size, size / dims[axis])
    if stretches[0].factor != 1:
        raise InputError(MIXES_ROWS)
    return stretches[1:]


def move_blocks(node: OnnxNode) -> SymbolicTensor:
    """Translates DepthToSpace, and SpaceToDepth, which undoes it."""
    tensor, blocks_first = node.batch_first(), node.choice("mode", "DCR", "CRD") == "DCR"
    if (side := node.integer("blocksize")) < 1:
        raise malformed(f"'blocksize' is {side}")
    (count, height, width), order = tensor.shape, [2, 3, 0, 4, 1] if blocks_first else [0, 3, 1, 4, 2]
    if node.type == "DepthToSpace":
        channels = (side, side, -1) if blocks_first else (-1, side, side)
        apart, together = (*channels, height, width), (-1, height * side, width * side)
    else:
        apart, together = (count, height // side, side, width // side, side), (-1, height // side, width // side)
        order = np.argsort(order).tolist()
    moved = node.add("permute", [node.add("reshape", [tensor], shape=apart)], order=order)
    return node.add("reshape", [moved], shape=together)
