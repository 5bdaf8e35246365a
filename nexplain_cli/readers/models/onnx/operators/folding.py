"""Nodes whose results are known without data: arithmetic on shapes and other constants, and noise, held at its mean.

The arithmetic is that of `onnx.reference`. Only the operators listed here reach it, each after a check of its size.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import OnnxNode, integer_list, malformed, unsupported
from nexplain_cli.readers.models.onnx.values import TYPE_KINDS, Constant, OnnxValue

UNARY = "Neg Abs Sign Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Softplus Relu Floor Ceil Round Not IsNaN"
OF_ONE_TYPE = "Add Sub Mul Div Mod Max Min Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Where"
ELEMENTWISE = {*UNARY.split(), *OF_ONE_TYPE.split(), "Pow", "Clip"}
PROMOTING = {*OF_ONE_TYPE.split(), "MatMul"}
REDUCING = {"ReduceProd", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"}
ARITHMETIC = {*ELEMENTWISE, *REDUCING, "MatMul", "Range"}
KEEPING_THE_NAME = {"Transpose", "Cast", "CastLike", "Reshape", "Unsqueeze", "Squeeze"}
REARRANGING = {"Slice", "Gather", "Concat", "Flatten", "Tile", "Trilu", "Expand"}
INDEXING = {"GatherND", "GatherElements", "ScatterND", "ScatterElements"}
FOLDABLE = {*ARITHMETIC, *KEEPING_THE_NAME, *REARRANGING, *INDEXING}
INTEGER_ATTRIBUTES = ("allowzero", "axis", "fmod", "keepdims", "noop_with_empty_axes", "to", "upper")
NOISE = "noise\0"  # as a constant's name, which no file uses
NOTICE = "The model samples noise, which is held at its mean."


def fold(node: OnnxNode) -> Constant:
    """Returns the result of a node whose inputs are all constants, for both batch sizes."""
    constants = [value if isinstance(value, Constant) else None for value in node.inputs]
    array = other = evaluate(node, *(value and value.array for value in constants))
    if any(value and value.other is not None for value in constants):
        other = evaluate(node, *(value and value.second for value in constants))
    node.context.spend(array.size)
    return Constant.of(array, other, constants[0].name if node.type in KEEPING_THE_NAME and constants[0] else "")


def evaluate(node: OnnxNode, *arrays: Any) -> Array:
    """Runs the node's operator on these arrays, of which an optional one may be None."""
    run = _indexed if node.type in INDEXING else _expanded if node.type == "Expand" else _by_reference
    return np.asarray(run(node, *arrays))


def constant(node: OnnxNode) -> Constant:
    if len(node.attributes) != 1:
        raise malformed("it needs one value")
    ((key, value),) = node.attributes.items()
    if key == "value" and not isinstance(value, np.ndarray):
        raise malformed("'value' has the wrong type")
    return Constant(np.asarray(value, np.float32 if "float" in key else np.int64 if "int" in key else None))


def constant_of_shape(node: OnnxNode) -> OnnxValue:
    value = np.ravel(node.attributes.get("value", np.float32(0)))[0]
    return node.run("Expand", value, node.constant(0, any_batch=True))


def shape(node: OnnxNode) -> Constant:
    part = slice(node.integer("start", 0), node.integer("end", 1 << 62))
    first, second = (np.array(sizes[part], np.int64) for sizes in node.shapes(0))
    return Constant.of(first, second)


def size(node: OnnxNode) -> Constant:
    first, second = (np.array(math.prod(sizes), np.int64) for sizes in node.shapes(0))
    return Constant.of(first, second)


def _by_reference(node: OnnxNode, *inputs: Array | None) -> Array:
    """Runs the operator as the newest opset defines it."""
    arrays = {str(index): array for index, array in enumerate(inputs) if array is not None}
    if node.type in ARITHMETIC and any(array.dtype.kind in "OSU" for array in arrays.values()):
        raise unsupported("arithmetic on text")
    if node.type == "Cast" and node.integer("to") not in TYPE_KINDS:
        raise unsupported(f"a cast to type {node.integer('to')}")
    _check_size(_result_sizes(node, *arrays.values()))
    if node.type in PROMOTING:  # A constant that the reader made is float64, whatever the file's are.
        operands = list(arrays)[node.type == "Where" :]
        dtype = np.result_type(*(arrays[name] for name in operands))
        arrays |= {name: arrays[name].astype(dtype, copy=False) for name in operands}
    if node.type in (*REDUCING, "Squeeze", "Unsqueeze"):  # Older opsets give the axes as an attribute.
        axes = node.integers("axes", [], 1)
        arrays = {"0": arrays["0"], "1": np.array(axes)} if axes else {"0": arrays["0"]}
    if node.type == "Slice":  # Going backwards, ONNX clamps the start to the first place, but the reference does not.
        sizes = np.take(arrays["0"].shape, node.integers("axes", range(arrays["1"].size), 3))
        arrays["1"] = np.maximum(arrays["1"], -sizes)
    attributes: dict[str, Any] = {key: node.integer(key) for key in INTEGER_ATTRIBUTES if key in node.attributes}
    if order := node.integers("perm", []):
        attributes["perm"] = tuple(order)
    try:
        return _evaluator(node.type, tuple(arrays), **attributes).run(None, arrays)[0]
    except MemoryError:
        raise
    except Exception as error:  # Each operator has its own ways to refuse.
        raise malformed(" ".join(str(error.__cause__ or error).split())[:120]) from None


