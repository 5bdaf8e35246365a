"""The columns between two steps of a pipeline, and the graph that they become."""

from collections.abc import Collection
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.pipelines.columns import Cell, Vocabulary
from nexplain_cli.readers.models.pipelines.schema import MinMax
from nexplain_cli.readers.models.weights.arrays import as_weights


class Unit(NamedTuple):
    """A column that is computed: one place of a value in the graph."""

    ref: Ref
    place: int


Columns = list[Cell | Unit]  # a column stays a cell until some step computes with it


class PipelineState:
    """The graph of a pipeline so far, and what its steps have said of each column.

    Only the whole pipeline shows which columns are categories. So it is read twice, first with no `numeric` ones.
    """

    def __init__(self, width: int, numeric: Collection[int] = ()) -> None:
        self.builder = GraphBuilder()
        self.columns: Columns = [Cell(column, False) for column in range(width)]
        self.vocabularies = [Vocabulary() for _ in range(width)]
        self.originals: list[dict[str, Any]] = [{} for _ in range(width)]  # each level, from its text
        self.encoded: set[int] = set()  # the columns that reach an encoder
        self.texts: set[int] = set()  # those with text among their levels
        self.graph_inputs: dict[Ref, list[Cell]] = {}  # the builder's inputs
        self.assumptions: dict[str, None] = {}
        self.exact: dict[Ref, Ref] = {}  # a scaled value, as scikit-learn rounds it
        self.min_max: list[MinMax] = []
        self._numeric = numeric

    @property
    def cells_read(self) -> list[Cell]:
        return [cell for cells in self.graph_inputs.values() for cell in cells]

    def has_levels(self, value: Cell | Unit) -> bool:
        return isinstance(value, Cell) and value.column not in self._numeric

    def as_tensor(self, values: Columns, exactly: bool = False) -> Ref:
        """Joins the columns. Steps that compare with edges take them `exactly`, since training rows lie on those."""
        if not values:
            raise InputError("one of its steps leaves no column.")
        parts = []
        for ref, run in groupby(values, lambda value: value.ref if isinstance(value, Unit) else None):
            some: list[Any] = list(run)
            if ref is None:
                parts.append(self.builder.input(str(len(self.graph_inputs)), (len(some),)))
                self.graph_inputs[parts[-1]] = some
            else:
                source = self.exact.get(ref, ref) if exactly else ref
                parts.append(self.builder.selected(source, np.array([unit.place for unit in some])))
        return self.builder.concatenated(parts)

    def as_columns(self, ref: Ref) -> Columns:
        flat = self.builder.reshaped(ref, (size := self.builder.nodes[ref].layer.size,))
        return [Unit(flat, place) for place in range(size)]

    def rescaled(self, source: Ref, factor: Any = 1.0, offset: Any = 0.0) -> Ref:
        return self.builder.add("rescale", [source], factor=floats(factor), offset=floats(offset))

    def dense(self, source: Ref, weights: Any, bias: Any) -> Ref:
        matrix = floats(weights)
        return self.builder.add("dense", [source], weights=matrix, bias=floats(bias) + np.zeros(matrix.shape[1]))


def floats(numbers: Any) -> Array:
    """Returns a copy in float64, since fitting again may change the estimator's own array in place."""
    return as_weights(np.array(numbers, np.float64, order="C", ndmin=1), "a fitted array")
