"""Operations along axes: reductions, products, slices and rearrangements. None may involve the batch."""

import itertools
import math
from typing import Any

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call, Value, row_axis
from nexplain_cli.readers.models.keras.layers import merging
from nexplain_cli.readers.models.keras.operators.cellwise import row_constant
from nexplain_cli.readers.models.keras.refusals import unsupported


def reduce(how: str, call: Call) -> Value:
    axes = call.axes(rank := len(call.dims(call.value)))
    is_scalar = len(axes) == rank and not call.config.get("keepdims")
    keep_axes = is_scalar or bool(call.config.get("keepdims"))
    source = call.source
    if how in ("any", "all"):
        source = call.add("logic", [source, source], "truth", function="or")
    if how in ("sum", "global_average_pool"):
        result = call.add(how, [source], axes=axes, keep_axes=keep_axes)
    else:
        result = merging.extreme_along(call, source, 1 if how in ("max", "any") else -1, axes, keep_axes)
    return call.shaped(result, ()) if is_scalar else Value(result)


def normalize(call: Call) -> Value:
    if call.config.get("order", 2) != 2:
        raise unsupported("normalising by any norm but the Euclidean")
    epsilon = call.config.get("epsilon") or math.sqrt(call.config.get("squared_epsilon", 1e-14))
    return Value(call.add("l2_norm", [call.source], axes=call.axes(len(call.dims(call.value))), epsilon=epsilon))


def matmul(call: Call) -> Value:
    left, right = call.arguments
    ranks = {len(call.dims(each)) for each in call.arguments if isinstance(each, Value)}
    turns = [bool(call.config.get(f"transpose_{side}")) for side in "ab"]
    if not isinstance(right, Value) and not any(turns) and (matrix := row_constant(right, 2)).ndim == 2:
        rows = call.reshaped(left.ref, (-1, len(matrix)))
        product = call.add("matmul", [rows, call.constant(matrix, 2)], "products")
        return call.shaped(product, (*call.dims(left)[:-1], matrix.shape[1]))
    if not all(isinstance(each, Value) for each in call.arguments) or len(ranks) > 1 or min(ranks) < 2:
        raise unsupported("a matrix product that is not between matrices of the same row")
    order = [*range(min(ranks) - 2), min(ranks) - 1, min(ranks) - 2]
    pairs = zip(call.sources, turns, strict=True)
    factors = [call.add("permute", [source], "turned", order=order) if turn else source for source, turn in pairs]
    return Value(call.add("matmul", factors))


def reshape(call: Call) -> Value:
    rows, *dims = call.config["newshape"]
    if rows != -1 or not all(type(size) is int for size in dims) or math.prod(dims) != math.prod(call.shape):
        raise unsupported("a reshape that does not keep the batch as a first size of -1")
    return call.shaped(call.source, dims)


def expand_dims(call: Call) -> Value:
    dims = list(call.dims(call.value))
    for axis in call.axes(len(dims) + len(call.integers("axis"))):
        dims.insert(axis, 1)
    return call.shaped(call.source, dims)


def squeeze(call: Call) -> Value:
    dims = call.dims(call.value)
    ones = [axis for axis, size in enumerate(dims) if size == 1]
    axes = ones if call.config["axis"] is None else call.axes(len(dims))
    return call.shaped(call.source, [size for axis, size in enumerate(dims) if axis not in axes])


def transpose(call: Call) -> Value:
    rank, (first, *others) = len(call.dims(call.value)), call.integers("axes", -1)
    if first % (rank + 1):
        raise unsupported("a transpose that moves the batch")
    return Value(call.add("permute", [call.source], order=[row_axis(axis, rank) for axis in others]))


def stack(call: Call) -> Value:
    dims = call.dims(call.values[0])
    (axis,) = call.axes(len(dims) + 1)
    parts = [call.reshaped(source, (*dims[:axis], 1, *dims[axis:])) for source in call.sources]
    return Value(call.add("concatenate", parts, axis=axis))


def split(call: Call) -> list[Value]:
    """Keras lists where to cut, and TensorFlow the sizes of the pieces."""
    (axis,) = call.axes(len(call.dims(call.value)))
    size, cuts = call.shape[axis], call.config.get("sizes") or call.config["indices_or_sections"]
    if isinstance(cuts, int):
        cuts = range(size // cuts, size, size // cuts)
    elif "sizes" in call.config:
        cuts = itertools.accumulate(size - sum(cuts) - 1 if piece == -1 else piece for piece in cuts[:-1])
    spans = itertools.pairwise([0, *cuts, size])
    return [Value(call.add("slice", [call.source], start=start, stop=stop, axis=axis)) for start, stop in spans]


def pad(call: Call) -> Value:
    sides, mode = call.integers("pad_width"), call.config["mode"].lower()
    if len(sides) != 2 * len(call.dims(call.value)) + 2 or any(sides[:2]):
        raise unsupported("padding along the batch")
    if mode not in ("constant", "reflect"):
        raise unsupported(f"{quoted(mode)} padding")
    fill = call.keywords.get("constant_values") or call.config.get("constant_values")
    border = {"fill": float(fill) if fill else None} if mode == "constant" else {"mode": mode}
    return Value(call.add("pad", [call.source], padding=[sides[n : n + 2] for n in range(2, len(sides), 2)], **border))


def get_item(call: Call) -> Value:
    value, key = call.arguments
    items, sizes = [_index(item) for item in (key if isinstance(key, list) else [key])], call.dims(value)
    at = items.index(...) if ... in items else len(items)
    unsaid = len(sizes) + 1 - sum(item is not None and item is not ... for item in items)
    items[at : at + 1] = [slice(None)] * unsaid
    if items.pop(0) != slice(None):
        raise unsupported("indexing along the batch")
    source, axis, dims = value.ref, 0, []
    cuts = sum(item not in (None, slice(None)) for item in items)
    for item in items:
        if item is None:
            dims.append(1)
            continue
        if item != slice(None):
            span = item if isinstance(item, slice) else slice(item, item + 1 or None)
            places = range(sizes[axis])[span]
            is_last = (cuts := cuts - 1) == 0 and all(isinstance(each, slice) for each in items)
            bounds = {"start": places.start, "stop": None if places.stop < 0 else places.stop, "step": places.step}
            source = call.add("slice", [source], "" if is_last else f"axis{axis}", axis=axis, **bounds)
        dims += [call.graph.shape_of(source)[axis]] * isinstance(item, slice)
        axis += 1
    return call.shaped(source, dims)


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
