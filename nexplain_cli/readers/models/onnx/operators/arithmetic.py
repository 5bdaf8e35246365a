"""Sums and products, of computed values and of a computed value with a constant."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import aligned, as_tensors, broadcast, broadcast_all
from nexplain_cli.readers.models.onnx.node import OnnxNode, unsupported
from nexplain_cli.readers.models.onnx.operators.noise import is_zero_noise, zero_noise
from nexplain_cli.readers.models.onnx.values import Constant, OnnxValue, SymbolicTensor, kind_of
from nexplain_cli.readers.models.weights.arrays import as_weights


def vector_along(array: Array, shape: Shape, axes: range) -> Array | None:
    """Returns one number for each place on these axes, or None if the array varies along another."""
    wanted = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    fits = all(size in (1, most) for size, most in zip(array.shape, wanted, strict=True))
    return np.broadcast_to(array, wanted).flatten() if fits else None


def _with_constant(node: OnnxNode) -> tuple[SymbolicTensor, Array, int] | None:
    """Returns the computed input, the constant one and the constant's place, if the node has one of each."""
    if len(node.inputs) != 2 or not any(isinstance(value, Constant) for value in node.inputs):
        return None
    side, operands = int(isinstance(node.input(1), Constant)), aligned(node)
    tensor, array = operands[1 - side], operands[side]
    assert isinstance(tensor, SymbolicTensor) and not isinstance(array, SymbolicTensor)
    return tensor, array, side


def rescaled(node: OnnxNode, tensor: SymbolicTensor, **parts: Array | float) -> SymbolicTensor:
    """Returns the tensor times a `factor`, plus an `offset`. Either may be left out, and both broadcast."""
    for part in parts.values():
        tensor = broadcast(node, tensor, np.shape(part))
    return node.add("rescale", [tensor], "", **{key: np.atleast_1d(as_weights(parts[key], key)) for key in parts})


def negated(node: OnnxNode, tensor: SymbolicTensor) -> SymbolicTensor:
    return rescaled(node, tensor, factor=-1.0)


def _fused(node: OnnxNode, tensor: SymbolicTensor, key: str, array: Array, index: int) -> SymbolicTensor | None:
    """Adds the layer that made the tensor again, with this array as the bias or gain that it lacks."""
    made = node.builder.nodes[tensor.ref]
    if tensor.readers != 1 or made.recipe is None or made.layer.shape != tensor.shape:
        return None
    (kind, options), rank = made.recipe, len(tensor.shape)
    if {key, "bias"} & set(options):
        return None
    if kind == "layer_norm" or (kind, key) == ("rms_norm", "gain"):
        axes = range(options["axes"][0], options["axes"][-1] + 1)
    elif kind == "group_norm" or (key == "bias" and kind in ("dense", "conv", "conv_transpose")):
        axes = range(rank - 1, rank) if kind == "dense" else range(1)
    else:
        return None
    if (vector := vector_along(array, tensor.shape, axes)) is None or vector.size != array.size:
        return None  # one number for all units is arithmetic, not a trained parameter
    name, trained = made.name or node.layer_name(index), {key: node.parameter(index, vector)}
    return SymbolicTensor(node.builder.add(kind, made.inputs, name, **options, **trained), tensor.shape, tensor.batch)


def add(node: OnnxNode) -> SymbolicTensor:
    if len(node.inputs) == 1:
        return node.operand()
    if not (pair := _with_constant(node)):
        return node.add("add", broadcast_all(node, aligned(node)))
    tensor, offset, side = pair
    if is_zero_noise(node.input(side)):
        return broadcast(node, tensor, offset.shape)
    return _fused(node, tensor, "bias", offset, side) or rescaled(node, tensor, offset=offset)


def mean(node: OnnxNode) -> SymbolicTensor:
    if (count := len(node.inputs)) == 1:
        return node.operand()
    return node.add("add", broadcast_all(node, aligned(node)), coefficients=np.full(count, 1 / count))


def subtract(node: OnnxNode) -> SymbolicTensor:
    if not (pair := _with_constant(node)):
        return node.add("add", broadcast_all(node, aligned(node)), coefficients=np.array([1.0, -1.0]))
    tensor, array, side = pair
    return rescaled(node, tensor, offset=-array) if side else rescaled(node, tensor, factor=-1.0, offset=array)


def multiply(node: OnnxNode) -> OnnxValue:
    if not (pair := _with_constant(node)):
        return node.add("multiply", broadcast_all(node, aligned(node)))
    tensor, factor, side = pair
    if is_zero_noise(constant := node.constant(side, any_batch=True)):
        return zero_noise(node, broadcast(node, tensor, factor.shape))
    if constant.scalar == 1 and not constant.module:
        return tensor
    return _fused(node, tensor, "gain", factor, side) or rescaled(node, tensor, factor=factor)


def divide(node: OnnxNode) -> SymbolicTensor:
    pair, divisor = _with_constant(node), node.input(1)
    if isinstance(divisor, Constant) and not divisor.array.all():
        raise InputError("it divides by zero. Check the model's scaling, and export it again.")
    if kind_of(node.input(0)) == "integer":
        return node.add("logic", [node.add("divide", as_tensors(node, aligned(node)))], function="truncate")
    if not pair:
        return node.add("divide", as_tensors(node, aligned(node)))
    tensor, array, _ = pair
    if not isinstance(divisor, Constant):
        return rescaled(node, node.activate("power:-1", tensor), factor=array)
    return tensor if divisor.scalar == 1 else rescaled(node, tensor, factor=1 / array)


def negate(node: OnnxNode) -> SymbolicTensor:
    return negated(node, node.operand())


def raised(node: OnnxNode, tensor: SymbolicTensor, exponent: float) -> SymbolicTensor:
    if exponent == 2:
        return node.add("multiply", [tensor, tensor])
    return tensor if exponent == 1 else node.activate(f"power:{exponent}", tensor)


def power(node: OnnxNode) -> SymbolicTensor:
    if not (pair := _with_constant(node)):
        raise unsupported("a computed value to a computed power")
    tensor, array, side = pair
    if not side:
        if array.min() <= 0:
            raise unsupported("a computed power of a number that is not above 0")
        return node.activate("exp", rescaled(node, tensor, factor=np.log(array)))
    if np.ptp(array) or not array.all():
        raise unsupported("an exponent of 0, or one for each unit,")
    exponent = node.constant(1).scalar or float(array.flat[0])
    if kind_of(node.input(0)) == "integer" and (exponent < 0 or exponent != math.floor(exponent)):
        raise unsupported(f"an integer to the power {exponent:g}")
    return raised(node, broadcast(node, tensor, array.shape), exponent)
