"""What is asked of `example-importance`, and the steps that all its methods share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from time import perf_counter
from typing import Any, Literal
from weakref import proxy

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import NO_EXAMPLE, ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.cost import Pace, Progress, is_too_long, no_progress, refuse_if_too_long
from nexplain_cli.methods.plausibility import unseen_warnings

MOST_PAIRS_HELD = 2_000_000
LEAST_TEMPERATURE = 1e-4
PASSES_PER_BLOCK = ("searching", "scoring training rows")  # the stages that every block of queries repeats
BY_LOSS = ("influence", "leave-one-out", "margin", "tracin")
# The methods that each option means something to.
USED_BY = {
    "neighbors": ("knn",),
    "kernel": ("knn",),
    "bandwidth": ("knn",),
    **dict.fromkeys(("loss", "beta", "temperature", "views", "train_views"), BY_LOSS),
    "parameters": BY_LOSS,
    "order": BY_LOSS,
    "damping": BY_LOSS[:3],
    "solver": BY_LOSS[:3],
    "refit_steps": ("leave-one-out",),
    "checkpoints": ("influence", "margin", "tracin"),
    "learning_rates": ("tracin",),
}


@dataclass(frozen=True)
class ExampleOptions:
    method: str = "knn"  # empty for the one that best finds wrong labels
    top: int = 5
    layer: str | int | None = None
    neighbors: int | None = None
    kernel: str | None = None
    bandwidth: float | None = None
    loss: str | None = None
    beta: float | None = None
    temperature: float | None = None
    views: RowStore | None = None  # of every row in the queries' table
    train_views: RowStore | None = None
    parameters: str | None = None
    damping: float | Literal["auto"] | None = None
    solver: str | None = None
    refit_steps: int | None = None
    checkpoints: Sequence[Model] = ()
    learning_rates: Sequence[float] = ()
    order: str | None = None
    seed: int = 0
    progress: Progress = no_progress
    names: tuple[str, str] = ("data", "train")  # of the two tables, for messages

    def __post_init__(self) -> None:
        numbers = {key: getattr(self, key) for key in ("top", "neighbors", "bandwidth", "damping", "refit_steps")}
        for key, number in [*numbers.items(), *(("learning_rate", rate) for rate in self.learning_rates)]:
            if number not in (None, "auto") and not 0 < number < math.inf:
                raise InputError(f"{option(key)} must be above 0, not {number}.")
        if self.beta is not None and not 0 <= self.beta < math.inf:
            raise InputError(f"{option('beta')} must be 0 or more, not {self.beta}.")
        if self.temperature is not None and not LEAST_TEMPERATURE <= self.temperature < math.inf:
            raise InputError(f"{option('temperature')} must be {LEAST_TEMPERATURE:g} or more, not {self.temperature}.")

    def unused(self) -> list[str]:
        """The options given that this method has no use for."""
        return [
            key for key, users in USED_BY.items() if getattr(self, key) not in (None, ()) and self.method not in users
        ]


class Finder(ABC):
    """Finds the examples of each block of queries."""

    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        progress = partial(Finder._progress, proxy(self))  # a cycle would keep the rows until the next collection
        self.model, self.train, self.request = model, train, replace(request, progress=progress)
        self._show_progress = request.progress
        self._expected: int | None = None  # queries in all
        self._pace: Pace | None = None  # while the run may still be refused
        self.top = min(request.top, len(train))
        self.settings: dict[str, Any] = {"task": model.task, "training_rows": len(train)}
        self.trouble: str | None = None  # why the answer is not to be trusted
        self.notices: list[str] = []  # what the scores leave out, by their definition
        self.shows_texts = model.schema.kind == "text"
        self._input_warnings: tuple[Diagnostic, ...] = ()  # about all the queries so far

    @abstractmethod
    def find(self, queries: Rows) -> dict[str, Any]:
        """Fields of ExampleScores, with `examples` as places in the training rows."""

    @property
    @abstractmethod
    def cheaper(self) -> str:
        """Returns what to try when the work is too long."""

    @abstractmethod
    def seconds(self, queries: int | None) -> float:
        """Of the arithmetic alone; None stands for each training row against itself."""

    def refuse_if_too_costly(self, queries: int | None) -> None:
        """At once, if the arithmetic alone is too much; otherwise as soon as the first of the work has been timed."""
        self._expected, self._pace = queries, Pace()
        self._refuse(self.seconds(queries) + self.body_seconds(queries or 0))

    def body_seconds(self, queries: int) -> float:
        """Of the layers that `seconds` leaves out, since they run only once."""
        return 0.0

    def _refuse(self, seconds: float) -> None:
        rows = f"{counted(self._expected, 'row')} against " if self._expected else ""
        work = f"{self.request.method} for {rows}{counted(len(self.train), 'training row')}"
        refuse_if_too_long(seconds, work, self.cheaper)

    def _blocks_expected(self) -> float:
        return max(1, (self._expected or 1) / self.block_size())

    def _progress(self, stage: str, done: int, total: int | None) -> None:
        self._show_progress(stage, done, total)
        if self._pace is None or total is None or stage not in PASSES_PER_BLOCK:
            return
        if (seconds := self._pace.seconds_per_pass(stage, done, total)) is not None:
            self._pace = None
            self._refuse(seconds * self._blocks_expected())

    def every_score(self, queries: Rows) -> Array:
        """(queries, training rows); zero for the rows that `find` leaves out."""
        with np.errstate(all="ignore"):
            found = self.find(queries)
        scores, listed = np.zeros((len(queries), len(self.train))), found["examples"] >= 0
        scores[listed.nonzero()[0], found["examples"][listed]] = found["scores"][listed]
        return scores

    def block_size(self) -> int:
        return max(1, min(2048, MOST_PAIRS_HELD // self.top))

    def stream(self, blocks: Iterable[Rows]) -> Iterator[ExampleScores]:
        # Each block of queries costs a pass over the training rows, so small blocks are joined.
        self._input_warnings = ()
        results = map(self._timed, in_blocks(blocks, self.block_size(), join=True))
        first = list(islice(results, 1))
        # The first block also pays for whatever is set up once, so only a second can refuse the run.
        if first and is_too_long(first[0][1] * self._blocks_expected()):
            first += islice(results, 1)
            if len(first) > 1:
                self._refuse(first[1][1] * self._blocks_expected())
        self._pace = None
        yield from (result for result, _ in chain(first, results))

    def _timed(self, queries: Rows) -> tuple[ExampleScores, float]:
        start = perf_counter()
        with np.errstate(all="ignore"):
            found = self.find(queries)
        return self.result(queries, found), perf_counter() - start

    def result(self, queries: Rows, found: dict[str, Any]) -> ExampleScores:
        places = found["examples"]
        refuse_overflow(found["scores"])
        examples = self.train.take(np.maximum(places, 0).ravel(), values=self.shows_texts)

        def lined_up(texts: Array | None) -> Array | None:
            return None if texts is None else np.where(places < 0, "", texts.reshape(places.shape))

        warnings = (
            [Diagnostic("unused-option", f"{self.request.method} has no use for: {', '.join(unused)}.")]
            if (unused := self.request.unused())
            else []
        )
        warnings += [Diagnostic("not-converged", self.trouble)] if self.trouble else []
        if queries.values.size:
            own = unseen_warnings(self.model.schema, queries) + self.model.medium.warnings(queries)
            self._input_warnings = merge_warnings(self._input_warnings + own)
        texts: dict[str, Any] = {}
        for column, key in enumerate(("texts", "text_pairs")[: self.shows_texts * queries.values.shape[1]]):
            texts |= {key: queries.values[:, column], f"example_{key}": lined_up(examples.values[:, column])}
        scores = ExampleScores(
            self.request.method,
            {**self.settings, **self.model.settings},
            queries.numbers,
            **{"labels": joined_labels(queries), **found, **texts},
            ids=queries.ids,
            example_ids=lined_up(examples.ids),
            example_labels=lined_up(joined_labels(examples)),
            converged=self.trouble is None,
            warnings=(*warnings, *self._input_warnings),
        )
        numbers = np.where(places < 0, NO_EXAMPLE, examples.numbers.reshape(places.shape))
        return replace(scores, examples=numbers, scores=scores.scores + 0.0)


def refuse_overflow(scores: Array) -> None:
    if not np.isfinite(scores).all():
        raise InputError("the scores overflow. Check the rows' values, their units and the model's scaler.")


def joined_labels(rows: Rows) -> Array | None:
    return None if rows.labels is None else np.array([", ".join(labels) for labels in rows.labels.tolist()], object)
