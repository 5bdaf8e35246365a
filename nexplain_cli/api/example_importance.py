"""`example-importance`: the training rows that a result rests on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from nexplain_cli.api.context.calls import Keywords, call
from nexplain_cli.api.context.context import Context
from nexplain_cli.api.context.input import Input
from nexplain_cli.api.context.models import ModelLike
from nexplain_cli.api.context.views import views_of
from nexplain_cli.api.results import examples as public
from nexplain_cli.api.results.result import delivered
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.examples.finders import example_finder, self_importance
from nexplain_cli.methods.examples.request import ExampleOptions, Finder
from nexplain_cli.methods.loss import refuse_bare_logit
from nexplain_cli.methods.prediction import predictions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PASSED_ON = (
    "layer", "neighbors", "kernel", "bandwidth", "loss", "parameters", "damping", "solver", "refit_steps", "order",
    "seed", "beta", "temperature",
)  # fmt: skip


def example_importance(
    model: ModelLike,
    data: Any,
    train: Any,
    *,
    method: str | None = None,
    top: int | Literal["all"] = 5,
    labels: Any = None,
    train_labels: Any = None,
    layer: str | int | None = None,
    neighbors: int | None = None,
    kernel: str | None = None,
    bandwidth: float | None = None,
    loss: str | None = None,
    beta: float | None = None,
    temperature: float | None = None,
    views: Any = None,
    train_views: Any = None,
    parameters: str | None = None,
    damping: float | Literal["auto"] | None = None,
    solver: str | None = None,
    refit_steps: int | None = None,
    checkpoints: Sequence[ModelLike] = (),
    learning_rates: Sequence[float] = (),
    order: str | None = None,
    seed: int = 0,
    **shared: Unpack[Keywords],
) -> public.ExampleScores:
    """Find the training rows that each row rests on. With `data=None`, score each training row against itself."""
    with call(
        shared, weights=model, input=data, train=train, method=method, top=top, labels=labels,
        train_labels=train_labels, layer=layer, neighbors=neighbors, kernel=kernel, bandwidth=bandwidth, loss=loss,
        parameters=parameters, damping=damping, solver=solver, refit_steps=refit_steps, checkpoint=checkpoints,
        learning_rate=learning_rates, order=order, seed=seed,
        beta=beta, temperature=temperature, views=views, train_views=train_views,
    ) as context:  # fmt: skip
        if data is None and (context.options["rows"] is not None or context.options["set"]):
            raise InputError(
                f"{option('rows')} and {option('set')} choose from {option('input')}, which is None. Leave them out."
            )
        run = Finding(context, against_itself=data is None)
        run.keep_queries()
        return delivered(public.ExampleScores, ExampleScores.join(list(run.stream())), context, _draw=run.drawing())


class Finding:
    def __init__(self, context: Context, against_itself: bool) -> None:
        context.open_model()
        self._source = None if against_itself else Input(context)
        self.train, self.schema = context.training_rows(), context.model.schema
        self._model = context.model
        given = {**context.options, "method": context.options["method"] or ("" if against_itself else "knn")}
        self._finder = example_finder_for(context, self._source, self.train, given, context.model)
        self.method = self._finder.request.method

    def stream(self) -> Iterator[ExampleScores]:
        """The last block's warnings hold for the whole run."""
        yield from self._finder.stream(self._source.blocks()) if self._source else [self_importance(self._finder)]

    @property
    def trouble(self) -> str | None:
        """Why the answer is not to be trusted."""
        return self._finder.trouble

    def keep_queries(self) -> None:
        """Before `stream`, so that `drawing` can read them again."""
        if self._source:
            self._source.all_rows()

    def drawing(self) -> Callable[..., "Figure"]:
        """Draws some of this run's results. It keeps the rows and the model, but not the finder and its factors."""
        queries = self._source.changed() if self._source else None
        return partial(_figure, self._model, queries, self.train)


def _figure(
    model: Model, queries: RowStore | None, train: RowStore, found: ExampleScores, count: int | None = None
) -> "Figure":
    from nexplain_cli.render.plots.examples import example_figure
    from nexplain_cli.render.plots.images import MOST_IMAGES

    def classes_of(values: Array) -> list[str] | None:
        if model.task != "classifier":
            return None
        blocks = predictions(model, [Rows(np.arange(len(values)), values)])
        return [str(name) for block in blocks for name in np.asarray(block.classes)]

    first = [] if queries is None else [queries.take(found.rows[:MOST_IMAGES])]
    return example_figure(found, count or len(found), first, train, model.schema, classes_of)


def example_finder_for(
    context: Context, source: Input | None, train: RowStore, given: Mapping[str, Any], model: Model
) -> Finder:
    views = train_views = None
    if source and given["views"] is not None:
        views = views_of(context, "views", source.all_rows(), source.table.name)
    if given["train_views"] is not None:
        train_views = views_of(context, "train_views", train, context.train_name)
    request = ExampleOptions(
        given["method"],
        given["top"] or 5,
        **{key: given[key] for key in PASSED_ON},
        checkpoints=tuple(context.other_model(each, is_checkpoint=True) for each in given["checkpoint"]),
        learning_rates=tuple(given["learning_rate"]),
        views=views,
        train_views=train_views,
        progress=context.progress,
        names=(source.table.name if source else "", context.train_name),
    )
    if given["loss"] is None and given["method"] not in ("knn", "simplex"):
        refuse_bare_logit(model, train)
    finder = example_finder(model, train, request)
    if source:
        finder.refuse_if_too_costly(source.expected_rows() or 1)
    for notice in finder.notices:
        context.notify_once(notice)
    return finder
