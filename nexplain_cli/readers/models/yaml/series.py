"""What a model file says about a series: its variables, their scaler, and a free number of steps."""

from dataclasses import replace

from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.media.series import SeriesMedium, line_of
from nexplain_cli.readers.models.series import arrangements, as_series, described
from nexplain_cli.readers.models.yaml.arrays import ArraySource
from nexplain_cli.readers.models.yaml.features import read_columns, read_input_shape, refuse_reordering
from nexplain_cli.readers.models.yaml.scalers import (
    NEUTRAL,
    SCALER_KEYS,
    names_columns,
    read_column_scaler,
    read_scaler,
)
from nexplain_cli.readers.section import Section, as_number, as_text

FREE = (None, "null", "~", "None", "steps")


def read_shape(section: Section, key: str) -> tuple[int | None, ...]:
    """Returns a shape, with None for the steps if their number is free."""
    sizes = section[key]
    if not isinstance(sizes, list) or not any(size in FREE for size in sizes):
        return section.integers(key)
    with section.at(key):
        fixed = [as_number(as_text(size), 1, 2**31) for size in sizes if size not in FREE]
        if len(fixed) != len(sizes) - 1 or any(size % 1 for size in fixed):
            raise InputError("expected whole numbers, and null for one axis at most, as in [null, 3].")
    return tuple(None if size in FREE else int(fixed.pop(0)) for size in sizes)


def with_written_length(model: Model, file: Section) -> Model:
    """A wrapper's `input_shape` fixes an axis that the wrapped model leaves free."""
    if model.free_axis is None or "input_shape" not in file:
        return model
    length = next(iter(read_shape(file, "input_shape")[model.free_axis :]), None)
    return model.at_length(length) if length else model


def is_series(model: Model, file: Section) -> bool:
    is_free = model.free_axis is not None and model.schema.kind == "table" and "tokenizer" not in file
    return is_free or "variables" in file or model.schema.series is not None


def read_series(model: Model, file: Section, arrays: ArraySource) -> Model:
    for key in ("features", "groups", "tokenizer", "wording"):
        if key in file:
            with file.at(key):
                raise InputError(
                    f"this key does not go with a series. Name its 'variables', and sum them with {option('parts')}."
                )
    if "input_shape" in file and model.free_axis is None and not model.schema.series and not model.schema.aux_inputs:
        model = model.with_medium(schema=read_input_shape(file, model.schema, model.schema.width))
    inputs, earlier = model.medium, model.medium.scaler
    if isinstance(inputs, SeriesMedium):
        ways, line, scaler = [inputs.series], inputs.line, inputs.line_scaler
    else:
        ways, scaler = arrangements(model), None
        count = len(file.texts("variables")) if "variables" in file else len(ways[0].variables)
        way = next((way for way in ways if len(way.variables) == count), None)
        line = line_of(model.schema, way) if way else replace(Schema.numbered((count,)), shape=())
    if "variables" in file:
        refuse_reordering(file, "variables", line.columns if line.named else ())
        with file.at("variables"):
            line = line.renamed(file.texts("variables"))
    width, line = len(line.columns), read_columns(file, line)
    width = width if model.schema.categories else line.width
    fitting = [way for way in ways if len(way.variables) == width and not (way.steps_last and line.categories)]
    if not fitting:
        with file.at("variables"):
            raise InputError(f"they make {counted(width, 'value')} a step, but the model takes {described(ways)}.")
    if "scaler" in file and _is_for_every_input(model, file, arrays, line):
        whole: Scaler = read_scaler(file, "scaler", arrays, model.graph.input_size, earlier)
        model = replace(model, medium=replace(getattr(inputs, "flat", inputs), scaler=whole))
    elif "scaler" in file:
        scaler = read_column_scaler(file, arrays, line, earlier)
    return as_series(model, fitting[0]._replace(variables=line.columns), line, scaler)


def _is_for_every_input(model: Model, file: Section, arrays: ArraySource, line: Schema) -> bool:
    """Returns whether the scaler has a number for each step too, and not only for each variable."""
    if model.resize is not None or names_columns(file) or model.graph.input_size == len(line.columns):
        return False
    section = file.section("scaler", SCALER_KEYS)
    return any(arrays.get(section, key).size == model.graph.input_size for key in NEUTRAL if key in section)
