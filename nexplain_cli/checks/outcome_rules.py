"""Rules on the model's outputs: `outcome_gap` between groups, `predictions` against a file, and `flips`."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.core.diagnostics import ROWS_LISTED, Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name, in_order
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.results.groups import FEWEST_ROWS
from nexplain_cli.core.results.predictions import Predictions
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, by_group
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, option, quoted
from nexplain_cli.methods.comparison.flips import Flipping
from nexplain_cli.methods.comparison.matching import moved_threshold
from nexplain_cli.methods.loss import class_indices, label_targets
from nexplain_cli.methods.prediction import predictions

# Which rows each measure counts.
MEASURES = {"selection": "rows", "true_positive": "rows labelled {}", "false_positive": "rows not labelled {}"}
Z = 1.959963984540054  # for 95%


class GapRule(NamedTuple):
    by: str
    unit: int | None  # the class's place; None judges every class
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


def outcome_gap(model: Model, blocks: Callable[[], Iterable[Rows]], rule: GapRule) -> Judge:
    classes = model.head.classes

    def run() -> Verdict:
        sums: dict[str, Array] = {}  # by group: for each class, the rows that count, and those of them that get it
        given, count = np.zeros(len(classes), int), 0
        for block in predictions(model, blocks()):
            assert block.rows.groups is not None
            chosen, counts = decisions(model, block), _counts(model, block.rows, rule.measure)
            given, count = given + chosen.sum(axis=0), count + len(chosen)
            for group, places in by_group(block.rows.groups[:, 0]):
                sums[group] = sums.get(group, 0) + np.stack([counts[places], (counts & chosen)[places]]).sum(axis=1)
        verdicts = []
        for unit in _judged(model, given, count, rule.unit):
            sizes = {group: int(own[0, unit]) for group, own in sums.items()}
            groups = _compared(sizes, rule, MEASURES[rule.measure].format(classes[unit]))
            rates = [Rate(group, sizes[group], int(sums[group][1, unit])) for group in groups]
            rates.sort(key=lambda each: -each.rate)
            verdicts.append(_verdict(model, rates, rule, unit, in_order(sizes.keys() - groups)))
        worst = (min if rule.is_ratio else max)(reversed(verdicts), key=lambda each: each.measured or 0)
        rare = [classes[n] for n in np.flatnonzero((given > 0) & (given < FEWEST_ROWS))]
        if rule.unit is None and rare:
            return replace(worst, message=f"{worst.message}; given too rarely to judge: {listed(rare, 5)}")
        return worst

    return run


def decisions(model: Model, block: Predictions) -> Array:
    """Returns for each row and class whether the row is given that class."""
    if block.classes is not None:
        return block.classes[:, None] == np.array(model.head.classes, object)
    return model.head.winners(model.head.logits(block.outputs) if model.head.link else block.outputs)


def require_classes(model: Model) -> None:
    if not model.head.has_logits:
        raise InputError(
            f"it needs classes, and this model's task is {model.task}. For logits, give {option('task', 'classifier')}."
        )


def at_threshold(model: Model) -> str:
    return "" if model.head.threshold is None else f" at the threshold {model.head.threshold:g}"


def _judged(model: Model, given: Array, count: int, unit: int | None) -> list[int]:
    """Returns the places of the classes to judge. `given` says how many of the `count` rows get each."""
    if unit is None:
        if units := np.flatnonzero((given >= FEWEST_ROWS) & (given < count)).tolist():
            return units
        cause = f"no class to {FEWEST_ROWS} rows or more without giving it to every row"
    elif 0 < given[unit] < count:
        return [unit]
    else:
        cause = f"{quoted(model.head.classes[unit])} to {'every' if given[unit] else 'no'} row"
    raise InputError(
        f"the model gives {cause}{at_threshold(model)}, so there is nothing to compare. "
        "Check the model, its scaler and the rows."
    )


def _counts(model: Model, rows: Rows, measure: str) -> Array:
    """Returns for each row and class whether the measure is taken over that row."""
    width = len(model.head.classes)
    if measure == "selection":
        return np.ones((len(rows), width), bool)
    assert rows.labels is not None
    if model.task == "classifier" and rows.labels.shape[1] == 1:
        is_true = class_indices(model, rows)[:, None] == np.arange(width)
    else:
        is_true = label_targets(model, rows) > 0.5
    return is_true if measure == "true_positive" else ~is_true


def _compared(sizes: dict[str, int], rule: GapRule, counted: str) -> list[str]:
    groups = in_order(sizes)
    if rule.groups is not None:
        groups = in_order({groups[find_name("group", name, groups)] for name in rule.groups})
    if len(groups) < 2:
        raise InputError(f"there is only one group of {quoted(rule.by)} to compare: {listed(groups)}. Give two.")
    if small := [f"{quoted(group)} has {sizes[group]}" for group in groups if sizes[group] < FEWEST_ROWS]:
        raise InputError(
            f"a group of fewer than {FEWEST_ROWS} {counted} is no evidence, and {listed(small, 5)}. "
            "Give more rows, or list the 'groups' to compare."
        )
    return groups


def _verdict(model: Model, rates: list[Rate], rule: GapRule, unit: int, left_out: list[str]) -> Verdict:
    """`rates` has the highest first."""
    name, most, least = model.head.classes[unit], rates[0].rate, rates[-1].rate
    measured = float((least / most if most else 1) if rule.is_ratio else most - least)
    shown = rates if len(rates) <= 12 else [*rates[:6], *rates[-6:]]
    message = f"{rule.measure.replace('_', '-')} rate of {name[:30]}{at_threshold(model)}: "
    message += "; ".join(map(str, shown))
    message += f"; {len(rates) - len(shown)} more between them" if len(shown) < len(rates) else ""
    message += f"; left out: {listed(left_out, 5)}" if left_out else ""
    records = [{**each._asdict(), "rate": float(each.rate), "interval": list(each.interval)} for each in rates]
    details = {"by": rule.by, "class": name, "measure": rule.measure, "groups": records, "left_out": left_out}
    passed = measured >= rule.limit if rule.is_ratio else measured <= rule.limit
    return Verdict(passed, measured, rule.limit, "share", message, details=details)


def input_warnings(model: Model, rows: RowStore) -> tuple[Diagnostic, ...]:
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
            gaps = abs(block.outputs[:, -len(sizes) :] - expected.take(places).values)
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


def limited_flips(old: Model, new: Model, rows: RowStore, limit: float) -> Judge:
    require_classes(new)

    def run() -> Verdict:
        flips = (found := Flipping(old, new, rows)).flips
        if flips.share <= limit and len(rows) < FEWEST_ROWS:
            raise InputError(f"fewer than {FEWEST_ROWS} rows are no evidence, and there are {len(rows)}. Give more.")
        if not flips.count and set(found.rates[0].values()) <= {0, 1}:
            given = " + ".join(name for name, rate in found.rates[0].items() if rate) or "none"
            raise InputError(
                f"both models give {quoted(given)} to every row, so there is nothing to compare. Check the thresholds "
                "and the rows."
            )
        message = f"{flips.count:,} of {counted(len(rows), 'decision')} flipped" + f": {flips.ways}" * bool(flips.count)
        if moved := moved_threshold(old.head, new.head):
            message += f"; the threshold went from {moved[0]} to {moved[1]}"
        offenders, details = Offenders(flips.rows[:ROWS_LISTED], flips.count), {"directions": flips.directions}
        return Verdict(flips.share <= limit, flips.share, limit, "share", message, offenders, details=details)

    return run
