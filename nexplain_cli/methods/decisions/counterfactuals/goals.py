"""What a changed row must reach. A goal turns the model's outputs into a margin, which is negative until it is met."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.core.head import ROUNDING, Head
from nexplain_cli.core.names import NameIndex, find_name_or_index
from nexplain_cli.core.results.counterfactuals import Outcome
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, listed, option, quoted
from nexplain_cli.methods.targets import summed_if_asked, target_class

LEAD = 1e-9  # a class that only ties has not won


@dataclass(frozen=True)
class Goal:
    """The aim to win as the class `unit` or, given an end, to bring that output or probability between the ends."""

    head: Head
    unit: int | None  # None: each row's runner-up
    low: float | None = None
    high: float | None = None

    @property
    def is_class(self) -> bool:
        return self.low is None and self.high is None

    @property
    def is_band(self) -> bool:
        return self.low is not None and self.high is not None

    @property
    def sides(self) -> tuple["Goal", "Goal"]:
        """A band's two halves: to be at least its low end, and to be at most its high end."""
        return replace(self, high=None), replace(self, low=None)

    @property
    def network(self) -> Graph:
        return self.head.logit_network if self.head.has_logits else self.head.output_network

    def units(self, outputs: Array) -> Array:
        """Returns the class or output that each row aims at."""
        if self.unit is not None:
            return np.full(len(outputs), self.unit)
        scores = self._scores(outputs)
        is_given = np.arange(scores.shape[1]) == self.head.predicted(outputs)[:, None]
        return np.where(is_given, -np.inf, scores.clip(min=-1e30)).argmax(axis=1)

    def words(self, unit: int) -> str:
        name = self.head.classes[unit]
        if self.high is None:
            return name if self.low is None else f"{name} >= {self.low:.15g}"
        return ("" if self.low is None else f"{self.low:.15g} <= ") + f"{name} <= {self.high:.15g}"

    def margins(self, outputs: Array, units: Array) -> Array:
        scores = self._scores(outputs.astype(np.float64, copy=False))
        own = scores[np.arange(len(scores)), units]
        if self.is_class or self._has_rivals:
            others = np.where(np.arange(scores.shape[1])[:, None] == units, -np.inf, scores.T)
            if self.is_class:
                return own - others.max(axis=0) - LEAD
            own = own - np.logaddexp.reduce(others, axis=0)
        return np.min([sign * (own - level) for sign, level in self._levels], axis=0)

    def inequalities(self, unit: int, near: Array) -> tuple[Array, Array] | None:
        """Returns a matrix and levels, such that matrix @ outputs >= levels wherever the goal is met; or None.

        The converse holds too, except for a probability among several classes, where it does only at `near`,
        and only for the low end.
        """
        offsets = self._scores(np.zeros((1, self.network.output_size)))[0]
        scores = (self._scores(np.eye(self.network.output_size)) - offsets).T
        leads = scores[unit] - np.delete(scores, unit, axis=0)
        if self.is_class:
            return leads, LEAD - offsets[unit] + np.delete(offsets, unit)
        signs, levels = np.array(self._levels).T
        if not self.is_curved:
            return signs[:, None] * (leads if self._has_rivals else scores[[unit]]), signs * levels
        if self.low is None:
            return None
        # The margin is a soft minimum of the leads, so it lies below each of them and below each tangent.
        logs = -leads @ near - np.logaddexp.reduce(-leads @ near)
        weights = np.exp(logs)
        return np.vstack([leads, weights @ leads]), levels[0] - np.append(np.zeros(len(leads)), weights @ logs)

    @property
    def rounding(self) -> float:
        """Returns how far another pass may put an output that is at the bound."""
        size = 0 if self.head.has_logits else max(abs(level) for _, level in self._levels)
        return 8 * float(np.finfo(self.head.dtype).eps) * size

    @property
    def is_curved(self) -> bool:
        return not self.is_class and self._has_rivals and len(self.head.classes) > 2

    def outcomes(self, outputs: Array, units: Array) -> list[Outcome]:
        places = np.arange(len(outputs))
        if not self.head.has_logits:
            return list(map(Outcome, outputs[places, units].tolist()))
        own, names = self.head.probabilities(outputs)[places, units].tolist(), self.head.classes
        if self.head.task == "classifier":
            return list(map(Outcome, [names[n] for n in self.head.predicted(outputs)], own))
        given = zip(units, self.head.winners(outputs)[places, units], own, strict=True)
        return [Outcome(names[n] if is_given else f"not {names[n]}", p) for n, is_given, p in given]

    def _scores(self, outputs: Array) -> Array:
        """Returns a score for each class or output. Where the goal is a class, the highest is the one predicted."""
        if self.is_class and self.head.threshold is not None:
            odds = outputs[:, -1:] if self.head.has_own_sigmoids else np.diff(outputs)
            # To reach the threshold exactly is enough for the second class.
            return np.hstack([np.zeros_like(odds), odds - self.head.cut + ROUNDING + LEAD])
        return np.hstack([np.zeros_like(outputs), outputs]) if self.head.is_binary else outputs

    @property
    def _has_rivals(self) -> bool:
        """Tells whether the probability depends on the other classes' scores."""
        return self.head.is_binary or (self.head.has_logits and not self.head.has_own_sigmoids)

    @property
    def _levels(self) -> list[tuple[int, float]]:
        """For each end, 1 if it is the low one and else -1, and its value in the units of the scores."""
        ends = [(sign, end) for sign, end in ((1, self.low), (-1, self.high)) if end is not None]
        return [(sign, math.log(end / (1 - end)) if self.head.has_logits else end) for sign, end in ends]


