"""The result of `example-importance`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array

NO_EXAMPLE = -1
PADDING = {
    "examples": NO_EXAMPLE,
    "scores": 0.0,
    "distances": 0.0,
    "kernels": 0.0,
    "example_ids": "",
    "example_labels": "",
    "example_texts": "",
    "example_text_pairs": "",
}


@dataclass(frozen=True, eq=False, repr=False)
class ExampleScores:
    """A line of training rows per explained row, best first. A short line ends in examples of -1.

    With `against_itself`, the rows are training rows, best first, and each is its own only example.
    """

    method: str
    settings: Mapping[str, Any]
    rows: Array
    examples: Array
    scores: Array
    ids: Array | None = None
    labels: Array | None = None
    losses: Array | None = None
    relative_errors: Array | None = None
    distances: Array | None = None
    kernels: Array | None = None
    example_ids: Array | None = None
    example_labels: Array | None = None
    against_itself: bool = False
    converged: bool = True
    warnings: tuple[Diagnostic, ...] = ()
    texts: Array | None = None
    text_pairs: Array | None = None  # the second text, where a row has two
    example_texts: Array | None = None
    example_text_pairs: Array | None = None
    predictions: Array | None = None  # with `against_itself`: what the model says, written as the labels are

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<ExampleScores: {self.method}, {len(self):,} rows>"

    def take(self, index: Array | slice) -> Self:
        parts: dict[str, Any] = {name: array[index] for name, array in self._arrays().items()}
        return replace(self, **parts)

    @staticmethod
    def join(blocks: Sequence["ExampleScores"]) -> "ExampleScores":
        """The last block's settings and warnings hold for the whole run."""
        width = max(block.examples.shape[1] for block in blocks)

        def padded(name: str, array: Array) -> Array:
            if name not in PADDING:
                return array
            return np.hstack([array, np.full((len(array), width - array.shape[1]), PADDING[name], array.dtype)])

        parts: dict[str, Any] = {
            name: np.concatenate([padded(name, getattr(block, name)) for block in blocks])
            for name in blocks[0]._arrays()
        }
        return replace(blocks[-1], **parts)

    def _arrays(self) -> dict[str, Array]:
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
