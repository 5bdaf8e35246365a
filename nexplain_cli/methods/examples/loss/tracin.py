"""`tracin`: Σₖ ηₖ ∇L(z, θₖ)·∇L(zⁿ, θₖ) over checkpoints (Pruthi et al., 2020)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.errors import InputError, counted, option
from nexplain_cli.methods.blocks import in_parallel, sharing_cores
from nexplain_cli.methods.examples.finder import ExampleOptions
from nexplain_cli.methods.examples.loss.checkpoints import in_place_of
from nexplain_cli.methods.examples.loss.finder import LossFinder
from nexplain_cli.methods.examples.loss.jacobian import products
from nexplain_cli.methods.examples.loss.objective import Objective


class TracIn(LossFinder):
    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        saved = [Objective(in_place_of(model, each), options, train) for each in options.checkpoint]
        self._objectives = saved or [self.objective]
        rates = list(options.learning_rate) or [1.0]
        if len(rates) not in (1, len(self._objectives)):
            raise InputError(
                f"there are {counted(len(rates), 'learning rate')} for {counted(len(self._objectives), 'checkpoint')}. "
                f"Give one {option('learning_rate')} for all, or one for each {option('checkpoint')}."
            )
        self._rates = rates * (len(self._objectives) // len(rates))
        names = [each.files[0].name for each in options.checkpoint or [model] if each.files]
        self.settings |= {"checkpoints": names, "learning_rates": self._rates}

    @property
    def cheaper(self) -> str:
        return f"Use fewer {option('rows')} or checkpoints, or {option('parameters', 'last')}."

    def scoring_seconds(self, queries: int | None) -> float:
        parameters = self.objective.parameters
        passes = -(-(queries or 1) // self.block_size())
        pairing = arithmetic_seconds((queries or 1) * parameters.row_cost / 2)
        return len(self._rates) * len(self.train) * (3 * passes * parameters.network.seconds_per_row + pairing)

    def block_size(self) -> int:
        return max(1, min(super().block_size(), 8 * self.objective.block_size // len(self._rates)))

    def find(self, queries: Rows) -> dict[str, Any]:
        with sharing_cores():
            return super().find(queries)

    def scores(self, queries: Rows) -> Iterator[tuple[Array, Array]]:
        gradients = [objective.batch(queries).gradients() for objective in self._objectives]

        def score(blocks: tuple[Rows, ...]) -> Array:
            total = np.zeros((len(queries), len(blocks[0])))
            for objective, rate, own, rows in zip(self._objectives, self._rates, gradients, blocks, strict=True):
                total += rate * products(own, objective.linearised(rows).gradients())
            return total

        done = 0
        for total in in_parallel(score, self._training_blocks(min(self.objective.block_size, 2048))):
            yield np.arange(done, done := done + total.shape[1]), total

    def self_scores(self) -> Iterator[Array]:
        for blocks in self._training_blocks(self.objective.block_size):
            total = np.zeros(len(blocks[0]))
            for objective, rate, rows in zip(self._objectives, self._rates, blocks, strict=True):
                gradients = objective.linearised(rows).gradients()
                total += rate * sum(part.squares() for part in gradients)
            yield total

    def _training_blocks(self, size: int) -> Iterator[tuple[Rows, ...]]:
        """Yields the same rows for each checkpoint, as its own backbone gives them."""
        return zip(*(objective.training_rows.blocks(size) for objective in self._objectives), strict=True)
