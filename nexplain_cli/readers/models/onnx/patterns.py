"""Functions that exporters spell out in several nodes, recognised at their last node.

A pattern is a name (any value, the same wherever the name recurs), a number, a tuple of an operator and its inputs,
or a list of alternatives.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.onnx.layouts import across
from nexplain_cli.readers.models.onnx.ml.classifiers import already_normalised
from nexplain_cli.readers.models.onnx.node import Node
from nexplain_cli.readers.models.onnx.operators.indexing import gather
from nexplain_cli.readers.models.onnx.operators.layers import LEAST_LENGTH
from nexplain_cli.readers.models.onnx.operators.masking import LOWEST, is_barred, zero_where_blind
from nexplain_cli.readers.models.onnx.operators.reductions import REDUCTIONS, reduced_axes
from nexplain_cli.readers.models.onnx.operators.shaping import reshape
from nexplain_cli.readers.models.onnx.values import FIRST, Constant, Flow, Value

# Each name's value; under "reductions" the nodes whose axes are still to be checked, and under "origins" all nodes.
Found = dict[Any, Any]


def _times(pattern: Any, factor: float) -> list[Any]:
    return [("Mul", pattern, factor), ("Div", pattern, 1 / factor)]


def _gelu(curve: Any) -> list[Any]:
    gate = ("Add", curve, 1.0)
    return [*_times(("Mul", "x", gate), 0.5), ("Mul", "x", _times(gate, 0.5)), ("Mul", _times("x", 0.5), gate)]


def _squared(pattern: Any) -> list[Any]:
    return [("Pow", pattern, 2.0), ("Mul", pattern, pattern)]


def _root(pattern: Any) -> list[Any]:
    return [("Sqrt", pattern), ("Pow", pattern, 0.5)]


def _inverse(pattern: Any) -> list[Any]:
    return [("Reciprocal", pattern), ("Div", 1.0, pattern)]


def _over(dividend: Any, divisor: Any) -> list[Any]:
    return [("Div", dividend, [divisor, ("Expand", divisor, "shape")]), ("Mul", dividend, _inverse(divisor))]


def _at_least(pattern: Any) -> list[Any]:
    return [("Clip", pattern, "epsilon"), ("Max", pattern, "epsilon")]


def _over_its_deviation(pattern: Any) -> list[Any]:
    variance = ("Add", ("ReduceMean", _squared(pattern)), "epsilon")
    return [*_over(pattern, _root(variance)), ("Mul", pattern, ("Pow", variance, -0.5))]


LEAST = Constant(np.array(LEAST_LENGTH))
CUBE = [("Pow", "x", 3.0), ("Mul", "x", [("Mul", "x", "x"), ("Pow", "x", 2.0)])]
CUBIC = _times(("Add", "x", ("Mul", CUBE, 0.044715)), math.sqrt(2 / math.pi))
SCALED = ("Mul", "x", "beta")
CENTRED = ("Sub", "x", ("ReduceMean", "x"))
SQUARES = [("ReduceSum", _squared(["x", ("Abs", "x")])), ("ReduceSumSquare", "x")]
LENGTHS = ("Sqrt", ("Mul", SQUARES, ("ReduceSum", _squared("y"))))
LENGTH = [("ReduceL2", "x"), *_root(SQUARES)]


def _activation(name: str) -> Callable[[Node, Flow, Found], Flow | None]:
    return lambda node, flow, found: node.activate(name, flow)


def _shared_axes(flow: Flow, found: Found) -> tuple[Flow, list[int]]:
    """The neighbouring axes that all the reductions cover and keep; otherwise none."""
    nodes = found["reductions"]
    spans = {tuple(reduced_axes(node)) for node in nodes}
    if len(spans) > 1 or not all(node.integer("keepdims", 1) for node in nodes):
        return flow, []
    flow, axes = across(flow, spans.pop())
    return flow, axes if axes and axes[-1] - axes[0] < len(axes) else []


def _norm(kind: str, epsilon_of: Callable[[float], float] = float) -> Callable[[Node, Flow, Found], Flow | None]:
    def translate(node: Node, flow: Flow, found: Found) -> Flow | None:
        (flow, axes), number = _shared_axes(flow, found), _number(found.get("epsilon", LEAST), len(flow.full))
        shape = np.broadcast_shapes(*(node.shapes(index)[0] for index in (0, 1)))
        if not axes or number is None or number <= 0 or shape != flow.sizes(node.context.batches[0]):
            return None
        return node.add(kind, [flow], axes=axes, epsilon=epsilon_of(number))

    return translate


def _normalised(node: Node, flow: Flow, found: Found) -> Flow | None:
    return already_normalised(node, flow) if flow.batch == FIRST and _shared_axes(flow, found)[1] == [0] else None


def _scaled_softplus(node: Node, flow: Flow, found: Found) -> Flow | None:
    beta, softplus = _number(found["beta"], 1), node.operand(2)
    return Flow(softplus.number, softplus.shape, flow.batch) if beta and beta == _number(found["divisor"], 1) else None


def _cosine(node: Node, flow: Flow, found: Found) -> Flow | None:
    """As PyTorch computes it. Its older exporter puts the floor under the product of the two lengths."""
    other, epsilon, sums = found["y"], _number(found["epsilon"], 1), found["reductions"]
    ways = {(*reduced_axes(each), each.integer("keepdims", 1)) for each in sums}
    if not isinstance(other, Flow) or len(other.full) != len(flow.full) or len(ways) > 1 or not epsilon:
        return None
    *axes, keep = ways.pop()
    if len(axes) != 1 or other.full[axes[0]] != flow.full[axes[0]]:
        return None
    pairs = (across(each, axes) for each in (flow, other))
    units = [node.add("l2_norm", [each], axes=own, epsilon=epsilon) for each, own in pairs]
    return node.on(node.run("ReduceSum", node.run("Mul", *units), axes, keepdims=keep)).operand()


def _wrapped_index(node: Node, flow: Flow, found: Found) -> Flow | None:
    """Keras lets a negative index count from the end. Here it is out of range, as in any other embedding."""
    table = found["table"]
    fits = isinstance(table, Constant) and table.array.shape[:1] == (_number(found["count"], 1),)
    return gather(node.on(table, flow)) if fits and not node.integer("axis", 0) else None


def _guarded_softmax(node: Node, flow: Flow, found: Found) -> Flow | None:
    """PyTorch's guard for a query with no key. Its newer exporter bars keys with a number, which defeats the guard."""
    origin, zero = node.context.origins.get(flow), found["zero"]
    is_zero = isinstance(zero, Constant) and not zero.array.any()
    if not is_zero or origin is None or origin.type != "Softmax":
        return None
    is_over_keys = origin.integer("axis", -1) in (-1, len(flow.full) - 1)
    barred = is_barred(node, origin.inputs[0], LOWEST) if is_over_keys else None
    return node.on(zero_where_blind(node, barred, flow)).operand()


