"""Sums and products, of computed values and of a computed value with a constant."""

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, unsupported
from nexplain_cli.readers.models.onnx.values import Constant, Flow
from nexplain_cli.readers.models.weights.arrays import as_weights


def per_row(node: Node, index: int, shape: Shape) -> Array:
    """A constant that broadcasts against a batch of this shape, with the axes of one row."""
    array = node.weights(index)
    if array.ndim > len(shape) + 1 or (array.ndim > len(shape) and (array != array[0]).any()):
        raise InputError(MIXES_ROWS)
    return array[0] if array.ndim > len(shape) else array.reshape((1,) * (len(shape) - array.ndim) + array.shape)


def along(array: Array, shape: Shape, axes: range) -> Array | None:
    """One number for each place on these axes, or None if the array varies along another."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    fits = all(size in (1, most) for size, most in zip(array.shape, wanted, strict=True))
    return np.broadcast_to(array, wanted).flatten() if fits else None


def broadcast(node: Node, flow: Flow, shape: Shape) -> Flow:
    if (shape := np.broadcast_shapes(flow.shape, shape)) == flow.shape:
        return flow
    return node.add("repeat", [flow], times=[size // own for size, own in zip(shape, flow.shape, strict=True)])


def _alike(node: Node) -> list[Flow]:
    flows = [node.flow(index) for index in range(len(node.inputs))]
    if len({len(flow.shape) for flow in flows}) > 1:  # broadcasting would move one's batch axis
        raise InputError(MIXES_ROWS)
    shape = np.broadcast_shapes(*{flow.shape for flow in flows})
    return [broadcast(node, flow, shape) for flow in flows]


def _constant_side(node: Node) -> int | None:
    return next((index for index, value in enumerate(node.inputs) if isinstance(value, Constant)), None)


def rescaled(node: Node, flow: Flow, **parts: Array) -> Flow:
    for part in parts.values():
        flow = broadcast(node, flow, part.shape)
    return node.add("rescale", [flow], "", **{key: np.atleast_1d(as_weights(part, key)) for key, part in parts.items()})


def _absorbed(node: Node, flow: Flow, key: str, array: Array, index: int) -> Flow | None:
    """The layer that made `flow`, again, with this as the bias or gain that it lacks."""
    if not flow.number or flow.readers != 1:
        return None
    builder = node.context.builder
    made = builder.nodes[flow.number]
    if made.recipe is None or made.layer.shape != flow.shape or {key, "bias"} & set(made.recipe.options):
        return None
    kind, options = made.recipe
    rank = len(flow.shape)
    if kind == "layer_norm":
        axes = range(options["axes"][0], options["axes"][-1] + 1)
    elif key == "bias" and kind in ("dense", "conv", "conv_transpose"):
        axes = range(rank - 1, rank) if kind == "dense" else range(1)
    else:
        return None
    if (vector := along(array, flow.shape, axes)) is None or vector.size != array.size:
        return None  # one number for all units is arithmetic, not a trained parameter
    name = made.name or node.layer_name(index)
    return Flow(builder.add(kind, made.inputs, name, **options, **{key: vector}), flow.shape)


def add(node: Node) -> Flow:
    """Add, and Sum."""
    if len(node.inputs) == 1:
        return node.flow()
    if len(node.inputs) > 2 or (side := _constant_side(node)) is None:
        return node.add("add", _alike(node))
    flow = node.flow(1 - side)
    offset = per_row(node, side, flow.shape)
    return _absorbed(node, flow, "bias", offset, side) or rescaled(node, flow, offset=offset)


def mean(node: Node) -> Flow:
    count = len(node.inputs)
    return node.flow() if count == 1 else node.add("add", _alike(node), coefficients=np.full(count, 1 / count))


def subtract(node: Node) -> Flow:
    if (side := _constant_side(node)) is None:
        return node.add("add", _alike(node), coefficients=np.array([1.0, -1.0]))
    flow = node.flow(1 - side)
    array = per_row(node, side, flow.shape)
    return rescaled(node, flow, offset=-array) if side else rescaled(node, flow, factor=np.array(-1.0), offset=array)


def multiply(node: Node) -> Flow:
    if (side := _constant_side(node)) is None:
        return node.add("multiply", _alike(node))
    flow = node.flow(1 - side)
    factor = per_row(node, side, flow.shape)
    if node.constant(side).number == 1 and not node.constant(side).module:
        return flow
    return _absorbed(node, flow, "gain", factor, side) or rescaled(node, flow, factor=factor)


def divide(node: Node) -> Flow:
    if not isinstance(node.input(1), Constant):
        raise unsupported("dividing by a computed value")
    flow = node.flow()
    if not (divisor := per_row(node, 1, flow.shape)).all():
        raise InputError("it divides by zero. Check the model's scaling, and export it again.")
    return flow if node.constant(1).number == 1 else rescaled(node, flow, factor=1 / divisor)


def negate(node: Node) -> Flow:
    return rescaled(node, node.flow(), factor=np.array(-1.0))


def power(node: Node) -> Flow:
    if (exponent := node.scalar(1, 1)) != 2:
        raise unsupported(f"the exponent {exponent:g}")
    return node.add("multiply", [node.flow(), node.flow()])
