"""What a changed row must reach. A goal turns the model's outputs into a margin, which is negative until it is met."""

import math
import re
from dataclasses import dataclass

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.names import NameIndex, find_name_or_index
from nexplain_cli.core.results.counterfactuals import Outcome
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError, listed, option, quoted
from nexplain_cli.methods.targets import target_class

LEAD = 1e-9  # a class that only ties has not won


@dataclass(frozen=True)
class Goal:
    """The aim to win as the class `unit` or, given a `bound`, to bring that output or probability past it."""

    head: Head
    unit: int | None  # None: each row's runner-up
    bound: float | None = None
    sign: int = 1  # 1 for at least, -1 for at most

    @property
    def network(self) -> Graph:
        return self.head.logit_network if self.head.has_logits else self.head.output_network

    def units(self, outputs: Array) -> Array:
        """Returns the class or output that each row aims at."""
        if self.unit is not None:
            return np.full(len(outputs), self.unit)
        return np.argsort(-self._scores(outputs), axis=1, kind="stable")[:, 1]

    def words(self, unit: int) -> str:
        name = self.head.classes[unit]
        return name if self.bound is None else f"{name} {'>=' if self.sign > 0 else '<='} {self.bound:.15g}"

    def margins(self, outputs: Array, units: Array) -> Array:
        scores = self._scores(outputs).astype(np.float64, copy=False)
        own = scores[np.arange(len(scores)), units]
        if self.bound is not None and not self._has_rivals:
            return self.sign * (own - self._level)
        others = np.where(np.arange(scores.shape[1])[:, None] == units, -np.inf, scores.T)
        if self.bound is None:
            return own - others.max(axis=0) - LEAD
        return self.sign * (own - np.logaddexp.reduce(others, axis=0) - self._level)

    def inequalities(self, unit: int, near: Array) -> tuple[Array, Array] | None:
        """Returns a matrix and levels, such that matrix @ outputs >= levels wherever the goal is met; or None.

        The converse holds too, except for a probability among several classes, where it does only at `near`.
        """
        scores = self._scores(np.eye(self.network.output_size)).T
        leads = scores[unit] - np.delete(scores, unit, axis=0)
        if self.bound is None:
            return leads, np.array(LEAD)
        if not self._has_rivals:
            return self.sign * scores[[unit]], np.array(self.sign * self._level)
        if self.sign < 0:
            return (-leads, np.array(-self._level)) if len(leads) == 1 else None
        # The margin is a soft minimum of the leads, so it lies below each of them and below each tangent.
        logs = -leads @ near - np.logaddexp.reduce(-leads @ near)
        weights = np.exp(logs)
        return np.vstack([leads, weights @ leads]), self._level - np.append(np.zeros(len(leads)), weights @ logs)

    @property
    def rounding(self) -> float:
        """Returns how far another pass may put an output that is at the bound."""
        return 0 if self.head.has_logits else 8 * float(np.finfo(self.head.dtype).eps) * abs(self._level)

    @property
    def is_curved(self) -> bool:
        return self.bound is not None and self._has_rivals and len(self.head.classes) > 2

    def outcomes(self, outputs: Array, units: Array) -> list[Outcome]:
        places = np.arange(len(outputs))
        if not self.head.has_logits:
            return list(map(Outcome, outputs[places, units].tolist()))
        own, names = self.head.probabilities(outputs)[places, units].tolist(), self.head.classes
        if self.head.task == "classifier":
            return list(map(Outcome, [names[n] for n in self._scores(outputs).argmax(axis=1)], own))
        return [Outcome(names[n] if p >= 0.5 else f"not {names[n]}", p) for n, p in zip(units, own, strict=True)]

    def _scores(self, outputs: Array) -> Array:
        return np.hstack([np.zeros_like(outputs), outputs]) if self.head.is_binary else outputs

    @property
    def _has_rivals(self) -> bool:
        """Tells whether the probability depends on the other classes' scores."""
        return self.head.is_binary or (self.head.has_logits and not self.head.has_own_sigmoids)

    @property
    def _level(self) -> float:
        assert self.bound is not None
        return math.log(self.bound / (1 - self.bound)) if self.head.has_logits else self.bound


def goal_of(head: Head, to: str | int | None, target: str | int | None) -> Goal:
    names, text = head.classes, str(to)
    is_class = head.has_logits and NameIndex(names).matches(text)  # such as <=50K
    if not is_class and (match := re.fullmatch(r"\s*([<>])=(.*)", text)):
        return _value_goal(head, match[2], 1 if match[1] == ">" else -1, target)
    if not head.has_logits or (to is None and head.task != "classifier") or (not is_class and text[:1] in ("<", ">")):
        found = "" if to is None else f", not {quoted(text)}"
        raise InputError(
            f"{option('to')} needs a value to reach, as in '>=0.8' or '<=35'{found}. Keep the quotes in a shell.", "to"
        )
    if target is not None:
        raise InputError(
            f"{option('target')} goes with a value to reach, such as '>=0.8'. For a class, give {option('to')} alone.",
            "target",
        )
    unit = None if to is None else find_name_or_index("class", to, names)
    return Goal(head, unit, None if head.task == "classifier" else 0.5)


def _value_goal(head: Head, text: str, sign: int, target: str | int | None) -> Goal:
    try:
        bound = float(text)
    except ValueError:
        bound = math.nan
    if not math.isfinite(bound):
        raise InputError(
            f"{option('to')} expected a number after the sign, found {quoted(text)}. Write it as in '>=0.8'.", "to"
        )
    if head.has_logits and not 0 < bound < 1:
        raise InputError(
            f"{option('to')} is a probability for this model, so it must lie between 0 and 1, not {bound:g}.", "to"
        )
    if target is None and head.network.output_size > 1:
        raise InputError(f"a value to reach needs {option('target')}. Use one of: {listed(head.classes)}.")
    unit = len(head.classes) - 1 if target is None else target_class(head, target)
    return Goal(head, unit, bound, sign)
