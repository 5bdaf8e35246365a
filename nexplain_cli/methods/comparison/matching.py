"""Two models in the same terms: their features, their classes, and the rows of one as the other reads them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import is_number
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, located, option, quoted
from nexplain_cli.methods.prediction import predictions

FEWEST_ROWS, REVERSED = 10, -0.5  # REVERSED is a correlation.


def require_columns(model: Model) -> None:
    if not model.schema.numeric:
        raise InputError(
            f"a comparison needs a table or a series, and this model reads {model.schema.kind} data. Use the rules "
            "drift and predictions of check."
        )
    if model.head.class_axis is not None:
        raise InputError(
            f"a comparison needs one output for a row, and this {model.task} model has one for each position."
        )


def with_features_of(model: Model, other: Model, in_table: Sequence[str]) -> Model:
    """Returns the model with the other's names for its columns. If it has none, it takes those `in_table`."""
    schema, names = model.schema, list(model.features)
    if not schema.named and len(names) == len(in_table):
        names = list(in_table)
    for place, name in enumerate(names):
        with suppress(InputError):
            names[place] = other.features[other.schema.find(name)]
    if tuple(names) != model.features and len(set(names)) == len(names):
        return model.with_medium(schema=schema.renamed(tuple(names)))
    return model


def require_same_features(old: Sequence[str], new: Sequence[str], what: str = "features") -> None:
    own = {"old": [name for name in old if name not in new], "new": [name for name in new if name not in old]}
    if found := [f"only the {side} one has {listed(names, 8)}" for side, names in own.items() if names]:
        raise InputError(f"the two models differ in their {what}: {', and '.join(found)}. Compare models that agree.")


def with_same_outputs(old: Model, new: Model, rows: RowStore, notify: Callable[[str], None]) -> tuple[Model, Model]:
    """Returns both with the same classes or outputs, in any order. A model that only numbers them takes the other's.

    `rows` are the new model's.
    """
    if old.task != new.task and (old.head.has_logits or new.head.has_logits):
        raise InputError(
            f"the old model's task is {old.task}, and the new one's is {new.task}. Compare models of one task, or give "
            f"{option('task')}."
        )
    what, olds, news = "classes" if old.head.has_logits else "outputs", old.head.classes, new.head.classes
    if set(olds) != set(news) and len(olds) == len(news):
        # A single logit may name only its second class.
        vague, named = sorted((old, new), key=lambda each: (_names_outputs(each), len(each.head.output_names or ())))
        if not _names_outputs(vague) or vague.head.outputs == named.head.classes[1:]:
            side = "old" if vague is old else "new"
            if old.head.two_classes and not _names_outputs(vague) and _rank_in_reverse(old, new, next(iter(rows))):
                raise InputError(
                    f"the {side} model does not name its classes, and if they are {listed(named.head.classes, 8)}, in "
                    "that order, the two models rank the rows in reverse. Name them under 'outputs', in a model file "
                    "or in load_model."
                )
            if len(olds) > 1:
                notify(f"Taking the {side} model's {what} to be {listed(named.head.classes, 8)}, in that order.")
            renamed = vague.with_head(output_names=named.head.classes)
            return (renamed, new) if vague is old else (old, renamed)
    require_same_features(olds, news, what)
    return old, new


def _rank_in_reverse(old: Model, new: Model, rows: Rows) -> bool:
    """scikit-learn sorts "bad" before "good", where a model of 0 and 1 usually has it second."""
    both = (old, Translation(new.schema, old.schema, "the old model")(rows)), (new, rows)
    chances = [next(predictions(model, [own])).outputs[:, -1] for model, own in both]
    count = min(map(len, chances))
    with np.errstate(all="ignore"):
        return count >= FEWEST_ROWS and bool(np.corrcoef([each[:count] for each in chances])[0, 1] < REVERSED)


def thresholds(old: Head, new: Head) -> tuple[float | None, float | None]:
    """Returns each model's own threshold, as a probability of the new one's second class."""
    if old.threshold is not None and old.two_classes != new.two_classes:
        return round(1 - old.threshold, 12), new.threshold
    return old.threshold, new.threshold


def moved_threshold(old: Head, new: Head) -> tuple[str, str] | None:
    """Returns the two thresholds as they are shown, if they differ."""
    before, after = (f"{each or 0.5:g}" for each in thresholds(old, new))
    return None if before == after else (before, after)


def _names_outputs(model: Model) -> bool:
    names = model.head.output_names
    return names is not None and names != tuple(map(str, range(len(names))))


class Translation:
    """Gives the rows that one model has read as another reads them, with its order of columns and its own levels."""

    def __init__(self, source: Schema, target: Schema, reader: str) -> None:
        """`reader` names the target's model in messages."""
        self._source, self._target, self._reader = source, target, reader
        places = {name: place for place, name in enumerate(source.columns)}
        self._places = [places[name] for name in target.columns]
        self._recoded = [
            column
            for column, place in enumerate(self._places)
            if target.categories.get(column) is not source.categories.get(place)
        ]
        self._keeps_values = not self._recoded and source.columns == target.columns

    def __call__(self, rows: Rows) -> Rows:
        values = rows.values if self._keeps_values else rows.values[:, self._places]
        is_ragged = values.dtype == object  # Each cell then holds all the steps of a variable.
        for column in self._recoded:
            recode, cells = partial(self._recode, column), values[:, column]
            with located(f"{self._reader}, column {quoted(self._target.columns[column])}"):
                values[:, column] = np.frompyfunc(recode, 1, 1)(cells) if is_ragged else recode(cells)
        if not is_ragged and (refused := self._target.refused(values)).any():
            row, column = np.argwhere(refused)[0].tolist()
            with located(f"{self._reader}, row {rows.numbers[row]}, column {quoted(self._target.columns[column])}"):
                self._target.check(column, float(values[row, column]))
        return replace(rows, values=values)

    def of_all(self, rows: RowStore) -> RowStore:
        return rows if self._source is self._target else RowStore(map(self, rows))

    def _recode(self, column: int, cells: Array) -> Array:
        distinct, which = np.unique(cells, return_inverse=True)
        texts = (text_of(self._source, self._places[column], cell) for cell in distinct.tolist())
        return np.array([np.nan if text is None else self._code(column, text) for text in texts], float)[which]

    def _code(self, column: int, text: str) -> float:
        if category := self._target.categories.get(column):
            return category.code(text, column in self._target.fills)
        if not is_number(text):
            raise InputError(f"it reads numbers, and the other model reads the level {quoted(text)}.")
        return float(text)


def text_of(schema: Schema, column: int, cell: float) -> str | None:
    """Returns a cell as a level would spell it, or None for a gap."""
    written = schema.written(column, cell)
    return np.format_float_positional(written, trim="-") if isinstance(written, float) else written
