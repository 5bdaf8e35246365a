"""Where models come from. A new kind of model is a branch in `model_of`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nexplain_cli.choices import WORDS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, choose
from nexplain_cli.readers.models.loading import read_model
from nexplain_cli.readers.models.weights.bare import Hints

ModelLike = Model | str | os.PathLike[str]
HINTS = ("activation", "output_activation", "layout")


def model_of(given: ModelLike, options: Mapping[str, Any]) -> Model:
    """With every head, unless the options choose one."""
    head, task, dtype = options["head"], options["task"], options["dtype"]
    if isinstance(given, str | os.PathLike):
        return read_model(Path(given), Hints(*(options[key] for key in HINTS)), task, dtype, head)
    if not isinstance(given, Model):
        raise InputError(f"expected a Model or the path of a model file, found {type(given).__name__}.")
    model = given if head is None else given.choose_head(head)
    if task is not None:
        model = model.with_head(declared_task=choose("task", task, WORDS["task"])).checked()
    return model if dtype is None else model.in_dtype(dtype)
