"""The public results of `check` and `evaluate`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from nexplain_cli.api.results.result import Origin, Result, picture
from nexplain_cli.core.results import findings as core
from nexplain_cli.render import check_report
from nexplain_cli.render.evaluation_report import evaluation_file, flat_results
from nexplain_cli.render.files.frames import Frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS_NAMED = 5
VERDICT_COLUMNS = ("passed", "measured", "limit", "message")


@dataclass(frozen=True, eq=False, repr=False)
class CheckReport(core.CheckReport, Result):
    """It is true if every rule passed, so a gate in a test is `assert nx.check(file)`."""

    origin: Origin = Origin()  # noqa: RUF009
    _formats = ("json", "markdown")

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        failures = "".join(f" {outcome.name}: {outcome.verdict.message}." for outcome in self.failed)
        return f"<CheckReport: {check_report.conclusion(self)}{failures}>"

    def _flat(self) -> Frame:
        return Frame.of_records(
            [
                {"check": each.check, "name": each.name, **{key: getattr(each.verdict, key) for key in VERDICT_COLUMNS}}
                for each in self.outcomes
            ]
        )

    def _file(self, form: str) -> Iterable[bytes]:
        return [check_report.as_json(self) if form == "json" else check_report.as_markdown(self, ROWS_NAMED)]


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(core.Evaluation, Result):
    """`results` has a dictionary for each method."""

    origin: Origin = Origin()  # noqa: RUF009

    def __repr__(self) -> str:
        return f"<Evaluation: {self.measure}, {len(self.results)} methods>"

    def plot(self) -> "Figure":
        """A Matplotlib figure that compares the methods."""

        def draw() -> "Figure":
            from nexplain_cli.render.plots.evaluation import evaluation_figure

            return evaluation_figure(self)

        return picture(draw)

    def _flat(self) -> Frame:
        return Frame.of_records(flat_results(self))

    def _file(self, form: str) -> Iterable[bytes]:
        return evaluation_file(replace(self, settings={**self.settings, **self.origin.digests}), form)
