"""From raw rows to the values at which attribution starts. Missing values end here."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part, Segmentation
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.walks import AuxInputs, forward


class Scaler(NamedTuple):
    mean: Array
    scale: Array


class TrainingMean(NamedTuple):
    inputs: Array  # before the scaler; those of one step, where rows differ in length
    rows: int


class Encoded(NamedTuple):
    points: Array  # (rows, inputs): what gets scores, and what paths and baselines are made of
    aux_inputs: AuxInputs


@dataclass(frozen=True, eq=False)
class Medium(ABC):
    """For a table, in order: gaps are filled, levels encoded, the preprocessing runs, and the scaler is applied.

    Text, images and series are subclasses. Their rows may differ in length, in their parts and in their baseline.
    """

    schema: Schema
    scaler: Scaler | None = None
    preprocessing: Graph | None = None  # its first output is scored, and the others are held
    aux_inputs: tuple[Ref, ...] = ()  # where the network takes those others
    dtype: type = np.float64  # of the result; raw values may need more digits than scaled ones
    parts: str | None = None  # one of `part_kinds`; None scores the layout's features
    # The range that a min-max scaler gives, for all inputs or for each, or that a batch norm gives within one
    # deviation of its mean. Both ends are 0 under any other scaler.
    min_max: Array = field(default_factory=lambda: np.zeros((2, 1)))
    scaler_is_norm: bool = False  # it is the network's own batch norm, which another scaler may come before

    part_kinds: ClassVar[tuple[str, ...]] = ()
    own_baselines: ClassVar[tuple[str, ...]] = ()  # those that each row makes from itself
    default_baseline: ClassVar[str | None] = None  # None where it stands for the training population
    shares_parts: ClassVar[bool] = True  # whether all rows of a size have the same partition

    @property
    def row_cost(self) -> int:
        return self.preprocessing.row_cost if self.preprocessing else self.schema.width

    @property
    def graph(self) -> Graph | None:
        """The preprocessing, wherever a subclass keeps it."""
        return self.preprocessing

    def with_graph(self, graph: Graph) -> "Medium":
        return replace(self, preprocessing=graph)

    def sizes(self, rows: Rows) -> Array | None:
        """The length of the graph that each row needs; None if one graph serves all."""
        return None

    def around(self, inner: "Medium") -> "Medium":
        """These inputs, for the same model at another length, whose own are `inner`."""
        return replace(inner, dtype=self.dtype)

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        """Where `parts` is set."""
        raise NotImplementedError

    def grid_parts(self, rows: Rows, grid: Shape) -> list[tuple[Part, ...]]:
        """For each row, the cells of a grid that is laid over it, line by line."""
        extent = self.schema.image or self.schema.shape
        if len(grid) == 1 or len(extent) < 2:
            return [tuple(Part(f"cell {n}", {"name": f"cell {n}"}) for n in range(math.prod(grid)))] * len(rows)
        sides = extent[-2:] if extent[0] < extent[-1] else extent[:2]
        tops, lefts = (
            np.linspace(0, side, count + 1).round().astype(int).tolist()
            for side, count in zip(sides, grid, strict=True)
        )
        boxes = {f"{y},{x}": [lefts[x], tops[y], lefts[x + 1], tops[y + 1]] for y, x in np.ndindex(grid)}
        return [tuple(Part(name, {"box": box}) for name, box in boxes.items())] * len(rows)

    def by_step(self, count: int, width: int) -> Array:
        """The network's `count` inputs, in a line for each word or step. `width` is that of their last axis."""
        return np.arange(count).reshape(-1, width)

    def own_baseline(self, name: str, rows: Rows) -> Array:
        """One of `own_baselines`, as `unscaled` gives its points."""
        raise NotImplementedError

    def warnings(self, rows: Rows) -> tuple[Diagnostic, ...]:
        return ()

    def encode(self, rows: Rows) -> Encoded:
        points, aux_inputs = self.unscaled(rows)
        if self.scaler is not None:
            points = (points - self.scaler.mean) / self.scaler.scale
        return Encoded(points.astype(self.dtype, copy=False), aux_inputs)

    def are_defined(self, rows: Rows) -> Array:
        """For each row of a table, whether the preprocessing has a value for it."""
        units = self.schema.encode(self.schema.filled(rows.values))
        with np.errstate(all="ignore"):
            values = units if self.preprocessing is None else forward(self.preprocessing, units).output
        return np.asarray(np.isfinite(values).all(axis=1))

    @abstractmethod
    def unscaled(self, rows: Rows) -> Encoded:
        """Returns the encoded rows, before the scaler."""
