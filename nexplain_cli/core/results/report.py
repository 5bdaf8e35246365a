"""The result of `report`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.comparison import Comparison
from nexplain_cli.core.results.counterfactuals import RowAnswers
from nexplain_cli.core.results.dependence import Dependence
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.findings import CheckReport
from nexplain_cli.core.results.groups import gaps_between
from nexplain_cli.core.results.result import Origin, write
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, import_extra, listed
from nexplain_cli.options.kinds import FILE

Measures = Mapping[str, float | None]  # None where the rows leave a measure undefined
PREDICTED, NEVER_PREDICTED = "the predicted class", "never-predicted"


class Decisions(NamedTuple):
    """What a classifier or a multilabel model predicts, over all the rows."""

    threshold: float | None  # None for the usual rule
    counts: Mapping[str, int]  # of rows, by class


class Curve(NamedTuple):
    """How a class fares at each of its distinct probabilities as the threshold, from the highest down."""

    precision: Array
    recall: Array
    false_positive: Array


class Calibration(NamedTuple):
    """Probabilities beside what the labels say, in bands of about equal size."""

    rows: Array
    predicted: Array  # The mean probability in each band.
    observed: Array
    error: float  # The mean distance between the two, over the rows.
    noise: float  # About the error that sampling alone would give, if the probabilities were right.


@dataclass(frozen=True, eq=False)
class Performance:
    """How well a model's outputs match the labels."""

    rows: int  # those with a label
    by_output: Mapping[str, Measures]  # by class, for a classifier
    overall: Measures = field(default_factory=dict)
    confusion: Array | None = None  # labels down and predictions across, in the order of `by_output`
    curves: Mapping[str, Curve] = field(default_factory=dict)  # of the rarest classes
    # This is of each label, of the rarer of two classes, or else of `PREDICTED`.
    calibration: Mapping[str, Calibration] = field(default_factory=dict)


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
    """It is true, and has `passed`, if every rule passed and every explanation adds up. Otherwise `failures` says why.
    It also has `gate`, a `CheckReport`, and `dependence`. `save(path)` writes the page.
    """

    command: str
    version: str  # of nexplain
    ingredients: Sequence[Ingredient]  # the model, the data, and any others
    model: Mapping[str, Any]  # as `inspect` gives it
    row_count: int
    decisions: Decisions | None
    performance: Performance | None
    comparison: Comparison | None
    old_performance: Performance | None  # of the old model, on the report's rows and labels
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
    origin: Origin = field(default=Origin())

    def __bool__(self) -> bool:
        return self.passed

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
            found.append(f"{len(self.gate.failed)} of {counted(len(self.gate.outcomes), 'rule')}: {names}.")
        if self.unbalanced_rows:
            found.append(f"the scores of rows {listed(self.unbalanced_rows, 5)} do not add up.")
        if self.unbalanced_gaps:
            found.append(f"the parts of the gap do not add up for {listed(self.unbalanced_gaps, 5)}.")
        if self.comparison and self.comparison.failure:
            found.append(self.comparison.failure)
        return found

    @property
    def passed(self) -> bool:
        return not self.failures

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page."""
        render = page_renderer(path := FILE.accept("path", path))
        write(path, self.origin, lambda: [render(self)])

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and the notebook's apart.
        page = escape(page_renderer(None)(self).decode())
        return f'<iframe sandbox title="Model report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'


def page_renderer(path: Path | None) -> Callable[[Report], bytes]:
    """Refuses a missing extra, or a name that promises another format."""
    if path is not None and path.suffix.lower() not in ("", ".html", ".htm"):
        raise InputError(f"{path}: the report is a web page, so name it .html. For a PDF, print it from a browser.")
    for module in ("jinja2", "matplotlib"):
        import_extra(module, "report")
    from nexplain_cli.render.html.page import report_page

    return report_page
