"""The ai.onnx.ml operators that skl2onnx writes, and the branch that turns scores into a label."""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.node import Node, malformed, row_axis, unsupported, whole_numbers
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.indexing import picked
from nexplain_cli.readers.models.onnx.values import Flow, Label, Value

TRANSFORMS = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


def scaler(node: Node) -> Flow:
    scale = node.reals("scale", [1.0])
    return rescaled(node, node.flow(), factor=scale, offset=-node.reals("offset", [0.0]) * scale)


def check_imputes_nan(node: Node) -> None:
    """Then it changes nothing, since tables with missing cells are refused."""
    if "imputed_value_int64s" in node.attributes or not math.isnan(node.real("replaced_value_float", 0.0)):
        raise InputError(
            "an imputer that replaces a number is not supported. "
            "Give SimpleImputer columns of floats, with NaN for missing values, and export the pipeline again."
        )


def imputer(node: Node) -> Flow:
    check_imputes_nan(node)
    return node.flow()


def check_widths(node: Node, shapes: Sequence[Shape]) -> None:
    """FeatureVectorizer would pad or cut an input of another width."""
    if [(width,) for width in node.integers("inputdimensions")] != list(shapes):
        raise malformed("'inputdimensions' does not match its inputs")


def feature_vectorizer(node: Node) -> Flow:
    flows = [node.flow(index) for index in range(len(node.inputs))]
    check_widths(node, [flow.shape for flow in flows])
    return flows[0] if len(flows) == 1 else node.add("concatenate", flows, axis=0)


def one_hot_encoder(node: Node) -> NoReturn:
    """Reached only where it is no part of a table's preprocessing."""
    raise InputError(
        "one-hot encoding is supported only on a column that is an input of its own, unchanged. "
        "Make OneHotEncoder the column's first step, and fit and export the pipeline with a DataFrame."
    )


def label_encoder(node: Node) -> NoReturn:
    raise InputError(
        "looking values up, as OrdinalEncoder, TargetEncoder and a SimpleImputer of text do, is not supported. "
        "Use OneHotEncoder alone on such columns, or export only the steps after it, as pipeline[1:]."
    )


def _linear(node: Node) -> tuple[Array, Array]:
    if len(shape := node.flow().shape) != 1:
        raise malformed("its input is not a table")
    weights = node.reals("coefficients").reshape(-1, shape[0]).T
    return weights, node.reals("intercepts", [0.0] * weights.shape[1])


def _scores(node: Node, weights: Array, bias: Array, transform: str) -> Flow:
    return node.activate(TRANSFORMS[transform], node.add("dense", [node.flow()], weights=weights, bias=bias))


def linear_regressor(node: Node) -> Flow:
    weights, bias = _linear(node)
    if node.integer("targets", 1) != weights.shape[1]:
        raise malformed("'targets' does not match its coefficients")
    return _scores(node, weights, bias, node.choice("post_transform", "NONE"))


def linear_classifier(node: Node) -> list[Value]:
    (weights, bias), classes = _linear(node), _classes(node, "classlabels_ints")
    transform = node.choice("post_transform", *TRANSFORMS)
    if len(bias) == 1 and len(classes) == 2 and transform != "SOFTMAX":
        weights, bias = np.hstack([-weights, weights]), np.hstack([-bias, bias])
    scores = _named(_scores(node, weights, bias, transform), classes)
    scores.positive = _positive(node, scores)
    return [Label(scores.number, classes), scores]


def _positive(node: Node, flow: Flow) -> int | None:
    """If these are the sigmoids of two opposite logits, the second on its own."""
    builder = node.context.builder
    if not flow.number or flow.shape != (2,) or (last := builder.nodes[flow.number]).layer.kind != "sigmoid":
        return None
    if not last.inputs[0] or not isinstance(dense := (logits := builder.nodes[last.inputs[0]]).layer, Dense):
        return None
    if dense.matrix.shape[1] != 2 or dense.matrix.sum(axis=1).any() or (dense.shift is not None and dense.shift.sum()):
        return None
    bias = None if dense.shift is None else dense.shift[1:]
    logit = builder.add("dense", logits.inputs, logits.name, weights=dense.matrix[:, 1:], bias=bias)
    return builder.activate("sigmoid", logit)


def already_normalised(node: Node, flow: Flow) -> Flow | None:
    """The same values, if they are probabilities that add up to 1."""
    if positive := flow.positive or _positive(node, flow):
        return Flow(flow.number, flow.shape, classes=flow.classes, positive=positive)
    after_softmax = flow.number and node.context.builder.nodes[flow.number].layer.kind == "softmax"
    whole = len(flow.shape) == 1 and node.context.builder.shape_of(flow.number) == flow.shape
    return Flow(flow.number, flow.shape, classes=flow.classes) if after_softmax and whole else None


def normalizer(node: Node) -> Flow:
    if node.choice("norm", "MAX", "L1", "L2") != "L1" or not (same := already_normalised(node, node.flow())):
        raise unsupported("normalising anything but probabilities that already add up to 1")
    return same


def zip_map(node: Node) -> Flow:
    return _named(node.flow(), _classes(node, "classlabels_int64s"))


def _classes(node: Node, numbers_key: str) -> tuple[str, ...]:
    return tuple(node.texts("classlabels_strings") or map(str, node.integers(numbers_key)))


def _named(flow: Flow, classes: tuple[str, ...]) -> Flow:
    if flow.shape != (len(classes),):
        raise malformed(f"it has {len(classes)} class names for scores of shape {list(flow.shape)}")
    return Flow(flow.number, flow.shape, classes=classes, positive=flow.positive)


def binarizer(node: Node) -> Label:
    return Label(node.flow().number)


def array_feature_extractor(node: Node) -> Value:
    if isinstance(label := node.input(1), Label):
        return Label(label.scores, tuple(map(str, node.constant(0).array.ravel().tolist())))
    flow = node.flow()
    return picked(node, flow, row_axis(-1, flow.shape), whole_numbers(node.constant(1).array.ravel()))
