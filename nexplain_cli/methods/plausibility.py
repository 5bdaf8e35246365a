"""Signs that the rows and the model's scaler do not belong together. Scores would still add up, and mean nothing."""

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError, quoted

FAR = 100


def input_warnings(model: Model, rows: Rows, trace: Trace) -> tuple[Diagnostic, ...]:
    """Returns the warnings of the rows' own reading, of unseen levels, and of values far from the scaler."""
    warnings = model.medium.warnings(rows) + unseen_warnings(model.schema, rows)
    if model.medium.scaler is None or not model.schema.numeric:
        return warnings
    far = (abs(trace.inputs) > FAR) & (model.medium.scaler.scale != 1)
    name = model.schema.reported[model.schema.owners[far.any(axis=0).argmax()]]
    message = f"{quoted(name)} is over {FAR} scales from the scaler's mean. Check the columns' order and units."
    return warnings + Diagnostic.about("far-from-scaler", message, rows.numbers[far.any(axis=1)])


def unseen_warnings(schema: Schema, rows: Rows) -> tuple[Diagnostic, ...]:
    if not (unseen := schema.unseen(rows.values)):
        return ()
    concerned = np.any(list(unseen.values()), axis=0)
    first = concerned.argmax()
    column = next(column for column, has in unseen.items() if has[first])
    category = schema.categories[column]
    if category.unseen is not None and 0 <= category.unseen < len(category.levels):
        reading = f"as {quoted(category.levels[category.unseen])}"
    else:
        reading = f"as index {category.unseen}" if category.indexed else "as all zeros"
    message = (
        f"Some levels are new to the model, such as {quoted(str(category.text(rows.values[first, column])))} in "
        f"{quoted(schema.columns[column])}, which its encoder reads {reading}. Check their spelling."
    )
    return Diagnostic.about("unseen-level", message, rows.numbers[concerned])


def refuse_raw_reconstruction(model: Model, rows: Rows) -> None:
    """A reconstruction is compared with the scaled input, which is wrong for a model that rebuilds raw values."""
    if model.medium.scaler is None or model.head.scaler is not None:
        return
    trace = model.run(model.network, rows)
    scaled, raw = (
        np.abs(trace.output - inputs).mean() for inputs in (trace.inputs, model.medium.unscaled(rows).points)
    )
    if 2 * raw < scaled and scaled > 3 * max(1, abs(trace.inputs).mean()):
        raise InputError(
            "the model rebuilds raw values, but its error is taken against scaled ones. "
            "Convert it, and move its scaler into a first layer of 'type: rescale'."
        )
