"""A model file's `scaler` and `output_scaler`."""

import numpy as np

from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, quoted
from nexplain_cli.readers.models.leading_norms import with_norm_as_layer
from nexplain_cli.readers.models.yaml.arrays import ArraySource
from nexplain_cli.readers.section import Section

NEUTRAL = {"mean": 0.0, "scale": 1.0}
SCALER_KEYS = [*NEUTRAL, "min_max", "batch_norm"]


def read_scaler(file: Section, key: str, arrays: ArraySource, size: int, earlier: Scaler | None) -> Scaler:
    """Returns a scaler with a number for each of `size` values, in order."""
    section = _section(file, key, earlier)
    return _checked(section, [_part(section, part, arrays, size) for part in NEUTRAL])


def read_column_scaler(file: Section, arrays: ArraySource, schema: Schema, earlier: Scaler | None) -> Scaler:
    """Returns a scaler of the numeric columns, given by name or in order. It precedes the model's own steps."""
    section, wiring = _section(file, "scaler", earlier), schema.wiring
    numeric = [
        n for n in range(len(schema.columns)) if n not in {*schema.categories, *schema.index_ranges, *schema.aux_inputs}
    ]
    parts = []
    for part, neutral in NEUTRAL.items():
        by_column = np.full(len(schema.columns), neutral)
        if part in section and isinstance(section[part], dict):
            named = section.section(part, None)
            for name in named.written_keys():
                with named.at(name):
                    column = numeric[find_name("numeric feature", name, [schema.columns[n] for n in numeric])]
                by_column[column] = named.number(name, low=-np.inf)
        elif len(given := _part(section, part, arrays, len(numeric))) in (len(numeric), len(by_column)):
            by_column[numeric if len(given) == len(numeric) else slice(None)] = given
        else:
            with section.at(part):
                raise InputError(
                    f"has {counted(len(given), 'number')}. Give one for each numeric column, or give them by name: "
                    f"{listed(schema.columns[n] for n in numeric)}."
                )
        parts.append(by_column[schema.input_columns])
    scaler = _checked(section, parts)
    for unit in np.flatnonzero(((scaler.mean != 0) | (scaler.scale != 1)) & ~wiring.direct) if wiring else ():
        name = quoted(schema.columns[schema.input_columns[unit]])
        raise InputError(f"the wrapped model prepares {name} itself. Remove it from 'scaler', or scale the table.")
    return scaler


def ready_for_scaler(model: Model, file: Section, arrays: ArraySource) -> Model:
    """Returns the model with room for the file's scaler, and with the range that this gives if the file states one."""
    model = with_norm_as_layer(model) if model.medium.scaler_is_norm else model
    section = file.section("scaler", SCALER_KEYS)
    key = "batch_norm" if "batch_norm" in section else "min_max"
    ends = arrays.get(section, key) if key in section else np.zeros(2)
    is_by_variable = model.free_axis is not None and ends.shape[:-1] == (2,)  # the series checks their number
    if ends.shape not in ((2,), (2, 1), (2, model.graph.input_size)) and not is_by_variable:
        with section.at(key):
            raise InputError("expected the range that the scaler gives, as in [0, 1].")
    return model.with_medium(min_max=ends.reshape(2, -1), scaler_is_norm=key == "batch_norm")


def names_columns(file: Section) -> bool:
    return isinstance(file["scaler"], dict) and any(isinstance(part, dict) for part in file["scaler"].values())


def _section(file: Section, key: str, earlier: Scaler | None) -> Section:
    if earlier is not None:
        raise InputError(
            f"the model has its own {key}, so values would be scaled twice. Remove '{key}' here. If training really "
            "used both, also do that scaling outside the model."
        )
    return file.section(key, SCALER_KEYS if key == "scaler" else list(NEUTRAL))


def _part(section: Section, key: str, arrays: ArraySource, size: int) -> Array:
    array = arrays.get(section, key) if key in section else np.array(NEUTRAL[key])
    return np.full(size, array) if array.ndim == 0 else array.ravel()


def _checked(section: Section, parts: list[Array]) -> Scaler:
    scaler = Scaler(*parts)
    if not scaler.scale.all():
        with section.at("scale"):
            raise InputError(f"item {int(abs(scaler.scale).argmin())} is 0. Use 1 for a constant column.")
    return scaler
