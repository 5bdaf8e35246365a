"""scikit-learn's threshold classifiers: the estimator inside is the model, and the wrapper gives its threshold."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from nexplain_cli.core.head import ROUNDING
from nexplain_cli.core.model import Model
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.models.live.black_box.call import Declared, Task
from nexplain_cli.readers.models.live.sklearn.classes import HOLDERS, reader_for

# For each wrapper, its threshold and the class that it gives from there on.
WRAPPERS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "FixedThresholdClassifier": lambda wrapper: (wrapper.threshold, wrapper.pos_label),
    "TunedThresholdClassifierCV": lambda wrapper: (wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()),
}


def with_own_threshold(given: Any, task: Task, read: Callable[[Any, Task], Model]) -> Model:
    """Returns what `read` makes of a live model, with the threshold of any such wrapper that ends it."""
    is_method = getattr(given, "__name__", None) == "predict_proba"
    inner, wrapper = _without_wrapper(getattr(given, "__self__", None) if is_method else given)
    if wrapper is None:
        return read(given, task)
    model = read(given if is_method else inner, task)
    if not model.head.two_classes:
        return model
    is_margin = wrapper.response_method == "decision_function" or not hasattr(inner, "predict_proba")
    if is_margin and model.is_black_box and model.head.link:  # Its probabilities may say little about that function.
        model = read(inner.decision_function, Declared("classifier", model.head.classes))
    return model.with_head(threshold=_threshold(wrapper, is_margin))


def _without_wrapper(estimator: Any) -> tuple[Any, Any]:
    """Returns the estimator without such wrappers, and the outermost, which alone decides. Nothing is changed."""
    if (attribute := reader_for(estimator, HOLDERS)) and hasattr(estimator, attribute):
        return _without_wrapper(getattr(estimator, attribute))
    if reader_for(estimator, WRAPPERS) and hasattr(estimator, "classes_"):
        return _without_wrapper(getattr(estimator, "estimator_", estimator.estimator))[0], estimator
    is_pipeline = any(kind.__module__ == "sklearn.pipeline" for kind in type(estimator).__mro__)
    if is_pipeline and hasattr(estimator, "steps") and estimator.steps:
        *first, (name, last) = estimator.steps
        last, wrapper = _without_wrapper(last)
        (estimator := copy.copy(estimator)).steps = [*first, (name, last)]
        return estimator, wrapper
    return estimator, None


def _threshold(wrapper: Any, is_margin: bool) -> float:
    """Returns the probability from which the second class is predicted."""
    read = reader_for(wrapper, WRAPPERS)
    assert read is not None
    written, positive = read(wrapper)
    with np.errstate(all="ignore"):
        cut = 0.0 if written == "auto" else written if is_margin else np.log(written) - np.log1p(-written)
    if positive is not None and positive == wrapper.classes_[0]:
        threshold = float(sigmoid(np.array(10 * ROUNDING - cut)))  # A tie then goes to the first class.
    else:
        threshold = float(sigmoid(np.array(cut, float)) if is_margin or written == "auto" else written)
    if not 0 < threshold < 1:
        raise InputError(
            f"the {type(wrapper).__name__}'s threshold of {written:g} stands for no probability above 0 and below 1. "
            f"Give the estimator inside it, with another {option('threshold')}."
        )
    return threshold
