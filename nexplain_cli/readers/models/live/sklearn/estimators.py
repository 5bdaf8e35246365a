"""The last step: networks and linear models, and the estimators that are built around them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.live.sklearn.inverses import undone
from nexplain_cli.readers.models.live.sklearn.kinds import is_passed_over, reader_for, unsupported, unwrapped
from nexplain_cli.readers.models.live.sklearn.sheet import Sheet, Values
from nexplain_cli.readers.models.live.sklearn.transformers import in_turn, selected, transformed
from nexplain_cli.readers.models.pipelines.steps import calibrated_logits
from nexplain_cli.readers.tables.frames import as_array


class Ending(NamedTuple):
    scores: Ref  # a classifier's logits
    task: str
    method: str  # the estimator's own, which gives what the model does
    link: str = "identity"
    decisions: Ref | None = None  # what `decision_function` gives, if there is one


def ending(sheet: Sheet, step: Any, values: Values) -> Ending:
    if not is_passed_over(step) and (read := reader_for(step := unwrapped(step), ESTIMATORS)):
        return read(sheet, step, values)
    if hasattr(step, "predict"):
        raise unsupported(step)
    return Ending(sheet.numbers(transformed(sheet, step, values)), "encoder", "transform")


def _classifier(sheet: Sheet, logits: Ref, decisions: Ref | None = None) -> Ending:
    link = "sigmoid" if sheet.builder.shape_of(logits) == (1,) else "softmax"
    return Ending(logits, "classifier", "predict_proba", link, decisions)


def _network(sheet: Sheet, step: Any, values: Values) -> Ending:
    ref = sheet.numbers(values)
    for number, (weights, bias) in enumerate(zip(step.coefs_, step.intercepts_, strict=True)):
        ref = sheet.dense(sheet.builder.activate(step.activation, ref) if number else ref, weights, bias)
    if not hasattr(step, "classes_"):
        return Ending(sheet.builder.activate(step.out_activation_, ref), "regression", "predict")
    if step.out_activation_ == "logistic" and step.n_outputs_ > 1:
        return Ending(ref, "multilabel", "predict_proba", "sigmoid")
    return _classifier(sheet, ref)


def _linear(sheet: Sheet, step: Any, values: Values) -> Ref:
    return sheet.dense(sheet.numbers(values), np.atleast_2d(as_array(step.coef_)).T, step.intercept_)


def _linear_regressor(sheet: Sheet, step: Any, values: Values) -> Ending:
    is_logarithmic = type(getattr(getattr(step, "_base_loss", None), "link", None)).__name__ == "LogLink"
    scores = sheet.builder.activate("exp" if is_logarithmic else "identity", _linear(sheet, step, values))
    return Ending(scores, "regression", "predict")


def _linear_classifier(sheet: Sheet, step: Any, values: Values) -> Ending:
    scores, loss = _linear(sheet, step, values), getattr(step, "loss", None)
    if not hasattr(step, "predict_proba") or loss == "modified_huber":
        return Ending(scores, "classifier", "decision_function", decisions=scores)
    one_against_rest = loss == "log_loss" or getattr(step, "multi_class", None) == "ovr"
    return _classifier(sheet, _shares(sheet, scores, 1) if one_against_rest else scores, scores)


def _shares(sheet: Sheet, logits: Ref, folds: int) -> Ref:
    return calibrated_logits(sheet.builder, logits, sheet.rescaled(logits, -1), folds)


def _calibrated(sheet: Sheet, step: Any, values: Values) -> Ending:
    if step.method != "sigmoid":
        raise unsupported(step, f' with method="{step.method}", unlike "sigmoid",')
    parts = []
    for fold in step.calibrated_classifiers_:
        if len(fold.estimator.classes_) < len(step.classes_):
            raise unsupported(step, " with a fold that lacks a class")
        inner = ending(sheet, fold.estimator, values)
        scores = sheet.builder.activate(inner.link, inner.scores) if inner.decisions is None else inner.decisions
        parts.append(sheet.rescaled(scores, *zip(*((-each.a_, -each.b_) for each in fold.calibrators), strict=True)))
    return _classifier(sheet, _shares(sheet, sheet.builder.concatenated(parts), len(parts)))


def _one_against_rest(sheet: Sheet, step: Any, values: Values) -> Ending:
    each = [ending(sheet, inner, values) for inner in step.estimators_]
    scores = sheet.builder.concatenated([inner.scores for inner in each])
    decisions = scores if all(inner.decisions == inner.scores for inner in each) else None
    if each[0].method != "predict_proba":
        return each[0]._replace(
            scores=scores, task="multilabel" if step.multilabel_ else "classifier", decisions=scores
        )
    if step.multilabel_:
        return Ending(scores, "multilabel", "predict_proba", "sigmoid")
    return _classifier(sheet, _shares(sheet, scores, 1), decisions)


def _one_for_each_output(sheet: Sheet, step: Any, values: Values) -> Ending:
    scores = sheet.builder.concatenated([ending(sheet, inner, values).scores for inner in step.estimators_])
    return Ending(scores, "regression", "predict")


def _transformed_target(sheet: Sheet, step: Any, values: Values) -> Ending:
    inner = ending(sheet, step.regressor_, values)
    return inner._replace(scores=undone(sheet, step.transformer_, inner.scores))


def _pipeline(sheet: Sheet, step: Any, values: Values) -> Ending:
    return ending(sheet, step.steps[-1][1], in_turn(sheet, step.steps[:-1], values))


ESTIMATORS: dict[str, Callable[[Sheet, Any, Values], Ending]] = {
    "Pipeline": _pipeline,
    "BaseMultilayerPerceptron": _network,
    "LinearClassifierMixin": _linear_classifier,
    **dict.fromkeys(("LinearModel", "BaseSGDRegressor", "_GeneralizedLinearRegressor"), _linear_regressor),
    "CalibratedClassifierCV": _calibrated,
    "OneVsRestClassifier": _one_against_rest,
    "MultiOutputRegressor": _one_for_each_output,
    "TransformedTargetRegressor": _transformed_target,
    "RFE": lambda sheet, step, values: ending(sheet, step.estimator_, selected(sheet, step, values)),
}
