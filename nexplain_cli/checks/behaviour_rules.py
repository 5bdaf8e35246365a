"""Rules on what the model outputs. Each checks what it can at once, and returns the work for later."""

from collections.abc import Iterator

import numpy as np

from nexplain_cli.checks.explanation_rules import Rule
from nexplain_cli.checks.trials import MOST_VALUES, Trial
from nexplain_cli.core.findings import Offenders, Verdict
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name_or_index
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.formulas import sigmoid
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, counted, quoted
from nexplain_cli.methods.explainer import BLOCK_VALUES
from nexplain_cli.methods.prediction import predictions


def same_predictions(model: Model, rows: RowStore, expected: RowStore, whole_count: int, tolerance: float) -> Rule:
    """`expected` has a line for each of `rows`, or for each row of the table that they were chosen from."""
    if len(expected) not in (len(rows), whole_count):
        raise InputError(
            f"it has {counted(len(expected), 'row')}, but the input has {whole_count:,}. Give one for each."
        )

    def run() -> Verdict:
        largest = max(float(abs(block.values).max()) for block in expected)
        offenders, worst, done = Offenders(), 0.0, 0
        for block in predictions(model, rows):
            places = block.rows.numbers if len(expected) == whole_count else done + np.arange(len(block.rows))
            gaps = abs(block.outputs - expected.take(places).values).max(axis=1)
            offenders.add(block.rows.numbers[gaps > tolerance * largest])
            worst, done = max(worst, float(gaps.max())), done + len(places)
        return Verdict(
            not offenders.count,
            worst / largest if largest else None if worst else 0.0,
            tolerance,
            "error",
            f"{offenders.count:,} of {counted(len(rows), 'row')} differ; the largest difference is {worst:.2g}",
            offenders,
            details={"max_difference": worst},
        )

    return run


def swap(model: Model, rows: RowStore, trial: Trial, max_changed: float) -> Rule:
    if not model.has_logits:
        raise InputError(f"it needs classes, and this is a {model.task} model. Set 'task: classifier' if it has some.")

    def classes(some: Rows) -> Array:
        logits = model.run(model.logit_network, some).output
        return logits > 0 if model.task == "multilabel" or model.is_binary else logits.argmax(axis=1)[:, None]

    def run() -> Verdict:
        offenders = Offenders()
        for block in _blocks(model, rows):
            own, changed = classes(block), np.zeros(len(block), bool)
            for variant in trial.variants(block):
                changed |= (classes(variant) != own).any(axis=1)
            offenders.add(block.numbers[changed])
        return _share_of_rows(offenders, len(rows), max_changed, trial, f"change class with another {trial.feature}")

    return run


def monotonic(
    model: Model,
    rows: RowStore,
    trial: Trial,
    target: str | None,
    direction: str,
    tolerance: float,
    max_violated: float,
) -> Rule:
    if not trial.ordered:
        raise InputError(f"the group {quoted(trial.feature)} has no order. Name one of its columns.")
    if target is None and model.network.output_size > 1:
        raise InputError("'target' is missing. Name the output that must rise or fall.")
    unit = len(model.outputs) - 1 if target is None else find_name_or_index("target", target, model.outputs)
    sign = 1 if direction == "increasing" else -1

    def run() -> Verdict:
        offenders, worst = Offenders(), 0.0
        for block in _blocks(model, rows):
            curves = sign * np.array([_level(model, variant, unit) for variant in trial.variants(block)])
            peaks = np.maximum.accumulate(curves)
            rounding = 1000 * np.finfo(curves.dtype).eps * abs(curves).max(axis=0)
            drops = sigmoid(peaks) - sigmoid(curves) if model.has_logits else peaks - curves
            offenders.add(block.numbers[((peaks - curves > rounding) & (drops >= tolerance)).any(axis=0)])
            worst = max(worst, float(drops.max()))
        moves = f"have {model.outputs[unit]} {'fall' if sign > 0 else 'rise'} with {trial.feature}"
        by = f", by up to {worst:.2g}" if offenders.count else ""
        return _share_of_rows(offenders, len(rows), max_violated, trial, moves + by, max_reversal=worst)

    return run


def _level(model: Model, rows: Rows, unit: int) -> Array:
    """An output, or a class's log-odds: these move as its probability does, but never saturate."""
    outputs = model.run(model.logit_network if model.has_logits else model.output_network, rows).output
    if model.is_binary:
        return outputs[:, 0] if unit == len(model.outputs) - 1 else -outputs[:, 0]
    if model.task != "classifier" or model.head == "sigmoid":
        return outputs[:, unit]
    return outputs[:, unit] - np.logaddexp.reduce(np.delete(outputs, unit, axis=1), axis=1)


def _blocks(model: Model, rows: RowStore) -> Iterator[Rows]:
    return rows.blocks(max(1, BLOCK_VALUES // (model.network.row_cost + 4 * MOST_VALUES)))


def _share_of_rows(
    offenders: Offenders, count: int, limit: float, trial: Trial, text: str, **details: float
) -> Verdict:
    share = offenders.count / count
    return Verdict(
        share <= limit,
        share,
        limit,
        "share",
        f"{offenders.count:,} of {counted(count, 'row')} {text}",
        offenders,
        [trial.feature] if share > limit else [],
        {"feature": trial.feature, "values_tried": len(trial.values), **details},
    )
