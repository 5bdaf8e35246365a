"""The result of `contrib` and `feature-importance`: its records, its tables and its public methods."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nexplain_cli.choices import PLOTS
from nexplain_cli.core.names import NameIndex, as_identifier
from nexplain_cli.core.results.explanations import DROP, OPPOSITE, Explanations, LayerTrace
from nexplain_cli.core.results.groups import gaps_between, pair_summary, ranking_summary
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.results.records import Digests, Document, Frame, Keyed, Matrix, Record, Records, Vector
from nexplain_cli.core.results.result import file_of, plotting, read_shared
from nexplain_cli.core.results.summary import summary_document
from nexplain_cli.core.results.totals import Totals
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, counted, import_extra, option, warn_caller
from nexplain_cli.options.kinds import SWITCH, TOP

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIRST_KEYS = ("row", "id", "target", "versus", "value", "base", "residual", "passed")
PAIR_FIELDS = ("interactions", "interaction_errors")
BOX = ("left", "top", "right", "bottom")
MOST_REASONS = 100  # of parts: a file's columns must be known before its longest text is


class Attributions(Explanations):
    """There is one explanation for each row and target, in which value = base + sum(scores) + residual. `scores` is an
    array of (explanations, features), whose columns `features` names. Where words, patches or steps are scored, `parts`
    lists them instead. `method` and `settings` record the run. Indexing picks explanations by position.

    These arrays have an entry for each explanation, or are None where they do not apply: `rows`, `ids`, `targets`,
    `versus`, `values`, `bases`, `residuals`, `passed`, `inputs`, `predictions`, `probabilities`, the `spans` of
    entities, and `errors`, the standard errors of sampled scores. In `inputs`, a category is its level's index.
    `reasons`, `groups` and `interactions` are there if you asked for them.

    `summary()` ranks the features, `gaps()` splits the gaps between groups, and `pairs()` ranks the interactions.
    `plot(kind)` draws a "waterfall", "beeswarm" or "bar" chart, and `to_shap()` returns a SHAP Explanation. To plot or
    save the ranking, pass `summary=True`.
    """

    def __repr__(self) -> str:
        what = f"of {counted(len(self.features), 'feature')}" if self.features else f"by {self.scored}"
        return f"<Attributions: {self.method}, {counted(len(self), 'explanation')} {what}>"

    def __getitem__(self, key: Any) -> Self:
        return replace(super().__getitem__(key), _is_alone=not isinstance(key, slice) and np.ndim(key) == 0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.scores, dtype, copy=copy)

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
        columns: dict[str, Any] = dict.fromkeys(FIRST_KEYS) | Vector.arrays_of(self)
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
        (settings, shared), records = read_shared(record), record["explanations"]
        integral_error, metadata = settings.pop("integral_error", None), Metadata.from_record(record, settings)
        if metadata.ragged and records == []:
            return replace(cls.empty(metadata), **shared)
        arrays = Vector.read(cls, records) | (_read_parts if metadata.has_parts else _read_features)(records, metadata)
        for name, array in arrays.items() if settings.get("dtype") == "float32" else ():
            # Such a run still sums some numbers in float64.
            if array.dtype == float and (array.astype(np.float32) == array).all():
                arrays[name] = array.astype(np.float32)
        if integral_error is not None:
            arrays["integral_errors"] = np.full(len(records), float(integral_error))
        # The rounding that the run allowed for is not in the record, but its verdicts are, and they stand.
        noise = np.array([2 * abs(each["residual"]) * bool(each["passed"]) for each in records])
        inputs = _read_inputs(records, metadata.schema)
        return cls(metadata, inputs=inputs, noise=noise, **shared, **arrays)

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
        nothing: dict[str, Any] = {"text": "", "start": 0, "end": 0}
        nothing |= {"column": ""} if len(self.metadata.schema.columns) > 1 else {}
        nothing |= dict.fromkeys(Matrix.arrays_of(self), 0.0)
        every = [parts or [nothing] for parts in self.parts]
        columns: dict[str, Array] = {}
        for key, first in (every[0][0] if every else nothing).items():
            if key in (DROP, OPPOSITE):  # A table has the same columns whether or not they were measured.
                continue
            cells = np.array([part[key] for part in chain(*every)], object if isinstance(first, str) else None)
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

    @plotting
    def plot(self, kind: str | None = None, *, top: int | None = None, summary: bool = False) -> "Figure":
        """Returns a Matplotlib figure: the command's, or a "waterfall", a "beeswarm" or a "bar" chart."""
        from nexplain_cli.render.plots.figures import Sample, attribution_figure

        kind = None if kind is None else choose("`kind` of plot", kind, PLOTS)
        top, summary = None if top is None else TOP.accept("top", top), SWITCH.accept("summary", summary)
        return attribution_figure(Sample(self._named()), self.totals, top, summary, kind)

    def save(self, path: str | os.PathLike[str], *, summary: bool = False) -> None:
        """Writes what the command, or its plot, writes to a file of this name."""

        def ranked(form: str) -> Iterable[bytes]:
            return file_of(summary_document([self], self._ranked(), form, lambda: self.origin.digests), form)

        render = ranked if SWITCH.accept("summary", summary) else self._file
        self._save(path, render, lambda: self.plot(summary=summary))

    def _repr_html_(self) -> str:
        from nexplain_cli.render.notebook import attribution_html

        return attribution_html(self._named())

    def _named(self) -> Self:
        """Returns it with the frame's index as ids for the eye, where that says more than the rows' numbers."""
        if self.ids is not None or (index := self.origin.index) is None:
            return self
        labels = np.array(list(map(str, index[self.rows])), object)
        return self if labels.tolist() == list(map(str, self.rows)) else replace(self, ids=labels)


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
