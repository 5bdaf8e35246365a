"""From the options to a model that is ready for rows. A new source of models is a branch in `read_any_model`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from nexplain_cli.core.answering import refuse_language_model
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import NameIndex
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.options.kinds import GivenColumn
from nexplain_cli.readers.inputs.series import with_series_options
from nexplain_cli.readers.inputs.texts import is_text
from nexplain_cli.readers.models.loading import read_model
from nexplain_cli.readers.models.weights.bare import Hints
from nexplain_cli.readers.tables.columns import column_and_cuts
from nexplain_cli.readers.tables.frames import column_names

ModelLike = Any  # a Model, a path, a model of a framework, or a function of rows
HINTS = ("activation", "output_activation", "layout")


def read_any_model(given: ModelLike, options: RunOptions) -> Model:
    """Returns the model with every head, unless the options choose one."""
    is_loaded = isinstance(given, str | os.PathLike | Model)
    if is_loaded and options.black_box not in (None, isinstance(given, Model) and given.is_black_box):
        raise InputError(f"{option('black_box')} says how a live model is loaded. Leave it out.", "black_box")
    if isinstance(given, str | os.PathLike):
        return with_series_options(_from_file(given, options), options)
    model = given if isinstance(given, Model) else _live(given, options)
    if options.head is not None:
        model = model.choose_head(options.head)
    if options.task is not None:
        refuse_language_model(model, option("task"))
        model = model.with_task(options.task).checked()
    return with_series_options(model if options.dtype is None else model.in_dtype(options.dtype), options)


def refuse_unused_hints(options: dict[str, Any]) -> None:
    """Takes the options that were given. A model that is already loaded has its activations."""
    others = (options.get("compare"), *options.get("checkpoint", ()))
    reads_a_file = any(isinstance(each, str | os.PathLike) for each in others)
    if isinstance(options.get("weights"), Model) and not reads_a_file and options.keys() & set(HINTS):
        raise InputError(
            f"{option('activation')}, {option('output_activation')} and {option('layout')} are for reading a "
            "file. Give them to load_model."
        )


def _from_file(path: str | os.PathLike[str], options: RunOptions) -> Model:
    hints = Hints(options.activation, options.output_activation, options.layout)
    return read_model(Path(path), hints, options.task, options.dtype, options.head)


def _live(given: Any, options: RunOptions) -> Model:
    from nexplain_cli.readers.models.live.example import Example
    from nexplain_cli.readers.models.live.reader import is_preprocessor, read_live
    from nexplain_cli.readers.models.live.thresholds import with_own_threshold

    match given:
        case (preprocessor, str() | os.PathLike() as path) if is_preprocessor(preprocessor):
            given = preprocessor, _from_file(path, options)
    data = [options.input] if isinstance(options.input, str) and is_text(options.input) else options.input
    aside = (*(name for name in (options.id, options.sequence) if name is not None), *options.label, *options.ignore)
    tables = options.example, data, options.train, options.baseline, options.old_input

    def without(columns: tuple[str, ...]) -> Model:
        example = Example(tables, columns, options.window, options.text_column)
        return with_own_threshold(
            given, options.task, lambda own, task: read_live(own, example, task, options.black_box)
        )

    try:
        return without(aside)
    except InputError as error:
        if options.window is not None and options.label:  # A forecast's labels are among its variables.
            with suppress(InputError):
                return without(tuple(name for name in aside if name not in options.label))
        if options.group_by is None or isinstance(options.group_by, GivenColumn):
            raise
        column = column_and_cuts(options.group_by, NameIndex(list(map(str, column_names(data) or ()))))[0]
        if column in aside:
            raise
        remedy = f"If the model does not take {quoted(column)}, name it in {option('ignore')} too."
        raise InputError(f"{error} {remedy}") from error.__cause__
