"""`predictions`, and the warnings of every rule on what the model outputs."""

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.errors import InputError, counted
from nexplain_cli.methods.prediction import predictions


def input_cautions(model: Model, rows: RowStore) -> tuple[Diagnostic, ...]:
    """Returns the warnings that `predict` would give."""
    return merge_warnings([warning for block in predictions(model, rows) for warning in block.warnings])


def same_predictions(model: Model, rows: RowStore, expected: RowStore, whole_count: int, tolerance: float) -> Judge:
    """`expected` has a line for each of `rows`, or for each row of the table that they were chosen from."""
    if len(expected) not in (len(rows), whole_count):
        raise InputError(
            f"it has {counted(len(expected), 'row')}, but the input has {whole_count:,}. Give one for each."
        )

    def run() -> Verdict:
        sizes = np.max([abs(block.values).max(axis=0) for block in expected], axis=0)
        # A column of zeros has no size to judge by, so it is allowed only rounding.
        rounding = np.where(sizes > 0, 0, np.finfo(model.dtype).eps * sizes.max())
        offenders, worst, done = Offenders(), np.zeros(len(sizes)), 0
        for block in predictions(model, rows):
            places = block.rows.numbers if len(expected) == whole_count else done + np.arange(len(block.rows))
            gaps = abs(block.outputs - expected.take(places).values)
            offenders.add(block.rows.numbers[(gaps > tolerance * sizes + rounding).any(axis=1)])
            worst, done = np.maximum(worst, gaps.max(axis=0)), done + len(places)
        with np.errstate(all="ignore"):
            ratios = np.where(worst > rounding, worst / sizes, 0)
        column = int(ratios.argmax())
        where = f" in {model.outputs[column]}" if len(sizes) > 1 and ratios[column] else ""
        return Verdict(
            not offenders.count,
            float(ratios[column]) if np.isfinite(ratios[column]) else None,
            tolerance,
            "error",
            f"{offenders.count:,} of {counted(len(rows), 'row')} differ; "
            f"the largest difference{where} is {worst[column]:.2g}",
            offenders,
            details={"max_difference": float(worst.max())},
        )

    return run
