"""The result of `predict`."""

from typing import NamedTuple

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array


class Predictions(NamedTuple):
    task: str
    names: tuple[str, ...]
    rows: Rows
    outputs: Array
    classes: Array | None  # a classifier's predicted class, by name
    warnings: tuple[Diagnostic, ...] = ()
    medium: str = "table"
    probabilities: Array | None = None  # of each output, where they are the classes of an image
