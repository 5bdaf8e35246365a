"""Operators that work value by value: arithmetic, activations, comparisons, choices and changes of type."""

import math
from dataclasses import replace

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import (
    aligned,
    as_tensors,
    broadcast,
    broadcast_all,
    row_constant,
)
from nexplain_cli.readers.models.onnx.node import OnnxNode, unsupported
from nexplain_cli.readers.models.onnx.operators.folding import is_zero_noise, noise
from nexplain_cli.readers.models.onnx.values import (
    HALF_TYPES,
    TYPE_KINDS,
    Constant,
    OnnxValue,
    SymbolicTensor,
    kind_of,
)
from nexplain_cli.readers.models.weights.arrays import as_weights

LARGEST = 3e38  # exporters write float32's largest number for "no bound"
COMPARISONS = {"Equal": "equal", "Less": "less", "LessOrEqual": "less_or_equal"}
COMPARISONS |= {"Greater": "less", "GreaterOrEqual": "less_or_equal"}  # These swap their inputs.
WIDE_DTYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
NARROW_TYPES = (2, 3, 4, 5)  # integers that wrap round at ordinary sizes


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
        return noise(0, map(broadcast(node, tensor, factor.shape).dims_for, node.context.batches))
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


def activation(name: str, node: OnnxNode, **required: float) -> SymbolicTensor:
    """Adds the activation of this name. The `required` attributes must keep these, their default values."""
    for key, value in required.items():
        if not math.isclose(node.real(key, value), value, rel_tol=1e-6):
            raise unsupported(f"{key}={node.real(key, value):g}")
    return node.activate(name, node.operand())


def with_alpha(name: str, default: float, node: OnnxNode) -> SymbolicTensor:
    return node.activate(f"{name}:{node.real('alpha', default)}", node.operand())


def celu(node: OnnxNode) -> SymbolicTensor:
    if (alpha := node.real("alpha", 1.0)) <= 0:
        raise unsupported(f"alpha={alpha:g}")
    return rescaled(node, node.activate("elu:1", rescaled(node, node.operand(), factor=1 / alpha)), factor=alpha)


def gelu(node: OnnxNode) -> SymbolicTensor:
    exact = node.choice("approximate", "none", "tanh") == "none"
    return node.activate("gelu" if exact else "gelu_tanh", node.operand())


def hard_sigmoid(node: OnnxNode) -> SymbolicTensor:
    tensor, slope, middle = node.operand(), node.real("alpha", 0.2), node.real("beta", 0.5)
    if middle != 0.5 or slope <= 0:
        return node.activate("clip:0:1", rescaled(node, tensor, factor=slope, offset=middle))
    is_default = math.isclose(slope, 1 / 6, rel_tol=1e-6)
    return node.activate("hard_sigmoid" if is_default else f"hard_sigmoid:{slope}", tensor)


def prelu(node: OnnxNode) -> SymbolicTensor:
    tensor = node.operand()
    slopes = row_constant(node, 1, tensor.shape, tensor.batch)
    if np.ptp(slopes):
        return node.add("prelu", [tensor], node.layer_name(1), slopes=slopes)
    return node.activate(f"leaky_relu:{Constant(np.ravel(node.constant(1).array)[:1]).scalar}", tensor)


def clipped(node: OnnxNode, tensor: SymbolicTensor, low: float, high: float) -> SymbolicTensor:
    low, high = -math.inf if low < -LARGEST else low, math.inf if high > LARGEST else high
    names = {(-math.inf, math.inf): "", (0, math.inf): "relu", (0, 6): "relu6"}
    name = names.get((low, high), f"clip:{min(low, high)}:{high}")
    return node.activate(name, tensor) if name else tensor


def clip(node: OnnxNode) -> SymbolicTensor:
    return clipped(node, node.operand(), node.scalar(1, -math.inf), node.scalar(2, math.inf))


def applied(node: OnnxNode, function: str, *tensors: SymbolicTensor) -> SymbolicTensor:
    return node.add("logic", tensors, function=function)


def logic(function: str, node: OnnxNode) -> SymbolicTensor:
    return applied(node, function, *as_tensors(node, aligned(node)))


def comparison(node: OnnxNode) -> SymbolicTensor:
    operands, edges = aligned(node), [value.array for value in node.inputs if isinstance(value, Constant)]
    # The framework rounds a cell of 0.1 as it rounded an edge of 0.1. Whole edges are exact, as masks' are.
    if any(edge.dtype == np.float32 and (edge != edge.round()).any() for edge in edges):
        operands = [each if isinstance(each, np.ndarray) else applied(node, "float32", each) for each in operands]
    return applied(node, COMPARISONS[node.type], *as_tensors(node, operands)[:: -1 if "Greater" in node.type else 1])


def is_infinite(node: OnnxNode) -> SymbolicTensor:
    """Translates IsInf by x - x, which is NaN only where x is infinite or NaN itself."""
    if not (node.integer("detect_positive", 1) and node.integer("detect_negative", 1)):
        raise unsupported("looking for infinity of one sign")
    tensor = node.operand()
    is_not_finite = applied(node, "is_missing", node.add("add", [tensor, tensor], coefficients=np.array([1.0, -1.0])))
    return applied(node, "less", applied(node, "is_missing", tensor), is_not_finite)


def exclusive_or(node: OnnxNode) -> SymbolicTensor:
    return applied(node, "not", logic("equal", node))


def remainder(node: OnnxNode) -> SymbolicTensor:
    dividend, divisor = as_tensors(node, aligned(node))
    if not node.integer("fmod", 0):
        return applied(node, "remainder", dividend, divisor)
    size = applied(node, "remainder", node.activate("abs", dividend), node.activate("abs", divisor))
    return node.add("multiply", [size, applied(node, "sign", dividend)])


def where(node: OnnxNode) -> SymbolicTensor:
    return node.add("where", as_tensors(node, aligned(node)))


def converted(node: OnnxNode, tensor: SymbolicTensor, kind: str) -> SymbolicTensor:
    if kind == tensor.kind:
        return tensor
    if kind == "bool":
        zero = node.stored(np.zeros((1,) * len(tensor.shape)), tensor.batch)
        tensor = applied(node, "not", applied(node, "equal", tensor, zero))
    elif (tensor.kind, kind) == ("float", "integer"):
        tensor = applied(node, "truncate", tensor)
    return replace(tensor, kind=kind)


def cast(node: OnnxNode) -> SymbolicTensor:
    tensor, to = node.operand(), node.integer("to")
    if to not in TYPE_KINDS or (to in NARROW_TYPES and tensor.kind != "bool"):
        raise unsupported(f"a cast to type {to}")
    if to in HALF_TYPES:
        node.context.assumptions["The file rounds values to half precision; they are computed in full."] = None
    return converted(node, tensor, TYPE_KINDS[to])


def cast_like(node: OnnxNode) -> OnnxValue:
    value, like = node.inputs
    if isinstance(value, Constant):
        dtype = {"float": float, "integer": np.int64, "bool": bool}[kind_of(like)]
        same = value.kind == kind_of(like)
        return value if same else Constant.of(value.array.astype(dtype), value.second.astype(dtype))
    if isinstance(like, Constant) and like.array.dtype.name not in WIDE_DTYPES:
        raise unsupported(f"a cast to {like.array.dtype.name}")
    return converted(node, node.operand(), kind_of(like))