def _group_norm(node: Node, flow: Flow, found: Found) -> Flow | None:
    """PyTorch writes it as an instance norm between reshapes. Its gain and bias follow, and are taken in."""
    norm, grouped = found["origins"][node.input(0)], node.operand().shape
    is_plain = norm.trained(1, neutral=1) is None and norm.trained(2) is None
    if not is_plain or flow.batch != FIRST or norm.operand().batch != FIRST or not flow.shape:
        return None
    if flow.shape[0] % grouped[0] or (result := reshape(node)).batch != FIRST or result.shape != flow.shape:
        return None
    return node.add("group_norm", [flow], groups=grouped[0], epsilon=norm.real("epsilon", 1e-5))


def _class_pair(node: Node, flow: Flow, found: Found) -> Flow | None:
    is_sigmoid = (origin := node.context.origins.get(flow)) is not None and origin.type == "Sigmoid"
    if not is_sigmoid or flow.full != (1, 1) or flow.batch.axis or node.integer("axis") not in (1, -1):
        return None
    pair = node.add("concatenate", [node.flow(0), flow])
    pair.positive = flow.number
    return pair


PATTERNS: list[tuple[Any, Callable[[Node, Flow, Found], Flow | None]]] = [
    (_gelu(("Erf", _times("x", math.sqrt(0.5)))), _activation("gelu")),
    (_gelu(("Tanh", CUBIC)), _activation("gelu_tanh")),
    # PyTorch's guard against overflow; past 20 the two differ by 2e-9.
    (("Where", ("Greater", "x", 20.0), "x", ("Softplus", "x")), _activation("softplus")),
    (("Where", ("Greater", SCALED, 20.0), "x", ("Div", ("Softplus", SCALED), "divisor")), _scaled_softplus),
    (("Reshape", ("InstanceNormalization", ("Reshape", "x", "grouped"), "ones", "zeros"), "shape"), _group_norm),
    (_over_its_deviation(CENTRED), _norm("layer_norm")),
    (_over_its_deviation("x"), _norm("rms_norm")),
    (_over("x", [_at_least(LENGTH), LENGTH]), _norm("l2_norm")),
    (_over("x", _root(_at_least(SQUARES))), _norm("l2_norm", math.sqrt)),
    (("Div", ("ReduceSum", ("Mul", "x", "y")), _at_least(LENGTHS)), _cosine),
    (("Gather", "table", ("Where", ("Less", "x", 0.0), ("Add", "x", "count"), "x")), _wrapped_index),
    (("Where", ("IsNaN", "x"), "zero", "x"), _guarded_softmax),
    (("Div", "x", ("ReduceSum", ["x", ("Abs", "x")])), _normalised),  # skl2onnx's Normalizer, for float64
    (("Concat", ("Sub", 1.0, "x"), "x"), _class_pair),
]


