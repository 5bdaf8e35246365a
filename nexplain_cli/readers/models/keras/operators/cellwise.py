"""Operations that work cell by cell: arithmetic, curves, comparisons and casts."""

from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.keras.call import Call, Value
from nexplain_cli.readers.models.keras.layers import merging
from nexplain_cli.readers.models.keras.refusals import unsupported
from nexplain_cli.readers.models.weights.arrays import as_weights


def arithmetic(call: Call) -> int | Value:
    kind, (left, right) = call.entry.kind, call.arguments
    if kind.endswith("Divide") and isinstance(right, Value):
        return call.add("divide", operands(call))
    if not isinstance(right, Value):
        return _with_constant(call, left, right, 1)
    if not isinstance(left, Value):
        return _with_constant(call, right, left, -1)
    return {"Add": merging.add, "Subtract": merging.subtract, "Multiply": merging.multiply}[kind](call)


def _with_constant(call: Call, value: Value, saved: Any, sign: int) -> int:
    """`sign` is the tensor's in a subtraction."""
    constant, kind, source = row_constant(saved, len(call.dims(value))), call.entry.kind, value.ref
    shape = call.graph.shape_of(source)
    if (target := np.broadcast_shapes(shape, constant.shape)) != shape:
        source = call.add("repeat", [source], "broadcast", times=np.floor_divide(target, shape).tolist())
    if kind == "Add":
        return call.add("rescale", [source], offset=constant)
    if kind == "Subtract":
        return call.add("rescale", [source], factor=np.full(1, float(sign)), offset=-sign * constant)
    if kind != "Multiply" and not constant.all():
        raise unsupported("division by zero")
    return call.add("rescale", [source], factor=constant if kind == "Multiply" else 1 / constant)


def row_constant(saved: Any, rank: int) -> Array:
    constant = as_weights(np.asarray(saved) * 1, "constant")
    if constant.ndim > rank + 1 or (constant.ndim > rank and len(constant) > 1):
        raise unsupported("a constant that differs along the batch")
    return np.atleast_1d(constant[0] if constant.ndim > rank else constant)


def operands(call: Call) -> list[int]:
    """Tensors and constants, all of one rank."""
    rank, *others = {len(call.dims(each)) for each in call.arguments if isinstance(each, Value)}
    if others:
        raise unsupported("arithmetic between tensors with different numbers of axes")
    return [
        each.ref if isinstance(each, Value) else call.constant(row_constant(each, rank), rank)
        for each in call.arguments
    ]


def negative(call: Call) -> int:
    return call.add("rescale", [call.source], factor=-np.ones(1))


def curve(text: str, call: Call) -> int:
    """The text may quote the operation's options."""
    options = {"alpha": 1.0, "negative_slope": 0.2} | call.config
    return call.activate(text.format_map(options), call.source)


def gelu(call: Call) -> int:
    return call.activate("gelu_tanh" if call.config["approximate"] else "gelu", call.source)


def log1p(call: Call) -> int:
    return call.activate("log", call.add("rescale", [call.source], "plus_one", offset=np.ones(1)))


def power(call: Call) -> int:
    base, exponent = call.arguments
    if isinstance(exponent, Value) or np.size(exponent) != 1:
        raise unsupported("a power whose exponent is not one number")
    return call.activate(f"power:{float(np.ravel(exponent)[0])!r}", base.ref)


def clip(call: Call) -> int:
    low, high = (call.config[key] for key in ("x_min", "x_max"))
    if not all(end is None or isinstance(end, int | float) for end in (low, high)):
        raise unsupported("clipping to anything but two numbers")
    return call.activate(f"clip:{'-inf' if low is None else low}:{'inf' if high is None else high}", call.source)


def extreme(sign: int, call: Call) -> int | Value:
    value, other = sorted(call.arguments, key=lambda each: not isinstance(each, Value))
    if isinstance(other, Value):
        return merging.extreme(sign, call)
    if not isinstance(other, int | float):
        raise unsupported(f"the {call.entry.kind.lower()} of a tensor and a constant array")
    return call.activate(f"clip:{other}:inf" if sign > 0 else f"clip:-inf:{other}", value.ref)


def logic(function: str, call: Call, swapped: bool = False) -> int:
    inputs = operands(call)
    if function in ("equal", "less", "less_or_equal") and call.shop.integers.isdisjoint(inputs):
        # Keras compares in single precision, where 0.1 read from a table equals its own 0.1.
        inputs = [call.add("logic", [each], "rounded", function="float32") for each in inputs]
    return call.add("logic", inputs[::-1] if swapped else inputs, function=function)


def not_equal(call: Call) -> int:
    return call.add("logic", [logic("equal", call)], function="not")


def where(call: Call) -> int:
    return call.add("where", operands(call))


def filled(number: float, call: Call) -> int:
    return call.constant(np.full(call.shape, number), len(call.shape))


def cast(call: Call) -> int | Value:
    dtype = str(call.config["dtype"])
    if dtype == "bool":
        return call.add("logic", [call.add("logic", [call.source], "zero", function="not")], function="not")
    if dtype in ("int32", "int64"):
        return call.add("logic", [call.source], function="truncate")
    if dtype not in ("float32", "float64"):
        raise unsupported(f"a cast to {dtype[:20]}")
    # A cast that changes nothing gives back the same tensor, with its mask.
    return call.value if dtype == "float32" and not call.shop.is_keras_2 else call.source
