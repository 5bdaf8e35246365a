"""The last step: networks and linear models, and the estimators that are built around them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.live.sklearn.classes import is_passthrough, reader_for, unsupported, unwrapped
from nexplain_cli.readers.models.live.sklearn.state import Columns, PipelineState
from nexplain_cli.readers.models.live.sklearn.transformers import chained, inverse_transformed, selected, transformed
from nexplain_cli.readers.models.pipelines.steps import calibrated_logits
from nexplain_cli.readers.tables.frames import as_array


class Predictor(NamedTuple):
    scores: Ref  # a classifier's logits
    task: str
    method: str  # the estimator's own, which gives what the model does
    link: str = "identity"
    decisions: Ref | None = None  # what `decision_function` gives, if there is one


def read_predictor(state: PipelineState, step: Any, values: Columns) -> Predictor:
    if not is_passthrough(step) and (read := reader_for(step := unwrapped(step), ESTIMATORS)):
        return read(state, step, values)
    if hasattr(step, "predict"):
        raise unsupported(step)
    return Predictor(state.as_tensor(transformed(state, step, values)), "encoder", "transform")


def _classifier(state: PipelineState, logits: Ref, decisions: Ref | None = None) -> Predictor:
    link = "sigmoid" if state.builder.shape_of(logits) == (1,) else "softmax"
    return Predictor(logits, "classifier", "predict_proba", link, decisions)


def _network(state: PipelineState, step: Any, values: Columns) -> Predictor:
    ref = state.as_tensor(values)
    for number, (weights, bias) in enumerate(zip(step.coefs_, step.intercepts_, strict=True)):
        ref = state.dense(state.builder.activate(step.activation, ref) if number else ref, weights, bias)
    if not hasattr(step, "classes_"):
        return Predictor(state.builder.activate(step.out_activation_, ref), "regression", "predict")
    if step.out_activation_ == "logistic" and step.n_outputs_ > 1:
        return Predictor(ref, "multilabel", "predict_proba", "sigmoid")
    return _classifier(state, ref)


def _linear(state: PipelineState, step: Any, values: Columns) -> Ref:
    return state.dense(state.as_tensor(values), np.atleast_2d(as_array(step.coef_)).T, step.intercept_)


def _linear_regressor(state: PipelineState, step: Any, values: Columns) -> Predictor:
    is_logarithmic = type(getattr(getattr(step, "_base_loss", None), "link", None)).__name__ == "LogLink"
    scores = state.builder.activate("exp" if is_logarithmic else "identity", _linear(state, step, values))
    return Predictor(scores, "regression", "predict")


def _linear_classifier(state: PipelineState, step: Any, values: Columns) -> Predictor:
    scores, loss = _linear(state, step, values), getattr(step, "loss", None)
    if not hasattr(step, "predict_proba") or loss == "modified_huber":
        return Predictor(scores, "classifier", "decision_function", decisions=scores)
    one_against_rest = loss == "log_loss" or getattr(step, "multi_class", None) == "ovr"
    return _classifier(state, _shares(state, scores, 1) if one_against_rest else scores, scores)


def _shares(state: PipelineState, logits: Ref, folds: int) -> Ref:
    return calibrated_logits(state.builder, logits, state.rescaled(logits, -1), folds)


def _calibrated(state: PipelineState, step: Any, values: Columns) -> Predictor:
    if step.method != "sigmoid":
        raise unsupported(step, f' with method="{step.method}", unlike "sigmoid",')
    parts = []
    for fold in step.calibrated_classifiers_:
        if len(fold.estimator.classes_) < len(step.classes_):
            raise unsupported(step, " with a fold that lacks a class")
        inner = read_predictor(state, fold.estimator, values)
        scores = state.builder.activate(inner.link, inner.scores) if inner.decisions is None else inner.decisions
        parts.append(state.rescaled(scores, *zip(*((-each.a_, -each.b_) for each in fold.calibrators), strict=True)))
    return _classifier(state, _shares(state, state.builder.concatenated(parts), len(parts)))


def _one_against_rest(state: PipelineState, step: Any, values: Columns) -> Predictor:
    each = [read_predictor(state, inner, values) for inner in step.estimators_]
    scores = state.builder.concatenated([inner.scores for inner in each])
    decisions = scores if all(inner.decisions == inner.scores for inner in each) else None
    if each[0].method != "predict_proba":
        task = "multilabel" if step.multilabel_ else "classifier"
        return each[0]._replace(scores=scores, task=task, decisions=scores)
    if step.multilabel_:
        return Predictor(scores, "multilabel", "predict_proba", "sigmoid")
    return _classifier(state, _shares(state, scores, 1), decisions)


def _one_for_each_output(state: PipelineState, step: Any, values: Columns) -> Predictor:
    scores = state.builder.concatenated([read_predictor(state, inner, values).scores for inner in step.estimators_])
    return Predictor(scores, "regression", "predict")


def _transformed_target(state: PipelineState, step: Any, values: Columns) -> Predictor:
    inner = read_predictor(state, step.regressor_, values)
    return inner._replace(scores=inverse_transformed(state, step.transformer_, inner.scores))


def _pipeline(state: PipelineState, step: Any, values: Columns) -> Predictor:
    return read_predictor(state, step.steps[-1][1], chained(state, step.steps[:-1], values))


ESTIMATORS: dict[str, Callable[[PipelineState, Any, Columns], Predictor]] = {
    "Pipeline": _pipeline,
    "BaseMultilayerPerceptron": _network,
    "LinearClassifierMixin": _linear_classifier,
    **dict.fromkeys(("LinearModel", "BaseSGDRegressor", "_GeneralizedLinearRegressor"), _linear_regressor),
    "CalibratedClassifierCV": _calibrated,
    "OneVsRestClassifier": _one_against_rest,
    "MultiOutputRegressor": _one_for_each_output,
    "TransformedTargetRegressor": _transformed_target,
    "RFE": lambda state, step, values: read_predictor(state, step.estimator_, selected(state, step, values)),
}
