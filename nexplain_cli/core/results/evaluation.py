"""The result of `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from nexplain_cli.core.results.records import Digests, Document, Frame, Record, write_warnings
from nexplain_cli.core.results.result import Result, plotting, read_shared

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NESTED = ("shifts", "matrix", "maps", "features")  # No cell can hold these.


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """`results` has a dictionary for each method, on the `measure` that was taken. `skipped` says which methods were
    left out, and why. It also has `settings` and `plot()`.
    """

    measure: str  # masking, similarity, agreement or units
    settings: Record
    results: Sequence[Record]
    skipped: Mapping[str, str]  # methods left out, and why

    def __repr__(self) -> str:
        return f"<Evaluation: {self.measure}, {len(self.results)} methods>"

    def document(self, digests: Digests) -> Document:
        return Document(
            lambda: {"command": "evaluate", "measure": self.measure, "settings": {**self.settings, **digests()}},
            "results",
            [self],
            lambda: {"skipped": self.skipped, "warnings": write_warnings(self.warnings)},
        )

    def records(self) -> Sequence[Record]:
        return self.results

    @classmethod
    def from_record(cls, record: Record) -> Self:
        settings, shared = read_shared(record)
        return cls(record["measure"], settings, record["results"], record["skipped"], **shared)

    def frame(self) -> Frame:
        names = [f"shift_{percent}" for percent in self.settings.get("percentages", ())]
        cells = ({key: value for key, value in result.items() if key not in NESTED} for result in self.results)
        shifts = (dict(zip(names, result.get("shifts", ()), strict=True)) for result in self.results)
        return Frame.of_records([own | more for own, more in zip(cells, shifts, strict=True)])

    @plotting
    def plot(self) -> "Figure":
        """Returns a Matplotlib figure that compares the methods."""
        from nexplain_cli.render.plots.evaluation import evaluation_figure

        return evaluation_figure(self)
