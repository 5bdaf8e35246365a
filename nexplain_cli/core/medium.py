"""A kind of input. Methods, checks and the API ask it for what they need, and never which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part, Partition, Segmentation
from nexplain_cli.core.words import Token
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.frozen import Frozen

TYPICAL_PARTS = 24


class Scaler(NamedTuple):
    mean: Array
    scale: Array


class TrainingMean(NamedTuple):
    inputs: Array  # Before the scaler. Where rows differ in length, these are the inputs of one step.
    rows: int


class Encoded(NamedTuple):
    points: Array  # The (rows, inputs) that get scores, and that paths and baselines are made of.
    aux_inputs: AuxInputs


class Cells(NamedTuple):
    grid: Shape
    numbers: Array  # For each unit of a value, its cell on the grid, counted line by line.


class Medium(Frozen, ABC):
    """How raw rows become a network's inputs, and how those divide into the segments that get scores.

    A new kind needs only `unscaled` and `segmentations`. The other members have defaults, or refuse.
    """

    schema: Schema
    scaler: Scaler | None = None
    preprocessing: Graph | None = None  # Its first output is scored, and the others are auxiliary inputs.
    aux_inputs: tuple[Ref, ...] = ()  # Where the network takes those others.
    dtype: type = np.float64  # Of the encoded rows; raw values may need more digits than scaled ones.
    parts: str | None = None  # One of `part_kinds`, or None where the segments are the schema's features.
    # The range that a min-max scaler gives, for all inputs or for each, or that a batch norm gives within one
    # deviation of its mean. Both ends are 0 under any other scaler.
    min_max: Array = field(default_factory=lambda: np.zeros((2, 1)))
    scaler_is_norm: bool = False  # The scaler is the network's own batch norm, which another scaler may come before.

    part_kinds: ClassVar[tuple[str, ...]] = ()
    shares_parts: ClassVar[bool] = True  # All rows of one size have the same partition.
    deletes: ClassVar[bool] = False  # An absent segment is deleted by `without`, and does not go to the baseline.
    own_baselines: ClassVar[Mapping[str, str]] = {}  # Those that a row makes from itself, each with its description.
    default_baseline: ClassVar[str | None] = None  # With None, the baseline stands for the training population.
    prefers_cells: ClassVar[bool] = False  # By default, an output is split where the network last has positions.
    has_free_columns: ClassVar[bool] = False  # A column is a feature that may be set to any value on its own.
    example_fields: ClassVar[tuple[str, ...]] = ()  # The fields in which a training example's columns are quoted.

    # Encoding

    @abstractmethod
    def unscaled(self, rows: Rows) -> Encoded:
        """Returns the encoded rows, before the scaler."""

    def encode(self, rows: Rows) -> Encoded:
        points, aux_inputs = self.unscaled(rows)
        if self.scaler is not None:
            points = (points - self.scaler.mean) / self.scaler.scale
        return Encoded(points.astype(self.dtype, copy=False), aux_inputs)

    def are_defined(self, rows: Rows) -> Array:
        """Returns for each row whether the preprocessing has a value for it."""
        return np.ones(len(rows), bool)

    def warnings(self, rows: Rows) -> tuple[Diagnostic, ...]:
        """Returns what was lost or guessed in encoding these rows."""
        return ()

    @property
    def row_cost(self) -> int:
        """How many values are held while one row is encoded."""
        return self.preprocessing.row_cost if self.preprocessing else self.schema.width

    @property
    def graph(self) -> Graph | None:
        """The preprocessing, wherever a subclass keeps it."""
        return self.preprocessing

    def with_graph(self, graph: Graph) -> "Medium":
        return replace(self, preprocessing=graph)

    def checked(self, network: Graph) -> "Medium":
        """Returns this medium with what the network tells about it, and refuses one that does not fit."""
        return self

    # Sizes

    def sizes(self, rows: Rows) -> Array | None:
        """Returns the length of the graph that each row needs, or None if one graph serves all."""
        return None

    def around(self, inner: "Medium") -> "Medium":
        """Returns this medium for the same model at another length, which was read with the medium `inner`."""
        return replace(inner, dtype=self.dtype)

    def by_step(self, count: int, width: int) -> Array:
        """Returns the places of the network's `count` inputs, as (steps, inputs). `width` is that of its last axis."""
        return np.arange(count).reshape(-1, width)

    # Segments

    @abstractmethod
    def segmentations(self, rows: Rows) -> list[Segmentation]:
        """Returns the segments of each row. All rows must be of this medium's size."""

    @property
    def typical_partition(self) -> Partition:
        """A partition with about as many segments as a row has, for estimates that are made before any is read."""
        return Partition(np.zeros(0, np.intp), TYPICAL_PARTS) if self.parts else self.schema.partition

    def with_parts(self, kind: str) -> "Medium":
        if not self.part_kinds:
            raise InputError(
                f"{option('parts')} is for text, images and series. For a table, give 'groups' in the model file.",
                "parts",
            )
        return replace(self, parts=choose(f"kind of part for {self.schema.kind}:", kind, self.part_kinds))

    def for_ranking(self) -> "Medium":
        """Returns this medium with parts whose names recur from row to row, unless others were chosen."""
        return self

    def without(self, row: Rows, absent: Array) -> Rows:
        """Returns a shorter copy of one row for each line of `absent`, which is (coalitions, segments)."""
        raise NotImplementedError

    def last_tokens(self, row: Rows) -> list[Token]:
        """Returns the tokens of one row's last text, which is where a head finds its spans."""
        raise InputError("entities and answers are found among tokens, and the model has no tokenizer.")

    def knows(self, name: str) -> bool:
        """Returns whether the model can tell a segment of this name from others that it has never seen."""
        return True

    @property
    def gives_reasons(self) -> bool:
        """Whether the names of its segments mean enough to be given as reasons."""
        return not self.schema.has_pixels

    # Maps over a layer's grid

    @property
    def has_grid(self) -> bool:
        """Whether `from_grid` can carry a layer's map over to the segments."""
        return False

    @property
    def has_chosen_grid(self) -> bool:
        """Whether an option has chosen the segments, so that a layer's cells are shared among them by `edges`."""
        return False

    @property
    def edges(self) -> list[Array]:
        """The edges of the segments along each axis, where it has a grid."""
        raise NotImplementedError

    @property
    def pixels(self) -> Cells | None:
        """The pixel of each input, where the rows are images."""
        return None

    def from_grid(self, maps: Array) -> Array:
        """Returns scores of (count, segments), from maps of (count, *grid) that cover a whole row."""
        raise NotImplementedError

    def grid_parts(self, rows: Rows, grid: Shape) -> list[tuple[Part, ...]]:
        """Returns for each row the cells of a grid that is laid over it, line by line."""
        extent = self.schema.image or self.schema.shape
        if len(grid) != 2 or len(extent) < 2:
            names = (f"cell {','.join(map(str, place))}" for place in np.ndindex(grid))
            return [tuple(Part(name, {"name": name}) for name in names)] * len(rows)
        sides = extent[-2:] if extent[0] < extent[-1] else extent[:2]
        tops, lefts = (
            np.linspace(0, side, count + 1).round().astype(int).tolist()
            for side, count in zip(sides, grid, strict=True)
        )
        boxes = {f"{y},{x}": [lefts[x], tops[y], lefts[x + 1], tops[y + 1]] for y, x in np.ndindex(grid)}
        return [tuple(Part(name, {"box": box}) for name, box in boxes.items())] * len(rows)

    # Baselines, refusals and records

    def own_baseline(self, name: str, rows: Rows) -> Array:
        """Returns one of `own_baselines` for each row, as (rows, inputs) before the scaler."""
        raise NotImplementedError

    def require_free_columns(self, purpose: str) -> None:
        """Refuses a `purpose` that sets one column at a time, such as "dependence overwrites a table's column"."""
        if not self.has_free_columns:
            raise InputError(
                f"{purpose}, and this model reads {self.schema.kind} data. "
                "Use feature-importance to see which parts matter."
            )

    def description(self) -> dict[str, Any]:
        """Returns its own entries in the result of `inspect`."""
        return {}

    def attachments(self) -> dict[str, bytes]:
        """Returns the files that go beside a model file, by their suffix."""
        return {}
