"""The result of `predict`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.records import Closing, Document, Frame, Keyed, Paragraphs, Record, Records
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array

ERROR = "reconstruction_error"


class Listed(NamedTuple):
    """What a head with positions finds in each row, such as its entities or its steps."""

    key: str
    columns: tuple[str, ...]
    lines: Array  # For each row, a list of tuples.

    def records(self) -> Array:
        """Returns a list of dictionaries for each row."""
        rows = ([dict(zip(self.columns, line, strict=True)) for line in own] for own in self.lines)
        return np.fromiter(rows, object)

    def frame(self, rows: Rows) -> Frame:
        owners = rows.take(np.arange(len(rows)).repeat(list(map(len, self.lines))))
        cells = np.array([line for own in self.lines for line in own], object).reshape(-1, len(self.columns))
        return Frame.of({"row": owners.numbers, "id": owners.ids, **dict(zip(self.columns, cells.T, strict=True))})


class Predictions(NamedTuple):
    task: str
    names: tuple[str, ...]
    rows: Rows
    outputs: Array  # or a language model's answers, as one column of text
    classes: Array | None  # a classifier's predicted class, by name
    warnings: tuple[Diagnostic, ...] = ()
    kind: str = "table"  # of the input
    probabilities: Array | None = None  # of each output, where they are classes
    listed: Listed | None = None  # Files hold this where the number of outputs varies, and there are then no `names`.
    errors: Array | None = None  # an autoencoder's reconstruction error
    has_threshold: bool = False  # The outputs alone then do not tell the class, so a flat table gives it too.

    @staticmethod
    def document_of(blocks: Iterable["Predictions"], closing: Closing) -> Document:
        return Document.of_stream("predict", "predictions", blocks, closing)

    @property
    def answers(self) -> Array | None:
        return self.outputs[:, 0] if self.outputs.dtype == object else None

    def records(self) -> Iterable[Record]:
        columns = {"row": self.rows.numbers, "id": self.rows.ids}
        if self.answers is not None:
            return iter(Records({**columns, "answer": self.answers}))
        if self.listed and not self.names:
            return iter(Records({**columns, self.listed.key: self.listed.records()}))
        classes = None if self.classes is None else np.asarray(self.classes, object)
        outputs = Keyed(tuple(self.names), self.outputs)
        return Records({**columns, "prediction": classes, ERROR: self.errors, "outputs": outputs})

    def frame(self) -> Frame:
        if self.listed and not self.names:
            return self.listed.frame(self.rows)
        columns = {"row": self.rows.numbers, "id": self.rows.ids}
        if self.answers is not None:
            return Frame.of(columns | {"answer": np.fromiter(map(Paragraphs, self.answers), object)})
        frame = Frame.of(columns | {ERROR: self.errors}).beside(self.names, self.outputs, "output.")
        if self.has_threshold and self.classes is not None:
            return frame.beside(["prediction"], self.classes, "nexplain.")
        return frame
