"""`search_partitions`: the best training rows of each partition, merged."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.api.example_importance import example_importance
from nexplain_cli.api.partitions.explaining import NEED_ALL_ROWS, SETTLED
from nexplain_cli.api.partitions.frames import dask_for
from nexplain_cli.api.run import open_run
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, import_extra
from nexplain_cli.methods.examples.representation.knn import DEFAULT_NEIGHBORS
from nexplain_cli.options.shared import InputOptions, ReadingOptions

MERGED_AT_ONCE = 8


def search_partitions(
    model: Any, data: Any, train: Any, *, train_labels: str | Sequence[str] | None = None, **options: Any
) -> ExampleScores:
    """Runs `example_importance` over a Dask data frame of training rows.

    The method is `knn` or `tracin`, and `train_labels` names the frame's label columns.
    """
    dask = dask_for(train)
    for key in ("window", "sequence"):
        if options.get(key) is not None:
            raise InputError(NEED_ALL_ROWS[key], key)
    shared = {key: options[key] for key in options.keys() & ReadingOptions.keywords()}
    # The model is read once, and here, since a framework's object need not reach the workers.
    with open_run(InputOptions.from_keywords(model=model, data=data, **shared), reads_input=False) as run:
        model = run.model
    options = {key: options[key] for key in options.keys() - (SETTLED - {"notify", "progress"})}
    if choose("method for partitions", options.get("method") or "knn", ["knn", "tracin"]) == "knn":
        keeping = options | {"top": options.get("neighbors") or DEFAULT_NEIGHBORS}
    else:
        keeping = options
    if data is None:
        raise InputError("give the rows to explain. Scoring training rows against themselves needs no search.")
    if options.get("train_views") is not None:
        raise InputError("the contrastive loss draws its bank from all the training rows. Use example_importance.")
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
    return example_importance(
        model,
        data,
        rows.drop(columns=labels) if labels else rows,
        train_labels=rows[labels] if labels else None,
        **options,
    )
