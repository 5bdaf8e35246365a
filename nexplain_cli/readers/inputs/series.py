"""From `window`, `stride`, `sequence` and `parts` to a model of series, and to its tables."""

from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.steps import Series
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError, counted, located, option, quoted
from nexplain_cli.media.series import VALUES, SeriesMedium
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.readers.inputs.sources import Source
from nexplain_cli.readers.models.series import arrangements, as_series, described
from nexplain_cli.readers.tables.cells import as_floats
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.frames import column_names, plain
from nexplain_cli.readers.tables.npy import stored_shape
from nexplain_cli.readers.tables.series import Future, SeriesTable, in_order
from nexplain_cli.readers.tables.table import Table

NO_TOKENIZER = "The model takes token ids. To give it raw text, name its 'tokenizer' in a model file."


def with_series_options(model: Model, options: RunOptions) -> Model:
    """Returns the model for the length that the options give its rows. This comes before a head is chosen."""
    window, stride, sequence = options.window, options.stride, options.sequence
    if stride is not None and window is None:
        raise InputError(f"{option('stride')} is the distance between windows. Give {option('window')} too.", "stride")
    if window is not None and window > limits.SERIES_STEPS:
        raise InputError(f"{option('window')} is {window:,}, and the limit is {limits.SERIES_STEPS:,} steps.", "window")
    is_cut = window is not None or sequence is not None
    if model.schema.kind not in ("table", "series") and is_cut:
        raise InputError(
            f"{option('window')} and {option('sequence')} are for series, and this is a model of {model.schema.kind}."
        )
    has_axes = len(model.schema.shape) == 2 and options.parts in SeriesMedium.part_kinds
    if model.schema.kind == "table" and (is_cut or has_axes):
        ways = arrangements(model)
        if not (fitting := [way for way in ways if window in (None, way.length)]):
            raise InputError(f"{option('window')} is {window}, but the model takes {described(ways)}.", "window")
        model = as_series(model, fitting[0])
    if not isinstance(inputs := model.medium, SeriesMedium):
        return model
    if not is_cut:  # an array of (rows, steps, variables) says how long its rows are
        shape = _shape_of(options.input) if inputs.varies else ()
        if len(inputs.flat.schema.shape) == 1 and len(shape) in (1, 2):  # a step is one number, such as a token's id
            return _fixed(model, shape[-1])
        return _fixed(model, shape[1 + inputs.series.steps_last]) if len(shape) == 3 else model
    if window is not None and inputs.varies:
        model = _fixed(model, window)
    elif window not in (None, inputs.series.length):
        raise InputError(f"{option('window')} is {window}, but the model takes {described([inputs.series])}.", "window")
    elif inputs.varies and model.at_length(2 * (inputs.series.length or 1)).outputs != model.outputs:
        raise InputError(
            f"the model has outputs for each step, so its rows need one length. Give {option('window')} too, or "
            f"{option('task', 'per-step')}."
        )
    cuts = {"window": window, "stride": stride, "sequence": sequence, "keep_order": options.keep_order}
    return replace(model, settings={**model.settings, **{key: value for key, value in cuts.items() if value}})


def _shape_of(given: Any) -> Shape:
    """Returns the shape of an array of numbers, and none for a table, whose lines may be steps."""
    if isinstance(given, str | PathLike):
        return stored_shape(Path(given)) if Path(given).suffix.lower() == ".npy" else ()
    try:
        return () if column_names(given) else as_floats(plain(given), "it").shape
    except InputError:  # its reader says why
        return ()


def _fixed(model: Model, length: int) -> Model:
    parts = model.medium.parts
    with located(f"with {counted(length, 'step')}"):
        return model.at_length(length).with_medium(parts=None if parts == VALUES else parts).checked()


