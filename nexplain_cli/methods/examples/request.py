"""What is asked of `example-importance`, and the steps that all its methods share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nexplain_cli.core.attributions import Caution, merge_cautions
from nexplain_cli.core.example_scores import NO_EXAMPLE, ExampleScores
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError
from nexplain_cli.methods.cost import Progress, no_progress

MOST_PAIRS_HELD = 2_000_000
BY_LOSS = ("influence", "leave-one-out", "tracin")
# The methods that each option means something to.
USED_BY = {
    "neighbors": ("knn",),
    "kernel": ("knn",),
    "bandwidth": ("knn",),
    "loss": BY_LOSS,
    "parameters": BY_LOSS,
    "order": BY_LOSS,
    "damping": BY_LOSS[:2],
    "solver": BY_LOSS[:2],
    "refit_steps": ("leave-one-out",),
    "checkpoints": ("tracin",),
    "learning_rates": ("tracin",),
}


@dataclass(frozen=True)
class Request:
    method: str = "knn"
    top: int = 5
    layer: str | int | None = None
    neighbors: int | None = None
    kernel: str | None = None
    bandwidth: float | None = None
    loss: str | None = None
    parameters: str | None = None
    damping: float | None = None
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
            if number is not None and not 0 < number < math.inf:
                raise InputError(f"--{key.replace('_', '-')} must be above 0, not {number}.")

    def unused(self) -> list[str]:
        """The options given that this method has no use for."""
        return [
            key for key, users in USED_BY.items() if getattr(self, key) not in (None, ()) and self.method not in users
        ]


class Finder(ABC):
    """Finds the examples of each block of queries."""

    def __init__(self, model: Model, train: RowStore, request: Request) -> None:
        self.model, self.train, self.request = model, train, request
        self.top = min(request.top, len(train))
        self.settings: dict[str, Any] = {"task": model.task, "training_rows": len(train)}
        self.trouble: str | None = None  # why the answer is not to be trusted

    @abstractmethod
    def find(self, queries: Rows) -> dict[str, Any]:
        """Fields of ExampleScores, with `examples` as places in the training rows."""

    @abstractmethod
    def refuse_if_too_costly(self, queries: int) -> None: ...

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
        for queries in in_blocks(blocks, self.block_size(), join=True):
            with np.errstate(all="ignore"):
                found = self.find(queries)
            yield self.result(queries, found)

    def result(self, queries: Rows, found: dict[str, Any]) -> ExampleScores:
        places = found["examples"]
        refuse_overflow(found["scores"])
        examples = self.train.take(np.maximum(places, 0).ravel(), values=False)

        def lined_up(texts: Array | None) -> Array | None:
            return None if texts is None else np.where(places < 0, "", texts.reshape(places.shape))

        warnings = (
            [Caution("unused-option", f"{self.request.method} has no use for: {', '.join(unused)}.")]
            if (unused := self.request.unused())
            else []
        )
        warnings += [Caution("not-converged", self.trouble)] if self.trouble else []
        scores = ExampleScores(
            self.request.method,
            {**self.settings, **self.model.settings},
            queries.numbers,
            **{"labels": joined_labels(queries), **found},
            ids=queries.ids,
            example_ids=lined_up(examples.ids),
            example_labels=lined_up(joined_labels(examples)),
            converged=self.trouble is None,
            warnings=(*warnings, *merge_cautions(queries.warnings + self.train.warnings)),
        )
        numbers = np.where(places < 0, NO_EXAMPLE, examples.numbers.reshape(places.shape))
        return replace(scores, examples=numbers, scores=scores.scores + 0.0)


def refuse_overflow(scores: Array) -> None:
    if not np.isfinite(scores).all():
        raise InputError("the scores overflow. Check the rows' values, their units and the model's scaler.")


def joined_labels(rows: Rows) -> Array | None:
    return None if rows.labels is None else np.array([", ".join(labels) for labels in rows.labels.tolist()], object)
