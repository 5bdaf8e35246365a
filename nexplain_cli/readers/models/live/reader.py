"""Telling which framework a live model came from, by the modules of its classes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.models.live.agreement import MOST_ROWS
from nexplain_cli.readers.models.live.black_box.call import Declared, Task, run
from nexplain_cli.readers.models.live.example import Example, UsageError, columns_of, is_frame
from nexplain_cli.readers.models.series import with_free_steps
from nexplain_cli.readers.tables.frames import as_array

Origins = set[tuple[str, str]]  # of an object's classes: the package, and the name
OF_TRANSFORMERS = {("transformers", "PreTrainedModel"), ("transformers", "Pipeline"), ("peft", "PeftModel")}
OF_SENTENCES = {("sentence_transformers", name) for name in ("SentenceTransformer", "CrossEncoder")}
OF_KERAS = {("keras", "Model"), ("tf_keras", "Model")}
MODULE, ESTIMATOR, VECTORIZER = ("torch", "Module"), ("sklearn", "BaseEstimator"), ("sklearn", "_VectorizerMixin")
METHODS = ("predict_proba", "decision_function", "predict", "transform")
LOGITS = Declared("classifier", None, precision=4)


def read_live(given: Any, example: Example, task: Task, black_box: bool | None = None) -> Model:
    """Converts a model and compares it with the original, or makes a black box of it, as `black_box` may demand."""
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    if is_pair and any(map(is_preprocessor, given)):
        return _read_pair(given[0], given[1], example, task, black_box)
    origins = _origins(*(given if is_pair else [given]))
    name = type(given[0] if is_pair else given).__name__
    if origins & OF_TRANSFORMERS and not origins & OF_SENTENCES:
        from nexplain_cli.readers.models.live.transformers_model import from_transformers

        verb, remedy = ("converted", True) if black_box is False else ("explained", False)
        with _failing(f"the {name} cannot be {verb}", remedy):
            return replace(from_transformers(given, example, black_box).checked(), files=())
    read = None if black_box or is_pair else _reader(given, origins)
    if read is None:
        with _failing("the black box", False, UsageError):
            model = _black_box(given, set() if is_pair else origins, example, task).checked()
            may_be_a_logit = task == "classifier" and model.hides_logits and model.head.two_classes
            if may_be_a_logit and origins & {MODULE, *OF_KERAS} and _gives_logits(given, example):
                model = _black_box(given, origins, example, LOGITS).checked()
        if black_box is False:
            raise InputError(f"a {name} can only be a black box. Leave out {option('black_box')}.", "black_box")
        return model
    with _failing(f"the {name} cannot be converted", True):
        return replace(_named(with_free_steps(read(given, example)).checked(), example), files=())


def _gives_logits(network: Any, example: Example, preprocessor: Any = None) -> bool:
    """Returns whether the network is known to end in logits, which on a few rows may look like probabilities."""
    with suppress(Exception):  # If it cannot be converted either, only its outputs can tell.
        if preprocessor is not None:
            rows = example.tables[0][:MOST_ROWS]
            example = Example((as_array(preprocessor.transform(rows.to_native() if is_frame(rows) else rows)),))
        read = _reader(network, _origins(network))
        return read is not None and read(network, example).head.link is None
    return False


def is_preprocessor(given: Any) -> bool:
    return ESTIMATOR in _origins(given) and hasattr(given, "transform")


def _read_pair(preprocessor: Any, network: Any, example: Example, task: Task, black_box: bool | None) -> Model:
    from nexplain_cli.readers.models.live import pair
    from nexplain_cli.readers.models.live.thresholds import with_own_threshold

    if not is_preprocessor(preprocessor):
        names = f"{type(network).__name__}, {type(preprocessor).__name__}"
        raise InputError(f"the preprocessor comes first, and then the network. Give the pair as ({names}).")
    subject, origins = f"the {type(preprocessor).__name__} and its network", _origins(network)
    with _failing(f"{subject} cannot be joined", False):
        pair.require_fitted(preprocessor)
        pipeline = pair.as_pipeline(preprocessor, network) if ESTIMATOR in origins else None
    if pipeline is not None:
        return with_own_threshold(pipeline, task, lambda own, task: read_live(own, example, task, black_box))
    is_loaded = isinstance(network, Model)
    read = (lambda model, _: model) if is_loaded else _reader(network, origins)
    if read is None or black_box or VECTORIZER in _steps(preprocessor):
        if task == "classifier" and read and _gives_logits(network, example, preprocessor):
            task = LOGITS
        model = read_live(pair.chained(preprocessor, _function(network, origins)), example, task, black_box)
        is_bare = task is None and model.task == "regression"
    else:
        with _failing(f"{subject} cannot be converted", not is_loaded):
            model = _named(pair.from_pair(preprocessor, partial(read, network), example, task).checked(), example)
        is_bare = task is None and model.task == "regression" and not model.head.declared_task
    model = replace(model, network_files=network.files) if is_loaded else model
    return pair.with_doubt(model) if is_bare and model.head.width == 1 else model


@contextmanager
def _failing(subject: str, has_remedy: bool, kind: type[InputError] = InputError) -> Iterator[None]:
    """Says whose fault an error is, and names the black box as a remedy where it is one."""
    try:
        with np.errstate(all="ignore"):
            yield
    except kind as error:
        remedy = f" To explain it as a black box, pass {option('black_box', True)}." * has_remedy
        message = f"{subject}: {str(error).removesuffix('.')}." + remedy * (not isinstance(error, UsageError))
        raise InputError(message) from error.__cause__


def _origins(*objects: Any) -> Origins:
    return {(kind.__module__.partition(".")[0], kind.__name__) for each in objects for kind in type(each).__mro__}


def _named(model: Model, example: Example) -> Model:
    """A model without names takes those of a frame, so that its file matches columns by name."""
    if model.schema.named or model.schema.kind != "table" or example.window:
        return model
    columns = next(map(columns_of, example.tables), None)
    return model.with_names(tuple(columns)) if columns and len(columns) == len(model.features) else model


def _reader(given: Any, origins: Origins) -> Callable[[Any, Example], Model] | None:
    """Returns the reader that converts the model, or None if it can only be a black box."""
    if origins & OF_KERAS:  # before PyTorch, whose module it may also be
        from nexplain_cli.readers.models.live.keras_model import from_keras

        return from_keras
    if MODULE in origins and not origins & OF_SENTENCES:
        from nexplain_cli.readers.models.live.torch_module import from_torch

        return from_torch
    if ESTIMATOR in origins and VECTORIZER in _steps(given):
        return None
    from nexplain_cli.readers.models.trees.live import ends_in_trees, from_trees

    if ends_in_trees(given):
        return from_trees
    if ESTIMATOR in origins:
        from nexplain_cli.readers.models.live.sklearn.reader import from_sklearn

        return from_sklearn
    return None


def _black_box(given: Any, origins: Origins, example: Example, task: Task) -> Model:
    from nexplain_cli.readers.models.live.black_box.reader import TEXTS, black_box, of_texts

    if origins & OF_SENTENCES:
        from nexplain_cli.readers.models.live.black_box.pretrained import of_sentence_transformers

        return of_sentence_transformers(given)
    if ESTIMATOR not in origins or not (method := _method(given)):
        return black_box(_function(given, origins), example, task)
    if method == "decision_function" and hasattr(given, "classes_"):
        task = task or Declared("classifier", tuple(map(str, given.classes_)))
    task = task or ("encoder" if method == "transform" else None)
    if VECTORIZER in (steps := _steps(given)) and ("sklearn", "ColumnTransformer") not in steps:
        return of_texts(getattr(given, method), TEXTS, task)
    return black_box(getattr(given, method), example, task)


def _steps(estimator: Any) -> Origins:
    return _origins(estimator, *estimator.get_params().values())


def _method(given: Any) -> str:
    return next((name for name in METHODS if hasattr(given, name)), "")


def _function(given: Any, origins: Origins) -> Any:
    if origins & OF_KERAS:
        return partial(given.predict, verbose=0)
    if MODULE in origins:
        return partial(run, given)
    if isinstance(given, Model):
        raise InputError("a network from a file is always converted, and so must its preprocessor be. Give it live.")
    if callable(given) and not isinstance(given, type):
        return given
    if hasattr(given, "columns") or hasattr(given, "__array__"):
        raise InputError(f"the model comes first, and then the data. `model` is a {type(given).__name__} here.")
    if not isinstance(given, type) and (method := _method(given)):
        raise InputError(
            f"a {type(given).__name__} cannot be converted. To explain it as a black box, give `model.{method}` as "
            "the model."
        )
    raise InputError(
        "`model` takes a Model, the path of a model file, a model of scikit-learn, PyTorch, Keras or transformers, "
        "a fitted preprocessor and its network as a pair, "
        f"or a function, not {'a class' if isinstance(given, type) else f'a value of type {type(given).__name__}'}."
    )