def recognise(node: Node) -> Flow | None:
    node.context.origins[result := Value()] = node
    for pattern, translate in PATTERNS:
        for found in _matches(pattern, result, {"reductions": (), "origins": node.context.origins}):
            if isinstance(flow := found["x"], Flow) and (made := translate(node, flow, found)):
                return made
    return None


def _number(value: Value | None, rank: int) -> float | None:
    return value.number if isinstance(value, Constant) and value.array.ndim <= rank else None


def _rounds_to(number: float, stored: Array) -> bool:
    """In half precision, a number that the type cannot hold may be a step or so off."""
    rounded = stored.itemsize == 2 and stored.dtype.kind not in "iu" and float(stored.dtype.type(number)) != number
    step = 2**-10 if stored.dtype.name == "float16" else 2**-7
    return math.isclose(float(stored.ravel()[0]), number, rel_tol=step if rounded else 1e-6)


def _matches(pattern: Any, value: Value | None, found: Found) -> Iterator[Found]:
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from _matches(alternative, value, found)
    elif isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield found | {pattern: value}
    elif isinstance(pattern, float):
        if isinstance(value, Constant) and _number(value, 2) is not None and _rounds_to(pattern, value.array):
            yield found
    elif (node := found["origins"].get(value)) is not None and pattern[0] == _operator(node):
        inputs = node.inputs[:-1] if node.inputs[-1:] == [None] else node.inputs
        if node.type in REDUCTIONS:
            inputs, found = inputs[:1], found | {"reductions": (*found["reductions"], node)}
        if len(inputs) == len(pattern) - 1:
            for order in (inputs, inputs[::-1]) if pattern[0] in ("Add", "Mul", "Max") else (inputs,):
                yield from _all_match(pattern[1:], order, found)


def _operator(node: Node) -> str:
    return "Add" if node.type == "Sum" else node.type  # as ONNX's own definition of Gelu adds


def _all_match(patterns: tuple[Any, ...], values: list[Value | None], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in _matches(patterns[0], values[0], found):
        yield from _all_match(patterns[1:], values[1:], more)
