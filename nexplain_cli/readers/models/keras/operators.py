"""The operations of keras.ops: elementwise ones, then those along axes. None may involve the batch."""

import itertools
import math
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call, KerasTensor, row_axis
from nexplain_cli.readers.models.keras.layers import merging
from nexplain_cli.readers.models.keras.refusals import unsupported
from nexplain_cli.readers.models.weights.arrays import as_weights


def arithmetic(call: Call) -> int | KerasTensor:
    kind, (left, right) = call.layer.kind, call.arguments
    if kind.endswith("Divide") and isinstance(right, KerasTensor):
        return call.add("divide", operands(call))
    if not isinstance(right, KerasTensor):
        return _with_constant(call, left, right, 1)
    if not isinstance(left, KerasTensor):
        return _with_constant(call, right, left, -1)
    return merging.multiply(call) if kind == "Multiply" else merging.add(call)


def _with_constant(call: Call, value: KerasTensor, saved: Any, sign: int) -> int:
    """Adds the arithmetic of a tensor and a constant. In a subtraction, `sign` is that of the tensor."""
    constant, kind = row_constant(saved, len(call.dims(value))), call.layer.kind
    source = call.repeated(value.ref, np.broadcast_shapes(call.shape_of(value.ref), constant.shape))
    if kind == "Add":
        return call.rescaled(source, offset=constant)
    if kind == "Subtract":
        return call.rescaled(source, factor=sign, offset=-sign * constant)
    if kind != "Multiply" and not constant.all():
        raise unsupported("division by zero")
    return call.rescaled(source, factor=constant if kind == "Multiply" else 1 / constant)


def row_constant(saved: Any, rank: int) -> Array:
    """Returns a saved constant without its batch axis, so that it broadcasts to a row of this rank."""
    constant = as_weights(np.asarray(saved) * 1, "constant")
    if constant.ndim > rank + 1 or (constant.ndim > rank and len(constant) > 1):
        raise unsupported("a constant that differs along the batch")
    return np.atleast_1d(constant[0] if constant.ndim > rank else constant)


def operands(call: Call) -> list[int]:
    """Returns the call's tensors and constants as values of the graph, all of one rank."""
    rank, *others = {len(call.dims(each)) for each in call.arguments if isinstance(each, KerasTensor)}
    if others:
        raise unsupported("arithmetic between tensors with different numbers of axes")
    return [
        each.ref if isinstance(each, KerasTensor) else call.constant(row_constant(each, rank), rank)
        for each in call.arguments
    ]


def negative(call: Call) -> int:
    return call.rescaled(call.source, factor=-1)


def activation(text: str, call: Call) -> int:
    """Adds the activation of this name, in which `{alpha}` stands for that option of the operation."""
    options = {"alpha": 1.0, "negative_slope": 0.2} | call.config
    return call.activate(text.format_map(options), call.source)


def gelu(call: Call) -> int:
    return call.activate("gelu_tanh" if call.config["approximate"] else "gelu", call.source)


def log1p(call: Call) -> int:
    return call.activate("log", call.rescaled(call.source, offset=1))


def power(call: Call) -> int:
    base, exponent = call.arguments
    if isinstance(exponent, KerasTensor) or np.size(exponent) != 1:
        raise unsupported("a power whose exponent is not one number")
    return call.activate(f"power:{float(np.ravel(exponent)[0])!r}", base.ref)


def clip(call: Call) -> int:
    low, high = (call.config[key] for key in ("x_min", "x_max"))
    if not all(end is None or isinstance(end, int | float) for end in (low, high)):
        raise unsupported("clipping to anything but two numbers")
    return call.activate(f"clip:{'-inf' if low is None else low}:{'inf' if high is None else high}", call.source)


