"""The result of `counterfactual`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from nexplain_cli.core.diagnostics import Diagnostic

Cell = float | str | None  # a number, a level, or a gap


class Change(NamedTuple):
    before: Cell
    after: Cell


class Outcome(NamedTuple):
    """What the model says of a row. `probability` is that of the goal's class."""

    prediction: str | float
    probability: float | None = None


class Answer(NamedTuple):
    changes: Mapping[str, Change]  # by column
    distance: float
    prediction: str | float
    probability: float | None


class RowAnswers(NamedTuple):
    row: int
    id: str | None
    goal: str
    now: Outcome
    counterfactuals: tuple[Answer, ...]  # the nearest first
    optimal: bool  # it is proved that none is nearer than the first or, if none was found, that none exists
    proof: str  # how that was proved, or why it was not

    @property
    def found(self) -> bool:
        return bool(self.counterfactuals)

    @property
    def already_met(self) -> bool:
        return self.found and not self.counterfactuals[0].changes

    @property
    def verdict(self) -> str:
        if self.already_met:
            return "It meets the goal already."
        if self.optimal:
            claim = "enough" if not self.found else "smaller" + " than the first" * (len(self.counterfactuals) > 1)
            return f"Proved by {self.proof}: no allowed change is {claim}."
        doubt = "A smaller change may exist" if self.found else "None was found, but one may exist"
        return f"{doubt} (not proved: {self.proof})."


@dataclass(frozen=True)
class Counterfactuals:
    explanations: tuple[RowAnswers, ...]
    settings: Mapping[str, Any]
    warnings: tuple[Diagnostic, ...] = ()

    def __len__(self) -> int:
        return len(self.explanations)

    def __getitem__(self, place: int) -> RowAnswers:
        return self.explanations[place]
