"""The steps that all the example methods share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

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
from nexplain_cli.options.methods import ExampleMethodOptions

MOST_PAIRS_HELD = 2_000_000
BY_LOSS = ("influence", "leave-one-out", "margin", "tracin")
# The methods that each option means something to.
USED_BY = {
    **dict.fromkeys(("neighbors", "kernel", "bandwidth"), ("knn",)),
    **dict.fromkeys(("loss", "beta", "temperature", "views", "train_views", "parameters", "order"), BY_LOSS),
    **dict.fromkeys(("damping", "solver"), ("influence", "leave-one-out", "margin")),
    "refit_steps": ("leave-one-out",),
    "checkpoint": ("influence", "margin", "tracin"),
    "learning_rate": ("tracin",),
}


class ExampleOptions(ExampleMethodOptions):
    """The options with their tables and models loaded. Without a method, the best at finding wrong labels runs."""

    views: RowStore | None = None  # There is one for every row in the queries' table.
    train_views: RowStore | None = None
    checkpoint: tuple[Model, ...] = ()
    progress: Progress = no_progress
    names: tuple[str, str] = ("data", "train")  # Messages call the two tables by these.


class Finder(ABC):
    """Finds the examples of each block of queries."""

    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        self.model, self.train, self.options = model, train, options
        self.method = str(options.method)
        self.top = min(options.top, len(train))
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
        work = f"{self.method} for {rows}{counted(len(self.train), 'training row')}"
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
        given = (key for key in USED_BY if getattr(self.options, key) not in (None, ()))
        if unused := ", ".join(option(key) for key in given if self.method not in USED_BY[key]):
            warnings.append(Diagnostic("unused-option", f"{self.method} has no use for: {unused}."))
        if self.trouble:
            warnings.append(Diagnostic("not-converged", self.trouble))
        if queries.values.size:
            own = unseen_warnings(self.model.schema, queries) + self.model.medium.warnings(queries)
            self._input_warnings = merge_warnings(self._input_warnings + own)
        texts: dict[str, Any] = {}
        for column, key in enumerate(self.model.medium.example_fields[: queries.values.shape[1]]):
            texts |= {key: queries.values[:, column], f"example_{key}": lined_up(examples.values[:, column])}
        scores = ExampleScores(
            self.method,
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
