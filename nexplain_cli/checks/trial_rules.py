"""`swap` and `monotonic`: rules that try a feature's other values in every row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.checks.explanation_rules import Judge
from nexplain_cli.checks.outcome_rules import at_threshold, require_classes
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import find_name_or_index
from nexplain_cli.core.results.findings import Offenders, Verdict
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers.formulas import sigmoid
from nexplain_cli.errors import InputError, counted, listed, option, quoted
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.cost import Progress, RowCounter, at_typical_size, refuse_if_too_long
from nexplain_cli.methods.decisions.one_hot import OneHots

MOST_VALUES = 100
ROUNDING = 1000  # in units of the last place
Measure = Callable[[Rows], Array]


class Trial(NamedTuple):
    feature: str
    columns: list[int]
    values: Array  # a line per value; those of one column rise
    ordered: bool  # False for several columns, unless one of them was named
    rise: tuple[list[int], int] | None = None  # of a one-hot column: the lines that its 0 stands for, and its own
    order: str = ""  # of the levels, in words

    def in_order(self, results: Array) -> Array:
        """Returns the results for the values as they rise. Of those that are level, the highest counts."""
        return results if self.rise is None else np.stack([results[self.rise[0]].max(axis=0), results[self.rise[1]]])

    def variants(self, rows: Rows) -> Iterator[Rows]:
        for line in self.values:
            values = rows.values.copy()
            values[:, self.columns] = line
            yield replace(rows, values=values)


def trial_of(schema: Schema, feature: str, table: RowStore, one_hots: OneHots) -> Trial:
    name, columns = one_hots.find(feature)
    one_hot = one_hots.by_column.get(columns[0])
    if one_hot and set(columns) <= set(one_hot.columns):
        rise = (one_hot.against(columns[0]), one_hot.columns.index(columns[0])) if len(columns) == 1 else None
        names = [*(schema.columns[n] for n in one_hot.columns), "the dropped level"]
        order = f" ({listed((names[n] for n in rise[0]), 5)} < {name})" if rise else ""
        return Trial(name, one_hot.columns, np.eye(one_hot.size, len(one_hot.columns)), rise is not None, rise, order)
    mates = (one_hots.by_column[column].columns for column in columns if column in one_hots.by_column)
    columns = sorted(set(columns).union(*mates))
    seen = np.concatenate([rows.values[:, columns] for rows in table])
    # A gap has no place in a column's order. In a group it is part of a combination, and sorts as infinity.
    seen = np.where(np.isnan(seen), np.inf, seen) if len(columns) > 1 else seen[~np.isnan(seen[:, 0])]
    values = np.unique(seen, axis=0) if len(columns) > 1 else np.unique(seen)[:, None]
    levels = schema.categories[columns[0]].levels if len(columns) == 1 and columns[0] in schema.categories else ()
    if levels:
        values = np.arange(len(levels), dtype=float)[:, None]
    elif len(values) > MOST_VALUES:
        # Quantiles of the rows find the common values, and those of the distinct values the long tails.
        ordered = seen[np.lexsort(seen.T[::-1])]
        values = np.unique(np.vstack([_spread(ordered), _spread(values)]), axis=0)
    if len(values) < 2:
        raise InputError(f"{quoted(name)} has one value in the input, so there is no other to try. Give more rows.")
    order = f" ({' < '.join(levels if len(levels) <= 12 else (*levels[:11], '...'))})" if levels else ""
    return Trial(name, columns, np.where(np.isinf(values), np.nan, values), len(columns) == 1, order=order)


def _spread(ordered: Array) -> Array:
    return ordered[np.linspace(0, len(ordered) - 1, MOST_VALUES // 2).round().astype(int)]


class Sweep:
    """Each of a trial's values in each of `rows`, which were chosen from `table`."""

    def __init__(self, model: Model, rows: RowStore, table: RowStore, trial: Trial, progress: Progress) -> None:
        self.model, self.rows, self.trial = model, rows, trial
        self._table, total = table, len(rows) * len(trial.values)
        self._block_size = max(1, BLOCK_VALUES // (model.network.row_cost + 4 * len(trial.values)))
        self._advance = RowCounter(model, progress, f"trying values of {trial.feature}", total)
        self._low, self._high = np.array(np.inf), np.array(-np.inf)
        refuse_if_too_long(
            total * at_typical_size(model, next(self.blocks())).network.seconds_per_row,
            f"trying {counted(len(trial.values), 'value')} in {counted(len(rows), 'row')}",
            f"Use fewer {option('rows')}.",
        )

    def blocks(self) -> Iterator[Rows]:
        return self.rows.blocks(self._block_size)

    def measured(self, block: Rows, measure: Measure) -> Iterator[Array]:
        for variant in self.trial.variants(block):
            yield self._seen(measure(variant))
            self._advance(len(block))

    def require_change(self, measure: Measure, what: str) -> None:
        """Refuses a measure that never changes. A model may well ignore this feature, but not all of them."""
        blocks = self._table.blocks(self._block_size)
        while self._is_constant():
            if (block := next(blocks, None)) is None:
                raise InputError(
                    f"{what} is the same for every row and every value tried, so there is nothing to judge. "
                    "Check the model's weights, and the rows' units."
                )
            self._seen(measure(block))

    def _seen(self, values: Array) -> Array:
        self._low, self._high = np.minimum(self._low, values.min(axis=0)), np.maximum(self._high, values.max(axis=0))
        return values

    def _is_constant(self) -> bool:
        # Log-odds are differences, so even those near zero carry the logits' rounding.
        size = np.maximum(np.maximum(abs(self._low), abs(self._high)), self.model.head.has_logits)
        return bool(np.all(self._high - self._low <= ROUNDING * np.finfo(self.model.dtype).eps * size))

    def verdict(self, offenders: Offenders, limit: float, text: str, **details: float) -> Verdict:
        about = {"feature": self.trial.feature, "values_tried": len(self.trial.values), **details}
        return share_of_rows(offenders, len(self.rows), limit, text, [self.trial.feature], about)


def share_of_rows(
    offenders: Offenders, count: int, limit: float, text: str, features: list[str], details: dict[str, Any]
) -> Verdict:
    share, message = offenders.count / count, f"{offenders.count:,} of {counted(count, 'row')} {text}"
    return Verdict(share <= limit, share, limit, "share", message, offenders, features * (share > limit), details)


def swap(sweep: Sweep, max_changed: float) -> Judge:
    require_classes(model := sweep.model)
    head = model.head

    def margins(rows: Rows) -> Array:
        logits = model.run(head.logit_network, rows).output
        return logits if head.has_own_sigmoids else logits - logits.max(axis=1, keepdims=True)

    def classes(margins: Array) -> Array:
        return head.winners(margins) if head.task == "multilabel" else head.predicted(margins)[:, None]

    def run() -> Verdict:
        offenders = Offenders()
        for block in sweep.blocks():
            own, changed = classes(margins(block)), np.zeros(len(block), bool)
            for other in sweep.measured(block, margins):
                changed |= (classes(other) != own).any(axis=1)
            offenders.add(block.numbers[changed])
        sweep.require_change(margins, "the model's output")
        text = f"change class with another {sweep.trial.feature}{at_threshold(model)}"
        return sweep.verdict(offenders, max_changed, text)

    return run


def monotonic(
    sweep: Sweep, target: str | None, direction: str, tolerance: float, is_percentage: bool, max_violated: float
) -> Judge:
    """A percentage is of the whole for a probability, and otherwise of the output before the reversal."""
    model, feature = sweep.model, sweep.trial.feature
    is_probability = model.head.has_logits or (model.head.link is not None and model.head.scaler is None)
    if is_probability and tolerance >= 1:
        raise InputError(
            "a probability cannot move by 1 or more, so this 'tolerance' would pass any model. Write it as 0.05 or 5%."
        )
    if not sweep.trial.ordered:
        raise InputError(f"the group {quoted(feature)} has no order. Name one of its columns.")
    if target is None and model.network.output_size > 1:
        raise InputError("'target' is missing. Name the output that must rise or fall.")
    unit = len(model.outputs) - 1 if target is None else find_name_or_index("target", target, model.outputs)
    sign, level = 1 if direction == "increasing" else -1, partial(_level, model, unit)

    def run() -> Verdict:
        offenders, worst = Offenders(), 0.0
        for block in sweep.blocks():
            curves = sweep.trial.in_order(sign * np.array(list(sweep.measured(block, level))))
            peaks = np.maximum.accumulate(curves)
            rounding = ROUNDING * np.finfo(curves.dtype).eps * abs(curves).max(axis=0)
            drops = sigmoid(peaks) - sigmoid(curves) if model.head.has_logits else peaks - curves
            allowed = tolerance * abs(peaks) if is_percentage and not is_probability else tolerance
            offenders.add(block.numbers[((peaks - curves > rounding) & (drops >= allowed)).any(axis=0)])
            worst = max(worst, float(drops.max()))
        sweep.require_change(level, quoted(model.outputs[unit]))
        moves = f"have {model.outputs[unit]} {'fall' if sign > 0 else 'rise'} with {feature}{sweep.trial.order}"
        by = f", by up to {worst:.2g}" if offenders.count else ""
        return sweep.verdict(offenders, max_violated, moves + by, max_reversal=worst)

    return run


def _level(model: Model, unit: int, rows: Rows) -> Array:
    """Returns an output, or a class's log-odds, which move as its probability does but never saturate."""
    outputs = model.run(model.head.logit_network if model.head.has_logits else model.head.output_network, rows).output
    if model.head.is_binary:
        return outputs[:, 0] if unit == len(model.outputs) - 1 else -outputs[:, 0]
    if model.task != "classifier" or model.head.has_own_sigmoids:
        return outputs[:, unit]
    return outputs[:, unit] - np.logaddexp.reduce(np.delete(outputs, unit, axis=1), axis=1)
