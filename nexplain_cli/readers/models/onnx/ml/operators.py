"""The ai.onnx.ml operators on numbers: transformers, linear models, and the branch that turns scores into a label."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.readers.models.onnx.node import OnnxNode, integer_list, malformed, row_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.elementwise import rescaled
from nexplain_cli.readers.models.onnx.operators.indexing import picked
from nexplain_cli.readers.models.onnx.values import Constant, Label, OnnxValue, SymbolicTensor
from nexplain_cli.readers.models.pipelines.steps import binarized, encoded, imputed, normalised

BY_MAGNITUDE = "Normalizer divides by the largest magnitude, as scikit-learn does; ONNX Runtime, by the largest value."
TRANSFORMS = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


def scaler(node: OnnxNode) -> SymbolicTensor:
    scale = node.reals("scale", [1.0])
    return rescaled(node, node.batch_first(), factor=scale, offset=-node.reals("offset", [0.0]) * scale)


def imputation(node: OnnxNode, shape: Shape) -> tuple[Array, float]:
    """Returns an Imputer's fills in this shape, and the number that they replace."""
    if "imputed_value_int64s" in node.attributes:
        fills = np.array(node.integers("imputed_value_int64s"), float)
        replaced = node.integer("replaced_value_int64", 0)
        # No integer is NaN, and skl2onnx writes what casting one gives.
        return np.broadcast_to(fills, shape), math.nan if abs(replaced) >= 2**63 - 1 else replaced
    return np.broadcast_to(node.reals("imputed_value_floats"), shape), node.real("replaced_value_float", 0.0)


def imputer(node: OnnxNode) -> SymbolicTensor:
    tensor = node.batch_first()
    fills, replaced = imputation(node, tensor.shape)
    return SymbolicTensor(imputed(node.builder, tensor.ref, fills, np.float32(replaced)), tensor.shape)


def label_pairs(node: OnnxNode) -> tuple[dict[Any, Any], Any]:
    """Returns a LabelEncoder's table and its default, which skl2onnx leaves out where other levels are an error."""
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


def _floats(node: OnnxNode, key: str) -> list[float]:
    """Returns each number at its shortest, and NaN as the one object that a dictionary can find."""
    numbers = np.array(node.attributes.get(key, []), np.float32).ravel()
    return [math.nan if np.isnan(number) else float(str(number)) for number in numbers]


def label_encoder(node: OnnxNode) -> OnnxValue:
    pairs, other = label_pairs(node)
    if isinstance(constant := node.input(0), Constant):
        return Constant(np.array([pairs.get(key, other) for key in constant.array.ravel().tolist()], object))
    if any(isinstance(each, str) for each in next(iter(pairs.items()))):
        raise unsupported("text that is computed from numbers")
    tensor, rest = node.batch_first(), [] if other is None or math.isnan(other) else [other]
    table = np.array([*pairs.values(), *rest], float)[:, None]
    keys = np.array([*pairs])
    ref = encoded(node.builder, tensor.ref, keys.astype(np.float32) if keys.dtype.kind == "f" else keys, table)
    return node.reshape(SymbolicTensor(ref, (*tensor.shape, 1)), tensor.shape)


def one_hot_encoder(node: OnnxNode) -> SymbolicTensor:
    """Encodes a computed number, such as a bin's."""
    tensor, levels = node.batch_first(), np.array(node.integers("cats_int64s"))
    check_size((len(levels) + 1, len(levels)))
    table = np.eye(len(levels) + bool(node.integer("zeros", 1)), len(levels))
    return node.result(encoded(node.builder, tensor.ref, levels, table))


def binarizer(node: OnnxNode) -> OnnxValue:
    tensor, threshold = node.batch_first(), np.float32(node.real("threshold", 0.0))
    if node.builder.nodes[tensor.ref].layer.kind == "sigmoid":  # a multilabel classifier's choices
        return Label(tensor.ref)
    return SymbolicTensor(binarized(node.builder, tensor.ref, threshold), tensor.shape)


def normalizer(node: OnnxNode) -> SymbolicTensor:
    norm = node.choice("norm", "MAX", "L1", "L2") if node.type == "Normalizer" else node.type
    if norm == "L1" and (same := already_normalised(node, node.batch_first())):
        return same
    if norm == "MAX":
        node.context.assumptions[BY_MAGNITUDE] = None
    return node.result(normalised(node.builder, node.table().ref, norm.lower()))


