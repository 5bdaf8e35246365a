"""Linear models, calibration, and the branch that turns scores into a label."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.readers.models.onnx.node import Node, malformed, row_axis, whole_numbers
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled
from nexplain_cli.readers.models.onnx.operators.indexing import picked
from nexplain_cli.readers.models.onnx.values import Flow, Label, Value
from nexplain_cli.readers.models.pipelines.steps import calibrated_logits

TRANSFORMS = {"NONE": "identity", "SOFTMAX": "softmax", "LOGISTIC": "sigmoid"}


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


def zip_map(node: Node) -> Flow:
    return _named(node.flow(), _classes(node, "classlabels_int64s"))


def _classes(node: Node, numbers_key: str) -> tuple[str, ...]:
    return tuple(node.texts("classlabels_strings") or map(str, node.integers(numbers_key)))


def _named(flow: Flow, classes: tuple[str, ...]) -> Flow:
    if flow.shape != (len(classes),):
        raise malformed(f"it has {len(classes)} class names for scores of shape {list(flow.shape)}")
    return Flow(flow.number, flow.shape, classes=classes, positive=flow.positive)


def array_feature_extractor(node: Node) -> Value:
    if isinstance(label := node.input(1), Label):
        return Label(label.scores, tuple(map(str, node.constant(0).array.ravel().tolist())))
    flow = node.flow()
    return picked(node, flow, row_axis(-1, flow.shape), whole_numbers(node.constant(1).array.ravel()))


def calibrated(node: Node) -> Flow:
    """The mean of the folds' probabilities, as the link of logits that give it."""
    builder, folds = node.context.builder, int(node.scalar(0, 1))
    parts = [node.flow(index) for index in range(1, len(node.inputs))]
    scores = node.add("concatenate", parts, axis=0) if len(parts) > 1 else parts[0]
    logits, size = rescaled(node, scores, factor=np.array(-1.0)).number, scores.shape[0] // folds
    logits = calibrated_logits(builder, logits, scores.number, folds)
    if size > 1:
        return node.activate("softmax", Flow(logits, (size,)))
    positive = node.activate("sigmoid", Flow(logits, (1,)))
    pair = node.add("concatenate", [rescaled(node, positive, factor=np.array(-1.0), offset=np.ones(1)), positive])
    pair.positive = positive.number
    return pair
