"""`explain_partitions`: each partition is explained where it lies."""

from collections.abc import Callable
from typing import Any

from nexplain_cli.api import explain as notebook
from nexplain_cli.api.context.calls import Keywords, ModelKeywords, call
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.counterfactual import counterfactual
from nexplain_cli.api.feature_importance import feature_importance
from nexplain_cli.api.partitions.frames import as_frame, dask_for
from nexplain_cli.core.diagnostics import ROWS_LISTED
from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, import_extra, located
from nexplain_cli.methods.features.baselines import Baselines, input_sums

SETTLED = ModelKeywords.__annotations__.keys() | {"dtype", "progress"}
READING = ("id", "label", "ignore", "text_column", "image_column")
ROWS_TRIED = 8
NEED_ALL_ROWS = {
    "rows": "`rows` would count within each partition. Select from the data frame first.",
    "window": "a partition's end would cut windows short. Give a file, which is streamed.",
    "sequence": "a partition's end would cut sequences short. Give a file, which is streamed.",
    "group_by": "`group_by` compares all the rows. Group the frame of scores with Dask instead.",
}


def explain_partitions(explain: Callable[..., Any], model: Any, frame: Any, **options: Any) -> Any:
    """`explain`, `contrib`, `feature_importance` or `counterfactual` of a Dask data frame, as a lazy one."""
    dask = dask_for(frame)
    _refuse_what_needs_all_rows(explain, options)
    first = frame.partitions[0].compute()[:ROWS_TRIED]
    first = first if len(first) else frame.head(ROWS_TRIED, npartitions=-1)
    known = notebook.ExplainKeywords if explain is notebook.explain else Keywords
    shared = {key: value for key, value in options.items() if key in known.__annotations__}
    others = {key: options.get(key) for key in ("train", "baseline")}  # a black box learns its levels from these too
    with call(shared, known, weights=model, input=first, **others) as context:
        context.open_model()
        if context.model.is_black_box and not isinstance(model, Model):
            context.options["example"] = _with_every_level(dask, frame, first, context.model)
            context.open_model(announce=False)
        if explain is notebook.explain:
            notebook.settle_defaults(context)
            explain = feature_importance
            options |= {key: context.options[key] for key in ("method", "baseline", "target")}
    # The chosen head's model goes to the workers, and the callbacks stay here.
    model, options = context.model, {key: value for key, value in options.items() if key not in SETTLED}
    shipped = dask.delayed(model, traverse=False)
    baseline = model.baseline if options.get("baseline") is None else options["baseline"]
    if explain is feature_importance and isinstance(baseline, str) and baseline.strip().lower() == "mean":
        if model.resize is not None:
            raise InputError("rows of varying length have no mean over partitions. Give another `baseline`.")
        reading = {key: shared.get(key) for key in READING}
        totals = (dask.delayed(_total)(shipped, reading, part) for part in frame.to_delayed())
        sums, counts = zip(*dask.compute(*totals), strict=True)
        with call({}):
            options["baseline"] = Baselines.of_mean(model, sum(sums), sum(counts))
    # One row gives the columns, and shows a bad option before any work is handed out.
    meta = as_frame(explain(model, first[:1], **options), first.index)[:0]
    arguments = explain, shipped, dask.delayed(options, traverse=False), dask.delayed(meta)
    parts = [dask.delayed(_explain)(part, *arguments) for part in frame.to_delayed()]
    return import_extra("dask.dataframe", "dask").from_delayed(
        parts, meta, frame.divisions if frame.known_divisions else None
    )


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
    names = [first.columns[list(map(str, first.columns)).index(model.features[n])] for n in model.layout.categories]
    return import_extra("pandas", "dask").concat([first, *dask.compute(*(frame.drop_duplicates([n]) for n in names))])


def _total(model: Model, reading: dict[str, Any], part: Any) -> tuple[Any, int]:
    if not len(part):
        return 0, 0
    with call(reading, weights=model, input=part) as context:
        context.open_model()
        return sum(input_sums(model, rows) for rows in Input(context).all_rows()), len(part)


def _explain(part: Any, explain: Callable[..., Any], model: Model, options: dict[str, Any], meta: Any) -> Any:
    # In slices short enough for a warning to list all its rows.
    slices = (part.iloc[first : first + ROWS_LISTED] for first in range(0, len(part), ROWS_LISTED))
    frames = []
    for some in slices:
        with located(f"counting rows from index {some.index[0]}"):
            frames.append(as_frame(explain(model, some, **options), some.index))
    return import_extra("pandas", "dask").concat(frames) if frames else meta