@lru_cache(256)
def _evaluator(operator: str, given: tuple[str, ...], **attributes: Any) -> Any:
    # The import takes a tenth of a second, and most files have nothing to fold.
    from onnx.helper import make_node
    from onnx.reference import ReferenceEvaluator

    names = [name if name in given else "" for name in map(str, range(int(given[-1]) + 1))]
    return ReferenceEvaluator(make_node(operator, names, ["result"], **attributes))


def _result_sizes(node: OnnxNode, first: Array, *others: Array) -> Sequence[int]:
    """Returns sizes whose product bounds the result, or none if it can be no larger than the first input."""
    match node.type:
        case "Concat":
            return [first.size + sum(array.size for array in others)]
        case "Gather":
            axis = node.axis(first.ndim, 0)
            return [*first.shape[:axis], *others[0].shape, *first.shape[axis + 1 :]]
        case "Tile":
            return [*first.shape, *integer_list(others[0])]
        case "Range":
            return [math.ceil((others[0].item() - first.item()) / others[1].item())]
        case "MatMul":
            count = first.size // first.shape[-1] * (others[0].size // first.shape[-1])
            node.context.spend(count * first.shape[-1] // 100)
            return [count]
    if node.type in ELEMENTWISE and others:
        return np.broadcast_shapes(first.shape, *(array.shape for array in others))
    return () if first.size else first.shape  # The reduction of an empty array is not empty.


def _check_size(sizes: Sequence[int]) -> None:
    if math.prod(max(size, 1) for size in sizes) > limits.LAYER_WIDTH:
        raise InputError(f"it makes a constant of over {limits.LAYER_WIDTH:,} values, the limit. Check its sizes.")


def _expanded(node: OnnxNode, array: Array, sizes: Array) -> Array:
    if node.context.fixed_batch and array.size > 1 and array.ndim == len(sizes) and (array == array.flat[0]).all():
        # PyTorch stores a recurrent layer's zero state for the batch that it traced, and expands it to the batch given.
        is_batch = (np.array(array.shape) == node.context.fixed_batch) & (sizes != 1)
        array = array[tuple(slice(1 if each else None) for each in is_batch)]
    _check_size(integer_list(sizes))
    _check_size(dims := np.broadcast_shapes(array.shape, integer_list(sizes)))
    return np.broadcast_to(array, dims)


def _indexed(node: OnnxNode, array: Array, indices: Array, updates: Array | None = None) -> Array:
    """Runs one of the `INDEXING` operators. The reference loops over every index in Python, which is too slow."""
    if node.integer("batch_dims", 0):
        raise unsupported("batch_dims above 0")
    node.choice("reduction", "none")
    if node.type.endswith("ND"):
        _check_size([*indices.shape[:-1], *array.shape[indices.shape[-1] :]])
        cells = tuple(np.moveaxis(indices, -1, 0))
    elif indices.ndim == array.ndim:
        axis, grid = node.axis(array.ndim, 0), np.indices(indices.shape, sparse=True)
        cells = (*grid[:axis], indices, *grid[axis + 1 :])
    else:
        raise malformed("its indices and its data differ in their number of axes")
    if updates is None:
        return array[cells]
    written = array.copy()
    written[cells] = updates
    return written


def random(node: OnnxNode) -> Constant:
    node.context.assumptions[NOTICE] = None
    mean = node.real("mean", 0.0) if "Normal" in node.type else (node.real("low", 0.0) + node.real("high", 1.0)) / 2
    if not node.inputs:
        check_size(sizes := tuple(node.integers("shape")))
    return noise(mean, node.shapes(0) if node.inputs else [sizes, sizes])


def noise(mean: float, shapes: Iterable[Shape]) -> Constant:
    """Returns noise that is held at this mean, in its shape for each of the two batch sizes."""
    first, second = (np.broadcast_to(np.float32(mean), sizes) for sizes in shapes)
    return Constant.of(first, second, NOISE)


def is_zero_noise(value: OnnxValue | None) -> bool:
    return isinstance(value, Constant) and value.name == NOISE and not value.array.any()
