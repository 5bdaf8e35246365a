"""Functions that exporters spell out in several nodes, each recognised at its last node.

A pattern is a tuple of an operator and the patterns of its inputs, a list of alternatives, a number, or a name.
A name matches any value, and except for `_` the same one wherever it recurs. A reduction's axes are left out.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli.readers.models.onnx.batch_axis import locate_axes
from nexplain_cli.readers.models.onnx.ml.operators import already_normalised
from nexplain_cli.readers.models.onnx.node import OnnxNode
from nexplain_cli.readers.models.onnx.operators.attention import LOWEST, masked_logits, zero_fully_masked
from nexplain_cli.readers.models.onnx.operators.indexing import embedding
from nexplain_cli.readers.models.onnx.operators.reductions import LEAST_LENGTH, reduced_axes
from nexplain_cli.readers.models.onnx.operators.shaping import reshape
from nexplain_cli.readers.models.onnx.values import FIRST, Constant, OnnxValue, SymbolicTensor

Found = dict[str, Any]  # each name's value, and under "reductions" the nodes whose axes are still to be checked
Translator = Callable[[OnnxNode, SymbolicTensor, Found], SymbolicTensor | None]  # is given the pattern's x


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


def _activation(name: str) -> Translator:
    return lambda node, tensor, found: node.activate(name, tensor)


def _shared_axes(tensor: SymbolicTensor, found: Found) -> tuple[SymbolicTensor, list[int]]:
    """Returns the tensor, and the neighbouring axes that all the reductions cover and keep, or else no axes."""
    nodes = found["reductions"]
    spans = {tuple(reduced_axes(node)) for node in nodes}
    if len(spans) > 1 or not all(node.integer("keepdims", 1) for node in nodes):
        return tensor, []
    tensor, axes = locate_axes(tensor, spans.pop())
    return tensor, axes if axes and axes[-1] - axes[0] < len(axes) else []


def _norm(kind: str, epsilon_of: Callable[[float], float] = float) -> Translator:
    def translate(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
        (tensor, axes), number = _shared_axes(tensor, found), _number(found.get("epsilon", LEAST), tensor.rank)
        shape = np.broadcast_shapes(*(node.shapes(index)[0] for index in (0, 1)))
        if not axes or number is None or number <= 0 or shape != tensor.dims_for(node.context.batches[0]):
            return None
        return node.add(kind, [tensor], axes=axes, epsilon=epsilon_of(number))

    return translate


def _normalised(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    return already_normalised(node, tensor) if tensor.batch == FIRST and _shared_axes(tensor, found)[1] == [0] else None


def _scaled_softplus(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    beta, softplus = _number(found["beta"], 1), node.operand(2)
    fits = beta and beta == _number(found["divisor"], 1)
    return SymbolicTensor(softplus.ref, softplus.shape, tensor.batch) if fits else None


def _cosine(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    """Translates PyTorch's cosine, whose older exporter puts the floor under the product of the two lengths."""
    other, epsilon, sums = found["y"], _number(found["epsilon"], 1), found["reductions"]
    ways = {(*reduced_axes(each), each.integer("keepdims", 1)) for each in sums}
    if not isinstance(other, SymbolicTensor) or other.rank != tensor.rank or len(ways) > 1 or not epsilon:
        return None
    *axes, keep = ways.pop()
    if len(axes) != 1 or other.dims[axes[0]] != tensor.dims[axes[0]]:
        return None
    pairs = (locate_axes(each, axes) for each in (tensor, other))
    units = [node.add("l2_norm", [each], axes=own, epsilon=epsilon) for each, own in pairs]
    return node.on(node.run("ReduceSum", node.run("Mul", *units), axes, keepdims=keep)).operand()


