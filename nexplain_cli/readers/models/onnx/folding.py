"""Nodes whose inputs are all constants: stored tensors, and arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import Node, full_axis, malformed, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.values import Constant

DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}
KEEP_THE_NAME = ("Transpose", "Cast", "CastLike", "Reshape", "Unsqueeze", "Squeeze")


def fold(node: Node) -> Constant:
    constants = [value if isinstance(value, Constant) else None for value in node.inputs]
    array = np.asarray(FOLDS[node.type](node, *(value and value.array for value in constants)))
    other = None
    if any(value and value.other is not None for value in constants):
        other = np.asarray(FOLDS[node.type](node, *(value and value.second for value in constants)))
    node.context.spend(array.size)
    name = constants[0].name if node.type in KEEP_THE_NAME and constants[0] else ""
    return Constant(array, name, None if other is None or np.array_equal(array, other) else other)


def shape(node: Node) -> Constant:
    part = slice(node.integer("start", 0), node.integer("end", 1 << 62))
    if isinstance(value := node.input(0), Constant):
        shapes = [value.array.shape, value.second.shape]
    else:
        shapes = [(batch, *node.flow().shape) for batch in node.context.batches]
    first, second = (np.array(sizes[part], np.int64) for sizes in shapes)
    return Constant(first, other=None if np.array_equal(first, second) else second)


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


def _concat(node: Node, *arrays: Array) -> Array:
    _small([sum(array.size for array in arrays)])
    return np.concatenate(arrays, node.integer("axis"))


def _filled(node: Node, sizes: Array) -> Array:
    return np.full(_small(whole_numbers(sizes)), np.ravel(node.attributes.get("value", np.float32(0)))[0])


def _expand(node: Node, array: Array, sizes: Array) -> Array:
    return np.broadcast_to(array, _small(np.broadcast_shapes(array.shape, _small(whole_numbers(sizes)))))


FOLDS: dict[str, Callable[..., Any]] = {
    "Constant": _stored,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Cast": _cast,
    "CastLike": lambda node, array, like: array.astype(like.dtype),
    "Reshape": _reshape,
    "Slice": _slice,
    "Gather": _gather,
    "Concat": _concat,
    "Transpose": lambda node, array: array.transpose(node.integers("perm", range(array.ndim)[::-1])),
    "Squeeze": lambda node, array, *_: array.squeeze(tuple(node.integers("axes", [], 1)) or None),
    "Unsqueeze": lambda node, array, *_: np.expand_dims(array, tuple(node.integers("axes", index=1))),
    "ReduceProd": lambda node, array, *_: array.prod(
        tuple(node.integers("axes", [], 1)) or None, keepdims=bool(node.integer("keepdims", 1))
    ),
    "Mod": lambda node, *arrays: _elementwise(np.fmod if node.integer("fmod", 0) else np.mod)(node, *arrays),
    "Add": _elementwise(np.add),
    "Sub": _elementwise(np.subtract),
    "Mul": _elementwise(np.multiply),
    "Div": _elementwise(_divide),
    "Pow": _elementwise(lambda a, b: np.power(a, b).astype(a.dtype)),
    "Neg": _elementwise(np.negative),
    "Sqrt": _elementwise(np.sqrt),
    "Reciprocal": _elementwise(np.reciprocal),
    "Floor": _elementwise(np.floor),
    "Ceil": _elementwise(np.ceil),
    "Equal": _elementwise(np.equal),
    "Where": _elementwise(np.where),
}
