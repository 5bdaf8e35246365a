"""The result of `contrib` and `feature-importance`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.results.groups import gaps_between, grouped_summary
from nexplain_cli.core.results.pairs import pair_summary
from nexplain_cli.core.results.reasons import principal_reasons
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, stacked
from nexplain_cli.errors import counted

DEFAULT_TOLERANCE = 1e-6
SINGLE_TOLERANCE = 1e-3


class LayerTrace(NamedTuple):
    """One layer of Algorithm 1 for one row. `contributions` is (units, features)."""

    layer: str
    sums: Array
    outputs: Array
    rates: Array
    contributions: Array


@dataclass(frozen=True, eq=False)
class Metadata:
    """What holds for every explanation of a run."""

    command: str
    method: str
    task: str
    settings: Mapping[str, Any]
    schema: Schema
    quantity: str = "output"  # what `value` is, in words
    complete: bool = True
    tolerance: float = DEFAULT_TOLERANCE
    notes: tuple[str, ...] = ()
    pooled: bool = False  # only the mean over all rows has a meaning
    classes: tuple[str, ...] = ()  # of a classifier that has just two
    own_sigmoids: bool = False  # each logit is a log-odds on its own
    stored_baseline: Mapping[str, Any] = field(default_factory=dict)  # the settings that only a summary has

    @property
    def has_parts(self) -> bool:
        return "parts" in self.settings

    def settings_with(self, integral_error: float) -> Mapping[str, Any]:
        return {**self.settings, "integral_error": integral_error} if integral_error else self.settings


@dataclass(frozen=True, eq=False, repr=False)
class Attributions:
    """One explanation per row and target: value = base + sum(scores) + residual.

    Text, series and images have `parts` in place of `features`, and their scores make the same sum.
    """

    metadata: Metadata
    rows: Array
    targets: Array
    values: Array
    bases: Array
    scores: Array
    inputs: Array
    ids: Array | None = None
    versus: Array | None = None
    errors: Array | None = None
    predictions: Array | None = None
    probabilities: Array | None = None
    traces: Array | None = None  # of lists of LayerTrace
    row_parts: Array | None = None  # of tuples of Part, which take the place of features; spare scores are 0
    steps: Array | None = None  # as Rows has them
    groups: Array | None = None  # text
    interactions: Array | None = None  # for each explanation, (features, features)
    interaction_errors: Array | None = None
    integral_errors: Array | None = None  # relative to the scores; 0 where the integral is exact
    warnings: tuple[Diagnostic, ...] = field(default=())
    noise: Array | None = None  # rounding inside the network, where value and base are too small to cover it

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        what = (
            f"by {self.settings['parts']}"
            if self.metadata.has_parts
            else f"of {counted(len(self.features), 'feature')}"
        )
        return f"<Attributions: {self.method}, {counted(len(self), 'explanation')} {what}>"

    @cached_property
    def parts(self) -> list[list[dict[str, Any]]]:
        """For each explanation, its parts in reading order, as JSON gives them. Empty for a table."""
        if self.row_parts is None:
            return []
        numbers = {"score": self.scores, **({} if self.errors is None else {"error": self.errors})}
        return [
            [{**part.place, **{key: float(each[n, k]) for key, each in numbers.items()}} for k, part in enumerate(own)]
            for n, own in enumerate(self.row_parts)
        ]

    @property
    def features(self) -> tuple[str, ...]:
        return () if self.row_parts is not None else self.metadata.schema.reported

    @property
    def method(self) -> str:
        return self.metadata.method

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.metadata.settings_with(self.integral_error)

    @property
    def integral_error(self) -> float:
        return 0.0 if self.integral_errors is None else float(self.integral_errors.max())

    @cached_property
    def residuals(self) -> Array:
        return self.values - self.bases - self.scores.sum(axis=1)

    @cached_property
    def passed(self) -> Array | None:
        """Per explanation; None for a method that does not promise completeness."""
        if not self.metadata.complete:
            return None
        return self.adds_up(self.metadata.tolerance)

    def adds_up(self, tolerance: float) -> Array:
        """Most rows pass without the allowance for rounding, which costs a pass over their scores."""
        within = abs(self.residuals) <= tolerance * (abs(self.values) + abs(self.bases))
        if len(rest := np.flatnonzero(~within)):
            within[rest] = abs(self.residuals[rest]) <= self.take(rest).allowance(tolerance)
        return within

    def allowance(self, tolerance: float) -> Array:
        rounding = 1e-14 if self.scores.dtype == np.float64 else 1e-5
        floor = rounding * abs(self.scores).sum(axis=1) + (0 if self.noise is None else self.noise)
        return tolerance * (abs(self.values) + abs(self.bases)) + floor

    @cached_property
    def reasons(self) -> list[list[dict[str, Any]]] | None:
        """For each explanation, as JSON gives them; None unless they were asked for."""
        return principal_reasons(self, self.settings["reasons"]) if "reasons" in self.settings else None

    @property
    def per_row(self) -> int:
        """How many targets the first row has. A slice may hold that row twice."""
        return len(set(self.targets[self.rows == self.rows[0]].tolist()))

    def summary(self) -> list[dict[str, Any]]:
        """Features ranked over all rows, or within each group, as `--summary` gives them."""
        return grouped_summary(self.totals) if self.totals.groups else self.totals.summary()

    def gaps(self) -> list[dict[str, Any]]:
        """With `group_by`: each group's mean value less the largest group's, split among the features."""
        return [gap._asdict() for gap in gaps_between(self.totals)]

    def pairs(self) -> list[dict[str, Any]]:
        """With `interactions`: pairs of features ranked over all rows, or within each group."""
        return pair_summary(self.totals)

    @cached_property
    def totals(self) -> Totals:
        totals = Totals(self.metadata)
        totals.add(self)
        return totals

    def take(self, index: Array | slice) -> Self:
        parts: dict[str, Any] = {name: array[index] for name, array in self._arrays().items()}
        return replace(self, **parts)

    @staticmethod
    def join(blocks: Sequence["Attributions"]) -> "Attributions":
        if len(blocks) == 1:
            return blocks[0]
        parts: dict[str, Any] = {
            name: stacked([getattr(block, name) for block in blocks]) for name in blocks[0]._arrays()
        }
        warnings = merge_warnings([warning for block in blocks for warning in block.warnings])
        return replace(blocks[0], warnings=warnings, **parts)

    @staticmethod
    def collect(blocks: Iterable["Attributions"], inputs: Array) -> "Attributions":
        """As `join`, for all the rows of `inputs`, without holding the blocks."""
        whole, done, parts = None, 0, {}
        if {"parts", "at"} & set((first := next(blocks := iter(blocks))).metadata.settings):
            return Attributions.join([first, *blocks])
        for block in chain([first], blocks):
            if whole is None:
                whole, targets = block, block.per_row
                arrays = ((name, array) for name, array in block._arrays().items() if name != "inputs")
                parts = {
                    name: np.empty((len(inputs) * targets, *array.shape[1:]), array.dtype) for name, array in arrays
                }
            else:
                whole = replace(whole, warnings=merge_warnings(whole.warnings + block.warnings))
            for name, array in parts.items():
                array[done : done + len(block)] = getattr(block, name)
            done += len(block)
        assert whole is not None
        return replace(whole, inputs=inputs if targets == 1 else inputs.repeat(targets, axis=0), **parts)  # type: ignore[arg-type]

    def _arrays(self) -> dict[str, Array]:
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
