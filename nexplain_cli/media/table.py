"""Rows of columns, each a number or a level."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.names import check_count
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part, Segmentation
from nexplain_cli.core.wiring import wiring_of
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs, forward
from nexplain_cli.errors import InputError, quoted


class TableMedium(Medium):
    """In order, gaps are filled, levels are encoded, the preprocessing runs, and the scaler is applied."""

    has_free_columns: ClassVar[bool] = True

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

    def are_defined(self, rows: Rows) -> Array:
        units = self.schema.encode(self.schema.filled(rows.values))
        with np.errstate(all="ignore"):
            values = units if self.preprocessing is None else forward(self.preprocessing, units).output
        return np.asarray(np.isfinite(values).all(axis=1))

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        return [self._features] * len(rows)

    def checked(self, network: Graph) -> Medium:
        schema, size = self.schema, network.input_size
        if not schema.numeric:  # Its rows hold files, and it has no column for each input.
            return self
        if self.scaler and schema.categories and any(len(part) != size for part in self.scaler):
            raise InputError(f"'scaler' must cover all {size:,} inputs. Give each level a mean of 0 and a scale of 1.")
        naming = "'features' and 'categories' make" if schema.categories else "'features' names"
        check_count(naming, schema.width, (self.preprocessing or network).input_size, "input")
        return replace(self, schema=replace(schema, image=self._image_shape(network)))

    def _image_shape(self, network: Graph) -> Shape:
        """Returns the input's own axes, or those that the first layer gives it, if they can be drawn."""
        first, schema = network.layers[0], self.schema
        is_reshaped = len(schema.shape) < 2 and first.kind == "reshape" and not schema.wiring
        axes = tuple(size for size in (first.shape if is_reshaped else schema.shape) if size > 1)
        return axes if len(axes) in (2, 3) and not (schema.categories or schema.aux_inputs or schema.series) else ()

    @cached_property
    def _features(self) -> Segmentation:
        return Segmentation(self.schema.partition, tuple(Part(name, {"name": name}) for name in self.schema.reported))


def table_model(graph: Graph) -> Model:
    """Returns a model with a numbered column for each input of the graph."""
    return Model.of(graph, TableMedium(Schema.numbered(graph.input_shape)))
