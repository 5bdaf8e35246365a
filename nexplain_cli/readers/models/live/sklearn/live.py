"""A fitted estimator, read and then compared with itself."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.live.agreement import made_up_rows, require_agreement
from nexplain_cli.readers.models.live.example import Example, as_array, cause_of, columns_of, is_frame, spread
from nexplain_cli.readers.models.live.sklearn.reader import Reading, read_estimator
from nexplain_cli.readers.tables.in_memory import rows_from

MOST_ROWS = 500  # cheap, and enough to meet most levels and gaps


def from_sklearn(estimator: Any, example: Example) -> Model:
    reading = read_estimator(estimator)
    compared = None
    # Rows that either side refuses are no evidence. If we do, the error comes when they are read.
    with suppress(Exception):
        compared = _on_given_rows(estimator, reading, example.tables[0])
    values, outputs, is_single = compared or _on_made_up_rows(estimator, reading)
    require_agreement(reading.model, values, [outputs], 4 if is_single or outputs.dtype == np.float32 else 8)
    return reading.model


def _run(estimator: Any, reading: Reading, data: Any) -> Array:
    with warnings.catch_warnings(action="ignore"):
        return as_array(getattr(estimator, reading.method)(data))


def _on_given_rows(estimator: Any, reading: Reading, table: Any) -> tuple[Array, Array, bool]:
    table = table if is_frame(table) else as_array(table)
    some = table[spread(len(table), MOST_ROWS)]
    columns = columns_of(some)
    rows, _ = rows_from(columns or some, reading.model.layout)
    is_single = any(each.dtype == np.float32 for each in (columns.values() if columns else [some]))
    if columns and reading.named:
        some = some.select(list(reading.names))
    return rows.values, _run(estimator, reading, some.to_native() if columns else some.copy()), is_single


def _on_made_up_rows(estimator: Any, reading: Reading) -> tuple[Array, Array, bool]:
    values, layout = made_up_rows(reading.model), reading.model.layout
    columns: dict[str, Any] = dict.fromkeys(reading.names, np.zeros(len(values)))
    for place, name in enumerate(layout.columns):
        category = layout.categories.get(place)
        columns[name] = (
            values[:, place] if category is None else _own(category.levels, reading.levels[name], values[:, place])
        )
    data = np.column_stack(list(columns.values()))
    if reading.named and find_spec("pandas"):
        pandas = import_module("pandas")
        data = pandas.DataFrame({name: pandas.Series(cells, dtype=cells.dtype) for name, cells in columns.items()})
    elif reading.named:
        data = import_module("polars").DataFrame({name: cells.tolist() for name, cells in columns.items()})
    try:
        return values, _run(estimator, reading, data), False
    except Exception as error:  # a step may be anyone's code
        raise InputError(f"it could not be run, to compare its conversion with it ({cause_of(error)}).") from error


def _own(levels: tuple[str, ...], originals: Mapping[str, Any], codes: Array) -> Array:
    cells = [originals[levels[int(code)]] for code in codes]
    return np.array(cells, object if any(isinstance(cell, str | None) for cell in cells) else None)