def _wrapped_index(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    """Drops Keras's wrapping of a negative index, which is then out of range as in any other embedding."""
    table = found["table"]
    fits = isinstance(table, Constant) and table.array.shape[:1] == (_number(found["count"], 1),)
    return embedding(node.on(table, tensor)) if fits and not node.integer("axis", 0) else None


def _guarded_softmax(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    """Translates PyTorch's guard for a query with no key, which its newer exporter defeats with a finite mask."""
    producer, zero = node.context.producers.get(tensor), found["zero"]
    is_zero = isinstance(zero, Constant) and not zero.array.any()
    if not is_zero or producer is None or producer.type != "Softmax":
        return None
    is_over_keys = producer.integer("axis", -1) in (-1, tensor.rank - 1)
    masked = masked_logits(node, producer.inputs[0], LOWEST) if is_over_keys else None
    return node.on(zero_fully_masked(node, masked, tensor)).operand()


def _group_norm(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    """Translates an instance norm between reshapes, as PyTorch writes it. The gain and bias are fused later."""
    norm, grouped = node.context.producers[node.operand()], node.operand().shape
    is_plain = norm.trained(1, neutral=1) is None and norm.trained(2) is None
    if not is_plain or tensor.batch != FIRST or norm.operand().batch != FIRST or not tensor.shape:
        return None
    if tensor.shape[0] % grouped[0] or (result := reshape(node)).batch != FIRST or result.shape != tensor.shape:
        return None
    return node.add("group_norm", [tensor], groups=grouped[0], epsilon=norm.real("epsilon", 1e-5))


def _class_pair(node: OnnxNode, tensor: SymbolicTensor, found: Found) -> SymbolicTensor | None:
    is_sigmoid = (producer := node.context.producers.get(tensor)) is not None and producer.type == "Sigmoid"
    if not is_sigmoid or tensor.dims != (1, 1) or tensor.batch.axis or node.integer("axis") not in (1, -1):
        return None
    pair = node.add("concatenate", [node.batch_first(0), tensor])
    pair.positive = tensor.ref
    return pair


PATTERNS: list[tuple[Any, Translator]] = [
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


def recognise(node: OnnxNode) -> SymbolicTensor | None:
    node.context.producers[result := OnnxValue()] = node
    for pattern, translate in PATTERNS:
        for found in matches(pattern, result, node.context.producers):
            if isinstance(tensor := found["x"], SymbolicTensor) and (made := translate(node, tensor, found)):
                return made
    return None


def _number(value: OnnxValue | None, rank: int) -> float | None:
    return value.scalar if isinstance(value, Constant) and value.array.ndim <= rank else None


def matches(pattern: Any, value: Any, producers: Mapping[Any, Any], found: Found | None = None) -> Iterator[Found]:
    """Yields every way in which the pattern ends at this value. `producers` gives nodes with a `type` and `inputs`."""
    found = found or {"reductions": ()}
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from matches(alternative, value, producers, found)
    elif isinstance(pattern, str):
        if pattern == "_" or found.get(pattern, value) == value:
            yield found | {pattern: value}
    elif isinstance(pattern, float):
        if isinstance(value, Constant) and _is_rounded_from(value, pattern):
            yield found
    # ONNX's own definition of Gelu adds with Sum.
    elif (node := producers.get(value)) is not None and pattern[0] == ("Add" if node.type == "Sum" else node.type):
        inputs = node.inputs[:-1] if node.inputs[-1:] == [None] else node.inputs
        if node.type.startswith("Reduce"):
            inputs, found = inputs[:1], found | {"reductions": (*found["reductions"], node)}
        if len(inputs) == len(pattern) - 1:
            for order in (inputs, inputs[::-1]) if pattern[0] in ("Add", "Mul", "Max") else (inputs,):
                yield from _all_match(pattern[1:], order, producers, found)


def _all_match(
    patterns: Sequence[Any], values: Sequence[Any], producers: Mapping[Any, Any], found: Found
) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in matches(patterns[0], values[0], producers, found):
        yield from _all_match(patterns[1:], values[1:], producers, more)


def _is_rounded_from(constant: Constant, number: float) -> bool:
    """Compares to six digits, or to one step of a half-precision type that cannot hold the number."""
    if constant.scalar is None or constant.array.ndim > 2:
        return False
    in_type = constant.array.dtype.type
    is_rounded = constant.array.itemsize == 2 and constant.kind == "float" and float(in_type(number)) != number
    tolerance = float(np.spacing(in_type(1))) if is_rounded else 1e-6
    return math.isclose(float(constant.array.ravel()[0]), number, rel_tol=tolerance)
