"""What the loss-based methods share. A positive score means that the training row helps."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic, merge_warnings
from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import choose
from nexplain_cli.methods.examples.best import ORDERS, Best, without_rounding
from nexplain_cli.methods.examples.loss.objective import Objective
from nexplain_cli.methods.examples.loss.suspects import predicted_labels
from nexplain_cli.methods.examples.request import ExampleOptions, Finder, joined_labels, refuse_overflow


class LossFinder(Finder):
    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        super().__init__(model, train, request)
        self.objective = Objective(model, request, train)
        order = choose("order", request.order or "magnitude", list(ORDERS))
        self._key = ORDERS[order]
        self.settings |= {**self.objective.settings, "order": order}
        if self.settings["loss"] == "contrastive":
            self.notices.append("The contrastive bank is held constant, so a row's role as a negative is ignored.")
        self._warnings: tuple[Diagnostic, ...] = ()  # about all the queries so far

    @abstractmethod
    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        """Block by block: places in the training rows, and scores of (queries, places)."""

    @abstractmethod
    def self_scores(self) -> Iterator[Array]:
        """Block by block, each training row's score against itself."""

    def warnings(self, queries: Rows, losses: Array, largest_scores: Array) -> tuple[Diagnostic, ...]:
        return ()

    def result(self, queries: Rows, found: dict[str, Any]) -> ExampleScores:
        scores = super().result(queries, found)
        return replace(scores, warnings=scores.warnings + self._warnings)

    def body_seconds(self, queries: int) -> float:
        return self.objective.body_seconds(queries)

    def block_size(self) -> int:
        return min(super().block_size(), self.objective.block_size)

    def find(self, queries: Rows) -> dict[str, Any]:
        queries, best = self.objective.labelled(queries), Best(len(queries), self.top)
        parts = queries.split(self.objective.block_size)
        losses = np.concatenate([self.objective.batch(part, self.request.names[0]).losses() for part in parts])
        largest = np.zeros(len(queries))
        for places, scores in self.scores(queries):
            largest = np.maximum(largest, np.maximum(scores.max(axis=1), -scores.min(axis=1)))
            best.offer_block(places, self._key(scores), scores)
            self.request.progress("scoring training rows", int(places[-1]) + 1, len(self.train))
        places, scores = best.result()
        self._warnings = merge_warnings(self._warnings + self.warnings(queries, losses, largest))
        return {
            "examples": places,
            "scores": scores if np.isfinite(largest).all() else scores * np.nan,
            "losses": losses,
            "labels": joined_labels(queries),
        }

    def every_score(self, queries: Rows) -> Array:
        with np.errstate(all="ignore"):
            scores = np.hstack([part for _, part in self.scores(self.objective.labelled(queries))])
        refuse_overflow(scores)
        return scores

    def against_itself(self) -> ExampleScores:
        with np.errstate(all="ignore"):
            parts, done = [], 0
            for part in self.self_scores():
                parts.append(part)
                self.request.progress("scoring training rows", done := done + len(part), len(self.train))
            scores = np.concatenate(parts)
            losses = np.concatenate([batch.losses() for batch in self.objective.training_batches()])
        places = np.argsort(np.where(np.isfinite(scores), without_rounding(self._key(scores)), -np.inf), kind="stable")[
            : self.top
        ]
        found = {"examples": places[:, None], "scores": scores[places, None], "losses": losses[places]}
        if not self.objective.is_label_free:
            found["predictions"] = self._predictions(places)
        return replace(self.result(self.train.take(places, values=self.shows_texts), found), against_itself=True)

    def _predictions(self, places: Array) -> Array:
        objective, head = self.objective, self.model.head
        blocks = objective.training_rows.take(places).split(objective.block_size)
        outputs = np.concatenate([objective.linearised(rows, self.request.names[1]).outputs for rows in blocks])
        are_logits = head.has_logits and objective.theta.network.output == head.logit_network.output
        return predicted_labels(self.model, self.train, outputs, are_logits)
