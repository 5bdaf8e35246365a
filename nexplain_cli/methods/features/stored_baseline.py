"""A baseline as a summary records it: by name and in raw units, so that a retrained model can start from it too."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.inputs.categories import Category
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.methods.features.baselines import Baselines

# By column: a number, a level, or each level's weight where the baseline is no real row.
Record = dict[str, float | str | dict[str, float] | None]
AGAIN = "Write the file again."


def recorded(baselines: Baselines, layout: Features) -> list[Record] | None:
    """None for a file that is too large to copy."""
    if not isinstance(baselines.raw, RowStore):
        return None if layout.wiring else [dict(zip(layout.columns, _by_column(baselines.raw, layout), strict=True))]
    if len(baselines) * len(layout.columns) > limits.STORED_BASELINE_VALUES:
        return None
    lines = (line for rows in baselines.raw for line in layout.as_written(rows.values))
    return [dict(zip(layout.columns, line, strict=True)) for line in lines]


def restored(name: str, model: Model, records: list[Record]) -> Baselines:
    layout = model.layout
    for record in records:
        if others := sorted(set(record) ^ set(layout.columns)):
            raise InputError(f"its baseline and the model differ in their features: {listed(others, 8)}. {AGAIN}")
    is_mixed = len(records) == 1 and any(isinstance(value, dict) for value in records[0].values())
    columns = []
    for place, column in enumerate(layout.columns):
        category, values = layout.categories.get(place), [record[column] for record in records]
        with located(f"its baseline for {quoted(column)}"):
            columns.append(_column(values, category, is_mixed))
    if is_mixed:
        return Baselines(name, model, np.concatenate(columns))
    return Baselines(name, model, RowStore([Rows(np.arange(len(records)), np.column_stack(columns))]))


def without_level(baselines: Baselines, layout: Features) -> list[str]:
    """The categorical columns in which the baseline is none of the levels."""
    if layout.wiring:
        coded = sorted({*layout.categories, *layout.index_ranges} - layout.held)
        return [layout.columns[column] for column in coded] if baselines.name == "zero" else []
    if isinstance(baselines.raw, RowStore) or not layout.categories:
        return []
    values = zip(layout.columns, _by_column(baselines.raw, layout), strict=True)
    return [column for column, value in values if isinstance(value, dict) and not any(value.values())]


def _by_column(inputs: Array, layout: Features) -> Iterator[float | dict[str, float]]:
    numbers = iter(inputs.tolist())
    for place in range(len(layout.columns)):
        if (category := layout.categories.get(place)) is None:
            yield next(numbers)
            continue
        weights = {category.levels[code]: next(numbers) for code in category.encoded}
        if category.dropped is not None:
            weights[category.levels[category.dropped]] = round(1 - sum(weights.values()), 12) + 0.0
        yield weights


def _column(values: list[Any], category: Category | None, is_mixed: bool) -> Array:
    kind = (int, float) if category is None else dict if is_mixed else str
    if not all(isinstance(value, kind) for value in values):
        raise InputError(f"the model reads {'a number' if category is None else 'a level'} there. {AGAIN}")
    if category is None:
        return np.array(values, float)
    if not is_mixed:
        return np.array([category.code(value) for value in values], float)
    weights = np.zeros(len(category.levels))
    for level, weight in values[0].items():
        if not isinstance(weight, int | float):
            raise InputError(f"the weight of {quoted(level)} is not a number. {AGAIN}")
        if weight:
            weights[int(category.code(level))] += weight
    return weights[category.encoded]
