"""The arrays of `contrib` and `feature-importance`, with their check of completeness and their reasons."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from nexplain_cli.core.diagnostics import merge_warnings
from nexplain_cli.core.head import EXTRACTIVE, TAGGING
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.records import Matrix, Record, Vector
from nexplain_cli.core.results.result import ArrayResult
from nexplain_cli.engine.arrays import Array, stacked

DROP, OPPOSITE = "drop_if_deleted", "opposite_sign"
LEADING_PARTS = 5  # of a text, which are shown with their drops
MOST_SOURCES, LEAST_SHARE = 3, 0.1  # A source of an answer has at least this share of the largest score.
ROUNDINGS = 64


class LayerTrace(NamedTuple):
    """One layer of Algorithm 1 for one row. `contributions` is (units, features)."""

    layer: str
    sums: Array
    outputs: Array
    rates: Array
    contributions: Array

    def to_record(self) -> Record:
        return {key: value if isinstance(value, str) else value.tolist() for key, value in self._asdict().items()}

    @classmethod
    def from_record(cls, record: Record) -> "LayerTrace":
        return cls(record["layer"], *(np.array(record[key], float) for key in cls._fields[1:]))


@dataclass(frozen=True, eq=False, repr=False)
class Explanations(ArrayResult):
    """This is all that totals and summaries know of `Attributions`."""

    metadata: Metadata
    rows: Annotated[Array, Vector("row", int)]
    targets: Annotated[Array, Vector("target")]
    values: Annotated[Array, Vector("value", float)]
    bases: Annotated[Array, Vector("base", float)]
    # JSON has a `Matrix` by feature under the field's name, or else within each part under its key.
    scores: Annotated[Array, Matrix("score", float)]
    inputs: Array
    ids: Annotated[Array | None, Vector("id")] = None
    versus: Annotated[Array | None, Vector("versus")] = None
    spans: Annotated[Array | None, Vector("span")] = None  # Of an entity or an answer: its text, start and end.
    errors: Annotated[Array | None, Matrix("error", float)] = None
    # How far the target falls when one part of a text is deleted alone; NaN where that was not measured.
    drops: Annotated[Array | None, Matrix(DROP, float)] = None
    predictions: Annotated[Array | None, Vector("prediction")] = None
    probabilities: Annotated[Array | None, Vector("probability", float)] = None
    groups: Annotated[Array | None, Vector("group")] = None
    part_kinds: Annotated[Array | None, Vector("part_kind")] = None  # A long text may be scored by sentence.
    traces: Array | None = None  # of lists of LayerTrace
    row_parts: Array | None = None  # of tuples of Part, which take the place of features; spare scores are 0
    steps: Array | None = None  # as Rows has them
    interactions: Array | None = None  # for each explanation, (features, features)
    interaction_errors: Array | None = None
    integral_errors: Array | None = None  # relative to the scores; 0 where the integral is exact
    noise: Array | None = None  # rounding inside the network, where value and base are too small to cover it
    _is_alone: bool = False  # picked by one position, so that SHAP takes it without an axis of rows

    @property
    def method(self) -> str:
        return self.metadata.method

    @property
    def settings(self) -> Record:
        return self.metadata.settings_with(self.integral_error)

    @property
    def scored(self) -> str:
        """The word for what gets a score, such as "feature" or "sentence"."""
        return either(self.kinds)

    @property
    def features(self) -> tuple[str, ...]:
        return () if self.row_parts is not None else self.metadata.schema.reported

    @cached_property
    def parts(self) -> list[list[dict[str, Any]]]:
        """For each explanation, its parts in reading order, as JSON gives them. It is empty for a table."""
        numbers = Matrix.arrays_of(self)
        if self.drops is not None:
            is_measured = ~np.isnan(self.drops)
            for key, each in {DROP: self.drops, OPPOSITE: self._opposite_signs(self.drops)}.items():
                numbers[key] = np.where(is_measured, each, np.array(None))
        return [
            [{**part.place, **{key: each.item(n, k) for key, each in numbers.items()}} for k, part in enumerate(own)]
            for n, own in enumerate(() if self.row_parts is None else self.row_parts)
        ]

    def _opposite_signs(self, drops: Array) -> Array:
        """Returns where a score and its drop disagree by more than rounding. Saliency has no sign."""
        rounding = self.allowance(ROUNDINGS * float(np.finfo(self.scores.dtype).eps))[:, None]
        is_clear = np.minimum(abs(self.scores), abs(drops)) > rounding
        return is_clear & (self.scores * drops < 0) & (self.method != "saliency")

    def names(self, index: int = 0) -> Sequence[str]:
        """Returns the names of one explanation's features or parts."""
        return self.features if self.row_parts is None else [part.name for part in self.row_parts[index]]

    @cached_property
    def reasons(self) -> list[list[dict[str, Any]]] | None:
        """For each explanation, the features that most raise its target; None unless they were asked for."""
        if "reasons" not in self.settings:
            return None
        order = np.argsort(-self.scores, axis=1, kind="stable")[:, : self.settings["reasons"]]
        rounding = 8 * np.finfo(self.scores.dtype).eps * abs(self.scores).sum(axis=1, keepdims=True)
        counts = (np.take_along_axis(self.scores, order, axis=1) > rounding).sum(axis=1).tolist()
        return [[self._reason(n, each) for each in own[: counts[n]]] for n, own in enumerate(order.tolist())]

    def _reason(self, index: int, place: int) -> dict[str, Any]:
        """Groups of features, and parts, have no `input`."""
        schema, score = self.metadata.schema, self.scores.item(index, place)
        if self.row_parts is not None:
            return {"feature": self.row_parts[index][place].name, "score": score, "input": None}
        name, columns = schema.members[place]
        value = schema.written(columns[0], self.inputs.item(index, columns[0])) if len(columns) == 1 else None
        text = {"text": schema.wording.get((self.targets[index], name))} if schema.wording else {}
        return {"feature": name, "score": score, "input": value, **text}

    @property
    def kinds(self) -> set[str]:
        """What got the scores. Among texts, that may be words in one row and sentences in the next."""
        return {self.metadata.scored} if self.part_kinds is None else set(self.part_kinds)

    @property
    def integral_error(self) -> float:
        return 0.0 if self.integral_errors is None else float(self.integral_errors.max(initial=0))

    @cached_property
    def residuals(self) -> Array:
        return self.values - self.bases - self.scores.sum(axis=1)

    @cached_property
    def passed(self) -> Array | None:
        """Whether each explanation adds up; None for a method that does not promise completeness."""
        return self.adds_up(self.metadata.tolerance) if self.metadata.complete else None

    def adds_up(self, tolerance: float) -> Array:
        # Most rows pass without the allowance for rounding, which costs a pass over their scores.
        within = abs(self.residuals) <= tolerance * (abs(self.values) + abs(self.bases))
        if len(rest := np.flatnonzero(~within)):
            within[rest] = abs(self.residuals[rest]) <= self.take(rest).allowance(tolerance)
        return within

    def allowance(self, tolerance: float) -> Array:
        """Returns the largest residual with which each explanation passes."""
        rounding = 1e-14 if self.scores.dtype == np.float64 else 1e-5
        floor = rounding * abs(self.scores).sum(axis=1) + (0 if self.noise is None else self.noise)
        return tolerance * (abs(self.values) + abs(self.bases)) + floor

    @property
    def per_row(self) -> int:
        """How many targets the first row has. A slice may hold that row twice. Ragged ones count as rows."""
        return 1 if self.metadata.ragged else len(set(self.targets[self.rows == self.rows[0]].tolist()))

    @property
    def common_targets(self) -> Array:
        """The target under which each explanation is summed up."""
        return np.full(len(self), self.metadata.settings["target"], object) if self.metadata.ragged else self.targets

    @classmethod
    def empty(cls, metadata: Metadata, ids: Array | None = None) -> Self:
        """Returns a result with no explanation, as for texts in which the model finds no entity."""
        rows, none, numbers = np.empty(0, int), np.empty(0, object), np.empty(0)
        scores = np.empty((0, 0 if metadata.has_parts else len(metadata.schema.reported)))
        spans = none if metadata.task in (TAGGING, EXTRACTIVE) else None
        parts = none if metadata.has_parts else None
        return cls(metadata, rows, none, numbers, numbers, scores, scores, ids, spans=spans, row_parts=parts)

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        warnings = merge_warnings([warning for block in blocks for warning in block.warnings])
        blocks = [block for block in blocks if len(block)] or blocks[:1]
        arrays: dict[str, Any] = {
            name: stacked([getattr(block, name) for block in blocks]) for name in blocks[0]._arrays()
        }
        return replace(blocks[0], warnings=warnings, **arrays)

    @classmethod
    def collect(cls, blocks: Iterable[Self], inputs: Array) -> Self:
        """Returns the blocks joined, for all the rows of `inputs`. Where their size is known, they are not held."""
        first = next(blocks := iter(blocks))
        if first.metadata.ragged or {"parts", "at"} & set(first.metadata.settings):
            return cls.join([first, *blocks])
        count, done, warnings = len(inputs) * first.per_row, 0, first.warnings[:0]
        own = {name: array for name, array in first._arrays().items() if name != "inputs"}
        arrays: dict[str, Any] = {name: np.empty((count, *each.shape[1:]), each.dtype) for name, each in own.items()}
        for block in chain([first], blocks):
            for name, array in arrays.items():
                array[done : done + len(block)] = getattr(block, name)
            done, warnings = done + len(block), merge_warnings([*warnings, *block.warnings])
        assert done == count, "rows that differ in their number of targets must be joined"
        inputs = inputs if count == len(inputs) else inputs.repeat(first.per_row, axis=0)
        return replace(first, inputs=inputs, warnings=warnings, **arrays)


def either(kinds: set[str]) -> str:
    return " or ".join(sorted(kinds, reverse=True))


def sources(scores: Array) -> Array:
    """Returns the places of the few sentences that some answer rests on, given scores of (answers, sentences)."""
    is_large = scores > LEAST_SHARE * abs(scores).max(axis=1, keepdims=True, initial=0)
    return np.flatnonzero((is_large & ((-scores).argsort(kind="stable").argsort() < MOST_SOURCES)).any(axis=0))
