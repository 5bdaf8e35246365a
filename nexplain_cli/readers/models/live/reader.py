"""Telling which framework a live model came from, by the modules of its classes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.live.example import Example, UsageError, columns_of
from nexplain_cli.readers.models.series import with_free_steps


def read_live(given: Any, example: Example, task: str | None) -> Model:
    """Converts a model and compares it with the original. Only what belongs to no framework is a black box."""
    if (found := _reader(given)) is None:
        from nexplain_cli.readers.models.live.black_box.reader import black_box

        try:
            return black_box(_callable(given), example, task).checked()
        except UsageError as error:
            raise InputError(f"the black box: {error}") from None
    read, function = found
    name = type(given[0] if isinstance(given, tuple | list) else given).__name__
    try:
        with np.errstate(all="ignore"):
            model = with_free_steps(read(given, example)).checked()
    except InputError as error:
        remedy = f" To explain it as a black box, give {function} as the model." * (
            bool(function) and not isinstance(error, UsageError)
        )
        raise InputError(
            f"the {name} cannot be converted: {str(error).removesuffix('.')}.{remedy}"
        ) from error.__cause__
    return replace(_named(model, example), files=())


def _named(model: Model, example: Example) -> Model:
    """A model without names takes those of a frame, so that its file matches columns by name."""
    if model.schema.named or model.schema.kind != "table" or example.window:
        return model
    columns = next(map(columns_of, example.tables), None)
    return model.with_names(tuple(columns)) if columns and len(columns) == len(model.features) else model


def _reader(given: Any) -> tuple[Callable[[Any, Example], Model], str] | None:
    """Returns the reader for the model's framework, and how to write the function that would be its black box."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    classes = [each for part in (given if is_pair else [given]) for each in type(part).__mro__]
    origins = {(each.__module__.partition(".")[0], each.__name__) for each in classes}
    if origins & {("transformers", "PreTrainedModel"), ("transformers", "Pipeline")}:
        from nexplain_cli.readers.models.live.transformers_model import from_transformers

        return from_transformers, "a function of a list of texts or images"
    if is_pair:
        return None
    if origins & {("keras", "Model"), ("tf_keras", "Model")}:  # before PyTorch, whose module it may also be
        from nexplain_cli.readers.models.live.keras_model import from_keras

        return from_keras, "`lambda rows: model.predict(rows, verbose=0)`"
    if ("torch", "Module") in origins:
        from nexplain_cli.readers.models.live.torch_module import from_torch

        return from_torch, "`model.eval().forward`, with tensors as the data,"
    if ("sklearn", "BaseEstimator") in origins:
        from nexplain_cli.readers.models.live.sklearn.reader import from_sklearn

        return from_sklearn, _method(given)
    return None


def _method(given: Any) -> str:
    methods = ("predict_proba", "decision_function", "predict", "transform")
    return next((f"`model.{name}`" for name in methods if hasattr(given, name)), "")


def _callable(given: Any) -> Any:
    if callable(given) and not isinstance(given, type):
        return given
    if hasattr(given, "columns") or hasattr(given, "__array__"):
        raise InputError(f"the model comes first, and then the data. `model` is a {type(given).__name__} here.")
    if not isinstance(given, type) and (method := _method(given)):
        raise InputError(
            f"a {type(given).__name__} cannot be converted. To explain it as a black box, give {method} as the model."
        )
    raise InputError(
        "`model` takes a Model, the path of a model file, a model of scikit-learn, PyTorch, Keras or transformers, "
        f"or a function, not {'a class' if isinstance(given, type) else f'a value of type {type(given).__name__}'}."
    )
