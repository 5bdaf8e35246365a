"""Comparing a converted model with the live one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.discrete import Lookup
from nexplain_cli.engine.walks import forward
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.tables.frames import as_array

# By the bytes of the live model's numbers: the most that outputs may differ, as a share of the largest.
TOLERANCES = {8: 1e-6, 4: 3e-4, 2: 5e-2}
LEAST_SCALE = 0.01
MOST_ROWS, MOST_VALUES = 32, 1 << 19


def rows_compared(width: int) -> int:
    return int(np.clip(MOST_VALUES // max(1, width), 3, MOST_ROWS))


def require_agreement(model: Model, values: Array, outputs: Sequence[Any], precision: int) -> None:
    """Raises unless each head gives one of the live model's `outputs` for these raw rows."""
    rows = Rows(np.arange(len(values)), values)
    arrays = [array for array in map(as_array, outputs) if array.size and not array.size % len(rows)]
    arrays = [array.reshape(len(rows), -1).astype(float) for array in arrays]
    for head in model.predicted_heads:
        ours = _outputs(model, head, rows)
        both = [np.hstack([1 - ours, ours])] * (head.link == "sigmoid")  # a column for each of two classes
        ways = [(own, each) for own in (ours, *both) for each in arrays if each.shape == own.shape]
        if not ways:
            raise InputError(f"it has no output of the size of {quoted(head.name)}, which its conversion gives.")
        own, theirs = min(ways, key=lambda way: _errors(*way).max())
        require_close(own, theirs, precision)


def require_close(ours: Array, theirs: Array, precision: int) -> None:
    if (errors := _errors(ours, theirs)).max() > TOLERANCES[precision]:
        place = np.unravel_index(errors.argmax(), errors.shape)
        raise InputError(
            f"its conversion differs from it on {(errors > TOLERANCES[precision]).any(axis=1).sum():,} of "
            f"{len(ours):,} rows compared, giving {ours[place]:.7g} for {theirs[place]:.7g}."
        )


def _errors(ours: Array, theirs: Array) -> Array:
    finite = np.isfinite(theirs)
    return np.where(finite, abs(ours - theirs), np.inf) / abs(theirs[finite]).max(initial=LEAST_SCALE)


def _outputs(model: Model, head: Head, rows: Rows) -> Array:
    outputs, order = [], []
    for places, sized in model.by_size(rows):
        own = next(each for each in sized.heads if each.name == head.name)
        outputs.append(sized.run(own.output_network, rows.take(places), keep=()).output)
        order.append(rows.numbers[places])
    return np.concatenate(outputs, dtype=float)[np.concatenate(order).argsort()]


def made_up_rows(model: Model) -> Array:
    """Returns raw rows for a model that came without data.

    Levels come in turn, and numbers lie near the scaler's means, within what the preprocessing takes.
    """
    schema, inputs, random = model.schema, model.medium, np.random.default_rng(0)
    values = random.normal(size=(rows_compared(len(schema.columns)), len(schema.columns)))
    if inputs.scaler is not None:
        direct = schema.wiring.direct if schema.wiring else slice(None)
        columns, mean, scale = schema.input_columns[direct], inputs.scaler.mean[direct], inputs.scaler.scale[direct]
        values[:, columns] = values[:, columns] * scale + mean
    values[:, list(schema.aux_inputs)] = 1
    for column, span in schema.index_ranges.items():
        values[:, column] = random.integers(span.start, span.stop, len(values))
    for column, category in schema.categories.items():
        values[:, column] = np.resize(random.permutation(len(category.levels)), len(values))
    if inputs.preprocessing is None:
        return values
    keys = [key for layer in inputs.preprocessing.layers if isinstance(layer, Lookup) for key in layer.keys[-2:]]
    for other in (abs(values), random.uniform(0.1, 0.9, values.shape), *keys):
        with np.errstate(all="ignore"):
            points = forward(inputs.preprocessing, schema.encode(values)).output
        rows, units = np.nonzero(~np.isfinite(points))
        if not len(rows):
            break
        refused = rows, schema.input_columns[units]
        values[refused] = np.broadcast_to(other, values.shape)[refused]
    return values
