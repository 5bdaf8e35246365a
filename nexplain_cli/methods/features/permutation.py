"""Permutation importance: what changes when a column is shuffled over the whole table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.results.metadata import Metadata
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace
from nexplain_cli.errors import InputError
from nexplain_cli.methods.explainer import Explainer, Scored, checked_tolerance
from nexplain_cli.methods.features.importance import FeatureImportance, FeatureOptions, target_settings
from nexplain_cli.methods.features.targets import LabelFree, ReconstructionError
from nexplain_cli.methods.loss import SquaredError, cross_entropy_for, label_targets
from nexplain_cli.methods.targets import Seed, Target

DEFAULT_SHUFFLES = 8


class LabelError(Target):
    """Cross-entropy, or the squared error in the labels' own units."""

    name = quantity = "loss"

    def __init__(self, model: Model) -> None:
        self._model = model
        self.network = model.head.logit_network if model.head.has_logits else model.head.output_network
        self.loss = cross_entropy_for(model) if model.head.has_logits else SquaredError()

    def picks(self, outputs: Array, predicted: Array | None) -> list[Seed]:
        return [Seed(np.full(len(outputs), self.name, object), outputs)]

    def labels(self, rows: Rows) -> Array:
        return label_targets(self._model.with_head(scaler=None), rows)


class Shuffler:
    def __init__(self, model: Model, target: Target, table: RowStore, shuffles: int, seed: int) -> None:
        if len(table) == 1:
            raise InputError("permutation shuffles columns among the rows, and there is one row. Use occlusion.")
        self._model, self._target = model, target
        self._values = np.concatenate([rows.values for rows in table])
        generator = np.random.default_rng(seed)
        self._donors = [
            generator.permutation(len(table)).astype(np.min_scalar_type(len(table))) for _ in range(shuffles)
        ]

    def score(self, rows: Rows, trace: Trace, picks: list[Seed]) -> list[Scored]:
        target, members = self._target, self._model.schema.members
        labels = target.labels(rows) if isinstance(target, LabelError) else None
        sums, squares = np.zeros((2, len(picks), len(rows), len(members)))
        for donors in self._donors:
            donated = self._values[donors[rows.numbers]]
            for feature, (_, columns) in enumerate(members):
                shuffled = rows.values.copy()
                shuffled[:, columns] = donated[:, columns]
                outputs = self._model.run(target.network, replace(rows, values=shuffled)).output
                changes = np.array([self._change(trace.output, outputs, pick, labels) for pick in picks])
                sums[..., feature] += changes
                squares[..., feature] += changes**2
        count = len(self._donors)
        errors = np.sqrt(np.maximum(squares - sums**2 / count, 0) / (count - 1) / count)
        values = (
            target.loss.value(trace.output, labels) if isinstance(target, LabelError) and labels is not None else None
        )
        return [
            Scored(total / count, np.zeros(len(rows)), error, values=values)
            for total, error in zip(sums, errors, strict=True)
        ]

    def _change(self, before: Array, after: Array, pick: Seed, labels: Array | None) -> Array:
        """The rise of an error; for anything else, the size of the shift."""
        if isinstance(self._target, LabelError) and labels is not None:
            return self._target.loss.value(after, labels) - self._target.loss.value(before, labels)
        if isinstance(self._target, LabelFree):
            return np.linalg.norm(after - before, axis=1)
        change = (pick.seed * (after - before)).sum(axis=1)
        return change if isinstance(self._target, ReconstructionError) else abs(change)


class Permutation(FeatureImportance):
    def __init__(self, model: Model, request: FeatureOptions, all_rows: Callable[[], RowStore]) -> None:
        if model.medium.parts or request.at is not None:
            raise InputError("permutation shuffles a table's columns, not parts or units. Use occlusion.")
        target, settings = request.target_for(model)
        chosen = any(option is not None for option in (request.layer, request.target, request.versus, request.space))
        note = "Scores are how far the target moves when a column is shuffled."
        if request.has_labels and not chosen and model.task != "autoencoder":
            target = LabelError(model)
            settings = target_settings(model, target, model.network.stages[-1].name)
        if target.quantity in ("loss", "error"):
            measure = "cross-entropy" if model.head.has_logits else "mean squared error"
            note = f"Scores are the rise in {measure} when a column is shuffled."
        shuffles = request.samples or DEFAULT_SHUFFLES
        self.seconds_per_row = shuffles * len(model.schema.reported) * target.network.seconds_per_row
        self._all_rows, self._shuffles, self._request = all_rows, shuffles, request
        self.steps_per_row = math.ceil(shuffles / 2)
        settings |= {"samples": shuffles, "seed": request.seed, **model.settings}
        metadata = Metadata(
            "feature-importance", "permutation", model.task, settings, model.schema, target.quantity, False,
            checked_tolerance(request.tolerance, model), (note,), pooled=True,
        )  # fmt: skip
        super().__init__(model, target, metadata)

    def lightened(self, steps: int) -> tuple[Explainer, float]:
        if 2 * steps >= self._shuffles:
            lighter = self
        else:
            lighter = Permutation(self.model, replace(self._request, samples=2 * steps), self._all_rows)
        return lighter, lighter._shuffles / self._shuffles

    @cached_property
    def _shuffler(self) -> Shuffler:
        return Shuffler(self.model, self.target, self._all_rows(), self._shuffles, self._request.seed)

    def score(
        self, rows: Rows, trace: Trace, picks: list[Seed], segmentations: list[Segmentation] | None
    ) -> list[Scored]:
        return self._shuffler.score(rows, trace, picks)
