"""What the loss-based methods share. A positive score means that the training row helps."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.example_scores import ExampleScores
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.examples.finder import (
    MOST_PAIRS_HELD,
    ExampleOptions,
    Finder,
    joined_labels,
    refuse_overflow,
)
from nexplain_cli.methods.examples.loss.objective import Objective
from nexplain_cli.methods.examples.top_k import ORDERS, TopK, without_rounding
from nexplain_cli.methods.loss import class_indices

# A squared error's first order takes the wrong sign once a score is 4 times the loss, and misleads a little before.
SCORE_TO_LOSS = 3


class LossFinder(Finder):
    is_first_order = False  # in a loss that any move raises from 0

    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        self.objective = Objective(model, options, train)
        order = options.order or "magnitude"
        self._key = ORDERS[order]
        self.settings |= {**self.objective.settings, "order": order}
        if self.settings["loss"] == "contrastive":
            self.notices.append("The contrastive bank is held constant, so a row's role as a negative is ignored.")

    @abstractmethod
    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        """Yields, block by block, places in the training rows and scores of (queries, places)."""

    @abstractmethod
    def self_scores(self) -> Iterator[Array]:
        """Yields, block by block, each training row's score against itself."""

    @abstractmethod
    def scoring_seconds(self, queries: int | None) -> float:
        """Returns the part of `seconds` that comes after the backbone."""

    def whole_scores(self, queries: Rows) -> Array:
        """Returns scores of (queries, training rows), with no term of the loss left out."""
        return np.hstack([part for _, part in self.scores(queries)])

    def seconds(self, queries: int | None) -> float:
        backbones = len(self.options.checkpoint) or 1
        return self.scoring_seconds(queries) + backbones * self.objective.backbone_seconds(queries or 0)

    def block_size(self) -> int:
        return min(super().block_size(), self.objective.block_size)

    def find(self, queries: Rows) -> dict[str, Any]:
        queries, best = self.objective.labelled(queries), TopK(len(queries), self.top)
        losses = self._losses(queries)
        largest = np.zeros(len(queries))
        for places, scores in self.scores(queries):
            largest = np.maximum(largest, np.maximum(scores.max(axis=1), -scores.min(axis=1)))
            best.offer_block(places, self._key(scores), scores)
            self.options.progress("scoring training rows", int(places[-1]) + 1, len(self.train))
        places, scores = best.result()
        for some, whole in self._near_zero(queries, losses, largest):
            places[some] = np.argsort(without_rounding(self._key(whole)), kind="stable")[:, : self.top]
            scores[some] = np.take_along_axis(whole, places[some], axis=1)
        return {
            "examples": places,
            "scores": scores if np.isfinite(largest).all() else scores * np.nan,
            "losses": losses,
            "labels": joined_labels(queries),
        }

    def every_score(self, queries: Rows) -> Array:
        with np.errstate(all="ignore"):
            queries = self.objective.labelled(queries)
            scores = np.hstack([part for _, part in self.scores(queries)])
            for some, whole in self._near_zero(queries, self._losses(queries), abs(scores).max(axis=1)):
                scores[some] = whole
        refuse_overflow(scores)
        return scores

    def _losses(self, queries: Rows) -> Array:
        return np.concatenate([batch.losses() for batch in self.objective.query_batches(queries)])

    def _near_zero(self, queries: Rows, losses: Array, largest: Array) -> Iterator[tuple[Array, Array]]:
        """Yields the places of the queries whose loss is too small for first order, and their whole scores."""
        near = np.flatnonzero(self.is_first_order & (largest >= SCORE_TO_LOSS * losses))
        step = max(1, 4 * MOST_PAIRS_HELD // len(self.train))
        for start in range(0, len(near), step):
            yield near[start : start + step], self.whole_scores(queries.take(near[start : start + step]))

    def against_itself(self) -> ExampleScores:
        with np.errstate(all="ignore"):
            parts, done = [], 0
            for part in self.self_scores():
                parts.append(part)
                self.options.progress("scoring training rows", done := done + len(part), len(self.train))
            scores = np.concatenate(parts)
            losses = np.concatenate([batch.losses() for batch in self.objective.training_batches()])
        keys = np.where(np.isfinite(scores), without_rounding(self._key(scores)), -np.inf)
        places = np.argsort(keys, kind="stable")[: self.top]
        found = {"examples": places[:, None], "scores": scores[places, None], "losses": losses[places]}
        if not self.objective.is_label_free:
            found["predictions"] = self._predictions(places)
        return replace(self.result(self.train.take(places, values=self.shows_texts), found), against_itself=True)

    def _predictions(self, places: Array) -> Array:
        """Returns what the model predicts for these training rows, in the words and units of the labels."""
        objective, head = self.objective, self.model.head
        blocks = objective.training_rows.take(places).split(objective.block_size)
        outputs = np.concatenate([objective.linearised(rows).outputs for rows in blocks])
        are_logits = head.has_logits and objective.parameters.network.output == head.logit_network.output
        if self.model.task == "classifier":
            are_probabilities = not are_logits and head.link != "log_softmax"
            return self._class_names()[head.predicted(head.logits(outputs) if are_probabilities else outputs)]
        values = head.probabilities(outputs) if are_logits else head.unscaled(outputs)
        return np.array([", ".join(f"{value:.6g}" for value in row) for row in values.tolist()], object)

    def _class_names(self) -> Array:
        """Returns the classes as the labels spell them, since `label 3, prediction y4` would look like a mistake."""
        names = np.array(self.model.head.classes, object)
        for rows in self.train:
            if rows.labels is not None and rows.labels.shape[1] == 1:
                names[class_indices(self.model, rows)] = rows.labels[:, 0]
        return names
