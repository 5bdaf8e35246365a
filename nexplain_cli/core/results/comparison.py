"""The result of `compare`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

from nexplain_cli.core.results.records import Digests, Document, Frame, Record, write_warnings
from nexplain_cli.core.results.result import Result, plotting, read_shared
from nexplain_cli.errors import counted, listed
from nexplain_cli.options.kinds import TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FEATURES_SHOWN = 15


class Side(NamedTuple):
    """One model on one set of rows."""

    model: str | None  # the file's name, if there is one
    input: str | None
    rows: int
    method: str
    mean: float  # of the explained output
    base: float
    threshold: float | None  # It is a probability of the new model's second class.
    rates: dict[str, float]  # the share of the rows that get each class or label


class FeatureShift(NamedTuple):
    feature: str
    shift: float  # its new mean score minus its old one
    change: float | None  # on the same rows, the mean absolute change of its score
    psi: float | None  # on other rows, its population stability index


@dataclass(frozen=True)
class Flips:
    """The rows on which two models decide differently."""

    count: int
    share: float
    rows: list[int]
    directions: list[Record]  # each with `from`, `to` and `count`, the commonest first
    examples: Sequence[Record] = ()  # each with `row`, `id`, `from`, `to`, `old`, `new` and `features`

    @property
    def ways(self) -> str:
        """The commonest directions, in words."""
        return listed((f"{each['count']:,} from {each['from']} to {each['to']}" for each in self.directions), 4)


class Completeness(NamedTuple):
    passed: bool
    tolerance: float
    residual: float  # the shift, less the base's and the features'
    failures: int  # the explanations of either side that do not add up


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """`old` and `new` describe the two sides. `shift` is the change in the mean of `subject`, and equals `base_shift`
    plus the shifts of the ranked `features`. `flips` lists the changed decisions, where both sides have the same rows.
    It also has `completeness`, `settings` and `plot()`.
    """

    subject: str  # the explained output, as in "log-odds of accept"
    settings: Record
    old: Side
    new: Side
    features: Sequence[FeatureShift]
    flips: Flips | None
    completeness: Completeness

    _formats = (*Result._formats, "markdown")

    def __repr__(self) -> str:
        flips = f", {counted(self.flips.count, 'flip')}" if self.flips else ""
        return f"<Comparison: a shift of {self.shift:+.4g} in the {self.subject}{flips}>"

    @property
    def shift(self) -> float:
        return self.new.mean - self.old.mean

    @property
    def base_shift(self) -> float:
        return self.new.base - self.old.base

    @property
    def has_same_rows(self) -> bool:
        return self.features[0].change is not None

    @property
    def failure(self) -> str | None:
        passed, _, residual, failures = self.completeness
        rows = f", and {counted(failures, 'explanation')} did not either" * bool(failures)
        return None if passed else f"The shifts did not add up within the tolerance (residual {residual:.2g}){rows}."

    def records(self) -> list[Record]:
        return [each._asdict() for each in self.features]

    def frame(self) -> Frame:
        return Frame.of_records(self.records())

    def document(self, digests: Digests) -> Document:
        def head() -> Record:
            about = {"command": "compare", "settings": {**self.settings, **digests()}, "subject": self.subject}
            sides = {"old": self.old._asdict(), "new": self.new._asdict()}
            flips = self.flips and vars(self.flips)
            return {**about, **sides, "shift": self.shift, "base_shift": self.base_shift, "flips": flips}

        tail = {"completeness": self.completeness._asdict(), "warnings": write_warnings(self.warnings)}
        return Document(head, "features", [self], lambda: tail)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        (settings, shared), old, new = read_shared(record), Side(**record["old"]), Side(**record["new"])
        features = [FeatureShift(**each) for each in record["features"]]
        flips, completeness = record["flips"] and Flips(**record["flips"]), Completeness(**record["completeness"])
        return cls(record["subject"], settings, old, new, features, flips, completeness, **shared)

    @plotting
    def plot(self, *, top: int = FEATURES_SHOWN) -> "Figure":
        """Returns a Matplotlib figure: each feature's shift, beside its change or its stability index."""
        from nexplain_cli.render.plots.comparison import comparison_figure

        return comparison_figure(self, TOP.accept("top", top))

    def _file(self, form: str) -> Iterable[bytes]:
        from nexplain_cli.render.comparison import as_markdown

        return [as_markdown(self, FEATURES_SHOWN)] if form == "markdown" else super()._file(form)

    def _repr_html_(self) -> str:
        from nexplain_cli.render.comparison import as_html

        return as_html(self, FEATURES_SHOWN)
