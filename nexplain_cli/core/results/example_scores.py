"""The result of `example-importance`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from nexplain_cli.core.results.records import (
    Digests,
    Document,
    Frame,
    Matrix,
    Record,
    Records,
    Vector,
    closing,
    present,
)
from nexplain_cli.core.results.result import ArrayResult, plotting, read_shared
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_EXAMPLE = -1
FIRST_KEYS = dict.fromkeys(("row", "id", "label", "score"))
# In a flat table an example's columns stand beside those of the explained row.
HEADINGS = {"row": "example", **{key: f"example_{key}" for key in ("id", "label", "text", "text_pair")}}


@dataclass(frozen=True, eq=False, repr=False)
class ExampleScores(ArrayResult):
    """`examples` holds the numbers of training rows as (rows, top), best first, padded with -1. `scores`,
    `example_labels`, `distances` and `kernels` have the same shape. `rows`, `labels`, `losses` and `relative_errors`
    describe the explained rows. In a search for wrong labels, `rows` are the training rows, the most suspicious first.
    It also has `method`, `settings`, `converged` and `plot()`.
    """

    method: str
    settings: Record
    rows: Annotated[Array, Vector("row", int)]
    examples: Annotated[Array, Matrix("row", int)]
    scores: Annotated[Array, Matrix("score", float)]
    ids: Annotated[Array | None, Vector("id")] = None
    labels: Annotated[Array | None, Vector("label")] = None
    losses: Annotated[Array | None, Vector("loss", float)] = None
    relative_errors: Annotated[Array | None, Vector("relative_error", float)] = None
    texts: Annotated[Array | None, Vector("text")] = None
    text_pairs: Annotated[Array | None, Vector("text_pair")] = None  # the second text, where a row has two
    predictions: Annotated[Array | None, Vector("prediction")] = None  # of training rows, written as their labels are
    distances: Annotated[Array | None, Matrix("distance", float)] = None
    kernels: Annotated[Array | None, Matrix("kernel", float)] = None
    example_ids: Annotated[Array | None, Matrix("id")] = None
    example_labels: Annotated[Array | None, Matrix("label")] = None
    example_texts: Annotated[Array | None, Matrix("text")] = None
    example_text_pairs: Annotated[Array | None, Matrix("text_pair")] = None
    against_itself: bool = False
    converged: bool = True
    _draw: Callable[["ExampleScores"], "Figure"] | None = None

    def __repr__(self) -> str:
        return f"<ExampleScores: {self.method}, {counted(len(self), 'row')}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_draw": None}  # which holds the model and all the training rows

    @staticmethod
    def join(blocks: Sequence["ExampleScores"]) -> "ExampleScores":
        """The last block's settings and warnings hold for the whole run."""
        width, matrices = max(block.examples.shape[1] for block in blocks), Matrix.fields_of(ExampleScores)

        def padded(name: str, array: Array) -> Array:
            if name not in matrices:
                return array
            spare = np.full((len(array), width - array.shape[1]), matrices[name].padding, array.dtype)
            return np.hstack([array, spare])

        arrays: dict[str, Any] = {
            name: np.concatenate([padded(name, getattr(block, name)) for block in blocks])
            for name in blocks[0]._arrays()
        }
        return replace(blocks[-1], **arrays)

    @staticmethod
    def document_of(blocks: Iterable["ExampleScores"], digests: Digests) -> Document:
        """Returns the document of a stream, whose first block it reads at once."""
        last = next(blocks := iter(blocks))

        def followed() -> Iterator[ExampleScores]:
            nonlocal last
            for last in chain([last], blocks):  # noqa: B020
                yield last

        def tail() -> Record:  # The solver's residual is known only at the end.
            return {"converged": last.converged, **closing({**last.settings, **digests()}, last.warnings)}

        key = "examples" if last.against_itself else "explanations"
        return Document(lambda: {"command": "example-importance", "method": last.method}, key, followed(), tail)

    def document(self, digests: Digests) -> Document:
        return self.document_of([self], digests)

    def _own_columns(self) -> dict[str, Array]:
        score = self.scores[:, 0] if self.against_itself else None
        return present(FIRST_KEYS | Vector.arrays_of(self) | {"score": score})

    def records(self) -> Iterator[dict[str, Any]]:
        matrices = present(FIRST_KEYS | Matrix.arrays_of(self))
        for index, record in enumerate(Records(self._own_columns())):
            if not self.against_itself:
                real = self.examples[index] != NO_EXAMPLE
                record["examples"] = list(Records({key: matrix[index, real] for key, matrix in matrices.items()}))
            yield record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        (settings, shared), itself = read_shared(record), "examples" in record
        records = record["examples" if itself else "explanations"]
        lines = [[each] if itself else each["examples"] for each in records]
        arrays = Vector.read(cls, records) | Matrix.read(cls, lines)
        return cls(record["method"], settings, against_itself=itself, converged=record["converged"], **arrays, **shared)

    def frame(self) -> Frame:
        """Returns a line for each pair of an explained row and one of its examples."""
        if self.against_itself:
            return Frame.of(self._own_columns())
        index, rank = np.nonzero(self.examples != NO_EXAMPLE)
        own = {key: column[index] for key, column in self._own_columns().items()}
        matrices = present(FIRST_KEYS | Matrix.arrays_of(self))
        theirs = {HEADINGS.get(key, key): matrix[index, rank] for key, matrix in matrices.items()}
        return Frame.of({key: own[key] for key in FIRST_KEYS if key in own} | theirs | own)

    @plotting
    def plot(self) -> "Figure":
        """Returns a Matplotlib figure of the first rows, each beside its examples."""
        if self._draw is None:
            raise InputError("this result no longer has the training rows to draw. Call example_importance again.")
        return self._draw(self)
