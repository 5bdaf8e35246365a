"""Permutation importance: what changes when a column is shuffled over the whole table."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.loss import SquaredError, cross_entropy_for, label_targets
from nexplain_cli.methods.targets import LabelFree, ReconstructionError, Seed, Target
from nexplain_cli.options.commands import FeatureImportanceOptions

DEFAULT_SHUFFLES = 8


class LabelError(Target):
    """Cross-entropy, or the squared error in the labels' own units."""

    name = quantity = "loss"

    def __init__(self, model: Model) -> None:
        self.network = model.head.logit_network if model.head.has_logits else model.head.output_network
        self.loss = cross_entropy_for(model) if model.head.has_logits else SquaredError()

    def seeds(self, trace: Trace) -> list[Seed]:
        return [self.seed_of(trace.output)]


class Permutation(Explainer):
    name, options, pooled = "permutation", ("seed",), True

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        if model.medium.parts or model.resize or request.at is not None:
            raise InputError("permutation shuffles a table's columns, not parts or units. Use occlusion.")
        if model.head.class_axis is not None:
            raise InputError("permutation scores one output for a row, not one for each position. Use occlusion.")
        super().__init__(model, request, references)
        is_chosen = any(each is not None for each in (request.layer, request.target, request.versus, request.space))
        if references.has_labels and not is_chosen and model.task != "autoencoder":
            self.target, self.layer = LabelError(model), model.network.stages[-1].name
        self._shuffles = request.samples or DEFAULT_SHUFFLES
        rise = f"the rise in {'cross-entropy' if model.head.has_logits else 'mean squared error'}"
        measure = rise if self.target.quantity in ("loss", "error") else "how far the target moves"
        self.notes = (f"Scores are {measure} when a column is shuffled.",)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"samples": self._shuffles, "seed": self.request.seed}

    def cost(self, partition: Partition) -> float:
        return self._shuffles * partition.count * self.target.network.seconds_per_row

    @cached_property
    def _table(self) -> tuple[Array, list[Array]]:
        """All the rows' values and, for each shuffle, the row that each row takes a value from."""
        assert self.references.all_rows is not None
        if (count := len(table := self.references.all_rows())) == 1:
            raise InputError("permutation shuffles columns among the rows, and there is one row. Use occlusion.")
        generator = np.random.default_rng(self.request.seed)
        donors = [generator.permutation(count).astype(np.min_scalar_type(count)) for _ in range(self._shuffles)]
        return np.concatenate([rows.values for rows in table]), donors

    def score(self, block: Block) -> Scored:
        rows, target, before, count = block.rows, self.target, block.trace.output, self._shuffles
        labels = label_targets(self.model.with_head(scaler=None), rows) if isinstance(target, LabelError) else None

        def measured(outputs: Array) -> Array:
            """Returns (seeds, rows): an error, or for any other target the size of the shift from `before`."""
            if isinstance(target, LabelError) and labels is not None:
                return target.loss.value(outputs, labels)[None]
            if isinstance(target, LabelFree):
                return np.linalg.norm(outputs - before, axis=1)[None]
            change = (block.seeds * (outputs - before)).sum(axis=2)
            return change if isinstance(target, ReconstructionError) else abs(change)

        (values, shuffles), members, unshuffled = self._table, self.model.schema.members, measured(before)
        sums, squares = np.zeros((2, *block.seeds.shape[:2], len(members)))
        for donors in shuffles:
            donated = values[donors[rows.numbers]]
            for feature, (_, columns) in block.meter.part(1 / count).over(enumerate(members)):
                shuffled = rows.values.copy()
                shuffled[:, columns] = donated[:, columns]
                changes = measured(self.model.run(target.network, replace(rows, values=shuffled)).output) - unshuffled
                sums[..., feature] += changes
                squares[..., feature] += changes**2
        errors = np.sqrt(np.maximum(squares - sums**2 / count, 0) / (count - 1) / count)
        return Scored(sums / count, errors, values=None if labels is None else unshuffled)
