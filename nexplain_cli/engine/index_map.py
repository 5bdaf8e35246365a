"""Copying values by a table of indices, and the transpose of that. Windows and rearrangements are both such tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.engine.layer import Array

PADDING = -1


@dataclass(frozen=True, eq=False)
class IndexMap:
    indices: Array  # of any shape: places in the input, or PADDING
    input_size: int

    def gather(self, values: Array, fill: float = 0) -> Array:
        """(rows, *indices.shape)"""
        taken = values.take(self.indices.ravel(), axis=1, mode="clip")
        taken[:, self._padded] = fill
        return taken.reshape(len(values), *self.indices.shape)

    def scatter(self, values: Array) -> Array:
        """Each input gets the sum of the values that were copied from it."""
        values = values.reshape(len(values), self.indices.size)
        copies = self._copies.gather(values)
        return copies[:, 0] if copies.shape[1] == 1 else copies.sum(axis=1)

    @cached_property
    def _padded(self) -> Array:
        return np.flatnonzero(self.indices == PADDING)

    @cached_property
    def _copies(self) -> "IndexMap":
        """For each input, the places that copy it: (most copies, inputs)."""
        flat = self.indices.ravel()
        places = np.argsort(flat, kind="stable")[len(self._padded) :]
        sources = flat[places]
        ranks = np.arange(len(places)) - np.searchsorted(sources, sources)
        table = np.full((ranks.max(initial=0) + 1, self.input_size), PADDING)
        table[ranks, sources] = places
        return IndexMap(table, flat.size)