def extreme(sign: int, call: Call) -> int | KerasTensor:
    value, other = sorted(call.arguments, key=lambda each: not isinstance(each, KerasTensor))
    if isinstance(other, KerasTensor):
        return merging.extreme(sign, call)
    if not isinstance(other, int | float):
        raise unsupported(f"the {call.layer.kind.lower()} of a tensor and a constant array")
    return call.activate(f"clip:{other}:inf" if sign > 0 else f"clip:-inf:{other}", value.ref)


def logic(function: str, call: Call, swapped: bool = False) -> int:
    inputs = operands(call)
    if function in ("equal", "less", "less_or_equal") and call.state.integers.isdisjoint(inputs):
        # Keras compares in single precision, where 0.1 read from a table equals its own 0.1.
        inputs = [call.logic("float32", [each], "rounded") for each in inputs]
    return call.logic(function, inputs[::-1] if swapped else inputs)


def not_equal(call: Call) -> int:
    return call.logic("not", [logic("equal", call)])


def where(call: Call) -> int:
    return call.add("where", operands(call))


def filled(number: float, call: Call) -> int:
    return call.constant(np.full(call.shape, number), len(call.shape))


def cast(call: Call) -> int | KerasTensor:
    dtype = str(call.config["dtype"])
    if dtype == "bool":
        return call.logic("not", [call.logic("not", [call.source], "zero")])
    if dtype in ("int32", "int64"):
        return call.logic("truncate", [call.source])
    if dtype not in ("float32", "float64"):
        raise unsupported(f"a cast to {dtype[:20]}")
    # A cast that changes nothing gives back the same tensor, with its mask.
    return call.value if dtype == "float32" and not call.state.is_keras_2 else call.source


def reduce(how: str, call: Call) -> KerasTensor:
    axes = call.axes(rank := call.rank)
    is_scalar = len(axes) == rank and not call.config.get("keepdims")
    keep_axes = is_scalar or bool(call.config.get("keepdims"))
    source = call.source
    if how in ("any", "all"):
        source = call.logic("or", [source, source], "truth")
    if how in ("sum", "global_average_pool"):
        result = call.add(how, [source], axes=axes, keep_axes=keep_axes)
    else:
        result = merging.extreme_along(call, source, 1 if how in ("max", "any") else -1, axes, keep_axes)
    return call.shaped(result, ()) if is_scalar else KerasTensor(result)


def normalize(call: Call) -> KerasTensor:
    if call.config.get("order", 2) != 2:
        raise unsupported("normalising by any norm but the Euclidean")
    epsilon = call.config.get("epsilon") or math.sqrt(call.config.get("squared_epsilon", 1e-14))
    return KerasTensor(call.add("l2_norm", [call.source], axes=call.axes(call.rank), epsilon=epsilon))


def matmul(call: Call) -> KerasTensor:
    left, right = call.arguments
    ranks = {len(call.dims(each)) for each in call.arguments if isinstance(each, KerasTensor)}
    turns = [bool(call.config.get(f"transpose_{side}")) for side in "ab"]
    if not isinstance(right, KerasTensor) and not any(turns) and (matrix := row_constant(right, 2)).ndim == 2:
        rows = call.reshaped(left.ref, (-1, len(matrix)))
        product = call.add("matmul", [rows, call.constant(matrix, 2)], "products")
        return call.shaped(product, (*call.dims(left)[:-1], matrix.shape[1]))
    if not all(isinstance(each, KerasTensor) for each in call.arguments) or len(ranks) > 1 or min(ranks) < 2:
        raise unsupported("a matrix product that is not between matrices of the same row")
    order = [*range(min(ranks) - 2), min(ranks) - 1, min(ranks) - 2]
    pairs = zip(call.sources, turns, strict=True)
    factors = [call.add("permute", [source], "turned", order=order) if turn else source for source, turn in pairs]
    return KerasTensor(call.add("matmul", factors))


def reshape(call: Call) -> KerasTensor:
    rows, *dims = call.config["newshape"]
    if rows != -1 or not all(type(size) is int for size in dims) or math.prod(dims) != math.prod(call.shape):
        raise unsupported("a reshape that does not keep the batch as a first size of -1")
    return call.shaped(call.source, dims)


