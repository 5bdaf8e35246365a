"""Comparisons, truth values, choices and changes of type."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nexplain_cli.readers.models.onnx.batch_axis import aligned, as_tensors, locate_axes, without_axes
from nexplain_cli.readers.models.onnx.node import OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import negated, rescaled
from nexplain_cli.readers.models.onnx.values import (
    HALF_TYPES,
    TYPE_KINDS,
    Constant,
    Label,
    OnnxValue,
    SymbolicTensor,
    kind_of,
)

WIDE_DTYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
NARROW_TYPES = (2, 3, 4, 5)  # integers that wrap round at ordinary sizes


def applied(node: OnnxNode, function: str, *tensors: SymbolicTensor) -> SymbolicTensor:
    return node.add("logic", tensors, function=function)


def plain(function: str) -> Callable[[OnnxNode], SymbolicTensor]:
    return lambda node: applied(node, function, *as_tensors(node, aligned(node)))


def comparison(function: str, swapped: bool = False) -> Callable[[OnnxNode], SymbolicTensor]:
    def translate(node: OnnxNode) -> SymbolicTensor:
        operands = aligned(node)
        edges = [value.array for value in node.inputs if isinstance(value, Constant)]
        # The framework rounds a cell of 0.1 as it rounded an edge of 0.1. Whole edges are exact, as masks' are.
        if any(edge.dtype == np.float32 and (edge != edge.round()).any() for edge in edges):
            operands = [each if isinstance(each, np.ndarray) else applied(node, "float32", each) for each in operands]
        return applied(node, function, *as_tensors(node, operands)[:: -1 if swapped else 1])

    return translate


def is_infinite(node: OnnxNode) -> SymbolicTensor:
    """Translates IsInf by x - x, which is NaN only where x is infinite or NaN itself."""
    if not (node.integer("detect_positive", 1) and node.integer("detect_negative", 1)):
        raise unsupported("looking for infinity of one sign")
    tensor = node.operand()
    is_not_finite = applied(node, "is_missing", node.add("add", [tensor, tensor], coefficients=np.array([1.0, -1.0])))
    return applied(node, "less", applied(node, "is_missing", tensor), is_not_finite)


def exclusive_or(node: OnnxNode) -> SymbolicTensor:
    return applied(node, "not", plain("equal")(node))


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


def arg_max(node: OnnxNode) -> Label:
    scores, wanted = node.operand(), node.integer("axis", 0)
    tensor, (axis,) = locate_axes(scores, [wanted])
    tensor, last = negated(node, tensor) if node.type == "ArgMin" else tensor, tensor.shape[axis] - 1
    if node.integer("select_last_index", 0):
        backwards = node.add("arg_max", [node.add("slice", [tensor], axis=axis, start=-1, step=-1)], axis=axis)
        tensor = rescaled(node, backwards, factor=-1.0, offset=last)
    else:
        tensor = node.add("arg_max", [tensor], axis=axis)
    if not node.integer("keepdims", 1):
        tensor = without_axes(node, tensor, [positive_axis(wanted, tensor.rank)])
    return Label(scores.ref, tensor=replace(tensor, kind="integer"))
