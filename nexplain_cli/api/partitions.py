"""The Python API over Dask data frames, whose partitions are worked on where they lie. Dask does the scheduling."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.api.attributions import feature_importance
from nexplain_cli.api.baselines import training_population
from nexplain_cli.api.counterfactual import counterfactual
from nexplain_cli.api.example_importance import example_importance
from nexplain_cli.api.loading import read_any_model
from nexplain_cli.api.run import Run, named_baseline, open_run
from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.counterfactuals import Counterfactuals
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.results.records import Frame
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, import_extra, located
from nexplain_cli.methods.blocks import ending_threads
from nexplain_cli.methods.defaults import default_baseline, default_target
from nexplain_cli.methods.examples.representation.knn import DEFAULT_NEIGHBORS
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population, Tally, tally_of
from nexplain_cli.methods.targets import LabelFree, at_positions, feature_target
from nexplain_cli.options.commands import FeatureImportanceOptions
from nexplain_cli.options.inputs import InputOptions, ModelOptions, ReadingOptions, RunOptions

SETTLED = ModelOptions.keywords().keys() | {"dtype", "progress"}
READING = ("id", "label", "ignore", "text_column", "image_column")
ROWS_TRIED = 8
NEED_ALL_ROWS = {
    "rows": "`rows` would count within each partition. Select from the data frame first.",
    "window": "a partition's end would cut windows short. Give a file, which is streamed.",
    "sequence": "a partition's end would cut sequences short. Give a file, which is streamed.",
    "group_by": "`group_by` compares all the rows. Group the frame of scores with Dask instead.",
}
MERGED_AT_ONCE = 8
COLUMNS = ["target", "value", "base", "residual", "passed", "warning"]
NUMBERS = ("counterfactual", "distance", "probability")


def explain_partitions(explain: Callable[..., Any], model: Any, frame: Any, **options: Any) -> Any:
    """Runs `explain`, `contrib` or `counterfactual` on a Dask data frame, and returns a lazy one."""
    dask = _dask_for(frame)
    _refuse_what_needs_all_rows(explain, options)
    first = frame.partitions[0].compute()[:ROWS_TRIED]
    first = first if len(first) else frame.head(ROWS_TRIED, npartitions=-1)
    # A black box learns its levels from the training rows and the baseline too.
    shared = {key: options[key] for key in options.keys() & {*ReadingOptions.keywords(), "train", "baseline", "seed"}}
    opening = RunOptions.from_keywords(model=model, data=first, **shared)
    if not isinstance(model, Model | str | os.PathLike):
        live = read_any_model(model, opening)
        if live.is_black_box:
            opening = replace(opening, example=_with_every_level(dask, frame, first, live))
        else:
            opening = replace(opening, weights=live, head=None)  # so that it is converted only once
    with ending_threads(), open_run(opening) as run:
        if explain is feature_importance:
            reading = {key: shared.get(key) for key in READING}
            rows = _Partitions(run.model, frame, reading, opening.seed)
            options |= {"baseline": _baseline(run, rows, options), "train": None, "train_labels": None}
    # The chosen head's model goes to the workers, and the callbacks stay here.
    model, options = run.model, {key: value for key, value in options.items() if key not in SETTLED}
    shipped = dask.delayed(model, traverse=False)
    # One row gives the columns, and shows a bad option before any work is handed out.
    run_on = partial(explain, model, **options)
    meta = _as_frame(run_on(first[:1]) or _first_explained(run_on, frame), first.index)[:0]
    arguments = explain, shipped, dask.delayed(options, traverse=False), dask.delayed(meta)
    parts = [dask.delayed(_explain)(part, *arguments) for part in frame.to_delayed()]
    divisions = frame.divisions if frame.known_divisions else None
    return import_extra("dask.dataframe", "dask").from_delayed(parts, meta, divisions)


def _first_explained(run_on: Callable[[Any], Any], frame: Any) -> Any:
    """Returns the result of the first row that has an entity, or a class, to explain."""
    rows = frame.head(min(ROWS_LISTED, len(frame)), npartitions=-1)
    if found := next(filter(None, (run_on(rows.iloc[n : n + 1]) for n in range(1, len(rows)))), None):
        return found
    raise InputError(f"none of the first {len(rows):,} rows has anything to explain, so the columns are not known.")


def _refuse_what_needs_all_rows(explain: Any, options: dict[str, Any]) -> None:
    if not callable(explain):
        raise InputError("`explain` takes a function, such as nx.explain or nx.contrib.")
    if str(options.get("method")).strip().lower() == "permutation":
        raise InputError("permutation shuffles columns across all rows, so it cannot go partition by partition.")
    for key, why in NEED_ALL_ROWS.items():
        if options.get(key) is not None:
            raise InputError(why)
    if options.get("interactions"):
        raise InputError("`interactions` have no place in a frame of scores. Explain a sample in one process.")
    if explain is counterfactual and options.get("train") is None:
        raise InputError("each partition would have its own ranges and scales. Give `train`, which serves them all.")


def _with_every_level(dask: Any, frame: Any, first: Any, model: Model) -> Any:
    names = [first.columns[list(map(str, first.columns)).index(model.features[n])] for n in model.schema.categories]
    return import_extra("pandas", "dask").concat([first, *dask.compute(*(frame.drop_duplicates([n]) for n in names))])


class _Partitions(Population):
    """The whole frame, so that every partition is compared with the same baseline."""

    def __init__(self, model: Model, frame: Any, reading: dict[str, Any], seed: int) -> None:
        super().__init__(model, lambda: _rows_of(model, reading, frame.compute()), seed=seed)
        self._dask, self._frame, self._read = _dask_for(frame), frame, partial(_rows_of, model, reading)

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *self._frame.map_partitions(len).compute()])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, places: Array) -> Rows:
        parts = zip(self._frame.to_delayed(), self._starts, self._starts[1:], strict=False)
        spans = ((part, places[(start <= places) & (places < end)] - start) for part, start, end in parts)
        chosen = self._dask.compute(*(part.iloc[some] for part, some in spans if len(some)))
        return Rows.join(list(self._read(import_extra("pandas", "dask").concat(chosen))))

    @cached_property
    def tally(self) -> Tally:
        tally = self._dask.delayed(partial(_tally, self.model, self._read), traverse=False)
        return reduce(Tally.plus, filter(None, self._dask.compute(*map(tally, self._frame.to_delayed()))))


def _rows_of(model: Model, reading: dict[str, Any], part: Any) -> RowStore:
    with open_run(InputOptions.from_keywords(model=model, data=part, **reading)) as run:
        return run.input.all_rows()


def _tally(model: Model, read: Callable[[Any], RowStore], part: Any) -> Tally | None:
    return tally_of(model, read(part)) if len(part) else None


def _baseline(run: Run, rows: Population, options: dict[str, Any]) -> Any:
    model = run.model
    if (named := named_baseline(options.get("baseline"), model)) is not None:
        return Baselines.mean_of(model, rows).detached() if isinstance(named, str) and named == "mean" else named
    if model.medium.default_baseline:  # Each row makes its own.
        return None
    asked = FeatureImportanceOptions.from_keywords(**options)
    is_label_free = asked.similar_to is not None or (
        not at_positions(model, asked)
        and isinstance(feature_target(model, asked, None, default_target(model, ""))[0], LabelFree)
    )
    return default_baseline(model, is_label_free, training_population(run, model), rows, run.notify).detached()


def _explain(part: Any, explain: Callable[..., Any], model: Model, options: dict[str, Any], meta: Any) -> Any:
    # In slices short enough for a warning to list all its rows.
    slices = (part.iloc[first : first + ROWS_LISTED] for first in range(0, len(part), ROWS_LISTED))
    frames = []
    for some in slices:
        with located(f"counting rows from index {some.index[0]}"):
            if len(result := explain(model, some, **options)):
                frames.append(_as_frame(result, some.index))
    return import_extra("pandas", "dask").concat(frames) if frames else meta


def search_partitions(
    model: Any, data: Any, train: Any, *, train_labels: str | Sequence[str] | None = None, **options: Any
) -> ExampleScores:
    """Runs `example_importance` over a Dask data frame of training rows.

    The method is `knn` or `tracin`, and `train_labels` names the frame's label columns.
    """
    dask = _dask_for(train)
    for key in ("window", "sequence"):
        if options.get(key) is not None:
            raise InputError(NEED_ALL_ROWS[key], key)
    shared = {key: options[key] for key in options.keys() & ReadingOptions.keywords()}
    # The model is read once, and here, since a framework's object need not reach the workers.
    with open_run(InputOptions.from_keywords(model=model, data=data, **shared), reads_input=False) as run:
        model = run.model
    options = {key: options[key] for key in options.keys() - (SETTLED - {"notify", "progress"})}
    is_knn = choose("method for partitions", options.get("method") or "knn", ["knn", "tracin"]) == "knn"
    if data is None:
        raise InputError("give the rows to explain. Scoring training rows against themselves needs no search.")
    if options.get("train_views") is not None:
        raise InputError("the contrastive loss draws its bank from all the training rows. Use example_importance.")
    labels = [train_labels] if isinstance(train_labels, str) else list(train_labels or ())
    keeping = options | {"notify": None, "progress": None}  # callbacks stay here
    keeping |= {"top": options.get("neighbors") or DEFAULT_NEIGHBORS} if is_knn else {}
    search = dask.delayed(partial(_search, model, data, labels, keeping), traverse=False)
    best_of = partial(dask.delayed(_best_of), search)
    parts = [best_of([dask.delayed(_Candidates.of)(part)]) for part in train.to_delayed()]
    while len(parts) > 1:
        parts = [best_of(parts[n : n + MERGED_AT_ONCE]) for n in range(0, len(parts), MERGED_AT_ONCE)]
    best = parts[0].compute()
    found = _search(model, data, labels, options, best.rows)
    settings = {**found.settings, "training_rows": best.total}
    return replace(found, examples=best.places[found.examples], settings=settings, _draw=None)


class _Candidates(NamedTuple):
    """What is left of `total` consecutive training rows."""

    rows: Any
    places: Array
    total: int

    @classmethod
    def of(cls, part: Any) -> "_Candidates":
        return cls(part, np.arange(len(part)), len(part))


def _best_of(search: Callable[[Any], ExampleScores], parts: list[_Candidates]) -> _Candidates:
    """Returns the rows that are among some query's best. The best of all are among the best of their part."""
    starts = np.cumsum([0, *(part.total for part in parts)])
    rows = import_extra("pandas", "dask").concat([part.rows for part in parts])
    places = np.concatenate([start + part.places for start, part in zip(starts, parts, strict=False)])
    kept = np.unique(search(rows).examples) if len(rows) else places
    return _Candidates(rows.iloc[kept], places[kept], int(starts[-1]))


