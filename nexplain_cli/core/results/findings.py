"""The results of `check` and `evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nexplain_cli.core.diagnostics import ROWS_LISTED, Diagnostic
from nexplain_cli.engine.arrays import Array


def distinct_cautions(warnings: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Each once, from passes over the same rows, so that no row is counted twice."""
    merged: dict[tuple[str, str], Diagnostic] = {}
    for warning in warnings:
        earlier = merged.get(warning.key, warning)
        rows = tuple(dict.fromkeys(earlier.rows + warning.rows))
        count = max(earlier.count, warning.count, len(rows))
        merged[warning.key] = replace(earlier, rows=rows[:ROWS_LISTED], count=count)
    return tuple(merged.values())


@dataclass
class Offenders:
    """How many rows broke a rule, and the first thousand of them."""

    rows: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, rows: Array) -> None:
        distinct = list(dict.fromkeys(rows.tolist()))
        self.rows += distinct[: ROWS_LISTED - len(self.rows)]
        self.count += len(distinct)


@dataclass(frozen=True)
class Verdict:
    passed: bool
    measured: float | None  # None where it is unbounded
    limit: float
    unit: str  # share, error, rank or count; empty if a saved report does not say
    message: str
    offenders: Offenders = field(default_factory=Offenders)
    features: Sequence[str] = ()  # those that broke the rule
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    check: str
    name: str
    verdict: Verdict


@dataclass(frozen=True)
class CheckReport:
    title: str
    row_count: int | None  # None if a saved report does not say
    outcomes: Sequence[Outcome]
    warnings: Sequence[Diagnostic]

    @property
    def passed(self) -> bool:
        return not self.failed

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.verdict.passed]


@dataclass(frozen=True)
class Evaluation:
    measure: str  # masking, similarity, agreement or units
    settings: Mapping[str, Any]
    results: Sequence[Mapping[str, Any]]  # one per method
    skipped: Mapping[str, str]  # methods left out, and why
    warnings: Sequence[Diagnostic] = ()
