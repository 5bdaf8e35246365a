"""Shapley values and occlusion where an absent part is deleted, and the rest close up.

A text of mask tokens is far from any real input, whereas a shorter text is one.
"""

from abc import abstractmethod
from collections.abc import Collection
from functools import partial
from typing import Any, Protocol

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Ref
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features import coalition_fit
from nexplain_cli.methods.features.baselines import DELETE, DELETED
from nexplain_cli.options.commands import FeatureImportanceOptions

MOST_ENUMERATED = 8
SENTENCE_PAIRS, WORD_PAIRS = 31, 255  # With the whole row and the empty one, these are 64 and 512 passes.
FEWEST_WORD_PAIRS, PAIRS_PER_WORD = 127, 10


class Worth(Protocol):
    def __call__(self, present: Array, share: float = 1) -> Array:
        """Returns the target as (seeds, coalitions), given (coalitions, parts). This is a `share` of the row's work."""


class ByDeletion(Explainer):
    """A subclass gives `estimate` and `passes`, which know a row only by the worth of its coalitions."""

    needs = ("baseline",)

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        assert references.baselines is not None
        # A black box deletes whichever word is given, and its saved summaries name one.
        self._baseline = DELETE if request.baseline is None else references.baselines(False).name

    @abstractmethod
    def estimate(self, worth: Worth, count: int, kind: str | None) -> tuple[Array, Array, Array]:
        """Returns the scores, their standard errors and the drop without each part alone, as (seeds, parts)."""

    @abstractmethod
    def passes(self, count: int) -> float:
        """Returns the work for a row of `count` parts, in passes of the whole row."""

    def cost(self, partition: Partition) -> float:
        return self.passes(partition.count) * self.target.network.seconds_per_row

    def settings(self) -> dict[str, Any]:
        is_sampled = "seed" in self.options
        return super().settings() | {
            "baseline": self._baseline,
            "compared_with": DELETED,
            "baseline_rows": None,
            "samples": self.request.samples if is_sampled else None,
            "seed": self.request.seed if is_sampled else None,
        }

    def values_read(self) -> Collection[Ref]:
        return ()

    def score(self, block: Block) -> Scored:
        assert block.segmentations is not None
        counts = [len(each.parts) for each in block.segmentations]
        scores, errors, drops = np.zeros((3, *block.seeds.shape[:2], max(counts)))
        bases, seeds = np.empty(block.seeds.shape[:2]), self.target.at_spans(block.seeds, block.rows)
        for n, (row, count) in enumerate(zip(block.rows.split(1), counts, strict=True)):
            worth, own = partial(self._worth, row, seeds[:, n], block.meter.part(1 / len(counts))), np.s_[:, n, :count]
            bases[:, n] = worth(np.zeros((1, count), bool), 0)[:, 0]
            if count:
                scores[own], errors[own], drops[own] = self.estimate(worth, count, block.segmentations[n].kind)
        return Scored(scores, errors if "seed" in self.options else None, bases, drops=drops)

    def _worth(self, row: Rows, seeds: Array, meter: Meter, present: Array, share: float = 1) -> Array:
        shorter = self.whole.medium.without(row, ~present)
        return seeds.astype(float) @ self.outputs_of(shorter, seeds.shape[1], meter.part(share) if share else None).T


class ShapleyByDeletion(ByDeletion):
    """Few parts are enumerated. For more, each is deleted alone and kept alone, and the other pairs are sampled."""

    name, options, complete = "shapley", ("seed",), True
    sentence_pairs = SENTENCE_PAIRS

    def _pairs(self, count: int, kind: str | None) -> int:
        """Returns how many coalitions are run with their complements, besides the whole row and the empty one."""
        every = (1 << count) // 2 - 1
        most = self.sentence_pairs if kind == "sentence" else WORD_PAIRS
        if count <= MOST_ENUMERATED or every <= most:
            return every
        if self.request.samples:
            return min(every, self.request.samples * count)
        # With fewer than two pairs for each part, the fit would match its samples and understate its errors.
        return max(min(most, max(FEWEST_WORD_PAIRS, PAIRS_PER_WORD * count)), 2 * count)

    def passes(self, count: int) -> float:
        # Where the model takes any length, a pair's two texts are together as long as the row.
        return (self._pairs(count, self.model.medium.parts) + 2) * (1 if self.model.resize else 2)

    def estimate(self, worth: Worth, count: int, kind: str | None) -> tuple[Array, Array, Array]:
        drops = []

        def noting_drops(present: Array) -> Array:
            found, is_alone = worth(present), present.sum(axis=1) == count - 1
            drops.append(found[:, present.all(axis=1)] - found[:, is_alone] @ ~present[is_alone])
            return found

        return *coalition_fit.shapley_values(noting_drops, count, self._pairs(count, kind), self.request.seed), drops[0]


class OcclusionByDeletion(ByDeletion):
    name = "occlusion"

    def passes(self, count: int) -> float:
        return count + 1

    def estimate(self, worth: Worth, count: int, kind: str | None) -> tuple[Array, Array, Array]:
        found = worth(~np.eye(count + 1, count, dtype=bool))
        drops = found[:, -1:] - found[:, :-1]
        return drops, np.zeros_like(drops), drops
