"""Rows that are windows or sequences of time steps, each step with the same variables."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Encoded, Medium, Scaler
from nexplain_cli.core.names import check_count
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part, Partition, Segmentation
from nexplain_cli.core.steps import Series, step_names
from nexplain_cli.core.wiring import Wiring
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.errors import InputError
from nexplain_cli.media.table import TableMedium

VALUES = "value"  # the parts where lengths vary, unless others are asked for: each variable at each step


class SeriesMedium(TableMedium, kw_only=True):
    """At one length, a table's inputs with names. Where lengths vary, the layout is one step's until a size is set."""

    line: Schema  # of one step, as a long table has it
    line_scaler: Scaler | None = None  # for each of that step's units
    flat: Medium  # of the same model as a table, at this length
    series: Series

    part_kinds = ("step", "variable")
    has_free_columns = False

    @classmethod
    def of(cls, flat: Medium, series: Series, line: Schema, line_scaler: Scaler | None = None) -> "SeriesMedium":
        own, columns, variables = flat.schema, series.columns, list(enumerate(series.places[1].tolist()))
        own = own.renamed(columns) if len(columns) == len(own.columns) else replace(own, columns=columns, groups={})
        schema = replace(
            own,
            named=line.named,
            names_optional=True,
            categories={n: line.categories[variable] for n, variable in variables if variable in line.categories},
            fills={n: line.fills[variable] for n, variable in variables if variable in line.fills},
            image=(),
            kind="series",
            series=series,
        )
        shared = (flat.scaler, flat.preprocessing, flat.aux_inputs, flat.dtype, None, flat.min_max)
        made = cls(schema, *shared, line=line, line_scaler=line_scaler, flat=flat, series=series)
        return replace(made, scaler=Scaler(*np.array(line_scaler)[:, made.variable_places])) if line_scaler else made

    @property
    def varies(self) -> bool:
        return self.schema.series is not None and self.schema.series.length is None

    def varying(self) -> "SeriesMedium":
        schema = replace(self.line, kind="series", series=self.series._replace(length=None))
        return replace(self, schema=schema, parts=self.parts or VALUES)

    def named(self, variables: tuple[str, ...]) -> "SeriesMedium":
        line = self.line.renamed(variables)
        inputs = self.of(self.flat, self.series._replace(variables=variables), line, self.line_scaler).like(self)
        return inputs.varying() if self.varies else inputs

    def checked(self, network: Graph) -> Medium:
        return self if self.varies else super().checked(network)

    def description(self) -> dict[str, Any]:
        return {"variables": list(self.series.variables), "steps": None if self.varies else self.series.length}

    def sizes(self, rows: Rows) -> Array | None:
        return np.array([len(cell) for cell in rows.values[:, 0]]) if self.varies else None

    def around(self, inner: Medium) -> Medium:
        length = (inner.schema.width - self.series.counted) // self.line.width
        return self.of(inner, self.series._replace(length=length), self.line, self.line_scaler).like(self)

    def with_graph(self, graph: Graph) -> Medium:
        return replace(self, preprocessing=graph, flat=self.flat.with_graph(graph))

    def like(self, other: Medium) -> "SeriesMedium":
        """Returns these inputs with the settings of others, which may be for another length or for one step."""
        ends = other.min_max
        if ends.shape[1] not in (1, len(self.variable_places)):
            if isinstance(other, SeriesMedium) and ends.shape[1] == len(other.variable_places):
                ends = other.by_variable(ends)
            check_count("the scaler's range covers", ends.shape[1], self.line.width, "variable")
            ends = ends[:, self.variable_places]
        return replace(self, dtype=other.dtype, parts=other.parts, min_max=ends, scaler_is_norm=other.scaler_is_norm)

    @property
    def variable_places(self) -> Array:
        """For each input, which of a step's units it comes from."""
        units = self.series._replace(variables=("",) * self.line.width).places[1]
        return units[self.flat.schema.wiring.sources] if self.flat.schema.wiring else units

    def by_variable(self, numbers: Array) -> Array:
        """Returns those of one step, from numbers whose last axis has one for each input."""
        return numbers[..., np.unique(self.variable_places, return_index=True)[1]]

    def unscaled(self, rows: Rows) -> Encoded:
        assert not self.varies, "rows of varying length go through Model.by_size"
        if rows.values.dtype == object:
            rows = replace(rows, values=self.series.flat(np.stack(list(map(self.series.window, rows.values)))))
        return super().unscaled(rows)

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        if self.parts is None:
            return super().segmentations(rows)
        if rows.steps is None or self.parts == "variable":
            return [Segmentation(self._partition, self._parts(self._step_names))] * len(rows)
        return [Segmentation(self._partition, self._parts(steps.tolist())) for steps in rows.steps]

    def by_step(self, count: int, width: int) -> Array:
        steps = self.series.places[0][self.schema.input_columns]
        return np.argsort(steps, kind="stable").reshape(self.series.length or 1, -1)

    def _parts(self, shown: list[str]) -> tuple[Part, ...]:
        """Summaries go by a step's place in its row, whatever its own name."""
        variables, steps = self.series.variables, zip(self._step_names, shown, strict=True)
        if self.parts == "variable":
            return tuple(Part(name, {"name": name}) for name in variables)
        if self.parts == "step":
            return tuple(Part(step, {"name": own}) for step, own in steps)
        return tuple(Part(f"{name}[{step}]", {"name": f"{name}[{own}]"}) for step, own in steps for name in variables)

    @cached_property
    def _step_names(self) -> list[str]:
        return step_names(self.series.length or 1)

    @cached_property
    def _partition(self) -> Partition:
        steps, variables = self.series.places
        owners = {"step": steps, "variable": variables, VALUES: steps * len(self.series.variables) + variables}
        by_column = owners[self.parts or VALUES]
        return Partition(by_column[self.schema.input_columns], int(by_column.max()) + 1)


def line_of(flat: Schema, series: Series) -> Schema:
    """Returns the schema of one step, with the levels, fills and preprocessing that the model has at every step."""
    grid, wiring = series.grid, flat.wiring
    for name, columns in zip(series.variables, grid.T.tolist(), strict=True):
        kinds = {(getattr(flat.categories.get(n), "levels", None), flat.fills.get(n)) for n in columns}
        if len(kinds) > 1:
            raise InputError(f"the model has other levels or fills for {name} from step to step. Give it a flat table.")
    first = list(enumerate(grid[0].tolist()))
    if wiring is not None:
        units = np.array([np.flatnonzero(np.isin(flat.unit_columns, step)) for step in grid])
        direct = np.ones(flat.width, bool)
        direct[wiring.sources[~wiring.direct]] = False
        indices = {n: wiring.indices[unit] for n, unit in enumerate(units[0].tolist()) if unit in wiring.indices}
        everywhere = (each[units].all(axis=0) for each in (direct, wiring.aux_inputs, wiring.imputed))
        wiring = Wiring(np.arange(units.shape[1]), next(everywhere), next(everywhere), next(everywhere), indices)
    return Schema(
        series.variables,
        named=False,
        categories={variable: flat.categories[n] for variable, n in first if n in flat.categories},
        fills={variable: flat.fills[n] for variable, n in first if n in flat.fills},
        wiring=wiring,
    )
