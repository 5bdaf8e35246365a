"""A baseline as a summary records it: by name and in raw units, so that a retrained model can start from it too."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.distributions import Distribution, mean_inputs

# By column: a number, a level or a gap. Where the baseline is no real row, a one-hot column has each level's weight,
# and a column that the model looks up or transforms has pairs of a value and its weight.
Record = dict[str, Any]
AGAIN = "Write the file again."


def recorded(baselines: Baselines, layout: Features) -> list[Record] | None:
    """None for a file that is too large to copy."""
    if not isinstance(baselines.raw, RowStore):
        if _is_prepared(layout):
            return _mixture(baselines, baselines.raw, layout)
        return [dict(zip(layout.columns, _by_column(baselines.raw, layout), strict=True))]
    if len(baselines) * len(layout.columns) > limits.STORED_BASELINE_VALUES:
        return None
    lines = (line for rows in baselines.raw for line in layout.as_written(rows.values))
    return [dict(zip(layout.columns, line, strict=True)) for line in lines]


def restored(name: str, model: Model, records: list[Record]) -> Baselines:
    layout, words = model.layout, "the baseline of the approved summary"
    for record in records:
        if others := sorted(set(record) ^ set(layout.columns)):
            raise InputError(f"its baseline and the model differ in their features: {listed(others, 8)}. {AGAIN}")
    is_mixed = len(records) == 1 and any(isinstance(value, dict | list) for value in records[0].values())
    columns = []
    for place, column in enumerate(layout.columns):
        with located(f"its baseline for {quoted(column)}"):
            pairs = _pairs(records[0][column]) if is_mixed else [(record[column], 1) for record in records]
            values = [_raw(value, place, layout) for value, _ in pairs] or [0]
            columns.append(Distribution(np.array(values, float), np.array([weight for _, weight in pairs] or [0.0])))
    if is_mixed:
        return Baselines(name, words, model, mean_inputs(model, columns))
    rows = Rows(np.arange(len(records)), np.column_stack([column.values for column in columns]))
    return Baselines(name, words, model, RowStore([rows]))


def _is_prepared(layout: Features) -> bool:
    """Whether a mean of the network's inputs would mean nothing to another model."""
    return layout.wiring is not None or any(category.indexed for category in layout.categories.values())


def _mixture(baselines: Baselines, inputs: Array, layout: Features) -> list[Record] | None:
    changed = {*layout.categories, *(layout.input_columns[~layout.wiring.direct].tolist() if layout.wiring else ())}
    means = {
        n: mean for n, mean in zip(layout.input_columns.tolist(), inputs.tolist(), strict=True) if n not in changed
    }
    found = baselines.distributions([n for n in range(len(layout.columns)) if n not in means])
    if found is None or 2 * sum(len(each.values) for each in found.values()) > limits.STORED_BASELINE_VALUES:
        return None
    pairs = {
        n: [[layout.written(n, value), weight] for value, weight in zip(*map(np.ndarray.tolist, each), strict=True)]
        for n, each in found.items()
    }
    return [{name: means[n] if n in means else pairs[n] for n, name in enumerate(layout.columns)}]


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


def _pairs(stored: Any) -> list[tuple[Any, float]]:
    """The values that have any weight."""
    pairs = list(stored.items()) if isinstance(stored, dict) else stored if isinstance(stored, list) else [(stored, 1)]
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"expected pairs of a value and its weight. {AGAIN}")
    for value, weight in pairs:
        if not isinstance(weight, int | float):
            raise InputError(f"the weight of {quoted(str(value))} is not a number. {AGAIN}")
    return [(value, weight) for value, weight in pairs if weight]


def _raw(value: Any, column: int, layout: Features) -> float:
    category = layout.categories.get(column)
    if value is None:
        return layout.check(column, np.nan, "null")
    if not isinstance(value, str if category else int | float):
        raise InputError(f"the model reads {'a level' if category else 'a number'} there. {AGAIN}")
    return category.code(str(value), column in layout.fills) if category else layout.check(column, float(value))
