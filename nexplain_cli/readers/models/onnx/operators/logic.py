"""Comparisons, truth values, choices and changes of type."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nexplain_cli.readers.models.onnx.layouts import across, aligned, as_flows, with_axes
from nexplain_cli.readers.models.onnx.node import Node, full_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import negated, rescaled
from nexplain_cli.readers.models.onnx.values import HALF_TYPES, TYPE_KINDS, Constant, Flow, Label, Value, kind_of

WIDE_DTYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
NARROW_TYPES = (2, 3, 4, 5)  # integers that wrap round at ordinary sizes


def applied(node: Node, function: str, *flows: Flow) -> Flow:
    return node.add("logic", flows, function=function)


def plain(function: str) -> Callable[[Node], Flow]:
    return lambda node: applied(node, function, *as_flows(node, aligned(node)))


def comparison(function: str, swapped: bool = False) -> Callable[[Node], Flow]:
    def translate(node: Node) -> Flow:
        operands = aligned(node)
        edges = [value.array for value in node.inputs if isinstance(value, Constant)]
        # The framework rounds a cell of 0.1 as it rounded an edge of 0.1. Whole edges are exact, as masks' are.
        if any(edge.dtype == np.float32 and (edge != edge.round()).any() for edge in edges):
            operands = [applied(node, "float32", each) if isinstance(each, Flow) else each for each in operands]
        return applied(node, function, *as_flows(node, operands)[:: -1 if swapped else 1])

    return translate


def is_infinite(node: Node) -> Flow:
    """x - x is NaN only where x is infinite or NaN itself."""
    if not (node.integer("detect_positive", 1) and node.integer("detect_negative", 1)):
        raise unsupported("looking for infinity of one sign")
    flow = node.operand()
    is_not_finite = applied(node, "is_missing", node.add("add", [flow, flow], coefficients=np.array([1.0, -1.0])))
    return applied(node, "less", applied(node, "is_missing", flow), is_not_finite)


def exclusive_or(node: Node) -> Flow:
    return applied(node, "not", plain("equal")(node))


def remainder(node: Node) -> Flow:
    dividend, divisor = as_flows(node, aligned(node))
    if not node.integer("fmod", 0):
        return applied(node, "remainder", dividend, divisor)
    size = applied(node, "remainder", node.activate("abs", dividend), node.activate("abs", divisor))
    return node.add("multiply", [size, applied(node, "sign", dividend)])


def where(node: Node) -> Flow:
    return node.add("where", as_flows(node, aligned(node)))


def converted(node: Node, flow: Flow, kind: str) -> Flow:
    if kind == flow.kind:
        return flow
    if kind == "truth":
        zero = node.stored(np.zeros((1,) * len(flow.shape)), flow.batch)
        flow = applied(node, "not", applied(node, "equal", flow, zero))
    elif (flow.kind, kind) == ("float", "whole"):
        flow = applied(node, "truncate", flow)
    return replace(flow, kind=kind)


def cast(node: Node) -> Flow:
    flow, to = node.operand(), node.integer("to")
    if to not in TYPE_KINDS or (to in NARROW_TYPES and flow.kind != "truth"):
        raise unsupported(f"a cast to type {to}")
    if to in HALF_TYPES:
        node.context.assumptions["The file rounds values to half precision; they are computed in full."] = None
    return converted(node, flow, TYPE_KINDS[to])


def cast_like(node: Node) -> Value:
    value, like = node.inputs
    if isinstance(value, Constant):
        dtype = {"float": float, "whole": np.int64, "truth": bool}[kind_of(like)]
        same = value.kind == kind_of(like)
        return value if same else Constant.of(value.array.astype(dtype), value.second.astype(dtype))
    if isinstance(like, Constant) and like.array.dtype.name not in WIDE_DTYPES:
        raise unsupported(f"a cast to {like.array.dtype.name}")
    return converted(node, node.operand(), kind_of(like))


def arg_max(node: Node) -> Label:
    """ArgMax, and ArgMin."""
    scores, wanted = node.operand(), node.integer("axis", 0)
    flow, (axis,) = across(scores, [wanted])
    flow, last = negated(node, flow) if node.type == "ArgMin" else flow, np.array(flow.shape[axis] - 1.0)
    if node.integer("select_last_index", 0):
        backwards = node.add("arg_max", [node.add("slice", [flow], axis=axis, start=-1, step=-1)], axis=axis)
        flow = rescaled(node, backwards, factor=np.array(-1.0), offset=last)
    else:
        flow = node.add("arg_max", [flow], axis=axis)
    if not node.integer("keepdims", 1):
        rank = len(flow.full)
        flow = with_axes(node, flow, [each for each in range(rank) if each != full_axis(wanted, rank)])
    return Label(scores.number, flow=replace(flow, kind="whole"))
