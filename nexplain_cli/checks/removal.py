"""Masking curves over parts. Words are deleted from their text, and other parts go to the baseline."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nexplain_cli.checks.masking import RANDOM_ORDERS, curve_of, masked_counts, target_seeds
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Part, Segmentation
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.walks import Trace, output_of
from nexplain_cli.errors import InputError, option
from nexplain_cli.methods.blocks import blocks_for, by_size, chunks, rows_at_once
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.sampling import row_generator

# Given a row's trace and how many parts it has: their sizes as (orders, parts). The largest goes first.
Sizes = Callable[[Trace, int], Array]


class PartRemoval:
    def __init__(self, explainer: Explainer, baselines: Baselines) -> None:
        """The explainer gives the model and the target."""
        self._model, self._baselines = explainer.model, baselines
        self._deletes = self._model.schema.kind == "text"
        self._target = lru_cache(8)(
            lambda sized: (explainer if sized is explainer.model else explainer.resized(sized)).target
        )
        self.settings: dict[str, Any] = {"removal": "deleted" if self._deletes else "masked"}

    def curve(self, scored: Iterable[tuple[Rows, Array]]) -> dict[str, Any]:
        def both_ways(row: Rows, sizes: Array) -> Array:
            return self._shifts(row, lambda _, count: np.stack([sizes[:count], -sizes[:count]]))

        most, least = np.stack(
            [
                both_ways(row, abs(own).sum(axis=0))
                for rows, scores in scored
                for row, own in zip(rows.split(1), np.split(scores, len(rows)), strict=True)
            ],
            axis=1,
        )
        return {**curve_of([most]), "least_first": float(least.mean())}

    def random_curve(self, blocks: Iterable[Rows], seed: int) -> dict[str, Any]:
        def draws(trace: Trace, count: int) -> Array:
            return row_generator(trace.inputs[0], seed).random((RANDOM_ORDERS, count))

        curve = curve_of(self._shifts(row, draws).mean(axis=0)[None] for rows in blocks for row in rows.split(1))
        return {**curve, "least_first": curve["mean_shift"]}

    def _shifts(self, row: Rows, sizes_for: Sizes) -> Array:
        """(orders, percentages)"""
        _, sized = next(self._model.by_size(row))
        target, segmentation = self._target(sized), sized.medium.segmentations(row)[0]
        trace, count = sized.run(target.network, row), len(segmentation.parts)
        ranks = np.argsort(np.argsort(-sizes_for(trace, count), axis=1, kind="stable"), axis=1)
        if not count:
            return np.zeros((len(ranks), len(masked_counts(0))))
        removed = ranks[:, None] < np.array(masked_counts(count))[:, None]
        distinct, places = np.unique(removed.reshape(-1, count), axis=0, return_inverse=True)
        seeds = target_seeds(sized, target, row, trace.output)

        def lengths(outputs: Array) -> Array:
            moves = outputs - trace.output
            return np.linalg.norm(moves if seeds is None else moves @ seeds[0], axis=1)

        if self._deletes:
            shifts = lengths(self._after_deleting(row, segmentation.parts, distinct, trace.output.size))
        else:
            baselines = self._baselines.for_row(sized, row)
            points = (point for block in baselines.blocks(64) for point in block)
            shifts = np.mean(
                [lengths(_after_masking(trace, segmentation, distinct, point)) for point in points], axis=0
            )
        return shifts[places].reshape(removed.shape[:2]).astype(float)

    def _after_deleting(self, row: Rows, parts: Sequence[Part], removals: Array, size: int) -> Array:
        def work_for(sized: Model) -> tuple[Callable[[Rows], Array], int]:
            network = self._target(sized).network
            if network.output_size != size:
                raise InputError(
                    f"the target grows with a text's length, so words cannot be deleted. Use a later {option('layer')}."
                )
            return lambda rows: sized.run(network, rows, keep=()).output, rows_at_once(network)

        texts = [without_words(row.values[0], self._model.features, parts, removed) for removed in removals]
        outputs, order = by_size(self._model, Rows(row.numbers.repeat(len(texts)), np.array(texts, object)), work_for)
        return np.concatenate(outputs)[order]


def _after_masking(trace: Trace, segmentation: Segmentation, removals: Array, baseline: Array) -> Array:
    # The last column stands for the constants, which have no part.
    removals, outputs = np.pad(removals, ((0, 0), (0, 1))), []
    for part in chunks(len(removals), trace.graph.row_cost, blocks_for(trace.graph)):
        points = np.where(removals[part][:, segmentation.partition.owners], baseline, trace.inputs)
        outputs.append(output_of(trace.graph, points, trace.aux_inputs.take(np.zeros(len(points), int))))
    return np.concatenate(outputs)


def without_words(texts: Iterable[str], columns: Sequence[str], parts: Sequence[Part], removed: Array) -> list[str]:
    """A word takes the space before it along. What the model never read is left out, or it would move into view."""
    shorter = []
    for text, column in zip(texts, columns, strict=True):
        kept, done, after_gap = "", 0, False
        for part, is_removed in zip(parts, removed.tolist(), strict=True):
            if part.place.get("column", column) != column or part.place["end"] <= done:
                continue
            piece, done = text[done : part.place["end"]], part.place["end"]
            if not is_removed:
                would_join = after_gap and kept[-1:].isalnum() and piece[0].isalnum()
                kept += piece.lstrip() if after_gap and not kept else " " * would_join + piece
            after_gap = is_removed
        shorter.append(kept)
    return shorter
