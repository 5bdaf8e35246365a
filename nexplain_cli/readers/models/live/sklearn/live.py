"""A fitted estimator, read and then compared with itself."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from nexplain_cli.core.categories import MISSING, Category
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, warn_caller
from nexplain_cli.readers.models.live.agreement import made_up_rows, require_agreement
from nexplain_cli.readers.models.live.example import Example, cause_of, columns_of, is_frame, spread
from nexplain_cli.readers.models.live.sklearn.reader import Reading, read_estimator
from nexplain_cli.readers.tables.frames import as_array
from nexplain_cli.readers.tables.in_memory import rows_from

MOST_ROWS = 500  # cheap, and enough to meet most levels and gaps
READ_OTHERWISE = (
    "The estimator itself gives other outputs for some of these rows, because it takes some cells for new levels: "
    "a null that is not its imputer's missing_values, or a level that is spelt otherwise. Here they are read as gaps "
    "and as the known levels. Write them as in training, before the estimator is given them."
)


def from_sklearn(estimator: Any, example: Example) -> Model:
    reading = read_estimator(estimator)
    model, given = reading.model, None
    # Rows that either side refuses are no evidence. If we do, the error comes when they are read.
    with suppress(Exception):
        given = _on_given_rows(estimator, reading, example.tables[0])
    if given is None:
        _compare_as_in_training(estimator, reading, made_up_rows(model))
        return model
    values, outputs, is_single = given
    try:
        _compare(model, values, outputs, is_single)
    except InputError:
        if not model.schema.categories:
            raise
        _compare_as_in_training(estimator, reading, values, is_single)
        warn_caller(READ_OTHERWISE)
    return model


def _compare(model: Model, values: Array, outputs: Array, is_single: bool) -> None:
    require_agreement(model, values, [outputs], 4 if is_single or outputs.dtype == np.float32 else 8)


def _run(estimator: Any, reading: Reading, data: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return as_array(getattr(estimator, reading.method)(data))


def _on_given_rows(estimator: Any, reading: Reading, table: Any) -> tuple[Array, Array, bool]:
    table = table if is_frame(table) else as_array(table)
    some = table[spread(len(table), MOST_ROWS)]
    columns = columns_of(some)
    rows = rows_from(columns or some, reading.model.schema)
    is_single = any(each.dtype == np.float32 for each in (columns.values() if columns else [some]))
    if columns and reading.named:
        some = some.select(list(reading.names))
    return rows.values, _run(estimator, reading, some.to_native() if columns else some.copy()), is_single


def _compare_as_in_training(estimator: Any, reading: Reading, values: Array, is_single: bool = False) -> None:
    """With each level and gap written as the estimator has it."""
    schema = reading.model.schema
    columns: dict[str, Any] = dict.fromkeys(reading.names, np.zeros(len(values)))
    for place, name in enumerate(schema.columns):
        category = schema.categories.get(place)
        columns[name] = values[:, place] if category is None else _own(category, reading.levels[name], values[:, place])
    data = np.column_stack(list(columns.values()))
    if reading.named and find_spec("pandas"):
        pandas = import_module("pandas")
        data = pandas.DataFrame({name: pandas.Series(cells, dtype=cells.dtype) for name, cells in columns.items()})
    elif reading.named:
        data = import_module("polars").DataFrame({name: cells.tolist() for name, cells in columns.items()})
    try:
        outputs = _run(estimator, reading, data)
    except Exception as error:  # a step may be anyone's code
        raise InputError(f"it could not be run, to compare its conversion with it ({cause_of(error)}).") from error
    _compare(reading.model, values, outputs, is_single)


def _own(category: Category, originals: Mapping[str, Any], codes: Array) -> Array:
    texts = (MISSING if text is None else text for text in map(category.text, codes.tolist()))
    cells = [originals.get(text, np.nan if text == MISSING else text) for text in texts]
    return np.array(cells, object if any(isinstance(cell, str | None) for cell in cells) else None)
