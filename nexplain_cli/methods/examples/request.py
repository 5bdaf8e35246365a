"""What is asked of `example-importance`, and the steps that all its methods share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import NO_EXAMPLE, ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.cost import Progress, no_progress, refuse_if_too_long
from nexplain_cli.methods.plausibility import unseen_warnings

MOST_PAIRS_HELD = 2_000_000
LEAST_TEMPERATURE = 1e-4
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
        """Returns the options that were given, and that this method has no use for."""
        return [
            key for key, users in USED_BY.items() if getattr(self, key) not in (None, ()) and self.method not in users
        ]


class Finder(ABC):
    """Finds the examples of each block of queries."""

    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        self.model, self.train, self.request = model, train, request
        self.top = min(request.top, len(train))
        self.settings: dict[str, Any] = {"task": model.task, "training_rows": len(train)}
        self.trouble: str | None = None  # why the answer is not to be trusted
        self.notices: list[str] = []  # what the scores leave out, by their definition
        self.shows_texts = bool(model.medium.example_fields)
        self._input_warnings: tuple[Diagnostic, ...] = ()  # about all the queries so far

    @abstractmethod
    def find(self, queries: Rows) -> dict[str, Any]:
        """Returns fields of `ExampleScores`, with `examples` as places in the training rows."""

    @property
    @abstractmethod
    def cheaper(self) -> str:
        """Returns what to try when the work is too long."""

    @abstractmethod
    def seconds(self, queries: int | None) -> float:
        """Returns the arithmetic for so many queries; None stands for each training row against itself."""

    def refuse_if_too_costly(self, queries: int | None, seconds: float | None = None) -> None:
        """Refuses the run by its arithmetic, which is that of so many queries unless it is given."""
        rows = f"{counted(queries, 'row')} against " if queries else ""
        work = f"{self.request.method} for {rows}{counted(len(self.train), 'training row')}"
        refuse_if_too_long(seconds or self.seconds(queries), work, self.cheaper)

    def every_score(self, queries: Rows) -> Array:
        """Returns scores of (queries, training rows), with zero for the rows that `find` leaves out."""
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
        for queries in in_blocks(blocks, self.block_size(), join=True):
            with np.errstate(all="ignore"):
                found = self.find(queries)
            yield self.result(queries, found)

    def result(self, queries: Rows, found: dict[str, Any]) -> ExampleScores:
        places = found["examples"]
        refuse_overflow(found["scores"])
        examples = self.train.take(np.maximum(places, 0).ravel(), values=self.shows_texts)

        def lined_up(texts: Array | None) -> Array | None:
            return None if texts is None else np.where(places < 0, "", texts.reshape(places.shape))

        warnings = []
        if unused := self.request.unused():
            warnings.append(Diagnostic("unused-option", f"{self.request.method} has no use for: {', '.join(unused)}."))
        if self.trouble:
            warnings.append(Diagnostic("not-converged", self.trouble))
        if queries.values.size:
            own = unseen_warnings(self.model.schema, queries) + self.model.medium.warnings(queries)
            self._input_warnings = merge_warnings(self._input_warnings + own)
        texts: dict[str, Any] = {}
        for column, key in enumerate(self.model.medium.example_fields[: queries.values.shape[1]]):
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
