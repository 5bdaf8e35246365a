"""The ai.onnx.ml operators that transform numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.readers.models.onnx.ml.classifiers import already_normalised
from nexplain_cli.readers.models.onnx.node import Node, malformed, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Label, Value
from nexplain_cli.readers.models.pipelines.steps import by_magnitude, encoded, imputed

BY_MAGNITUDE = "Normalizer divides by the largest magnitude, as scikit-learn does; ONNX Runtime, by the largest value."


def scaler(node: Node) -> Flow:
    scale = node.reals("scale", [1.0])
    return rescaled(node, node.flow(), factor=scale, offset=-node.reals("offset", [0.0]) * scale)


def imputation(node: Node, shape: Shape) -> tuple[Array, float]:
    """The fills, and the number that they replace."""
    if "imputed_value_int64s" in node.attributes:
        fills = np.array(node.integers("imputed_value_int64s"), float)
        replaced = node.integer("replaced_value_int64", 0)
        # No integer is NaN, and skl2onnx writes what casting one gives.
        return np.broadcast_to(fills, shape), math.nan if abs(replaced) >= 2**63 - 1 else replaced
    return np.broadcast_to(node.reals("imputed_value_floats"), shape), node.real("replaced_value_float", 0.0)


def imputer(node: Node) -> Flow:
    flow = node.flow()
    fills, replaced = imputation(node, flow.shape)
    return Flow(imputed(node.context.builder, flow.number, fills, np.float32(replaced)), flow.shape)


def label_pairs(node: Node) -> tuple[dict[Any, Any], Any]:
    """A LabelEncoder's table and its default. skl2onnx leaves the default out where other levels are an error."""
    keys, values = (
        node.texts(f"{side}_strings") or node.integers(f"{side}_int64s", []) or _floats(node, f"{side}_floats")
        for side in ("keys", "values")
    )
    if len(keys) != len(values) or not keys:
        raise malformed("it needs a value for each key")
    other: Any = None
    if isinstance(values[0], str):
        other = str(node.attributes.get("default_string", "_Unused"))
    elif isinstance(values[0], int) and "default_int64" in node.attributes:
        other = node.integer("default_int64")
    elif isinstance(values[0], float) and "default_float" in node.attributes:
        other = node.real("default_float", 0.0)
    return dict(zip(keys, values, strict=True)), other


def _floats(node: Node, key: str) -> list[float]:
    """Each at its shortest, and NaN as the one object that a dictionary can find."""
    numbers = np.array(node.attributes.get(key, []), np.float32).ravel()
    return [math.nan if np.isnan(number) else float(str(number)) for number in numbers]


def label_encoder(node: Node) -> Value:
    pairs, other = label_pairs(node)
    if isinstance(constant := node.input(0), Constant):
        return Constant(np.array([pairs.get(key, other) for key in constant.array.ravel().tolist()], object))
    if any(isinstance(each, str) for each in next(iter(pairs.items()))):
        raise unsupported("text that is computed from numbers")
    flow, rest = node.flow(), [] if other is None or math.isnan(other) else [other]
    table = np.array([*pairs.values(), *rest], float)[:, None]
    keys = np.array([*pairs])
    ref = encoded(node.context.builder, flow.number, keys.astype(np.float32) if keys.dtype.kind == "f" else keys, table)
    return node.reshape(Flow(ref, (*flow.shape, 1)), flow.shape)


def one_hot_encoder(node: Node) -> Flow:
    """Of a computed number, such as a bin's."""
    flow, levels = node.flow(), np.array(node.integers("cats_int64s"))
    check_size((len(levels) + 1, len(levels)))
    table = np.eye(len(levels) + bool(node.integer("zeros", 1)), len(levels))
    ref = encoded(node.context.builder, flow.number, levels, table)
    return Flow(ref, node.context.builder.shape_of(ref))


def binarizer(node: Node) -> Value:
    builder, flow = node.context.builder, node.flow()
    if builder.nodes[flow.number].layer.kind == "sigmoid":  # a multilabel classifier's choices
        return Label(flow.number)
    threshold = builder.constant(np.full(flow.shape, np.float32(node.real("threshold", 0.0)), float))
    rounded = builder.add("logic", [flow.number], function="float32")
    return Flow(builder.add("logic", [threshold, rounded], function="less"), flow.shape)


def normalizer(node: Node) -> Flow:
    flow, norm = node.flow(), node.type if node.type != "Normalizer" else node.choice("norm", "MAX", "L1", "L2")
    if norm == "L1" and (same := already_normalised(node, flow)):
        return same
    if len(flow.shape) != 1:
        raise malformed("its input is not a table")
    if norm == "L2":
        return node.add("l2_norm", [flow])
    if norm == "MAX":
        node.context.assumptions[BY_MAGNITUDE] = None
    return Flow(by_magnitude(node.context.builder, flow.number, norm == "MAX"), flow.shape)


def check_widths(node: Node, shapes: Sequence[Shape]) -> None:
    """FeatureVectorizer would pad or cut an input of another width."""
    if [(width,) for width in node.integers("inputdimensions")] != list(shapes):
        raise malformed("'inputdimensions' does not match its inputs")


def feature_vectorizer(node: Node) -> Flow:
    flows = [node.flow(index) for index in range(len(node.inputs))]
    check_widths(node, [flow.shape for flow in flows])
    return flows[0] if len(flows) == 1 else node.add("concatenate", flows, axis=0)
