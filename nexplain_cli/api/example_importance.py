"""`example-importance`: the training rows that a result rests on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nexplain_cli.api.datasets import Dataset, Input
from nexplain_cli.api.loading import ModelLike
from nexplain_cli.api.run import Run, open_run, takes
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.examples.finder import ExampleOptions, Finder
from nexplain_cli.methods.examples.registry import example_finder, self_importance
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.prediction import predictions
from nexplain_cli.options.commands import ExampleImportanceOptions
from nexplain_cli.options.methods import ExampleMethodOptions
from nexplain_cli.readers.tables.selection import with_changes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@takes(ExampleImportanceOptions)
def example_importance(model: ModelLike, data: Any, train: Any, **options: Any) -> ExampleScores:
    """Finds the training rows behind each prediction, and returns `ExampleScores`. With `data=None`, it looks for wrong
    labels.
    """
    given = ExampleImportanceOptions.from_keywords(model=model, data=data, train=train, **options)
    with start_example_importance(replace(given, against_itself=data is None)) as finding:
        result = ExampleScores.join(list(finding.stream()))
        return finding.run.delivered(result, _draw=finding.drawing())


@contextmanager
def start_example_importance(options: ExampleImportanceOptions, draws: bool = True) -> Iterator["Finding"]:
    """With `draws`, the input is kept for `Finding.drawing`."""
    if options.train is None:
        raise InputError(f"examples are found among the training rows. Give them as {option('train')}.", "train")
    if options.against_itself and (options.rows is not None or options.set):
        raise InputError(
            f"{option('rows')} and {option('set')} choose from {option('input')}, which is not read with "
            f"{option('self')}. Leave them out."
        )
    if options.against_itself and options.labels is not None:
        raise InputError(f"with {option('self')}, give the labels as {option('train_labels')}.", "labels")
    with open_run(options, reads_input=not options.against_itself) as run:
        yield Finding(run, options, draws)


class Finding:
    def __init__(self, run: Run, options: ExampleImportanceOptions, draws: bool) -> None:
        self.run, self._source = run, None if options.against_itself else run.input
        options = replace(options, method=options.method or (None if options.against_itself else "knn"))
        self._queries = self._source.changed() if self._source and draws else None
        self.finder = example_finder_for(run, run.model, options, self._source)

    def stream(self) -> Iterator[ExampleScores]:
        """Yields the blocks of results. The last one's warnings hold for the whole run."""
        yield from self.finder.stream(self._source.blocks()) if self._source else [self_importance(self.finder)]

    def drawing(self) -> Callable[..., "Figure"]:
        """Returns a function that draws some results. It keeps the rows and the model, but not the finder's factors."""
        assert self.run.train
        return partial(_figure, self.run.model, self._queries, self.run.train.rows())


def _figure(
    model: Model, queries: RowStore | None, train: RowStore, found: ExampleScores, count: int | None = None
) -> "Figure":
    from nexplain_cli.render.plots.figures import example_figure
    from nexplain_cli.render.plots.images import MOST_IMAGES

    def classes_of(values: Array) -> list[str] | None:
        if model.task != "classifier":
            return None
        blocks = predictions(model, [Rows(np.arange(len(values)), values)])
        return [str(name) for block in blocks for name in np.asarray(block.classes)]

    first = [] if queries is None else [queries.take(found.rows[:MOST_IMAGES])]
    return example_figure(found, count or len(found), first, train, model.schema, classes_of)


def example_finder_for(run: Run, model: Model, options: ExampleMethodOptions, source: Input | None) -> Finder:
    """`source` has the rows to explain, unless they are the training rows or only a few."""
    assert run.train
    train, views, train_views = run.train.rows(), None, None
    if source and options.views is not None:
        # `set` changes an explained row's view as it does the row.
        views = _views(run.open(options.views, "views"), source.dataset)
        views = RowStore(with_changes(block, source.changes) for block in views) if source.changes else views
    if options.train_views is not None:
        train_views = _views(run.open(options.train_views, "train_views"), run.train)
    loaded = ExampleOptions.of(
        options,
        checkpoint=tuple(run.other_model(each, is_checkpoint=True) for each in options.checkpoint),
        views=views,
        train_views=train_views,
        progress=run.progress,
        names=(source.table.name if source else "", run.train.source.name),
    )
    if options.loss is None and options.method not in ("knn", "simplex"):
        refuse_bare_logit(model, train)
    finder = example_finder(model, train, loaded)
    if source:
        if model.resize:
            source.first_rows()  # The number of sequences is estimated from the first ones.
        finder.refuse_if_too_costly(source.expected_rows() or 1)
    for notice in finder.notices:
        run.notify(notice)
    return finder


def _views(second: Dataset, first: Dataset) -> RowStore:
    """Returns the second views of rows, which the contrastive loss pairs with them by their place."""
    rows, views, table, name = first.rows(), second.rows(), first.table.name, second.source.name
    if len(views) != len(rows):
        raise InputError(
            f"{name}: has {counted(len(views), 'row')}, but {table} has {len(rows):,}. "
            "Give a second view of each row, in the same order."
        )
    ours, theirs = ([block.ids for block in store if block.ids is not None] for store in (rows, views))
    if ours and theirs:
        ids, view_ids = np.concatenate(ours), np.concatenate(theirs)
        if (ids != view_ids).any() and sorted(ids) == sorted(view_ids):
            raise InputError(f"{name}: has the ids of {table} in another order. Sort the two alike.")
    return views
