"""The result of `dependence`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array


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


@dataclass(frozen=True, eq=False)
class Dependence:
    method: str  # pdp or ale
    quantity: str  # probability or output
    settings: Mapping[str, Any]
    curves: Sequence[Curve]  # by feature, then target, then group
    warnings: Sequence[Diagnostic] = ()
    classes: tuple[str, ...] = ()  # of a classifier that has just two

    def by_feature(self) -> dict[str, list[Curve]]:
        """The features whose curves move most come first."""
        grouped: dict[str, list[Curve]] = {}
        for curve in self.curves:
            grouped.setdefault(curve.feature, []).append(curve)
        return dict(sorted(grouped.items(), key=lambda item: -max(max(c.mean) - min(c.mean) for c in item[1])))
