"""Convolution and pooling."""

from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.window import spans_of
from nexplain_cli.readers.models.onnx.layouts import across
from nexplain_cli.readers.models.onnx.node import Node, malformed, unsupported
from nexplain_cli.readers.models.onnx.operators.reductions import averaged, largest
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
    options = {"weights": node.parameter(1, weights), "bias": node.parameter(2, node.trained(2))}
    return options | {"groups": node.integer("group", 1)} | _geometry(node, weights.shape[2:])


def conv(node: Node) -> Flow:
    """Takes in a Pad of zeros before it, as some exporters do and others do not."""
    flow, options, builder = node.flow(), _filter(node), node.context.builder
    if (before := builder.nodes[flow.number]).recipe and before.recipe.type == "pad":
        channels, *padding = before.recipe.options["padding"]
        if not any(channels) and before.recipe.options.keys() == {"padding"}:
            flow = Flow(before.inputs[0], builder.shape_of(before.inputs[0]), flow.batch)
            options["padding"] = np.add(options["padding"], padding).tolist()
    return node.add("conv", [flow], node.layer_name(1, 2), **options)


def conv_transpose(node: Node) -> Flow:
    options, extent = _filter(node), node.flow().shape[1:]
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
    flow, axes = across(node.operand(), range(2, len(node.operand().full)))
    return (largest if "Max" in node.type else averaged)(node, flow, axes)
