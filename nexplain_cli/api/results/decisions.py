"""The public results of `dependence` and `counterfactual`."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from nexplain_cli.api.results.result import Origin, Result, picture, positions
from nexplain_cli.core.results import counterfactuals, dependence
from nexplain_cli.errors import counted
from nexplain_cli.options.kinds import TOP
from nexplain_cli.render.files.counterfactuals import counterfactual_file, counterfactual_lines
from nexplain_cli.render.files.dependence import curve_frame, dependence_file
from nexplain_cli.render.files.frames import Frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Dependence(dependence.Dependence, Result):
    """`curves` has one for each feature, target and group."""

    origin: Origin = Origin()  # noqa: RUF009

    def __repr__(self) -> str:
        return f"<Dependence: {self.method}, {counted(len(self.curves), 'curve')}>"

    def plot(self, *, top: int = 15) -> "Figure":
        """A Matplotlib figure, with a panel for each of the features whose curves move most."""

        def draw() -> "Figure":
            from nexplain_cli.render.plots.dependence import dependence_figure

            return dependence_figure(self, TOP.accept("top", top))

        return picture(draw)

    def _flat(self) -> Frame:
        return Frame.joined([curve_frame(curve, as_text=False) for curve in self.curves])

    def _file(self, form: str) -> Iterable[bytes]:
        return dependence_file(self, form, lambda: self.origin.digests)


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactuals(counterfactuals.Counterfactuals, Result):
    """`explanations` has the answers for each row."""

    origin: Origin = Origin()  # noqa: RUF009
    _formats = ("json", "jsonl", "csv")
    _shown = (
        "row",
        "id",
        "goal",
        "found",
        "counterfactual",
        "feature",
        "from",
        "to",
        "prediction",
        "probability",
        "optimal",
    )

    def __repr__(self) -> str:
        found = sum(row.found for row in self.explanations)
        return f"<Counterfactuals: found for {found:,} of {counted(len(self), 'row')}>"

    def __getitem__(self, key: Any) -> Any:
        """By position: one row's answers, or a result with some rows."""
        rows = tuple(self.explanations[place] for place in positions(key, len(self)))
        return replace(self, explanations=rows) if isinstance(key, slice | Iterable) else rows[0]

    def _flat(self) -> Frame:
        return Frame.of_records([line for row in self.explanations for line in counterfactual_lines(row)])

    def _file(self, form: str) -> Iterable[bytes]:
        closing = {"settings": self.settings, "warnings": list(map(asdict, self.warnings))}
        return counterfactual_file([self.explanations], form, lambda: closing)
