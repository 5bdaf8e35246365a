"""A baseline as a summary records it: by name and in raw units, so that a retrained model can start from it too.

Summaries are shared, so they hold no row, and no value or level that only a few rows have.
"""

import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.media.table import TableMedium
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Distribution, distributions, mean_inputs

# By column: a number, each level's weight, or pairs of a value and its weight where the model transforms the column.
# Summaries of earlier releases may hold whole rows instead, of numbers, levels and gaps.
Record = dict[str, Any]
RARE = "(rare levels)"  # has the weight of them all
APPROVED, AGAIN = "the baseline of the approved summary", "Write the file again."


def recorded(baselines: Baselines, schema: Schema) -> tuple[list[Record] | None, bool]:
    """Returns what a summary may hold of the baseline, if anything, and whether that is all of it."""
    rows, inputs = baselines.rows, baselines.raw
    if isinstance(inputs, RowStore) or not len(inputs) or (rows is not None and len(rows) < FEWEST_ROWS):
        return None, False
    if not _is_prepared(schema):
        whole: Record = dict(zip(schema.columns, _by_column(inputs, schema), strict=True))
        if rows is None:
            return [whole], True
        record = {name: _common(own, len(rows)) if isinstance(own, dict) else own for name, own in whole.items()}
        return [record], record == whole
    if rows is None or baselines.is_by_row:
        return None, False
    changed = {*schema.categories, *(schema.input_columns[~schema.wiring.direct].tolist() if schema.wiring else ())}
    columns: dict[int, Any] = dict(zip(schema.input_columns.tolist(), inputs.tolist(), strict=True))
    found = distributions(schema, rows, [n for n in range(len(schema.columns)) if n in changed or n not in columns])
    if 2 * sum(len(each.values) for each in found.values()) > limits.STORED_BASELINE_VALUES:
        return None, False
    for column, each in found.items():
        is_coded = column in schema.categories or column in schema.indices
        values, counts = each if is_coded else each.pooled(FEWEST_ROWS)
        names = (schema.written(column, value) for value in values.tolist())
        weights = dict(zip(names, (counts / counts.sum()).tolist(), strict=True))
        columns[column] = [list(pair) for pair in (_common(weights, len(rows)) if is_coded else weights).items()]
    return [{name: columns[n] for n, name in enumerate(schema.columns)}], False


def _common(weights: dict[Any, float], count: int) -> dict[Any, float]:
    """Returns the weights with those of the rare levels as one."""
    rare = {level: weight for level, weight in weights.items() if 0 < round(weight * count, 6) < FEWEST_ROWS}
    common = {level: weight for level, weight in weights.items() if level not in rare and weight}
    return common | {RARE: sum(rare.values())} if rare else weights


def fingerprint(rows: RowStore, schema: Schema) -> str:
    """Returns a SHA-256 of the rows' values, whatever their file's format and the order of columns and levels."""
    digest, order = hashlib.sha256(), np.argsort(schema.columns)
    for block in rows:
        is_ragged = block.values.dtype == object  # Each cell then holds all the steps of a variable.
        cells = np.vstack([np.column_stack(list(row)) for row in block.values]) if is_ragged else block.values
        cells = cells.astype(float)
        for column, category in schema.categories.items():
            codes, which = np.unique(cells[:, column], return_inverse=True)
            cells[:, column] = np.array([zlib.crc32(ascii(category.text(code)).encode()) for code in codes])[which]
        with np.errstate(over="ignore"):  # parsers differ in the last digits of a float64
            digest.update(np.where(np.isnan(cells), np.nan, cells + 0.0)[:, order].astype("<f4").tobytes())
    return digest.hexdigest()


