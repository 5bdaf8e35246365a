"""The result of `report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.counterfactuals import RowAnswers
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.findings import CheckReport
from nexplain_cli.core.results.groups import gaps_between
from nexplain_cli.core.results.performance import Performance
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import listed


class Ingredient(NamedTuple):
    role: str
    name: str
    sha256: str | None  # None for what is held in memory
    rows: int | None = None
    files: Sequence[str] = ()  # that the hash is taken over


class Statistic(NamedTuple):
    measure: str
    target: str
    rows: int  # that it is taken over
    value: float | None = None  # None where they are too few
    interval: tuple[float, float] | None = None  # at 95%


class Group(NamedTuple):
    name: str
    rows: int
    statistics: Sequence[Statistic]


class Neighbours(NamedTuple):
    """A row's nearest training rows, the nearest first."""

    found: ExampleScores
    rows: Rows
    predictions: Sequence[str | float] | None  # what the model says of the row itself, then of each


@dataclass(frozen=True, eq=False)
class Case:
    """One row, explained."""

    why: str  # it was chosen
    row: Rows
    explanation: Attributions
    for_reasons: Attributions | None
    counterfactuals: RowAnswers | None
    nearest: Neighbours | None


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    command: str
    version: str  # of nexplain
    ingredients: Sequence[Ingredient]  # the model, the data, and any others
    model: Mapping[str, Any]  # as `inspect` gives it
    row_count: int
    performance: Performance | None
    importance: Totals
    scores: Attributions  # of a sample of the rows behind `importance`
    dependence: Dependence | None
    groups: Sequence[Group]
    cases: Sequence[Case]
    constraints: Mapping[str, Any]  # on the counterfactuals, by option
    gate: CheckReport | None
    left_out: Mapping[str, str]  # parts that the report lacks, and why
    warnings: Sequence[Diagnostic]
    notices: Sequence[str]

    def __repr__(self) -> str:
        return f"<Report: {self.ingredients[0].name}, {self.row_count:,} rows>"

    @property
    def unbalanced_rows(self) -> list[int]:
        """The first thousand whose scores do not add up."""
        passed = ((case.explanation.rows, case.explanation.passed) for case in self.cases)
        own = [int(rows[0]) for rows, each in passed if each is not None and not each.all()]
        return sorted({*self.importance.failed_rows, *own})

    @property
    def unbalanced_gaps(self) -> list[str]:
        """The groups whose gap is not the sum of its parts."""
        return [gap.group for gap in gaps_between(self.importance) if gap.passed is False]

    @property
    def failures(self) -> list[str]:
        found = []
        if self.gate is not None and self.gate.failed:
            names = listed(outcome.name for outcome in self.gate.failed)
            found.append(f"{len(self.gate.failed)} of {len(self.gate.outcomes)} rules: {names}.")
        if self.unbalanced_rows:
            found.append(f"the scores of rows {listed(self.unbalanced_rows, 5)} do not add up.")
        if self.unbalanced_gaps:
            found.append(f"the parts of the gap do not add up for {listed(self.unbalanced_gaps, 5)}.")
        return found

    @property
    def passed(self) -> bool:
        """Every explanation adds up, and no rule fails."""
        return not self.failures