def expand_dims(call: Call) -> KerasTensor:
    dims = list(call.dims(call.value))
    for axis in call.axes(len(dims) + len(call.integers("axis"))):
        dims.insert(axis, 1)
    return call.shaped(call.source, dims)


def squeeze(call: Call) -> KerasTensor:
    dims = call.dims(call.value)
    ones = [axis for axis, size in enumerate(dims) if size == 1]
    axes = ones if call.config["axis"] is None else call.axes(len(dims))
    return call.shaped(call.source, [size for axis, size in enumerate(dims) if axis not in axes])


def transpose(call: Call) -> KerasTensor:
    rank, (first, *others) = call.rank, call.integers("axes", -1)
    if first % (rank + 1):
        raise unsupported("a transpose that moves the batch")
    return KerasTensor(call.add("permute", [call.source], order=[row_axis(axis, rank) for axis in others]))


def stack(call: Call) -> KerasTensor:
    dims = call.dims(call.values[0])
    (axis,) = call.axes(len(dims) + 1)
    parts = [call.reshaped(source, (*dims[:axis], 1, *dims[axis:])) for source in call.sources]
    return KerasTensor(call.add("concatenate", parts, axis=axis))


def split(call: Call) -> list[KerasTensor]:
    """Keras lists where to cut, and TensorFlow the sizes of the pieces."""
    (axis,) = call.axes(call.rank)
    size, cuts = call.shape[axis], call.config.get("sizes") or call.config["indices_or_sections"]
    if isinstance(cuts, int):
        cuts = range(size // cuts, size, size // cuts)
    elif "sizes" in call.config:
        cuts = itertools.accumulate(size - sum(cuts) - 1 if piece == -1 else piece for piece in cuts[:-1])
    spans = itertools.pairwise([0, *cuts, size])
    return [KerasTensor(call.cropped(call.source, {axis: range(size)[start:stop]})) for start, stop in spans]


def pad(call: Call) -> KerasTensor:
    sides, mode = call.integers("pad_width"), call.config["mode"].lower()
    if len(sides) != 2 * call.rank + 2 or any(sides[:2]):
        raise unsupported("padding along the batch")
    if mode not in ("constant", "reflect"):
        raise unsupported(f"{quoted(mode)} padding")
    fill = call.keywords.get("constant_values") or call.config.get("constant_values")
    border = {"fill": float(fill) if fill else None} if mode == "constant" else {"mode": mode}
    return KerasTensor(call.add("pad", [call.source], padding=np.reshape(sides[2:], (-1, 2)).tolist(), **border))


def get_item(call: Call) -> KerasTensor:
    value, key = call.arguments
    items, sizes = [_index(item) for item in (key if isinstance(key, list) else [key])], call.dims(value)
    at = items.index(...) if ... in items else len(items)
    unsaid = len(sizes) + 1 - sum(item is not None and item is not ... for item in items)
    items[at : at + 1] = [slice(None)] * unsaid
    if items.pop(0) != slice(None):
        raise unsupported("indexing along the batch")
    spans: dict[int, range] = {}
    dims = []
    for item in items:
        if item is not None:
            axis = len(spans)
            spans[axis] = range(sizes[axis])[item if isinstance(item, slice) else slice(item, item + 1 or None)]
        if not isinstance(item, int):
            dims.append(1 if item is None else len(spans[axis]))
    return call.shaped(call.cropped(value.ref, spans), dims)


def _index(saved: Any) -> Any:
    if isinstance(saved, dict):
        if saved.get("class_name") == "__ellipsis__":
            return ...
        bounds = [saved.get("config", saved)[key] for key in ("start", "stop", "step")]
        if all(bound is None or type(bound) is int for bound in bounds):
            return slice(*bounds)
    elif saved is None or type(saved) is int:
        return saved
    raise unsupported("indexing by anything but numbers and slices")
