"""Where models come from. A new kind of model is a branch in `model_of`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nexplain_cli.choices import WORDS
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, choose
from nexplain_cli.readers.inputs.texts import is_text
from nexplain_cli.readers.models.loading import read_model
from nexplain_cli.readers.models.weights.bare import Hints

ModelLike = Any  # a Model, a path, a model of a framework, or a function of rows
HINTS = ("activation", "output_activation", "layout")


def model_of(given: ModelLike, options: Mapping[str, Any]) -> Model:
    """With every head, unless the options choose one."""
    head, task, dtype = options["head"], options["task"], options["dtype"]
    if isinstance(given, str | os.PathLike):
        return read_model(Path(given), Hints(*(options[key] for key in HINTS)), task, dtype, head)
    if not isinstance(given, Model):
        given = _live(given, options)
    model = given if head is None else given.choose_head(head)
    if task is not None:
        model = model.with_head(declared_task=choose("task", task, WORDS["task"])).checked()
    return model if dtype is None else model.in_dtype(dtype)


def _live(given: Any, options: Mapping[str, Any]) -> Model:
    from nexplain_cli.readers.models.live.example import Example
    from nexplain_cli.readers.models.live.reader import read_live

    aside = [options[key] for key in ("id", "sequence") if options[key] is not None]
    data = [data] if isinstance(data := options["input"], str) and is_text(data) else data
    tables = options["example"], data, options["train"], options["baseline"]
    task = options["task"] and choose("task", options["task"], WORDS["task"])
    aside += [*options["label"], *options["ignore"]]
    example = Example(tables, tuple(aside), options["window"], *options["text_column"][:1])
    if options["group_by"] is None:
        return read_live(given, example, task)
    try:  # only a call shows whether the groups' column is one of its features
        return read_live(given, replace(example, aside=(*aside, options["group_by"])), task)
    except InputError as error:
        with suppress(InputError):
            return read_live(given, example, task)
        raise error
