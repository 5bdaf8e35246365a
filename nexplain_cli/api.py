"""The Python API. The commands run the same readers and methods, block by block."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.attributions import DEFAULT_TOLERANCE, Attributions
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import located
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.readers.bare import Hints
from nexplain_cli.readers.in_memory import rows_from
from nexplain_cli.readers.models import read_model


def load_model(
    path: str | os.PathLike[str],
    *,
    activation: str | None = None,
    output_activation: str | None = None,
    layout: str | None = None,
    task: str | None = None,
) -> Model:
    """Read a model file. The activations and the layout are for bare weights only."""
    return read_model(Path(path), Hints(activation, output_activation, layout), task)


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
    tolerance: float = DEFAULT_TOLERANCE,
) -> Attributions:
    """Split each row's output among its features. `data` is an array, a data frame or a mapping of columns."""
    model, rows = _named(model, data)
    explainer = Contributions(model, target, versus, bias, tolerance=tolerance)
    return Attributions.join(list(explainer.stream([rows])))


def _named(model: Model, data: Any) -> tuple[Model, Rows]:
    with located("data"):
        rows, names = rows_from(data, model.layout)
    return model.with_names(names), rows
