"""Nodes whose inputs are all constants: stored tensors, and arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import Node, full_axis, malformed, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.values import Constant

DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
KEEP_THE_NAME = ("Transpose", "Cast", "CastLike", "Reshape", "Unsqueeze", "Squeeze")


def fold(node: Node) -> Constant:
    constants = [value if isinstance(value, Constant) else None for value in node.inputs]
    array = np.asarray(FOLDS[node.type](node, *(value and value.array for value in constants)))
    other = array
    if any(value and value.other is not None for value in constants):
        other = np.asarray(FOLDS[node.type](node, *(value and value.second for value in constants)))
    node.context.spend(array.size)
    return Constant.of(array, other, constants[0].name if node.type in KEEP_THE_NAME and constants[0] else "")


def shape(node: Node) -> Constant:
    part = slice(node.integer("start", 0), node.integer("end", 1 << 62))
    first, second = (np.array(sizes[part], np.int64) for sizes in node.shapes(0))
    return Constant.of(first, second)


def size(node: Node) -> Constant:
    first, second = (np.array(math.prod(sizes), np.int64) for sizes in node.shapes(0))
    return Constant.of(first, second)


def slices(node: Node, rank: int) -> dict[int, slice]:
    starts, ends = node.integers("starts", index=1), node.integers("ends", index=2)
    axes, steps = node.integers("axes", range(len(starts)), 3), node.integers("steps", [1] * len(starts), 4)
    return {full_axis(axis, rank): slice(*part) for axis, *part in zip(axes, starts, ends, steps, strict=True)}


def kept_by(part: slice, size: int) -> range:
    """Going backwards, ONNX clamps the start to the first item, where Python would keep nothing."""
    return range(size)[slice(max(part.start, -size), part.stop, part.step)]


def _small(sizes: Sequence[int]) -> Sequence[int]:
    if math.prod(max(size, 1) for size in sizes) > limits.LAYER_WIDTH:
        raise InputError(f"it makes a constant of over {limits.LAYER_WIDTH:,} values, the limit. Check its sizes.")
    return sizes


def _stored(node: Node) -> Array:
    if len(node.attributes) != 1:
        raise malformed("it needs one value")
    ((key, value),) = node.attributes.items()
    if key == "value" and not isinstance(value, np.ndarray):
        raise malformed("'value' has the wrong type")
    return np.asarray(value, np.float32 if "float" in key else np.int64 if "int" in key else None)


def _elementwise(function: Callable[..., Any]) -> Callable[..., Array]:
    def apply(node: Node, *arrays: Array) -> Array:
        if any(array.dtype.kind in "OSU" for array in arrays):
            raise unsupported("arithmetic on text")
        if len(arrays) > 1:
            _small(np.broadcast_shapes(*(array.shape for array in arrays)))
        return function(*arrays)

    return apply


def _divide(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _cast(node: Node, array: Array) -> Array:
    if node.integer("to") not in DTYPES:
        raise unsupported(f"a cast to type {node.integer('to')}")
    return array.astype(DTYPES[node.integer("to")])


def _reshape(node: Node, array: Array, target: Array) -> Array:
    copies = not node.integer("allowzero", 0)
    return array.reshape([array.shape[n] if copies and not size else size for n, size in enumerate(target.tolist())])


def _slice(node: Node, array: Array, *_: Array) -> Array:
    for axis, part in slices(node, array.ndim).items():
        array = array.take(np.array(kept_by(part, array.shape[axis]), np.intp), axis)
    return array


def _gather(node: Node, array: Array, indices: Array) -> Array:
    axis = full_axis(node.integer("axis", 0), array.ndim)
    _small([*array.shape[:axis], *indices.shape, *array.shape[axis + 1 :]])
    return array.take(indices, axis)


def _tuples(node: Node, array: Array, indices: Array) -> tuple[Array, ...]:
    """The cells that GatherND and ScatterND name."""
    if node.integer("batch_dims", 0):
        raise unsupported("batch_dims above 0")
    _small([*indices.shape[:-1], *array.shape[indices.shape[-1] :]])
    return tuple(np.moveaxis(indices, -1, 0))


def _elements(node: Node, array: Array, indices: Array) -> tuple[Array, ...]:
    """The cells that GatherElements and ScatterElements name."""
    if indices.ndim != array.ndim:
        raise malformed("its indices and its data differ in their number of axes")
    axis, cells = full_axis(node.integer("axis", 0), array.ndim), np.indices(indices.shape, sparse=True)
    return (*cells[:axis], indices, *cells[axis + 1 :])


def _scatter(cells_of: Callable[[Node, Array, Array], tuple[Array, ...]]) -> Callable[..., Array]:
    def apply(node: Node, array: Array, indices: Array, updates: Array) -> Array:
        node.choice("reduction", "none")
        written = array.copy()
        written[cells_of(node, array, indices)] = updates
        return written

    return apply


def _concat(node: Node, *arrays: Array) -> Array:
    _small([sum(array.size for array in arrays)])
    return np.concatenate(arrays, node.integer("axis"))


def _filled(node: Node, sizes: Array) -> Array:
    return np.full(_small(whole_numbers(sizes)), np.ravel(node.attributes.get("value", np.float32(0)))[0])


def _expand(node: Node, array: Array, sizes: Array) -> Array:
    if node.context.fixed_batch and array.size > 1 and array.ndim == len(sizes) and (array == array.flat[0]).all():
        # PyTorch stores a recurrent layer's zero state for the batch that it traced, and expands it to the batch given.
        is_batch = (np.array(array.shape) == node.context.fixed_batch) & (sizes != 1)
        array = array[tuple(slice(1 if each else None) for each in is_batch)]
    return np.broadcast_to(array, _small(np.broadcast_shapes(array.shape, _small(whole_numbers(sizes)))))


def _range(node: Node, start: Array, stop: Array, step: Array) -> Array:
    (count,) = _small([math.ceil((stop.item() - start.item()) / step.item())])
    return (start.item() + step.item() * np.arange(count)).astype(start.dtype)


def _tile(node: Node, array: Array, repeats: Array) -> Array:
    _small([*array.shape, *whole_numbers(repeats)])
    return np.tile(array, repeats)


def triangle(node: Node, array: Array, *_: Array) -> Array:
    return (np.triu if node.integer("upper", 1) else np.tril)(array, int(node.scalar(1, 0)))


def _flatten(node: Node, array: Array) -> Array:
    return array.reshape(math.prod(array.shape[: node.integer("axis", 1)]), -1)


def _product(node: Node, first: Array, second: Array) -> Array:
    (count,) = _small([first.size // first.shape[-1] * (second.size // first.shape[-1])])
    node.context.spend(count * first.shape[-1] // 100)
    return first @ second


def _reduction(function: Callable[..., Any]) -> Callable[..., Array]:
    def apply(node: Node, array: Array, *_: Array) -> Array:
        axes = tuple(node.integers("axes", [], 1)) or (() if node.integer("noop_with_empty_axes", 0) else None)
        return np.asarray(function(array, axis=axes, keepdims=bool(node.integer("keepdims", 1))), array.dtype)

    return apply


def _clip(node: Node, array: Array, low: Array | None = None, high: Array | None = None) -> Array:
    array = array if low is None else np.maximum(array, low.item())
    return array if high is None else np.minimum(array, high.item())


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tanh": np.tanh,
    "Sigmoid": sigmoid,
    "Softplus": lambda a: np.logaddexp(a, 0),
    "Relu": lambda a: np.maximum(a, 0),
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "IsNaN": np.isnan,
    "Where": np.where,
}
FOLDS: dict[str, Callable[..., Any]] = {
    "Constant": _stored,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Cast": _cast,
    "CastLike": lambda node, array, like: array.astype(like.dtype),
    "Reshape": _reshape,
    "Slice": _slice,
    "Gather": _gather,
    "GatherND": lambda node, array, indices: array[_tuples(node, array, indices)],
    "GatherElements": lambda node, array, indices: array[_elements(node, array, indices)],
    "ScatterND": _scatter(_tuples),
    "ScatterElements": _scatter(_elements),
    "Concat": _concat,
    "Transpose": lambda node, array: array.transpose(node.integers("perm", range(array.ndim)[::-1])),
    "Squeeze": lambda node, array, *_: array.squeeze(tuple(node.integers("axes", [], 1)) or None),
    "Unsqueeze": lambda node, array, *_: np.expand_dims(array, tuple(node.integers("axes", index=1))),
    "Flatten": _flatten,
    "Range": _range,
    "Tile": _tile,
    "Trilu": triangle,
    "MatMul": _product,
    "Clip": _clip,
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "ReduceMean": _reduction(np.mean),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceL2": _reduction(lambda array, **options: np.sqrt(np.square(array).sum(**options))),
    "Mod": lambda node, *arrays: _elementwise(np.fmod if node.integer("fmod", 0) else np.mod)(node, *arrays),
    **{name: _elementwise(function) for name, function in ELEMENTWISE.items()},
}
