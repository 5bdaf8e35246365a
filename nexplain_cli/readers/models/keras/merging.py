"""Keras's merging layers, and the arithmetic operators between tensors and constants."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.keras.call import Call
from nexplain_cli.readers.models.keras.refusals import unsupported


def add(call: Call) -> int:
    return call.add("add", _broadcast(call))


def subtract(call: Call) -> int:
    return call.add("add", _broadcast(call), coefficients=np.array([1.0, -1.0]))


def average(call: Call) -> int:
    return call.add("add", _broadcast(call), coefficients=np.full(len(call.sources), 1 / len(call.sources)))


def multiply(call: Call) -> int:
    product, *factors = _broadcast(call)
    for count, factor in enumerate(factors, 1):
        product = call.add("multiply", [product, factor], "" if count == len(factors) else "partial")
    return product


def concatenate(call: Call) -> int:
    (axis,) = call.axes(len(call.graph.shape_of(call.sources[0])))
    return call.add("concatenate", call.sources, axis=axis)


def _broadcast(call: Call) -> list[int]:
    shapes = [call.graph.shape_of(source) for source in call.sources]
    if call.entry.is_operator and len(set(map(len, shapes))) > 1:  # NumPy's rule would line up the batch with a row
        raise unsupported("arithmetic between tensors with different numbers of axes")
    target, values = np.broadcast_shapes(*shapes), []
    for value, shape in zip(call.sources, shapes, strict=True):
        padded = (1,) * (len(target) - len(shape)) + shape
        if padded != shape:
            value = call.add("reshape", [value], "axes", shape=list(padded))
        if padded != target:
            times = [wanted // size for wanted, size in zip(target, padded, strict=True)]
            value = call.add("repeat", [value], "broadcast", times=times)
        values.append(value)
    return values


def operator(call: Call) -> int:
    kind = call.entry.kind
    if kind == "Negative":
        return call.add("rescale", [call.source], factor=-np.ones(1))
    left, right = call.arguments
    if kind.endswith("Divide") and isinstance(right, int):
        raise unsupported("division by a tensor")
    if isinstance(left, int) and not isinstance(right, int):
        return _with_constant(call, left, right, 1)
    if isinstance(right, int) and not isinstance(left, int):
        return _with_constant(call, right, left, -1)
    return {"Add": add, "Subtract": subtract, "Multiply": multiply}[kind](call)


def _with_constant(call: Call, value: int, constant: Array, sign: int) -> int:
    """`sign` is the tensor's in a subtraction."""
    constant, kind = np.atleast_1d(constant), call.entry.kind
    if constant.ndim > len(call.graph.shape_of(value)) and len(constant) == 1:
        constant = constant[0]
    if kind == "Add":
        return call.add("rescale", [value], offset=constant)
    if kind == "Subtract":
        return call.add("rescale", [value], factor=np.full(1, float(sign)), offset=-sign * constant)
    if kind != "Multiply" and not constant.all():
        raise unsupported("division by zero")
    return call.add("rescale", [value], factor=constant if kind == "Multiply" else 1 / constant)
