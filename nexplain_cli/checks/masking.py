"""Masking curves: how far the target moves when the segments that a method ranks first are absent."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import rebuilt
from nexplain_cli.engine.catalogue import trained_options
from nexplain_cli.engine.graph import Node
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.walks import Trace, output_of
from nexplain_cli.methods.blocks import blocks_for, chunks
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.against_baseline import row_generator
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.targets import LabelFree, Target

PERCENTAGES = (5, 10, 20, 50, 80, 100)
RANDOM_ORDERS = 8

# Takes the places of some rows in their block, their trace and their number of segments.
# Returns the segments' sizes as (orders, rows, segments), of which the largest goes first.
Sizes = Callable[[slice, Trace, int], Array]


class Masking:
    """An absent segment is deleted where the medium can do that, and otherwise goes to the baseline."""

    def __init__(self, explainer: Explainer, baselines: Baselines) -> None:
        """The explainer gives the model and the target."""
        self._model, self._baselines, medium = explainer.model, baselines, explainer.model.medium
        self._explainer = explainer
        self._has_parts = medium.parts is not None  # Only parts are also removed in the opposite order.
        self.settings: dict[str, Any] = (
            {"removal": "deleted" if medium.deletes else "masked"}
            if self._has_parts
            else {"masked_features": masked_counts(medium.typical_partition.count)}
        )

    def curve(self, scored: Iterable[tuple[Rows, Array]]) -> dict[str, Any]:
        """Returns the curve for blocks of rows, each with its scores of (rows × targets, segments)."""
        signs = np.array([1, -1] if self._has_parts else [1])[:, None, None]

        def shifts(rows: Rows, scores: Array) -> Array:
            sizes = signs * abs(scores).reshape(len(rows), len(scores) // len(rows), -1).sum(axis=1)
            return self._shifts(rows, lambda places, trace, count: sizes[:, places, :count])

        by_order = np.concatenate([shifts(rows, scores) for rows, scores in scored], axis=1)
        return self._record(by_order[0], by_order[-1])

    def random_curve(self, blocks: Iterable[Rows], seed: int) -> dict[str, Any]:
        def shifts(rows: Rows) -> Array:
            def draws(places: slice, trace: Trace, count: int) -> Array:
                keys = trace.inputs if self._has_parts else rows.values[places]
                return np.stack([row_generator(key, seed).random((RANDOM_ORDERS, count)) for key in keys], axis=1)

            return self._shifts(rows, draws).mean(axis=0)

        means = np.concatenate(list(map(shifts, blocks)))
        return self._record(means, means)

    def _record(self, most_first: Array, least_first: Array) -> dict[str, Any]:
        """Returns the mean shift, its standard error over the rows, and the mean at each percentage."""
        means = most_first.mean(axis=1)
        error = float(means.std(ddof=1) / len(means) ** 0.5) if len(means) > 1 else None
        record = {"mean_shift": float(means.mean()), "error": error, "shifts": most_first.mean(axis=0).tolist()}
        return record | ({"least_first": float(least_first.mean(axis=1).mean())} if self._has_parts else {})

    def _shifts(self, rows: Rows, sizes_for: Sizes) -> Array:
        """Returns the shifts as (orders, rows, percentages). Of equal sizes, the first goes first."""
        step, shifts = 1 if self._model.rows_differ or self._baselines.is_by_row else len(rows), []
        for start in range(0, len(rows), step):
            alike = rows.take(places := slice(start, start + step))
            _, sized = next(self._model.by_size(alike))
            trace = sized.run(self._explainer.target_at(sized).network, alike)
            partition = sized.medium.segmentations(alike.take(slice(1)))[0].partition
            ranks = np.argsort(np.argsort(-sizes_for(places, trace, partition.count), kind="stable"))
            absences = [order < count for order in ranks for count in masked_counts(partition.count)]
            distinct = {absent.tobytes(): absent for absent in absences}
            moves = self._moves(sized, alike, trace, partition, np.stack(list(distinct.values())))
            found = dict(zip(distinct, moves, strict=True))
            shifts.append(np.reshape([found[absent.tobytes()] for absent in absences], (len(ranks), -1, len(alike))))
        return np.concatenate(shifts, axis=2).swapaxes(1, 2)

    def _moves(self, sized: Model, rows: Rows, trace: Trace, partition: Partition, absent: Array) -> Array:
        """Returns the target's moves as (coalitions, rows), for `absent` of (coalitions, rows, segments)."""
        network, shape = trace.graph, absent.shape[:2]
        if not partition.count:
            return np.zeros(shape)
        seeds = target_seeds(self._explainer.target_at(sized), trace)
        absent, row_of = absent.reshape(-1, partition.count), np.tile(np.arange(len(rows)), len(absent))

        def lengths(outputs: Array, own: Array) -> Array:
            moves = outputs.reshape(len(own), -1, network.output_size) - trace.output[own, None]
            return np.linalg.norm(moves if seeds is None else moves @ seeds[own], axis=2).sum(axis=1)

        if sized.medium.deletes:
            shorter = self._explainer.outputs_of(sized.medium.without(rows, absent), network.output_size)
            return lengths(shorter, row_of).reshape(shape).astype(float)
        baselines, total = self._baselines.for_row(sized, rows), np.zeros(len(absent))
        absent = np.pad(absent, ((0, 0), (0, 1)))  # The last column stands for the constants, which have no segment.
        for points in baselines.blocks(64):
            for part in chunks(len(absent), len(points) * network.row_cost, blocks_for(network)):
                own = row_of[part]
                masked = np.where(absent[part][:, None, partition.owners], points, trace.inputs[own, None])
                aux_inputs = trace.aux_inputs.take(own.repeat(len(points)))
                total[part] += lengths(output_of(network, masked.reshape(-1, network.input_size), aux_inputs), own)
        return total.reshape(shape) / len(baselines)


def target_seeds(target: Target, trace: Trace) -> Array | None:
    """Returns (rows, outputs, seeds), or None where the whole output counts."""
    return None if isinstance(target, LabelFree) else np.stack([seed.vectors for seed in target.seeds(trace)], axis=2)


def masked_counts(features: int) -> list[int]:
    return [-(-percent * features // 100) for percent in PERCENTAGES]


def reinitialised(model: Model, seed: int) -> Model:
    """Returns the model as before training: normal weights of variance 1 / fan-in, no biases, and blank norms."""
    random = np.random.default_rng(seed)

    def fresh(node: Node, key: str, array: Array) -> Array:
        if node.recipe and key in trained_options(node.recipe.type) and not key.endswith(("bias", "gain")):
            inputs = array.shape[-1 if node.recipe.options.get("layout") == "out-in" else 0]
            terms = node.layer.term_count() if isinstance(node.layer, Affine) else inputs
            return random.normal(0, terms**-0.5, array.shape).astype(array.dtype)
        if key.endswith(("bias", "mean")):
            return np.zeros_like(array)
        return np.ones_like(array) if key in ("gain", "variance") else array

    return model.with_graph(rebuilt(model.written, fresh))
