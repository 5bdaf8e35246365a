"""The Python API over Dask data frames. Dask does all the scheduling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.api.context.calls import Keywords, ModelKeywords, call
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.example_importance import example_importance
from nexplain_cli.api.feature_importance import feature_importance
from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, import_extra, located
from nexplain_cli.methods.examples.representation.knn import DEFAULT_NEIGHBORS
from nexplain_cli.methods.features.baselines import Baselines, input_sums
from nexplain_cli.render.files.frames import headings

MERGED_AT_ONCE = 8
SETTLED = ModelKeywords.__annotations__.keys() | {"dtype", "progress"}
COLUMNS = ["target", "value", "base", "residual", "passed", "warning"]


def explain_partitions(explain: Callable[..., Attributions], model: Model, frame: Any, **options: Any) -> Any:
    """`contributions` or `feature_importance` of a Dask data frame, as a lazy one with the same index."""
    dask = _dask(frame)
    if str(options.get("method")).strip().lower() == "permutation":
        raise InputError("permutation shuffles columns across all rows, so it cannot go partition by partition.")
    if options.get("rows") is not None:
        raise InputError("`rows` would count within each partition. Select from the data frame first.")
    if options.get("window") is not None or options.get("sequence") is not None:
        raise InputError("a partition's end would cut windows and sequences short. Give a file, which is streamed.")
    for key in ("reasons", "group_by", "interactions"):
        if options.get(key):
            raise InputError(f"the lazy data frame has no place for `{key}`. Give a file, which is streamed.")
    shared = {key: value for key, value in options.items() if key in Keywords.__annotations__}
    with call(shared, weights=model) as context:
        context.open_model()
    # The chosen head's model goes to the workers, and the callbacks stay here.
    model, options = context.model, {key: value for key, value in options.items() if key not in SETTLED}
    columns = {key: shared.get(key) for key in ("id", "label", "ignore")}
    shipped = dask.delayed(model, traverse=False)
    baseline = model.baseline if options.get("baseline") is None else options["baseline"]
    if explain is feature_importance and isinstance(baseline, str) and baseline.strip().lower() == "mean":
        totals = map(partial(dask.delayed(_total), shipped, columns), frame.to_delayed())
        sums, counts = zip(*dask.compute(*totals), strict=True)
        with call({}):
            options["baseline"] = Baselines.of_mean(model, sum(sums), sum(counts))
    first = frame.head(1, npartitions=-1) if not len(first := frame.partitions[0].compute()[:1]) else first
    # One row gives the columns, and shows a bad option before any work is handed out.
    meta = _as_frame(explain(model, first, **options), first.index)[:0]
    arguments = explain, shipped, dask.delayed(options, traverse=False), dask.delayed(meta)
    parts = [dask.delayed(_explain)(part, *arguments) for part in frame.to_delayed()]
    return import_extra("dask.dataframe", "dask").from_delayed(
        parts, meta, frame.divisions if frame.known_divisions else None
    )


def search_partitions(
    model: Model, data: Any, train: Any, *, train_labels: str | Sequence[str] | None = None, **options: Any
) -> ExampleScores:
    """`example_importance` in a Dask data frame, by `knn` or `tracin`. `train_labels` names its label columns."""
    dask = _dask(train)
    if choose("method for partitions", options.get("method") or "knn", ["knn", "tracin"]) == "knn":
        keeping = options | {"top": options.get("neighbors") or DEFAULT_NEIGHBORS}
    else:
        keeping = options
    if data is None:
        raise InputError("give the rows to explain. Scoring training rows against themselves needs no search.")
    labels = [train_labels] if isinstance(train_labels, str) else list(train_labels or ())
    keeping = keeping | {"notify": None, "progress": None}  # callbacks stay here
    search = dask.delayed(partial(_search, model, data, labels, keeping), traverse=False)
    parts = [dask.delayed(_best_of)(search, [dask.delayed(_Candidates.of)(part)]) for part in train.to_delayed()]
    while len(parts) > 1:
        parts = [
            dask.delayed(_best_of)(search, parts[n : n + MERGED_AT_ONCE]) for n in range(0, len(parts), MERGED_AT_ONCE)
        ]
    best = parts[0].compute()
    found = _search(model, data, labels, options, best.rows)
    return replace(
        found, examples=best.places[found.examples], settings={**found.settings, "training_rows": best.total}
    )


def _dask(frame: Any) -> Any:
    import_extra("dask.dataframe", "dask")
    if not hasattr(frame, "to_delayed") or not hasattr(frame, "columns"):
        raise InputError(f"expected a Dask data frame, found {type(frame).__name__}. Use dask.dataframe.from_pandas.")
    return import_extra("dask", "dask")


def _total(model: Model, columns: dict[str, Any], part: Any) -> tuple[Any, int]:
    if not len(part):
        return 0, 0
    with call(columns, weights=model, input=part) as context:
        context.open_model()
        return sum(input_sums(model, rows) for rows in Input(context).all_rows()), len(part)


def _explain(part: Any, explain: Callable[..., Attributions], model: Model, options: dict[str, Any], meta: Any) -> Any:
    # In slices short enough for a warning to list all its rows.
    slices = (part.iloc[first : first + ROWS_LISTED] for first in range(0, len(part), ROWS_LISTED))
    frames = []
    for some in slices:
        with located(f"counting rows from index {some.index[0]}"):
            frames.append(_as_frame(explain(model, some, **options), some.index))
    return import_extra("pandas", "dask").concat(frames) if frames else meta


def _as_frame(result: Attributions, index: Any) -> Any:
    pandas, warning = import_extra("pandas", "dask"), np.full(len(result), "", object)
    for each in result.warnings:
        warning[np.isin(result.rows, each.rows)] = each.code
    passed = pandas.array([None] * len(result) if result.passed is None else result.passed, "boolean")
    columns = [result.targets, result.values, result.bases, result.residuals, passed, warning, *result.scores.T]
    return pandas.DataFrame(
        dict(zip(headings(COLUMNS, result.features, "feature."), columns, strict=True)), index[result.rows]
    )


class _Candidates(NamedTuple):
    """What is left of `total` consecutive training rows."""

    rows: Any
    places: Array
    total: int

    @classmethod
    def of(cls, part: Any) -> "_Candidates":
        return cls(part, np.arange(len(part)), len(part))


def _best_of(search: Callable[[Any], ExampleScores], parts: list[_Candidates]) -> _Candidates:
    """The rows that are among some query's best. The best of all are among the best of their part."""
    starts = np.cumsum([0, *(part.total for part in parts)])
    rows = import_extra("pandas", "dask").concat([part.rows for part in parts])
    places = np.concatenate([start + part.places for start, part in zip(starts, parts, strict=False)])
    kept = np.unique(search(rows).examples) if len(rows) else places
    return _Candidates(rows.iloc[kept], places[kept], int(starts[-1]))


def _search(model: Model, data: Any, labels: list[str], options: dict[str, Any], rows: Any) -> ExampleScores:
    return example_importance(
        model, data, rows.drop(columns=labels), train_labels=rows[labels] if labels else None, **options
    )