def _search(model: Model, data: Any, labels: list[str], options: dict[str, Any], rows: Any) -> ExampleScores:
    train, train_labels = (rows.drop(columns=labels), rows[labels]) if labels else (rows, None)
    return example_importance(model, data, train, train_labels=train_labels, **options)


def _dask_for(frame: Any) -> Any:
    import_extra("dask.dataframe", "dask")
    if not hasattr(frame, "to_delayed") or not hasattr(frame, "divisions"):
        raise InputError(f"expected a Dask data frame, found {type(frame).__name__}. Use dask.dataframe.from_pandas.")
    return import_extra("dask", "dask")


def _as_frame(result: Attributions | Counterfactuals, index: Any) -> Any:
    rows, columns = _changes(result) if isinstance(result, Counterfactuals) else _scores(result)
    for each in result.warnings:
        columns["warning"][np.isin(rows, each.rows)] = each.code
    return import_extra("pandas", "dask").DataFrame(columns, index[rows])


def _scores(result: Attributions) -> tuple[Array, dict[str, Any]]:
    passed = np.full(len(result), None) if result.passed is None else result.passed
    fixed = [result.targets, result.values, result.bases, result.residuals, passed, np.full(len(result), "", object)]
    lines = np.arange(len(result))
    if result.reasons is not None:
        every = result.frame().columns()
        own = {key: np.ma.filled(each, np.nan) for key, each in every.items() if key not in ("row", "id", *COLUMNS)}
    elif result.metadata.has_parts:
        lines, own = result.part_columns()
        own = {key: each[lines] for key, each in result.span_columns().items()} | own
    else:
        headings = Frame(COLUMNS, []).beside(result.features, result.scores, "feature.").header
        own = dict(zip(headings[len(COLUMNS) :], result.scores.T, strict=True))
    columns = {key: column[lines] for key, column in zip(COLUMNS, fixed, strict=True)} | own
    return result.rows[lines], columns | {"passed": import_extra("pandas", "dask").array(columns["passed"], "boolean")}


def _changes(result: Counterfactuals) -> tuple[Array, dict[str, Any]]:
    """`from` and `to` hold both levels and numbers, so they are text."""
    own = result.frame().columns()
    rows = own.pop("row").astype(int)

    def typed(key: str, cells: Array) -> Array:
        if key in NUMBERS or (key == "prediction" and not isinstance(cells[0], str)):
            return cells.astype(float)
        is_switch = isinstance(cells[0], bool)
        return cells.astype(bool) if is_switch else np.array(["" if x is None else str(x) for x in cells], object)

    return rows, {key: typed(key, cells) for key, cells in own.items()} | {"warning": np.full(len(rows), "", object)}