def restored(name: str, model: Model, records: list[Record]) -> Baselines:
    schema = model.schema
    for record in records:
        if others := sorted(set(record) ^ set(schema.columns)):
            raise InputError(f"its baseline and the model differ in their features: {listed(others, 8)}. {AGAIN}")
    is_mixed = len(records) == 1 and any(isinstance(value, dict | list) for value in records[0].values())
    columns = []
    for place, column in enumerate(schema.columns):
        with located(f"its baseline for {quoted(column)}"):
            pairs = _pairs(records[0][column]) if is_mixed else [(record[column], 1.0) for record in records]
            columns.append(_distribution(pairs, place, schema))
    if model.resize is not None and schema.numeric:  # the record is that of one step
        if _is_prepared(schema):
            raise InputError(f"its baseline is for a model without preprocessing. {AGAIN}")
        return Baselines.at(name, APPROVED, model, mean_inputs(TableMedium(schema), columns))
    if is_mixed:
        return Baselines(name, APPROVED, model, mean_inputs(model.medium, columns))
    rows = Rows(np.arange(len(records)), np.column_stack([column.values for column in columns]))
    return Baselines(name, APPROVED, model, RowStore([rows]))


def carried(baselines: Baselines, old: Model, new: Model) -> Baselines | None:
    """Returns the old model's one point as the new model reads it, or None if no raw values stand for it there."""
    schema, inputs = old.schema, np.asarray(baselines.raw)
    if not len(inputs):  # Each row makes its own.
        return type(baselines)(baselines.name, baselines.words, new, inputs)
    if wiring := schema.wiring:
        if not wiring.direct.all() or len(set(wiring.sources.tolist())) < schema.width:
            return None
        inputs = inputs[np.unique(wiring.sources, return_index=True)[1]]
    if any(each.indexed for each in schema.categories.values()) or (new.is_black_box and schema.categories):
        return None
    try:
        found = restored(baselines.name, new, [dict(zip(schema.columns, _by_column(inputs, schema), strict=True))])
    except InputError:
        return None
    found.words = baselines.words
    return found


def _distribution(pairs: list[tuple[Any, float]], column: int, schema: Schema) -> Distribution:
    """Returns the raw values. The weight of the rare levels goes evenly to all that are not named."""
    named = [(_raw(value, column, schema), weight) for value, weight in pairs if value != RARE]
    values, weights = np.array(named or [(0, 0)], float).T
    if rare := sum(weight for value, weight in pairs if value == RARE):
        category = schema.categories.get(column)
        every = np.arange(len(category.levels)) if category else np.array(schema.indices.get(column, ()))
        others = np.setdiff1d(every, values[weights > 0])
        others = others if len(others) else values
        return Distribution(np.append(values, others), np.append(weights, np.full(len(others), rare / len(others))))
    return Distribution(values, weights)


def _is_prepared(schema: Schema) -> bool:
    """Returns whether a mean of the network's inputs would mean nothing to another model."""
    return schema.wiring is not None or any(category.indexed for category in schema.categories.values())


def _by_column(inputs: Array, schema: Schema) -> Iterator[float | dict[str, float]]:
    numbers = iter(inputs.tolist())
    for place in range(len(schema.columns)):
        if (category := schema.categories.get(place)) is None:
            yield next(numbers)
            continue
        weights = {category.levels[code]: next(numbers) for code in category.encoded}
        if category.dropped is not None:
            weights[category.levels[category.dropped]] = round(1 - sum(weights.values()), 12) + 0.0
        yield weights


def _pairs(stored: Any) -> list[tuple[Any, float]]:
    """Returns the values that have any weight, each with that weight."""
    pairs = list(stored.items()) if isinstance(stored, dict) else stored if isinstance(stored, list) else [(stored, 1)]
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"expected pairs of a value and its weight. {AGAIN}")
    for value, weight in pairs:
        if not isinstance(weight, int | float):
            raise InputError(f"the weight of {quoted(str(value))} is not a number. {AGAIN}")
    return [(value, weight) for value, weight in pairs if weight]


def _raw(value: Any, column: int, schema: Schema) -> float:
    category = schema.categories.get(column)
    if value is None:
        return schema.check(column, np.nan, "null")
    if not isinstance(value, str if category else int | float):
        raise InputError(f"the model reads {'a level' if category else 'a number'} there. {AGAIN}")
    return category.code(str(value), column in schema.fills) if category else schema.check(column, float(value))
