"""Live ensembles, alone or at the end of a pipeline."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.errors import listed
from nexplain_cli.readers.models.live.black_box.tables import of_table
from nexplain_cli.readers.models.live.example import Example, UsageError, is_frame
from nexplain_cli.readers.models.live.sklearn.classes import is_fitted, reader_for, unwrapped
from nexplain_cli.readers.models.trees.fitted import UNNAMED, Fitted, model_of, with_trees
from nexplain_cli.readers.tables.frames import is_sparse

# Of scikit-learn's transformers, these make each of their columns from a single one.
BY_COLUMN = {
    "Binarizer", "KBinsDiscretizer", "MaxAbsScaler", "MinMaxScaler", "MissingIndicator", "OneHotEncoder",
    "OrdinalEncoder", "PowerTransformer", "QuantileTransformer", "RobustScaler", "SimpleImputer", "SplineTransformer",
    "StandardScaler", "TargetEncoder", "SelectFromModel", "SelectKBest", "SelectPercentile", "VarianceThreshold",
    "RFE", "RFECV", "SequentialFeatureSelector",
}  # fmt: skip
OF_SKLEARN = (
    "DecisionTreeClassifier", "DecisionTreeRegressor", "ForestClassifier", "ForestRegressor", "BaseGradientBoosting",
    "BaseHistGradientBoosting",
)  # fmt: skip
MEMBERS = {"Pipeline": "steps", "ColumnTransformer": "transformers_", "FeatureUnion": "transformer_list"}


def ends_in_trees(given: Any) -> bool:
    return _library(_steps(given)[-1]) is not None


def _library(last: Any) -> str | None:
    package, name = type(last).__module__.partition(".")[0], type(last).__name__
    if package in ("xgboost", "lightgbm"):
        return package if name == "Booster" or hasattr(last, "fit") else None
    return reader_for(last, dict.fromkeys(OF_SKLEARN, "sklearn"))


def _steps(given: Any) -> list[Any]:
    given = unwrapped(given)
    if type(given).__name__ != "Pipeline" or not getattr(given, "steps", ()):
        return [given]
    *first, last = (step for _, step in given.steps)
    return [*(step for step in first if hasattr(step, "transform")), *_steps(last)]  # A sampler acts only in training.


def from_trees(given: Any, example: Example) -> Model:
    *steps, last = _steps(given)
    if hasattr(last, "fit") and not is_fitted(last):
        raise UsageError("it is not fitted. Fit it first.")
    fitted: Fitted = import_module(f"{__package__}.{_library(last)}_models").from_live(last)
    first = next(iter(example.tables), None)
    # Only the data has the levels that the model lacks, and a sparse matrix has gaps of its own.
    if not steps and not is_sparse(first) and not (UNNAMED in fitted.assumptions and is_frame(first)):
        return model_of(fitted)
    table = example.first("to learn what its preprocessing takes")
    if steps and is_frame(table):
        example = replace(example, aside=(*example.aside, *_unread(steps[0], table.columns)))
    fitted.assumptions = tuple(each for each in fitted.assumptions if each != UNNAMED)
    model = of_table(partial(_through, [*(step.transform for step in steps), fitted.margin]), example, fitted.declared)
    decoder = model.graph.layers[0].function.data_of  # type: ignore[attr-defined]
    data_of = partial(_through, [decoder, *(step.transform for step in steps)])
    return with_trees(model, fitted, data_of, fitted.trees if all(map(_is_by_column, steps)) else ())


def _unread(step: Any, columns: list[str]) -> list[str]:
    """Returns the columns that a pipeline's first step drops, such as an id. They are no features."""
    if type(step).__name__ == "Pipeline":
        return _unread(step[0], columns)
    if type(step).__name__ != "ColumnTransformer" or not hasattr(step, "feature_names_in_"):
        return []
    kept = (name for name, member, _ in step.transformers_ if member != "drop")
    read = {step.feature_names_in_[place] for name in kept for place in step._transformer_to_input_indices[name]}
    if lacking := sorted(read.difference(columns)):
        raise UsageError(f"the data lacks columns that it reads: {listed(lacking)}. Name them as in training.")
    return [name for name in columns if name not in read]


def _through(functions: list[Callable[[Any], Any]], data: Any) -> Any:
    for function in functions:
        data = function(data)
    return data


def _is_by_column(step: Any) -> bool:
    """Returns whether the step is known never to mix columns, as a ratio or a principal component does."""
    if step is None or isinstance(step, str):  # It drops its columns, or passes them on.
        return True
    package, name = type(step).__module__.partition(".")[0], type(step).__name__
    if package != "sklearn":
        return False
    if name == "FunctionTransformer":
        return step.func is None or isinstance(step.func, np.ufunc)
    return (
        all(_is_by_column(each[1]) for each in getattr(step, MEMBERS[name])) if name in MEMBERS else name in BY_COLUMN
    )
