"""Masking curves: how far the target moves when the features that a method ranks first go to the baseline."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import rebuilt
from nexplain_cli.engine.catalogue import trained_options
from nexplain_cli.engine.graph import Node
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.walks import output_of
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.sampling import row_generator
from nexplain_cli.methods.features.targets import LabelFree
from nexplain_cli.methods.targets import Target

PERCENTAGES = (5, 10, 20, 50, 80, 100)
RANDOM_ORDERS = 8


class Masking:
    def __init__(self, model: Model, target: Target, baselines: Baselines) -> None:
        self._model, self._target, self._baselines = model, target, baselines
        self.counts = masked_counts(len(model.schema.reported))
        self.settings: dict[str, Any] = {"masked_features": self.counts}

    def curve(self, scored: Iterable[tuple[Rows, Array]]) -> dict[str, Any]:
        return curve_of(self.shifts(rows, scores) for rows, scores in scored)

    def random_curve(self, blocks: Iterable[Rows], seed: int) -> dict[str, Any]:
        return curve_of(self.random_shifts(rows, seed) for rows in blocks)

    def shifts(self, rows: Rows, scores: Array) -> Array:
        """(rows, percentages), for scores of (rows × targets, features). Of equal scores, the first goes first."""
        model, network = self._model, self._target.network
        sizes = abs(scores).reshape(len(rows), -1, scores.shape[1]).sum(axis=1)
        ranks = np.argsort(np.argsort(-sizes, axis=1, kind="stable"), axis=1)[:, model.schema.owners]
        trace, shifts = model.run(network, rows), np.zeros((len(rows), len(self.counts)))
        seeds = target_seeds(model, self._target, rows, trace.output)
        for baselines in self._baselines.blocks(64):
            for part in chunks(len(rows), len(baselines) * network.row_cost, blocks_for(network)):
                for level, count in enumerate(self.counts):
                    masked = np.where(ranks[part, None] < count, baselines, trace.inputs[part, None])
                    aux_inputs = trace.aux_inputs.take(np.arange(len(rows))[part].repeat(len(baselines)))
                    outputs = output_of(network, masked.reshape(-1, network.input_size), aux_inputs)
                    moves = outputs.reshape(*masked.shape[:2], -1) - trace.output[part, None]
                    moves = moves if seeds is None else moves @ seeds[part]
                    shifts[part, level] += np.linalg.norm(moves, axis=2).sum(axis=1)
        return shifts / len(self._baselines)

    def random_shifts(self, rows: Rows, seed: int) -> Array:
        shape = (RANDOM_ORDERS, len(self._model.schema.reported))
        draws = np.stack([row_generator(row, seed).random(shape) for row in rows.values], axis=1)
        return np.mean([self.shifts(rows, scores) for scores in draws], axis=0)


def target_seeds(model: Model, target: Target, rows: Rows, outputs: Array) -> Array | None:
    """(rows, outputs, targets); None where the whole output counts."""
    if isinstance(target, LabelFree):
        return None
    predicted = None
    if model.head.has_logits:
        predicted = model.head.probabilities(model.run(model.head.logit_network, rows).output).argmax(axis=1)
    return np.stack([pick.seed for pick in target.picks(outputs, predicted)], axis=2)


def masked_counts(features: int) -> list[int]:
    return [-(-percent * features // 100) for percent in PERCENTAGES]


def curve_of(blocks: Iterable[Array]) -> dict[str, Any]:
    """The mean shift at each percentage, their mean, and its standard error over the rows."""
    count, sums, squares = 0, np.zeros(len(PERCENTAGES)), 0.0
    for shifts in blocks:
        count, sums, squares = (
            count + len(shifts),
            sums + shifts.sum(axis=0),
            squares + (shifts.mean(axis=1) ** 2).sum(),
        )
    mean = float(sums.mean() / count)
    error = float(max(squares / count - mean**2, 0) / (count - 1)) ** 0.5 if count > 1 else None
    return {"mean_shift": mean, "error": error, "shifts": (sums / count).tolist()}


def reinitialised(model: Model, seed: int) -> Model:
    """As before training: normal weights of variance 1 / fan-in, no biases, and norms that know nothing."""
    random = np.random.default_rng(seed)

    def fresh(node: Node, key: str, array: Array) -> Array:
        if node.recipe and key in trained_options(node.recipe.type) and not key.endswith(("bias", "gain")):
            inputs = array.shape[-1 if node.recipe.options.get("layout") == "out-in" else 0]
            terms = node.layer.term_count() if isinstance(node.layer, Affine) else inputs
            return random.normal(0, terms**-0.5, array.shape).astype(array.dtype)
        return (
            np.zeros_like(array)
            if key.endswith(("bias", "mean"))
            else np.ones_like(array)
            if key in ("gain", "variance")
            else array
        )

    return model.with_graph(rebuilt(model.written, fresh))
