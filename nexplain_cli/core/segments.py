"""What gets a score: a table's features, or the parts of a text, an image or a series."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.frozen import Frozen

NO_PART = -1


class Part(NamedTuple):
    name: str  # what a summary ranks it under
    place: Mapping[str, Any]  # as JSON gives it: a word's text, start and end; a patch's box; a step's name


class Partition(Frozen):
    """The network's inputs, divided among `count` owners. Constants, such as special tokens, have `NO_PART`."""

    owners: Array
    count: int

    def gather(self, scores: Array) -> Array:
        """Returns (..., owners), as the signed sums of scores of (..., inputs)."""
        if self._gathering is None:
            return scores
        order, owners, starts = self._gathering
        gathered = np.zeros((*scores.shape[:-1], self.count), scores.dtype)
        if len(order):
            gathered[..., owners] = np.add.reduceat(scores[..., order], starts, axis=-1)
        return gathered

    @cached_property
    def constants(self) -> Array:
        return np.flatnonzero(self.owners == NO_PART)

    @cached_property
    def _gathering(self) -> tuple[Array, Array, Array] | None:
        if np.array_equal(self.owners, np.arange(self.count)):
            return None
        order = np.argsort(self.owners, kind="stable")[len(self.constants) :]
        return order, *np.unique(self.owners[order], return_index=True)


class Segmentation(NamedTuple):
    """One row's parts, in reading order."""

    partition: Partition
    parts: tuple[Part, ...]
    kind: str | None = None  # Of its parts, where that may differ from row to row.
