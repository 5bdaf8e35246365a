"""Rows of columns, each a number or a level."""

from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.wiring import wiring_of
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs, forward
from nexplain_cli.errors import InputError, quoted


@dataclass(frozen=True, eq=False)
class TableMedium(Medium):
    """In order, gaps are filled, levels are encoded, the preprocessing runs, and the scaler is applied."""

    @classmethod
    def through(cls, preprocessing: Graph, network: Graph) -> "TableMedium":
        schema = replace(Schema.numbered(preprocessing.input_shape), wiring=wiring_of(preprocessing, network))
        return cls(schema, None, preprocessing, network.aux_inputs)

    def unscaled(self, rows: Rows) -> Encoded:
        units = self.schema.encode(self.schema.filled(rows.values))
        if self.preprocessing is None:
            return Encoded(units, AuxInputs())
        with np.errstate(all="ignore"):
            trace = forward(self.preprocessing, units)
        if not (finite := np.isfinite(trace.output)).all():
            row, unit = np.argwhere(~finite)[0]
            column = self.schema.input_columns[unit]
            raise InputError(
                f"row {rows.numbers[row]}, column {quoted(self.schema.columns[column])}: the model's preprocessing "
                f"has no value for {self.schema.as_written(rows.values[row, None])[0][column]}. Correct the cell."
            )
        others = zip(self.aux_inputs, list(self.preprocessing.outputs.values())[1:], strict=True)
        return Encoded(trace.output, AuxInputs({own: trace.values[ref].astype(self.dtype) for own, ref in others}))


def table_model(graph: Graph) -> Model:
    """Returns a model with a numbered column for each input of the graph."""
    return Model.of(graph, TableMedium(Schema.numbered(graph.input_shape)))
