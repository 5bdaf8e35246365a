"""Which of scikit-learn's classes an estimator is, without importing any."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, TypeVar

from nexplain_cli.errors import InputError

Reader = TypeVar("Reader")
METHODS = frozenset(["transform", "inverse_transform", "predict", "predict_proba", "decision_function"])
HOLDERS = {"BaseSearchCV": "best_estimator_", "FrozenEstimator": "estimator"}


def reader_for(estimator: Any, readers: Mapping[str, Reader]) -> Reader | None:
    """Returns the reader of its nearest class. A subclass from elsewhere counts if it computes nothing of its own."""
    for each in type(estimator).__mro__:
        if not each.__module__.startswith("sklearn."):
            if not METHODS.isdisjoint(vars(each)):
                return None
        elif each.__name__ in readers:
            return readers[each.__name__]
    return None


def unwrapped(estimator: Any) -> Any:
    """Returns what a search has found or what was frozen, or else the estimator itself."""
    while attribute := reader_for(estimator, HOLDERS):
        if not hasattr(estimator, attribute):
            raise InputError(f"its {type(estimator).__name__} has no best estimator. Fit it with refit=True.")
        estimator = getattr(estimator, attribute)
    return estimator


def is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def unsupported(estimator: Any, detail: str = "") -> InputError:
    return InputError(f"{type(estimator).__name__}{detail} is no step of a network that can be read.")


def is_fitted(estimator: Any) -> bool:
    try:
        import_module("sklearn.utils.validation").check_is_fitted(estimator)
    except (ValueError, TypeError):
        return False
    return True
