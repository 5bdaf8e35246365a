"""A Keras model, by way of the archive that it saves."""

import math
import sys
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.readers.models.keras.reader import read_archive_bytes
from nexplain_cli.readers.models.live.agreement import made_up_rows, require_agreement, rows_compared
from nexplain_cli.readers.models.live.example import (
    Example,
    UsageError,
    columns_of,
    foreign_code,
    is_frame,
    spread,
)
from nexplain_cli.readers.models.live.scratch import scratch_folder
from nexplain_cli.readers.tables.frames import as_array, as_one_table
from nexplain_cli.readers.tables.in_memory import rows_from


def from_keras(live: Any, example: Example) -> Model:
    keras = sys.modules["keras"]
    if not live.built:
        raise UsageError("it has no weights yet. Train it, or load its weights.")
    with scratch_folder() as folder, warnings.catch_warnings(action="ignore"):
        with foreign_code("Keras could not save it"):
            live.save(folder / "model.keras")
        model = read_archive_bytes((folder / "model.keras").read_bytes())
        model = replace(model, arguments=tuple(_inputs(live)))
        values = _rows(model, example)
        with foreign_code("it could not be run, to compare its conversion with it"):
            outputs = list(map(keras.ops.convert_to_numpy, keras.tree.flatten(_run(keras, live, model, values))))
    is_half = any("16" in str(layer.compute_dtype) for layer in (live, *live.layers))
    require_agreement(model, values, outputs, 2 if is_half else 4)
    return model


def _is_keyed(live: Any) -> bool:
    return isinstance(given := getattr(live, "input", None), dict) and len(given) == len(live.inputs)


def _inputs(live: Any) -> dict[str, Any]:
    """Returns the inputs by name in the order of the features, which for a dict is not that of `live.inputs`."""
    return dict(live.input) if _is_keyed(live) else {each.name: each for each in live.inputs}


def _rows(model: Model, example: Example) -> Array:
    with suppress(Exception):  # bad rows are refused when they are read, and other lengths need another graph
        table = as_one_table(example.tables[0], model.schema, model.arguments)
        if isinstance(table, dict):
            return rows_from(table, model.schema).values[: rows_compared(len(model.features))]
        table = table if is_frame(table) else as_array(table)
        some = table[spread(len(table), rows_compared(len(model.features)))]
        return rows_from(columns_of(some) or some, model.schema).values
    return made_up_rows(model)


def _run(keras: Any, live: Any, model: Model, values: Array) -> Any:
    schema, inputs, start = model.schema, [], 0
    cells = np.array(schema.as_written(values), object) if schema.categories else values
    sizes = [(math.prod(filter(None, each.shape[1:])), None in each.shape[1:]) for each in live.inputs]
    fixed, per_step = (sum(size for size, is_free in sizes if is_free == free) for free in (False, True))
    for name, each in _inputs(live).items():
        shape = [size or (values.shape[1] - fixed) // per_step for size in each.shape[1:]]
        width = math.prod(shape)
        start = schema.columns.index(name) if name in schema.columns else start
        own = cells[:, start : (start := start + width)].reshape(len(values), *shape)
        inputs.append(own.astype(str) if each.dtype == "string" else own.astype(float).astype(each.dtype))
    if _is_keyed(live):
        return live(dict(zip(live.input, inputs, strict=True)), training=False)
    return live(inputs[0] if len(inputs) == 1 else keras.tree.pack_sequence_as(live.input, inputs), training=False)
