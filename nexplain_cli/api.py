"""The Python API. The commands run the same readers and methods, block by block."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import located
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.examples.finders import example_finder, self_importance
from nexplain_cli.methods.examples.request import ExampleOptions
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.importance import FeatureOptions, feature_explainer
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.readers.models.loading import read_model
from nexplain_cli.readers.models.weights.bare import Hints
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.in_memory import rows_from
from nexplain_cli.readers.tables.opening import open_table


def load_model(
    path: str | os.PathLike[str],
    *,
    activation: str | None = None,
    output_activation: str | None = None,
    layout: str | None = None,
    task: str | None = None,
    dtype: str = "float64",
    head: str | int | None = None,
) -> Model:
    """Read a model file. The activations and the layout are for bare weights only."""
    return read_model(Path(path), Hints(activation, output_activation, layout), task, dtype, head)


def predict(model: Model, data: Any) -> Array:
    """The model's outputs: a row per row of `data`, a column per name in `model.outputs`."""
    model, rows = _named(model, data)
    return np.concatenate([block.outputs for block in predictions(model, [rows])])


def contributions(
    model: Model,
    data: Any,
    *,
    target: str | int | None = None,
    versus: str | int | None = None,
    bias: str = "separate",
    tolerance: float | None = None,
) -> Attributions:
    """Split each row's output among its features. `data` is an array, a data frame or a mapping of columns."""
    model, rows = _named(model.choose_head(None), data)
    explainer = Contributions(model, target, versus, bias, tolerance=tolerance)
    return Attributions.collect(explainer.stream([rows]), rows.values)


def feature_importance(
    model: Model,
    data: Any,
    *,
    method: str = "integrated-gradients",
    layer: str | int | None = None,
    target: str | int | None = None,
    versus: str | int | None = None,
    space: str | None = None,
    baseline: Any = None,
    labels: Any = None,
    samples: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> Attributions:
    """Score each row's features. `baseline` is "zero", "mean", or rows like `data`; `labels` serve permutation."""
    model, rows = _named(model.choose_head(None), data, labels)
    request = FeatureOptions(
        method, layer, target, versus, space, samples, seed, tolerance, has_labels=labels is not None
    )
    explainer = feature_explainer(model, request, lambda: _baselines(model, baseline, rows), lambda: RowStore([rows]))
    explainer.refuse_if_too_costly(len(rows), lambda: rows)
    return Attributions.collect(explainer.stream([rows]), rows.values)


def example_importance(
    model: Model,
    data: Any,
    train: Any,
    *,
    method: str | None = None,
    top: int | Literal["all"] = 5,
    labels: Any = None,
    train_labels: Any = None,
    layer: str | int | None = None,
    neighbors: int | None = None,
    kernel: str | None = None,
    bandwidth: float | None = None,
    loss: str | None = None,
    parameters: str | None = None,
    damping: float | None = None,
    solver: str | None = None,
    refit_steps: int | None = None,
    checkpoints: Sequence[Model] = (),
    learning_rates: Sequence[float] = (),
    order: str | None = None,
    seed: int = 0,
) -> ExampleScores:
    """Find the training rows that each row rests on. With `data=None`, score each training row against itself."""
    model, queries = model.choose_head(None), None
    if data is not None:
        model, queries = _named(model, data, labels)
    model, examples = _named(model, train, train_labels, "train")
    request = ExampleOptions(
        method or ("influence" if queries is None else "knn"), len(examples) if top == "all" else top, layer, neighbors,
        kernel, bandwidth, loss, parameters, damping, solver, refit_steps, tuple(checkpoints),
        tuple(map(float, learning_rates)), order, seed,
    )  # fmt: skip
    finder = example_finder(model, RowStore([examples]), request)
    if queries is None:
        return self_importance(finder)
    finder.refuse_if_too_costly(len(queries))
    return ExampleScores.join(list(finder.stream([queries])))


def _baselines(model: Model, baseline: Any, rows: Rows) -> Baselines:
    baseline = model.baseline or "zero" if baseline is None else baseline
    if isinstance(baseline, Baselines):
        return baseline
    if isinstance(baseline, str):
        return Baselines.named(baseline, model, lambda: RowStore([rows]))
    if isinstance(baseline, Path):
        with closing(open_table(baseline, model.layout, TableOptions())) as table:
            return Baselines(baseline.name, model, RowStore(table.blocks()))
    return Baselines("rows", model, RowStore([_named(model, baseline, name="baseline")[1]]))


def _named(model: Model, data: Any, labels: Any = None, name: str = "data") -> tuple[Model, Rows]:
    with located(name):
        rows, names = rows_from(data, model.layout, labels)
    return model.with_names(names), rows
