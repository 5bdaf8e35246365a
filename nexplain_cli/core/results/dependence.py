"""The result of `dependence`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nexplain_cli.core.results.records import Digests, Document, Frame, Record, present, write_warnings
from nexplain_cli.core.results.result import Result, plotting, read_shared
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted
from nexplain_cli.options.kinds import TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ARRAYS = ("mean", "rows", "individual")


@dataclass(frozen=True, eq=False)
class Curve:
    feature: str
    target: str
    values: Sequence[float | str]  # of the feature
    mean: Array  # at each value
    count: int  # of the rows behind it
    group: str | None = None
    rows: Array | None = None
    individual: Array | None = None  # a line for each of `rows`

    @property
    def has_levels(self) -> bool:
        return isinstance(self.values[0], str)

    def records(self) -> list[Record]:
        own = present({"feature": self.feature, "target": self.target, "group": self.group, **vars(self)})
        return [own | {key: own[key].tolist() for key in ARRAYS if key in own}]

    @classmethod
    def from_record(cls, record: Record) -> Self:
        arrays: dict[str, Any] = {key: np.array(record[key]) for key in ARRAYS if key in record}
        return cls(**{**record, **arrays})

    def frame(self, as_text: bool = True) -> Frame:
        """Returns a line for each point of the mean, or of each row's own curve. Files hold the values as text."""
        lines = 1 if self.rows is None else len(self.rows)
        labels = present({"feature": self.feature, "target": self.target, "group": self.group})
        columns = {key: np.full(lines * len(self.mean), text, object) for key, text in labels.items()}
        columns["value"] = np.tile(np.array(list(map(str, self.values) if as_text else self.values), object), lines)
        columns["mean"] = np.tile(self.mean, lines)
        if self.rows is not None and self.individual is not None:
            columns |= {"row": self.rows.repeat(len(self.mean)), "individual": self.individual.ravel()}
        return Frame.of(columns)


def points_of(curves: Sequence[Curve]) -> list[float | str]:
    """Returns the values that any of one feature's curves has. Local effects lack those where a group has no rows."""
    points = list(dict.fromkeys(value for curve in curves for value in curve.values))
    return points if curves[0].has_levels or points == list(curves[0].values) else sorted(points)


@dataclass(frozen=True, eq=False, repr=False)
class Dependence(Result):
    """`curves` has a curve for each `feature`, `target` and `group`. A curve has the feature's `values`, the `mean` at
    each, and a `count` of rows. On request it also has `rows` and their `individual` curves. `plot()` draws them.
    """

    method: str  # pdp or ale
    quantity: str  # probability or output
    settings: Record
    curves: Sequence[Curve]
    classes: tuple[str, ...] = ()  # of a classifier that has just two

    def __repr__(self) -> str:
        return f"<Dependence: {self.method}, {counted(len(self.curves), 'curve')}>"

    def by_feature(self) -> dict[str, list[Curve]]:
        """Returns the curves by feature, with the features that move them most first."""
        grouped: dict[str, list[Curve]] = {}
        for curve in self.curves:
            grouped.setdefault(curve.feature, []).append(curve)
        return dict(sorted(grouped.items(), key=lambda item: -max(max(c.mean) - min(c.mean) for c in item[1])))

    def document(self, digests: Digests) -> Document:
        metadata = {"quantity": self.quantity, "classes": self.classes}
        return Document(
            lambda: {"command": "dependence", "method": self.method, "settings": {**self.settings, **digests()}},
            "curves",
            self.curves,
            lambda: {"warnings": write_warnings(self.warnings), "metadata": metadata},
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        (settings, shared), curves = read_shared(record), list(map(Curve.from_record, record["curves"]))
        quantity, classes = record["metadata"]["quantity"], tuple(record["metadata"]["classes"])
        return cls(record["method"], quantity, settings, curves, classes, **shared)

    def frame(self) -> Frame:
        columns = [curve.frame(as_text=False).columns() for curve in self.curves]
        return Frame.of({key: np.concatenate([each[key] for each in columns]) for key in columns[0]})

    @plotting
    def plot(self, *, top: int = 15) -> "Figure":
        """Returns a Matplotlib figure, with a panel for each of the features whose curves move most."""
        from nexplain_cli.render.plots.dependence import dependence_figure

        return dependence_figure(self, TOP.accept("top", top))
