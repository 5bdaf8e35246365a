"""What a report explains unless it is told: its target, its baseline and its rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.api.context.context import Context
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, option, quoted
from nexplain_cli.methods.defaults import default_target
from nexplain_cli.methods.performance import Answers
from nexplain_cli.methods.targets import RECONSTRUCTION
from nexplain_cli.readers.tables.selection import parse_rows

UNLABELLED = ("encoder", "autoencoder")
MOST_CLASSES, FEW_ROWS = 3, 4
SPREAD = {"A low": 0.05, "A middling": 0.5, "A high": 0.95}


def has_columns_to_vary(model: Model) -> bool:
    """Whether curves and counterfactuals would say something."""
    return model.schema.kind == "table" and not model.schema.image and model.task not in UNLABELLED


def target_options(context: Context) -> dict[str, Any]:
    """A report has room for one target. An autoencoder's is its error, which says more to a board than its code."""
    model, outputs = context.model, context.model.outputs
    if context.options["target"] is not None or context.options["versus"] is not None:
        return {}
    if model.task == "autoencoder":
        return {"target": RECONSTRUCTION}
    if default_target(model, "")[0] != "all":
        return {}
    if len(outputs) > 1:
        context.notify(
            f"Of the outputs {listed(outputs, 5)}, explaining {quoted(outputs[0])} (set {option('target')})."
        )
    return {"target": outputs[0]}


def at_most(rows: RowStore, count: int, seed: int) -> RowStore:
    """A random sample, in the table's order."""
    if len(rows) <= count:
        return rows
    return RowStore([rows.take(np.sort(np.random.default_rng(seed).choice(len(rows), count, replace=False)))])


def named_rows(text: str, numbers: Array) -> dict[int, str]:
    """The places of the rows that `explain` names."""
    try:
        spans = parse_rows(text)
    except InputError as error:
        raise InputError(str(error).replace(option("rows"), option("explain"), 1)) from None
    if (count := sum(map(len, spans))) > limits.REPORTED_ROWS:
        raise InputError(
            f"{option('explain')} names {counted(count, 'row')}, and the limit is {limits.REPORTED_ROWS}. "
            f"For more, use feature-importance with {option('reasons')}."
        )
    wanted = [number for span in spans for number in span]
    if absent := [number for number in wanted if number not in numbers]:
        raise InputError(
            f"{option('explain')} asks for row {absent[0]}, which is not among the report's "
            f"{counted(len(numbers), 'row')}. Rows count from 0."
        )
    return dict.fromkeys(np.searchsorted(numbers, wanted).tolist(), "")


def telling_rows(model: Model, answers: Answers | None, output: int, count: int) -> dict[int, str]:
    """The places of a few rows, and why each is worth a look."""
    if count <= FEW_ROWS or answers is None:
        return dict.fromkeys(range(count if count <= FEW_ROWS else len(SPREAD)), "")
    chosen = _of_classes(model, answers) if model.task == "classifier" else _of_output(model, answers, output)
    return {int(place): why for place, why in chosen}


def _of_classes(model: Model, answers: Answers) -> Iterator[tuple[Any, str]]:
    given, is_pair = answers.given[:, 0], len(model.head.classes) == 2
    sureness = abs(answers.strength - 0.5) if is_pair else answers.strength
    counts = np.bincount(given)
    for n in sorted(np.argsort(-counts, kind="stable")[:MOST_CLASSES]):
        if len(places := np.flatnonzero(given == n)):
            yield places[_at_quantile(sureness[places], 0.5)], "A typical row of its predicted class"
    yield sureness.argmin(), "The closest call"
    if (wrong := answers.labelled & (given != answers.wanted[:, 0])).any():
        yield np.where(wrong, sureness, -1).argmax(), "The most confident mistake"


def _of_output(model: Model, answers: Answers, output: int) -> Iterator[tuple[Any, str]]:
    given = answers.given[:, output]
    for words, share in SPREAD.items():
        yield _at_quantile(given, share), f"{words} prediction"
    if answers.labelled.any():
        yield np.nanargmax(abs(given - answers.wanted[:, output])), "The largest error"


def _at_quantile(values: Array, share: float) -> int:
    return int(np.argsort(values, kind="stable")[round(share * (len(values) - 1))])