def check_widths(node: OnnxNode, shapes: Sequence[Shape]) -> None:
    """Refuses a FeatureVectorizer that would pad or cut an input."""
    if [(width,) for width in node.integers("inputdimensions")] != list(shapes):
        raise malformed("'inputdimensions' does not match its inputs")


def feature_vectorizer(node: OnnxNode) -> SymbolicTensor:
    tensors = [node.batch_first(index) for index in range(len(node.inputs))]
    check_widths(node, [tensor.shape for tensor in tensors])
    return node.concatenate(tensors, 0)


def _linear(node: OnnxNode) -> tuple[Array, Array]:
    weights = node.reals("coefficients").reshape(-1, *node.table().shape).T
    return weights, node.reals("intercepts", [0.0] * weights.shape[1])


def _scores(node: OnnxNode, weights: Array, bias: Array, transform: str) -> SymbolicTensor:
    return node.activate(TRANSFORMS[transform], node.add("dense", [node.batch_first()], weights=weights, bias=bias))


def linear_regressor(node: OnnxNode) -> SymbolicTensor:
    weights, bias = _linear(node)
    if node.integer("targets", 1) != weights.shape[1]:
        raise malformed("'targets' does not match its coefficients")
    return _scores(node, weights, bias, node.choice("post_transform", "NONE"))


def linear_classifier(node: OnnxNode) -> list[OnnxValue]:
    (weights, bias), classes = _linear(node), _classes(node, "classlabels_ints")
    transform = node.choice("post_transform", *TRANSFORMS)
    if len(bias) == 1 and len(classes) == 2 and transform != "SOFTMAX":
        weights, bias = np.hstack([-weights, weights]), np.hstack([-bias, bias])
    scores = _named(_scores(node, weights, bias, transform), classes)
    scores.positive = _positive(node, scores)
    return [Label(scores.ref, classes), scores]


def _positive(node: OnnxNode, tensor: SymbolicTensor) -> int | None:
    """Returns the second of two sigmoids on its own, if their logits are opposite."""
    builder = node.builder
    if not tensor.ref or tensor.shape != (2,) or (last := builder.nodes[tensor.ref]).layer.kind != "sigmoid":
        return None
    if not last.inputs[0] or not isinstance(dense := (logits := builder.nodes[last.inputs[0]]).layer, Dense):
        return None
    if dense.matrix.shape[1] != 2 or dense.matrix.sum(axis=1).any() or (dense.shift is not None and dense.shift.sum()):
        return None
    bias = None if dense.shift is None else dense.shift[1:]
    logit = builder.add("dense", logits.inputs, logits.name, weights=dense.matrix[:, 1:], bias=bias)
    return builder.activate("sigmoid", logit)


def already_normalised(node: OnnxNode, tensor: SymbolicTensor) -> SymbolicTensor | None:
    """Returns the same values if they are probabilities that add up to 1, and otherwise None."""
    if positive := tensor.positive or _positive(node, tensor):
        return SymbolicTensor(tensor.ref, tensor.shape, classes=tensor.classes, positive=positive)
    after_softmax = tensor.ref and node.builder.nodes[tensor.ref].layer.kind == "softmax"
    whole = len(tensor.shape) == 1 and node.builder.shape_of(tensor.ref) == tensor.shape
    return SymbolicTensor(tensor.ref, tensor.shape, classes=tensor.classes) if after_softmax and whole else None


def zip_map(node: OnnxNode) -> SymbolicTensor:
    return _named(node.batch_first(), _classes(node, "classlabels_int64s"))


def _classes(node: OnnxNode, numbers_key: str) -> tuple[str, ...]:
    return tuple(node.texts("classlabels_strings") or map(str, node.integers(numbers_key)))


def _named(tensor: SymbolicTensor, classes: tuple[str, ...]) -> SymbolicTensor:
    if tensor.shape != (len(classes),):
        raise malformed(f"it has {len(classes)} class names for scores of shape {list(tensor.shape)}")
    return SymbolicTensor(tensor.ref, tensor.shape, classes=classes, positive=tensor.positive)


def array_feature_extractor(node: OnnxNode) -> OnnxValue:
    if isinstance(label := node.input(1), Label):
        return Label(label.scores, tuple(map(str, node.constant(0).array.ravel().tolist())))
    tensor = node.batch_first()
    return picked(node, tensor, row_axis(-1, tensor.shape), integer_list(node.constant(1).array.ravel()))
