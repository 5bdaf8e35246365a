"""From `window`, `stride`, `sequence` and `parts` to a model of series, and to its tables."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from nexplain_cli import limits
from nexplain_cli.api.context.sources import Source
from nexplain_cli.core.inputs.series import VALUES, SeriesInputs
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError, counted, located, quoted
from nexplain_cli.readers.models.series import arrangements, as_series, described
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.npy import stored_shape
from nexplain_cli.readers.tables.series import SeriesTable
from nexplain_cli.readers.tables.table import Table

CUTS = ("window", "stride", "sequence")


def with_series_options(model: Model, options: Mapping[str, Any]) -> Model:
    window, stride, sequence = (options[key] for key in CUTS)
    for key, value in (("window", window), ("stride", stride)):
        if value is not None and (not isinstance(value, Integral) or int(value) < 1):
            raise InputError(f"--{key} must be a whole number above 0, not {value}.")
    if stride is not None and window is None:
        raise InputError("--stride is the distance between windows. Give --window too.")
    if window is not None and window > limits.SERIES_STEPS:
        raise InputError(f"--window is {window:,}, and the limit is {limits.SERIES_STEPS:,} steps.")
    is_cut = window is not None or sequence is not None
    if model.layout.medium not in ("table", "series") and is_cut:
        raise InputError(f"--window and --sequence are for series, and this is a model of {model.layout.medium}.")
    has_axes = len(model.layout.shape) == 2 and options["parts"] in SeriesInputs.part_kinds
    if model.layout.medium == "table" and (is_cut or has_axes):
        ways = arrangements(model)
        if not (fitting := [way for way in ways if window in (None, way.length)]):
            raise InputError(f"--window is {window}, but the model takes {described(ways)}.")
        model = as_series(model, fitting[0])
    if not isinstance(inputs := model.inputs, SeriesInputs):
        return model
    if not is_cut:  # an array of (rows, steps, variables) says how long its rows are
        shape = _shape_of(options["input"]) if inputs.varies else ()
        return _fixed(model, shape[1 + inputs.series.steps_last]) if len(shape) == 3 else model
    if window is not None and inputs.varies:
        model = _fixed(model, window)
    elif window not in (None, inputs.series.length):
        raise InputError(f"--window is {window}, but the model takes {described([inputs.series])}.")
    elif inputs.varies and model.at_length(2 * (inputs.series.length or 1)).outputs != model.outputs:
        raise InputError("the model has outputs for each step, so its rows need one length. Give --window too.")
    return replace(model, settings={**model.settings, **{key: options[key] for key in CUTS if options[key]}})


def _shape_of(given: Any) -> Shape:
    is_stored = isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".npy"
    return stored_shape(Path(given)) if is_stored else getattr(given, "shape", ())


def _fixed(model: Model, length: int) -> Model:
    parts = model.inputs.parts
    with located(f"with {counted(length, 'step')}"):
        return model.at_length(length).with_inputs(parts=None if parts == VALUES else parts).checked()


def open_rows(source: Source, model: Model, table: TableOptions, options: Mapping[str, Any]) -> tuple[Model, Table]:
    """The table of any model, and the model with the names that a long table gives its variables."""
    if not isinstance(inputs := model.inputs, SeriesInputs):
        return model, source.open(model, table)
    if options["window"] is None and options["sequence"] is None:
        if inputs.varies:
            raise InputError("the model takes any number of steps. Cut the table with --window or --sequence.")
        try:
            return model, source.open(model, table)
        except InputError as error:
            hint = f" For a table with a line per step, pass --window {inputs.series.length}."
            raise InputError(f"{error}{hint * ('column' in str(error))}") from None
    model, lines = _open_lines(source, model, replace(table, sequence=options["sequence"]), options["window"])
    inputs = model.inputs
    assert isinstance(inputs, SeriesInputs)
    if lines.columns.names is not None and not inputs.line.named:
        model = replace(model, inputs=inputs.named(lines.columns.names))
    if options["sequence"] is not None and lines.columns.sequence is None:
        lines.close()
        raise InputError(f"{lines.name}: has no column {quoted(options['sequence'])}. Check --sequence.")
    return model, SeriesTable(lines, model.layout, options["window"], options["stride"] or 1)


def _open_lines(source: Source, model: Model, table: TableOptions, window: int | None) -> tuple[Model, Table]:
    """Where nothing else says how many variables there are, the table's width does, if it can be opened again."""
    inputs = model.inputs
    assert isinstance(inputs, SeriesInputs)
    is_open = window is None and not inputs.varies and not inputs.line.named and all(f.is_file() for f in source.files)
    ways = arrangements(replace(model, inputs=inputs.flat)) if is_open else []
    errors = []
    for each in (as_series(model, way) for way in ways) if len(ways) > 1 else [model]:
        assert isinstance(each.inputs, SeriesInputs)
        try:
            return each, source.open(each.with_inputs(layout=each.inputs.line), table)
        except InputError as error:
            errors.append(error)
    if len(ways) > 2:
        raise InputError(
            f"{errors[-1]} Any number of variables that divides its {counted(ways[0].grid.size, 'input')} will do."
        )
    raise errors[0]
