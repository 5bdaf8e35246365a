"""`outcome_gap`: how often each group of rows is given a class."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name, in_order
from nexplain_cli.core.results.findings import Verdict
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, quoted
from nexplain_cli.methods.loss import class_indices, label_targets
from nexplain_cli.methods.prediction import predictions

# Which rows each measure counts.
MEASURES = {"selection": "rows", "true_positive": "rows labelled {}", "false_positive": "rows not labelled {}"}
Z = 1.959963984540054  # for 95%


class Comparison(NamedTuple):
    by: str
    unit: int  # the class's place
    measure: str
    limit: float
    is_ratio: bool
    groups: Sequence[str] | None  # None for all


class Rate(NamedTuple):
    group: str
    rows: int
    selected: int

    @property
    def rate(self) -> Fraction:
        """Exact, so that a gap that equals its limit does not fail by rounding."""
        return Fraction(self.selected, self.rows)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, which stays sound near 0 and 1."""
        middle = self.selected + Z**2 / 2
        reach = Z * math.sqrt(self.selected * (self.rows - self.selected) / self.rows + Z**2 / 4)
        return max(0.0, (middle - reach) / (self.rows + Z**2)), min(1.0, (middle + reach) / (self.rows + Z**2))

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.group[:30]} {float(self.rate):.1%} of {self.rows:,} ({100 * low:.1f} to {high:.1%})"


def outcome_gap(model: Model, blocks: Callable[[], Iterable[Rows]], comparison: Comparison) -> Judge:
    name = model.head.classes[comparison.unit]
    counted = MEASURES[comparison.measure].format(name)
    sizes: Counter[str] = Counter()
    for rows in blocks():
        assert rows.groups is not None
        sizes.update(dict.fromkeys(rows.groups[:, 0].tolist(), 0))  # a group with no row that counts is still a group
        sizes.update(rows.groups[_counts(model, rows, comparison), 0].tolist())
    groups = _compared(sizes, comparison, counted)

    def run() -> Verdict:
        selected: Counter[str] = Counter()
        decisions: set[bool] = set()
        for block in predictions(model, blocks()):
            assert block.rows.groups is not None
            given = _given(model, block, comparison.unit)
            selected.update(block.rows.groups[given & _counts(model, block.rows, comparison), 0].tolist())
            decisions.update(given.tolist())
        if len(decisions) < 2:
            raise InputError(
                f"the model gives {quoted(name)} to {'every' if True in decisions else 'no'} row, so there is nothing "
                "to compare. Check the model, its scaler and the rows."
            )
        rates = [Rate(group, sizes[group], selected[group]) for group in groups]
        return _verdict(sorted(rates, key=lambda each: -each.rate), comparison, name, in_order(sizes.keys() - groups))

    return run


def _counts(model: Model, rows: Rows, comparison: Comparison) -> Array:
    """Which rows the measure is taken over."""
    if comparison.measure == "selection":
        return np.ones(len(rows), bool)
    assert rows.labels is not None
    if model.task == "classifier" and rows.labels.shape[1] == 1:
        is_true = class_indices(model, rows) == comparison.unit
    else:
        is_true = label_targets(model, rows)[:, comparison.unit] > 0.5
    return is_true if comparison.measure == "true_positive" else ~is_true


def _given(model: Model, block: Predictions, unit: int) -> Array:
    if block.classes is not None:
        return block.classes == model.head.classes[unit]
    return block.outputs[:, unit] > (0.5 if model.head.link else 0)


def _compared(sizes: Counter[str], comparison: Comparison, counted: str) -> list[str]:
    groups = in_order(sizes)
    if comparison.groups is not None:
        groups = in_order({groups[find_name("group", name, groups)] for name in comparison.groups})
    if len(groups) < 2:
        raise InputError(f"there is only one group of {quoted(comparison.by)} to compare: {listed(groups)}. Give two.")
    if small := [f"{quoted(group)} has {sizes[group]}" for group in groups if sizes[group] < FEWEST_ROWS]:
        raise InputError(
            f"a group of fewer than {FEWEST_ROWS} {counted} is no evidence, and {listed(small, 5)}. "
            "Give more rows, or list the 'groups' to compare."
        )
    return groups


def _verdict(rates: list[Rate], comparison: Comparison, name: str, left_out: list[str]) -> Verdict:
    """`rates` has the highest first."""
    most, least = rates[0].rate, rates[-1].rate
    measured = float((least / most if most else 1) if comparison.is_ratio else most - least)
    shown = rates if len(rates) <= 12 else [*rates[:6], *rates[-6:]]
    message = f"{comparison.measure.replace('_', '-')} rate of {name[:30]}: " + "; ".join(map(str, shown))
    message += f"; {len(rates) - len(shown)} more between them" if len(shown) < len(rates) else ""
    message += f"; left out: {listed(left_out, 5)}" if left_out else ""
    records = [{**each._asdict(), "rate": float(each.rate), "interval": list(each.interval)} for each in rates]
    return Verdict(
        measured >= comparison.limit if comparison.is_ratio else measured <= comparison.limit,
        measured,
        comparison.limit,
        "share",
        message,
        details={
            "by": comparison.by,
            "class": name,
            "measure": comparison.measure,
            "groups": records,
            "left_out": left_out,
        },
    )
