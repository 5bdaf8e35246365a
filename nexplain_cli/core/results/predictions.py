"""The result of `predict`."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.results.records import Closing, Document, Frame, Keyed, Records, write_closing
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array


class Predictions(NamedTuple):
    task: str
    names: tuple[str, ...]
    rows: Rows
    outputs: Array
    classes: Array | None  # a classifier's predicted class, by name
    warnings: tuple[Diagnostic, ...] = ()
    kind: str = "table"  # of the input
    probabilities: Array | None = None  # of each output, where they are classes

    @staticmethod
    def document_of(blocks: Iterable["Predictions"], closing: Closing) -> Document:
        return Document(lambda: {"command": "predict"}, "predictions", blocks, lambda: write_closing(*closing()))

    def records(self) -> Records:
        classes = None if self.classes is None else np.asarray(self.classes, object)
        outputs = Keyed(tuple(self.names), self.outputs)
        return Records({"row": self.rows.numbers, "id": self.rows.ids, "prediction": classes, "outputs": outputs})

    def frame(self) -> Frame:
        return Frame.of({"row": self.rows.numbers, "id": self.rows.ids}).beside(self.names, self.outputs, "output.")