def written_ends(head: Head, to: str | int | None) -> tuple[str | None, str | None] | None:
    """Returns the low and the high end of a value to reach, as they were written; None for any other goal."""
    text = str(to)
    if head.has_logits and NameIndex(head.classes).matches(text):  # such as <=50K
        return None
    if match := re.fullmatch(r"\s*([<>])=(.*)", text):
        return (match[2], None) if match[1] == ">" else (None, match[2])
    low, colon, high = text.partition(":")
    return (low.strip() or None, high.strip() or None) if colon and (low + high).strip() else None


def goal_of(head: Head, to: str | int | None, target: str | int | None) -> Goal:
    head = summed_if_asked(head, target)
    if ends := written_ends(head, to):
        low, high = (None if end is None else _end(end) for end in ends)
        return _value_goal(head, low, high, target)
    is_comparison = str(to)[:1] in ("<", ">") and not NameIndex(head.classes).matches(str(to))
    if not head.has_logits or (to is None and head.task != "classifier") or is_comparison:
        found = "" if to is None else f", not {quoted(to)}"
        raise InputError(
            f"{option('to')} needs a value to reach, as in '>=0.8', '<=35' or 0.2:0.4{found}. Keep the quotes in a "
            "shell.",
            "to",
        )
    if target is not None:
        raise InputError(
            f"{option('target')} goes with a value to reach, such as '>=0.8'. For a class, give {option('to')} alone.",
            "target",
        )
    unit = None if to is None else find_name_or_index("class", to, head.classes)
    return Goal(head, unit, None if head.task == "classifier" else head.threshold or 0.5)


def _end(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(end := float(text)):
            return end
    raise InputError(
        f"{option('to')} expected a number, found {quoted(text)}. Write it as in '>=0.8' or 0.2:0.4.", "to"
    )


def _value_goal(head: Head, low: float | None, high: float | None, target: str | int | None) -> Goal:
    if low is not None and high is not None:
        if low >= high:
            raise InputError(f"{option('to')} is a band with nothing in it. Give a low end, then a higher one.", "to")
        if head.has_logits:  # every probability lies within 0 and 1
            low, high = (None, high) if low == 0 else (low, None if high == 1 else high)
    for end in (low, high) if head.has_logits else ():
        if end is not None and not 0 < end < 1:
            raise InputError(
                f"{option('to')} is a probability for this model, so it must lie between 0 and 1, not {end:g}.", "to"
            )
    if target is None and head.network.output_size > 1 and not head.two_classes:
        raise InputError(f"a value to reach needs {option('target')}. Use one of: {listed(head.classes)}.")
    return Goal(head, len(head.classes) - 1 if target is None else target_class(head, target), low, high)
