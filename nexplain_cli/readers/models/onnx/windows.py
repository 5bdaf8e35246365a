"""Convolution, pooling and reductions."""

import math
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.window import spans_of
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, malformed, row_axis, unsupported
from nexplain_cli.readers.models.onnx.values import Flow


def _auto_pad(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _sizes(node: Node, key: str, default: int, count: int) -> list[int]:
    sizes = node.integers(key, [default] * count)
    if len(sizes) != count or not all(default <= size < 1 << 31 for size in sizes):
        raise malformed(f"'{key}' is {sizes[:8]}")
    return sizes


def _halves(node: Node, total: int) -> list[int]:
    halves = [total // 2, total - total // 2]
    return halves if _auto_pad(node) == "SAME_UPPER" else halves[::-1]


def _geometry(node: Node, kernel: Shape) -> dict[str, Any]:
    extent = node.flow().shape[1:]
    if not 1 <= len(extent) <= 3 or len(kernel) != len(extent):
        raise malformed(f"a window of {list(kernel[:8])} does not fit rows of shape {list(node.flow().shape)}")
    stride, dilation = _sizes(node, "strides", 1, len(extent)), _sizes(node, "dilations", 1, len(extent))
    pads = _sizes(node, "pads", 0, 2 * len(extent))
    if _auto_pad(node) != "NOTSET" and any(pads):
        raise malformed("it has both 'pads' and 'auto_pad'")
    padding = [[pads[axis], pads[axis + len(extent)]] for axis in range(len(extent))]
    if _auto_pad(node).startswith("SAME"):
        each = zip(extent, stride, spans_of(kernel, tuple(dilation)), strict=True)
        padding = [_halves(node, max(0, (-(-size // step) - 1) * step + span - size)) for size, step, span in each]
    return {"stride": stride, "dilation": dilation, "padding": padding}


def _filter(node: Node) -> dict[str, Any]:
    weights: Array = node.weights(1)
    if tuple(node.integers("kernel_shape", weights.shape[2:])) != weights.shape[2:]:
        raise malformed("'kernel_shape' does not match its weights")
    options = {"weights": weights, "bias": node.trained(2), "groups": node.integer("group", 1)}
    return options | _geometry(node, weights.shape[2:])


def conv(node: Node) -> Flow:
    """Takes in a Pad before it, as some exporters do and others do not."""
    flow, options, builder = node.flow(), _filter(node), node.context.builder
    if flow.number and (before := builder.nodes[flow.number]).recipe and before.recipe.type == "pad":
        channels, *padding = before.recipe.options["padding"]
        if not any(channels):
            flow = Flow(before.inputs[0], builder.shape_of(before.inputs[0]))
            options["padding"] = np.add(options["padding"], padding).tolist()
    return node.add("conv", [flow], node.layer_name(1, 2), **options)


def conv_transpose(node: Node) -> Flow:
    options, extent = _filter(node), node.flow().shape[1:]
    extra = _sizes(node, "output_padding", 0, len(extent))
    spans = spans_of(options["weights"].shape[2:], options["dilation"])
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
    return node.add("conv_transpose", [node.flow()], node.layer_name(1, 2), output_padding=extra, **options)


def pool(node: Node) -> Flow:
    kernel = node.integers("kernel_shape")
    options = _geometry(node, tuple(kernel))
    whole = tuple(kernel) == node.flow().shape[1:] and max(options["dilation"]) == 1
    if whole and not np.any(options["padding"]):
        return global_pool(node)
    options["ceil"] = bool(node.integer("ceil_mode", 0)) and _auto_pad(node) == "NOTSET"
    if node.type == "MaxPool":
        return node.add("max_pool", [node.flow()], size=kernel, **options)
    counts = bool(node.integer("count_include_pad", 0))
    return node.add("average_pool", [node.flow()], size=kernel, count_padding=counts, **options)


def global_pool(node: Node) -> Flow:
    return _reduced(node, list(range(1, len(node.flow().shape))), keep=True)


def reduced_axes(node: Node) -> list[int]:
    if not (axes := node.integers("axes", [], 1)) and not node.integer("noop_with_empty_axes", 0):
        raise InputError(MIXES_ROWS)
    return axes


def reduce(node: Node) -> Flow:
    axes = sorted({row_axis(axis, node.flow().shape) for axis in reduced_axes(node)})
    return _reduced(node, axes, keep=bool(node.integer("keepdims", 1)))


def _reduced(node: Node, axes: list[int], keep: bool) -> Flow:
    """Always a pool that keeps its axes, so that every spelling of it gives the same layers."""
    flow = node.flow()
    if not axes:
        return flow
    kind = "global_max_pool" if "Max" in node.type else "global_average_pool"
    pooled = node.add(kind, [flow], axes=axes, keep_axes=True)
    if node.type == "ReduceSum":
        pooled = rescaled(node, pooled, factor=np.array(math.prod(flow.shape[axis] for axis in axes)))
    return pooled if keep else node.reshape(pooled, [n for axis, n in enumerate(flow.shape) if axis not in axes])
