"""The result of `contrib` and `feature-importance`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import numpy as np

from nexplain_cli.choices import PLOTS
from nexplain_cli.core.diagnostics import merge_warnings
from nexplain_cli.core.head import EXTRACTIVE, TAGGING
from nexplain_cli.core.names import NameIndex, as_identifier
from nexplain_cli.core.results.groups import gaps_between, pair_summary, ranking_summary
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.records import (
    Column,
    Digests,
    Document,
    Frame,
    Keyed,
    Matrix,
    Record,
    Records,
    read_warnings,
)
from nexplain_cli.core.results.result import file_of, picture, read_settings
from nexplain_cli.core.results.summary import summary_document
from nexplain_cli.core.results.totals import Explanations, Totals, either
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part
from nexplain_cli.engine.arrays import Array, stacked
from nexplain_cli.errors import InputError, choose, counted, import_extra, option, warn_caller
from nexplain_cli.options.kinds import SWITCH, TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIRST_KEYS = ("row", "id", "target", "versus", "value", "base", "residual", "passed")
PAIR_FIELDS = ("interactions", "interaction_errors")
BOX = ("left", "top", "right", "bottom")
DROP, OPPOSITE = "drop_if_deleted", "opposite_sign"
LEADING_PARTS = 5  # of a text, which are shown with their drops
MOST_SOURCES, LEAST_SHARE = 3, 0.1  # A source of an answer has at least this share of the largest score.
ROUNDINGS = 64
MOST_REASONS = 100  # of parts: a file's columns must be known before its longest text is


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
class Attributions(Explanations):
    """There is one explanation for each row and target, in which value = base + sum(scores) + residual. `scores` is an
    array of (explanations, features), whose columns `features` names. Where words, patches or steps are scored, `parts`
    lists them instead. `method` and `settings` record the run. Indexing picks explanations by position.

    These arrays have an entry for each explanation, or are None where they do not apply: `rows`, `ids`, `targets`,
    `versus`, `values`, `bases`, `residuals`, `passed`, `inputs`, `predictions`, `probabilities`, and `errors`, the
    standard errors of sampled scores. In `inputs`, a category is its level's index. `reasons`, `groups` and
    `interactions` are there if you asked for them.

    `summary()` ranks the features, `gaps()` splits the gaps between groups, and `pairs()` ranks the interactions.
    `plot(kind)` draws a "waterfall", "beeswarm" or "bar" chart, and `to_shap()` returns a SHAP Explanation. To plot or
    save the ranking, pass `summary=True`.
    """

    metadata: Metadata
    rows: Annotated[Array, Column("row", int)]
    targets: Annotated[Array, Column("target")]
    values: Annotated[Array, Column("value", float)]
    bases: Annotated[Array, Column("base", float)]
    # JSON has a `Matrix` by feature under the field's name, or else within each part under its key.
    scores: Annotated[Array, Matrix("score", float)]
    inputs: Array
    ids: Annotated[Array | None, Column("id")] = None
    versus: Annotated[Array | None, Column("versus")] = None
    spans: Annotated[Array | None, Column("span")] = None  # Of an entity or an answer: its text, start and end.
    errors: Annotated[Array | None, Matrix("error", float)] = None
    # How far the target falls when one part of a text is deleted alone; NaN where that was not measured.
    drops: Annotated[Array | None, Matrix(DROP, float)] = None
    predictions: Annotated[Array | None, Column("prediction")] = None
    probabilities: Annotated[Array | None, Column("probability", float)] = None
    groups: Annotated[Array | None, Column("group")] = None
    part_kinds: Annotated[Array | None, Column("part_kind")] = None  # A long text may be scored by sentence.
    traces: Array | None = None  # of lists of LayerTrace
    row_parts: Array | None = None  # of tuples of Part, which take the place of features; spare scores are 0
    steps: Array | None = None  # as Rows has them
    interactions: Array | None = None  # for each explanation, (features, features)
    interaction_errors: Array | None = None
    integral_errors: Array | None = None  # relative to the scores; 0 where the integral is exact
    noise: Array | None = None  # rounding inside the network, where value and base are too small to cover it
    _is_alone: bool = False  # picked by one position, so that SHAP takes it without an axis of rows

    def __repr__(self) -> str:
        what = f"of {counted(len(self.features), 'feature')}" if self.features else f"by {self.scored}"
        return f"<Attributions: {self.method}, {counted(len(self), 'explanation')} {what}>"

    def __getitem__(self, key: Any) -> Self:
        return replace(super().__getitem__(key), _is_alone=not isinstance(key, slice) and np.ndim(key) == 0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.scores, dtype, copy=copy)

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

    def _common_per_row(self) -> int:
        if not len(self) % (count := self.per_row):
            rows, targets = self.rows.reshape(-1, count), self.targets.reshape(-1, count)
            if (rows == rows[:, :1]).all() and (count == 1 or (targets == targets[0]).all()):
                return count
        raise InputError("the rows of this slice differ in their targets. Take whole rows, or one target of each.")

    @cached_property
    def totals(self) -> Totals:
        self._common_per_row()
        (totals := Totals(self.metadata)).add(self)
        return totals

    def summary(self) -> list[dict[str, Any]]:
        """Returns the features ranked over all rows, or within each group."""
        return ranking_summary(self._ranked())

    def _ranked(self) -> Totals:
        if self.totals.has_long_texts:
            warn_caller(f"Long texts were scored by sentence. To rank their words, give {option('parts', 'word')}.")
        return self.totals

    def gaps(self) -> list[dict[str, Any]]:
        """Returns each group's mean value less the largest group's, split among the features."""
        return [gap._asdict() for gap in gaps_between(self.totals)]

    def pairs(self) -> list[dict[str, Any]]:
        """Returns the pairs of features ranked by their interaction over all rows, or within each group."""
        return pair_summary(self.totals)

    @classmethod
    def empty(cls, metadata: Metadata, ids: Array | None = None) -> Self:
        """Returns a result with no explanation, as for texts in which the model finds no entity."""
        rows, none, numbers = np.empty(0, int), np.empty(0, object), np.empty(0)
        scores = np.empty((0, 0 if metadata.has_parts else len(metadata.schema.reported)))
        spans = none if metadata.task in (TAGGING, EXTRACTIVE) else None
        parts = none if metadata.has_parts else None
        return cls(metadata, rows, none, numbers, numbers, scores, scores, ids, spans=spans, row_parts=parts)

    @staticmethod
    def join(blocks: Sequence["Attributions"]) -> "Attributions":
        if len(blocks) == 1:
            return blocks[0]
        warnings = merge_warnings([warning for block in blocks for warning in block.warnings])
        blocks = [block for block in blocks if len(block)] or blocks[:1]
        arrays: dict[str, Any] = {
            name: stacked([getattr(block, name) for block in blocks]) for name in blocks[0]._arrays()
        }
        return replace(blocks[0], warnings=warnings, **arrays)

    @staticmethod
    def collect(blocks: Iterable["Attributions"], inputs: Array) -> "Attributions":
        """Returns the blocks joined, for all the rows of `inputs`. Where their size is known, they are not held."""
        first = next(blocks := iter(blocks))
        if first.metadata.ragged or {"parts", "at"} & set(first.metadata.settings):
            return Attributions.join([first, *blocks])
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

    @staticmethod
    def document_of(blocks: Iterable["Attributions"], totals: Totals, digests: Digests) -> Document:
        """Returns the document of a stream. `totals` must follow the blocks as they are read."""
        metadata, opening = totals.metadata, dict[str, Any]()

        def settings() -> Record:
            return {"settings": {**metadata.settings_with(totals.integral_error), **digests()}}

        def head() -> Record:
            # A pipe's digest and an integral's error are known only after the last row.
            if None not in digests().values() and metadata.method != "integrated-gradients":
                opening.update(settings())
            return {"command": metadata.command, "method": metadata.method, **opening}

        def tail() -> Record:
            return {**({} if opening else settings()), **totals.verdict(), "metadata": metadata.to_record()}

        return Document(head, "explanations", blocks, tail)

    def document(self, digests: Digests) -> Document:
        (totals := Totals(self.metadata)).check(self)
        return self.document_of([self], totals, digests)

    def records(self) -> Records:
        schema, passed = self.metadata.schema, [None] * len(self) if self.passed is None else self.passed
        columns: dict[str, Any] = dict.fromkeys(FIRST_KEYS) | Column.arrays_of(self)
        columns |= {"residual": self.residuals, "passed": passed, "reasons": self.reasons}
        if self.row_parts is not None:
            columns |= {"parts": self.parts, "part_names": list(map(self.names, range(len(self))))}
            return Records(columns | {"texts": self.inputs.tolist() if schema.open_vocabulary else None})
        for name in Matrix.fields_of(Attributions):
            columns[name] = None if (matrix := getattr(self, name)) is None else Keyed(self.features, matrix)
        for name in PAIR_FIELDS:
            if (matrices := getattr(self, name)) is not None:
                lines = (Keyed(self.features, each).records() for each in matrices)
                columns[name] = (dict(zip(self.features, each, strict=True)) for each in lines)
        levels = {
            place: np.fromiter(map(category.text, self.inputs[:, place].tolist()), object)
            for place, category in schema.categories.items()
        }
        traces = None if self.traces is None else ([each.to_record() for each in layers] for layers in self.traces)
        return Records(columns | {"inputs": Keyed(schema.columns, self.inputs, levels), "trace": traces})

    @classmethod
    def from_record(cls, record: Record) -> Self:
        (settings, origin), records = read_settings(record), record["explanations"]
        integral_error, metadata = settings.pop("integral_error", None), Metadata.from_record(record, settings)
        if metadata.ragged and records == []:
            return replace(cls.empty(metadata), warnings=read_warnings(record), origin=origin)
        arrays = Column.read(cls, records) | (_read_parts if metadata.has_parts else _read_features)(records, metadata)
        for name, array in arrays.items() if settings.get("dtype") == "float32" else ():
            # Such a run still sums some numbers in float64.
            if array.dtype == float and (array.astype(np.float32) == array).all():
                arrays[name] = array.astype(np.float32)
        if integral_error is not None:
            arrays["integral_errors"] = np.full(len(records), float(integral_error))
        # The rounding that the run allowed for is not in the record, but its verdicts are, and they stand.
        noise = np.array([2 * abs(each["residual"]) * bool(each["passed"]) for each in records])
        inputs = _read_inputs(records, metadata.schema)
        return cls(metadata, inputs=inputs, noise=noise, warnings=read_warnings(record), origin=origin, **arrays)

    def frame(self) -> Frame:
        names = {"row": self.rows, "id": self.ids, "target": self.targets, **self.span_columns()}
        if self.reasons is not None:
            return Frame.of(names | self._reason_columns(self.reasons))
        if self.interactions is not None:  # a line for each row of each matrix
            lines = {key: None if each is None else each.repeat(len(self.features)) for key, each in names.items()}
            lines |= {"feature": np.tile(np.array(self.features, object), len(self)), "score": self.scores.ravel()}
            return Frame.of(lines).beside(self.features, self.interactions.reshape(-1, len(self.features)), "feature.")
        sums = names | {"value": self.values, "base": self.bases, "residual": self.residuals}
        if self.row_parts is None:
            return Frame.of(sums).beside(self.features, self.scores, "feature.")
        owners, columns = self.part_columns()
        return Frame.of({key: None if each is None else each[owners] for key, each in sums.items()} | columns)

    def span_columns(self) -> dict[str, Array]:
        kinds = {} if self.spans is None else {"text": object, "start": int, "end": int}
        spans = () if self.spans is None else self.spans
        return {f"span_{key}": np.array([span[key] for span in spans], kind) for key, kind in kinds.items()}

    def part_columns(self) -> tuple[Array, dict[str, Array]]:
        """Returns a line for each part: the position of its explanation, and its own columns.

        A text without words keeps one line, for its value and its base.
        """
        nothing = {
            "text": "",
            "start": 0,
            "end": 0,
            **({"column": ""} if len(self.metadata.schema.columns) > 1 else {}),
        }
        nothing |= dict.fromkeys(Matrix.arrays_of(self), 0.0)
        every = [parts or [nothing] for parts in self.parts]
        columns: dict[str, Array] = {}
        for key, first in (every[0][0] if every else nothing).items():
            if key in (DROP, OPPOSITE):  # A table has the same columns whether or not they were measured.
                continue
            cells = np.array(
                [part[key] for parts in every for part in parts], object if isinstance(first, str) else None
            )
            columns |= dict(zip(BOX, cells.T, strict=True)) if key == "box" else {key: cells}
        return np.arange(len(self)).repeat(np.fromiter(map(len, every), int)), columns

    def _reason_columns(self, reasons: list[list[dict[str, Any]]]) -> dict[str, Array | None]:
        """A row with fewer reasons leaves the last cells empty."""
        is_output = self.predictions is None and self.metadata.quantity == "output" and self.versus is None
        columns = {
            "prediction": self.values if is_output else self.predictions,
            "value": self.values if self.predictions is None and not is_output else None,
            "probability": self.probabilities,
        }
        for rank in range(1, 1 + min(self.settings["reasons"], len(self.features) or MOST_REASONS)):
            ranked = [own[rank - 1] if rank <= len(own) else {} for own in reasons]
            columns[f"reason_{rank}"] = np.array([each.get("feature", "") for each in ranked], object)
            columns[f"input_{rank}"] = np.array([_as_text(each.get("input")) for each in ranked], object)
            columns[f"score_{rank}"] = np.ma.masked_invalid([each.get("score", np.nan) for each in ranked])
            if self.metadata.schema.wording and self.features:
                columns[f"text_{rank}"] = np.array([each.get("text") or "" for each in ranked], object)
        return columns

    def to_frame(self) -> Any:
        """Returns the scores as a pandas frame, with the data's index and order of columns. Parts have a line each."""
        pandas, index = import_extra("pandas", "notebook"), self.origin.labels(self.rows, self.ids)
        if self.metadata.ragged or (self.settings.get("target") == "all" and len(set(self.targets.tolist())) > 1):
            levels = [*map(index.get_level_values, range(index.nlevels)), pandas.Index(self.targets, name="target")]
            index = pandas.MultiIndex.from_arrays(levels)
        if self.row_parts is not None:
            owners, columns = self.part_columns()
            spans = {key: each[owners] for key, each in self.span_columns().items()}
            return pandas.DataFrame(spans | columns, index[owners])
        order, names = self.features_as_in_data()
        return pandas.DataFrame(self.scores[:, order], index, names)

    def features_as_in_data(self) -> tuple[list[int], list[Any]]:
        """Returns the features' places in the order of the data's columns, and their names there.

        A group goes by its first column.
        """
        schema, labels = self.metadata.schema, self.origin.columns
        index, members = NameIndex(list(map(str, labels))), schema.members
        rewritten = {as_identifier(str(label)): place for place, label in enumerate(labels)}
        places = [
            next(iter(index.matches(name)), rewritten.get(as_identifier(name), len(labels))) for name in schema.columns
        ]
        firsts = [min(places[column] for column in columns) for _, columns in members]
        order = sorted(range(len(members)), key=firsts.__getitem__)
        is_column = [first < len(labels) and name not in schema.groups for first, (name, _) in zip(firsts, members)]  # noqa: B905
        return order, [labels[firsts[n]] if is_column[n] else members[n][0] for n in order]

    def to_shap(self) -> Any:
        """Returns a `shap.Explanation`, which SHAP's own plots accept."""
        from nexplain_cli.render.views import views_of

        explanation = views_of(self.metadata).for_shap(self, self._common_per_row())
        return explanation[0] if self._is_alone else explanation

    def plot(self, kind: str | None = None, *, top: int | None = None, summary: bool = False) -> "Figure":
        """Returns a Matplotlib figure: the command's, or a "waterfall", a "beeswarm" or a "bar" chart."""
        kind = None if kind is None else choose("`kind` of plot", kind, PLOTS)
        top, summary = None if top is None else TOP.accept("top", top), SWITCH.accept("summary", summary)

        def draw() -> "Figure":
            from nexplain_cli.render.plots.figures import Sample, attribution_figure

            (sample := Sample()).add(self._named())
            return attribution_figure(sample, self.totals, top, summary, kind)

        return picture(draw)

    def save(self, path: str | os.PathLike[str], *, summary: bool = False) -> None:
        """Writes what the command, or its plot, writes to a file of this name."""

        def ranked(form: str) -> Iterable[bytes]:
            return file_of(summary_document([self], self._ranked(), form, lambda: self.origin.digests), form)

        self._save(
            path, ranked if SWITCH.accept("summary", summary) else self._file, lambda: self.plot(summary=summary)
        )

    def _repr_html_(self) -> str:
        from nexplain_cli.render.notebook import attribution_html

        return attribution_html(self._named())

    def _named(self) -> Self:
        """Returns it with the frame's index as ids for the eye, where that says more than the rows' numbers."""
        if self.ids is not None or (index := self.origin.index) is None:
            return self
        labels = np.array(list(map(str, index[self.rows])), object)
        return self if labels.tolist() == list(map(str, self.rows)) else replace(self, ids=labels)