def open_rows(source: Source, model: Model, table: TableOptions, options: RunOptions) -> tuple[Model, Table]:
    """Returns the model, with the names that a long table gives its variables, and the table of its rows."""
    if options.window is None and options.sequence is None:
        return model, _open_whole_rows(source, model, table)
    table = replace(
        table, sequence=options.sequence, finds_time=not options.keep_order, looks_ahead=options.window is not None
    )
    model, lines = _open_lines(source, model, table, options.window)
    inputs = model.medium
    assert isinstance(inputs, SeriesMedium)
    if lines.columns.names is not None and not inputs.line.named:
        model = replace(model, medium=inputs.named(lines.columns.names))
    if options.sequence is not None and lines.columns.sequence is None:
        lines.close()
        raise InputError(f"{lines.name}: has no column {quoted(options.sequence)}. Check {option('sequence')}.")
    future = None
    if lines.columns.foreseen:
        with ExitStack() as on_error:
            on_error.callback(lines.close)
            model = as_forecaster(model)
            future = _future(model, inputs, lines.columns.foreseen)
            on_error.pop_all()
    steps = lines.blocks() if options.keep_order else in_order(lines, table)
    return model, SeriesTable(lines, steps, model.schema, options.window, options.stride or 1, future)


def as_forecaster(model: Model) -> Model:
    """Several bare outputs pass for an encoder's, until a label says what they are."""
    head = model.head
    if head.has_logits or head.class_axis is not None or head.declared_task not in (None, "regression"):
        raise InputError(
            f"a variable as {option('label')} stands for its next steps, which a {model.task} model does not give. "
            f"Name another column, or give {option('task', 'regression')} if its outputs are a forecast.",
            "label",
        )
    return model.with_head(declared_task="regression")


def _future(model: Model, inputs: SeriesMedium, variables: tuple[int, ...]) -> Future:
    """Several variables' outputs go step after step, unless the output's own axes say otherwise."""
    size, axes = model.network.output_size, [side for side in model.head.shape if side > 1]
    if not inputs.line.categories.keys().isdisjoint(variables):
        raise InputError(f"{option('label')} names a variable with levels, and a forecast is of numbers.", "label")
    if size % len(variables) or (len(axes) > 1 and (len(axes) > 2 or len(variables) not in axes)):
        raise InputError(
            f"outputs of shape {list(model.head.shape)} are no forecast of {counted(len(variables), 'variable')}. "
            f"Give {option('label')} once for each variable that the model forecasts.",
            "label",
        )
    steps_last = len(axes) == 2 and (inputs.series.steps_last if axes[0] == axes[1] else axes[0] == len(variables))
    ahead = Series(("",) * len(variables), size // len(variables), steps_last)
    return Future(ahead.places[0] + 1, np.array(variables)[ahead.places[1]])


def _open_whole_rows(source: Source, model: Model, table: TableOptions) -> Table:
    schema = model.schema
    try:
        if schema.series and schema.series.length is None:
            raise InputError(
                "the model takes any number of steps. Give an array of rows of one length, or cut a table with "
                f"{option('window')} or {option('sequence')}."
            )
        return source.open(model, table)
    except InputError as error:
        # All of its columns choose from one embedding.
        takes_ids = (
            len(schema.indices) + len(schema.aux_inputs) == len(schema.columns) and len({*schema.indices.values()}) == 1
        )
        if takes_ids and schema.kind != "text" and "expected an index" not in str(error):
            raise InputError(f"{error} {NO_TOKENIZER}") from None
        if schema.series and "column" in str(error):
            raise InputError(
                f"{error} For a table with a line per step, pass {option('window')} {schema.series.length}."
            ) from None
        raise


def _open_lines(source: Source, model: Model, table: TableOptions, window: int | None) -> tuple[Model, Table]:
    """Where nothing else says how many variables there are, the table's width does, if it can be opened again."""
    inputs = model.medium
    assert isinstance(inputs, SeriesMedium)
    is_open = window is None and not inputs.varies and not inputs.line.named and all(f.is_file() for f in source.files)
    ways = arrangements(replace(model, medium=inputs.flat)) if is_open else []
    errors = []
    for each in (as_series(model, way) for way in ways) if len(ways) > 1 else [model]:
        assert isinstance(each.medium, SeriesMedium)
        try:
            return each, source.open(each.with_medium(schema=each.medium.line), table)
        except InputError as error:
            errors.append(error)
    if len(ways) > 2:
        raise InputError(
            f"{errors[-1]} Any number of variables that divides its {counted(ways[0].grid.size, 'input')} will do."
        )
    raise errors[0]
