"""How well a model's outputs match the labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nexplain_cli.engine.arrays import Array

Measures = Mapping[str, float | None]  # None where the rows leave a measure undefined


@dataclass(frozen=True, eq=False)
class Performance:
    rows: int  # those with a label
    overall: Measures = field(default_factory=dict)
    by_output: Mapping[str, Measures] = field(default_factory=dict)  # by class, for a classifier
    confusion: Array | None = None  # labels down and predictions across, in the order of `by_output`