def sources(scores: Array) -> Array:
    """Returns the places of the few sentences that some answer rests on, given scores of (answers, sentences)."""
    is_large = scores > LEAST_SHARE * abs(scores).max(axis=1, keepdims=True, initial=0)
    return np.flatnonzero((is_large & ((-scores).argsort(kind="stable").argsort() < MOST_SOURCES)).any(axis=0))


def _as_text(value: float | str | None) -> str:
    """One column holds both levels and numbers."""
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else value or ""


def _read_features(records: Sequence[Record], metadata: Metadata) -> dict[str, Any]:
    def in_order(by_name: Any) -> Any:
        return [in_order(by_name[name]) for name in metadata.schema.reported] if isinstance(by_name, dict) else by_name

    names = [name for name in (*Matrix.fields_of(Attributions), *PAIR_FIELDS) if name in records[0]]
    arrays: dict[str, Array] = {name: np.array([in_order(each[name]) for each in records], float) for name in names}
    if "trace" in records[0]:
        arrays["traces"] = np.fromiter((list(map(LayerTrace.from_record, each["trace"])) for each in records), object)
    return arrays


def _read_parts(records: Sequence[Record], metadata: Metadata) -> dict[str, Any]:
    numbers = {OPPOSITE, *(saved.key for saved in Matrix.fields_of(Attributions).values())}

    def parts_of(record: Record) -> tuple[Part, ...]:
        places = ({key: value for key, value in part.items() if key not in numbers} for part in record["parts"])
        return tuple(Part(*each) for each in zip(record["part_names"], places, strict=True))

    row_parts = np.fromiter(map(parts_of, records), object)
    return {**Matrix.read(Attributions, [record["parts"] for record in records]), "row_parts": row_parts}


def _read_inputs(records: Sequence[Record], schema: Schema) -> Array:
    """Returns (explanations, columns). A record of pixels or steps by part has no columns."""
    if "parts" in records[0]:
        return np.array([record.get("texts", []) for record in records], object)
    rows = [[record["inputs"][name] for name in schema.columns] for record in records]
    for column, category in schema.categories.items():
        for row in rows:
            row[column] = None if row[column] is None else category.code(row[column], has_fill=True)
    return np.array(rows, float)
