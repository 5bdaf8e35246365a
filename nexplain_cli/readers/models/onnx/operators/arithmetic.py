"""Sums and products, of computed values and of a computed value with a constant."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.layouts import aligned, alike, as_flows, broadcast
from nexplain_cli.readers.models.onnx.node import Node, unsupported
from nexplain_cli.readers.models.onnx.operators.noise import is_silent, silence
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Value, kind_of
from nexplain_cli.readers.models.weights.arrays import as_weights


def along(array: Array, shape: Shape, axes: range) -> Array | None:
    """One number for each place on these axes, or None if the array varies along another."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    fits = all(size in (1, most) for size, most in zip(array.shape, wanted, strict=True))
    return np.broadcast_to(array, wanted).flatten() if fits else None


def with_constant(node: Node) -> tuple[Flow, Array, int] | None:
    """If the node has one computed input and one constant: those, and the constant's place."""
    if len(node.inputs) != 2 or not any(isinstance(value, Constant) for value in node.inputs):
        return None
    side, operands = int(isinstance(node.input(1), Constant)), aligned(node)
    flow, array = operands[1 - side], operands[side]
    return (flow, array, side) if isinstance(flow, Flow) and not isinstance(array, Flow) else None


def rescaled(node: Node, flow: Flow, **parts: Array) -> Flow:
    for part in parts.values():
        flow = broadcast(node, flow, part.shape)
    return node.add("rescale", [flow], "", **{key: np.atleast_1d(as_weights(part, key)) for key, part in parts.items()})


def negated(node: Node, flow: Flow) -> Flow:
    return rescaled(node, flow, factor=np.array(-1.0))


def _absorbed(node: Node, flow: Flow, key: str, array: Array, index: int) -> Flow | None:
    """The layer that made `flow`, again, with this as the bias or gain that it lacks."""
    builder = node.context.builder
    made = builder.nodes[flow.number]
    if flow.readers != 1 or made.recipe is None or made.layer.shape != flow.shape:
        return None
    (kind, options), rank = made.recipe, len(flow.shape)
    if {key, "bias"} & set(options):
        return None
    if kind == "layer_norm" or (kind, key) == ("rms_norm", "gain"):
        axes = range(options["axes"][0], options["axes"][-1] + 1)
    elif kind == "group_norm" or (key == "bias" and kind in ("dense", "conv", "conv_transpose")):
        axes = range(rank - 1, rank) if kind == "dense" else range(1)
    else:
        return None
    if (vector := along(array, flow.shape, axes)) is None or vector.size != array.size:
        return None  # one number for all units is arithmetic, not a trained parameter
    name, trained = made.name or node.layer_name(index), {key: node.parameter(index, vector)}
    return Flow(builder.add(kind, made.inputs, name, **options, **trained), flow.shape, flow.batch)


def add(node: Node) -> Flow:
    """Add, and Sum."""
    if len(node.inputs) == 1:
        return node.operand()
    if not (pair := with_constant(node)):
        return node.add("add", alike(node, aligned(node)))
    flow, offset, side = pair
    if is_silent(node.input(side)):
        return broadcast(node, flow, offset.shape)
    return _absorbed(node, flow, "bias", offset, side) or rescaled(node, flow, offset=offset)


def mean(node: Node) -> Flow:
    if (count := len(node.inputs)) == 1:
        return node.operand()
    return node.add("add", alike(node, aligned(node)), coefficients=np.full(count, 1 / count))


def subtract(node: Node) -> Flow:
    if not (pair := with_constant(node)):
        return node.add("add", alike(node, aligned(node)), coefficients=np.array([1.0, -1.0]))
    flow, array, side = pair
    return rescaled(node, flow, offset=-array) if side else rescaled(node, flow, factor=np.array(-1.0), offset=array)


def multiply(node: Node) -> Value:
    if not (pair := with_constant(node)):
        return node.add("multiply", alike(node, aligned(node)))
    flow, factor, side = pair
    if is_silent(constant := node.constant(side, any_batch=True)):
        return silence(node, broadcast(node, flow, factor.shape))
    if constant.number == 1 and not constant.module:
        return flow
    return _absorbed(node, flow, "gain", factor, side) or rescaled(node, flow, factor=factor)


def divide(node: Node) -> Flow:
    pair, divisor = with_constant(node), node.input(1)
    if isinstance(divisor, Constant) and not divisor.array.all():
        raise InputError("it divides by zero. Check the model's scaling, and export it again.")
    if kind_of(node.input(0)) == "whole":
        return node.add("logic", [node.add("divide", as_flows(node, aligned(node)))], function="truncate")
    if not pair:
        return node.add("divide", as_flows(node, aligned(node)))
    flow, array, _ = pair
    if not isinstance(divisor, Constant):
        return rescaled(node, node.activate("power:-1", flow), factor=array)
    return flow if divisor.number == 1 else rescaled(node, flow, factor=1 / array)


def negate(node: Node) -> Flow:
    return negated(node, node.operand())


def raised(node: Node, flow: Flow, exponent: float) -> Flow:
    if exponent == 2:
        return node.add("multiply", [flow, flow])
    return flow if exponent == 1 else node.activate(f"power:{exponent}", flow)


def power(node: Node) -> Flow:
    if not (pair := with_constant(node)):
        raise unsupported("a computed value to a computed power")
    flow, array, side = pair
    if not side:
        if array.min() <= 0:
            raise unsupported("a computed power of a number that is not above 0")
        return node.activate("exp", rescaled(node, flow, factor=np.log(array)))
    if np.ptp(array) or not array.all():
        raise unsupported("an exponent of 0, or one for each unit,")
    exponent = node.constant(1).number or float(array.flat[0])
    if kind_of(node.input(0)) == "whole" and (exponent < 0 or exponent != math.floor(exponent)):
        raise unsupported(f"an integer to the power {exponent:g}")
    return raised(node, broadcast(node, flow, array.shape), exponent)
