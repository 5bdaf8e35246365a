"""How a table's columns relate to the network's inputs and to the features that get a score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.categories import UNSEEN_BELOW, Category, no_fill
from nexplain_cli.core.names import NameIndex, as_identifier, check_distinct, find_name, is_number
from nexplain_cli.core.segments import Partition
from nexplain_cli.core.steps import Series
from nexplain_cli.core.wiring import Wiring
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError, quoted, unknown
from nexplain_cli.frozen import Frozen


class Schema(Frozen):
    """`columns` are read from tables; `reported` get scores, with each group in its first member's place."""

    columns: tuple[str, ...]
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    named: bool = True  # False while the names are only x1, x2, ...
    categories: Mapping[int, Category] = field(default_factory=dict)  # by column
    shape: Shape = ()  # of one row, where it is known
    image: Shape = ()  # its two or three axes longer than 1, if it can be drawn
    fills: Mapping[int, float] = field(default_factory=dict)  # by column: what a gap becomes
    kind: str = "table"  # The medium's name. Only readers, views and messages use it.
    numeric: bool = True  # Cells hold numbers or levels, and not whole texts or files.
    open_vocabulary: bool = False  # Parts are named by their content, so a row may have any names, or lack them.
    wiring: Wiring | None = None  # where the model has preprocessing of its own
    series: Series | None = None
    names_optional: bool = False  # a table that has none of the names is read in order
    spaces_lost: bool = False  # its names have `_` where a table's may have spaces, as LightGBM writes them
    hands_gaps_on: bool = False  # to a black box, which may do anything with them
    # How a reported feature reads as a reason for a class. Without a class, it serves whichever target is named.
    wording: Mapping[tuple[str | None, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.named:
            check_distinct("feature", self.columns)
        if self.groups:
            check_distinct("feature or group", self.reported)

    @classmethod
    def numbered(cls, shape: Shape) -> "Schema":
        if math.prod(shape) > limits.INPUT_WIDTH:
            raise InputError(f"it takes {math.prod(shape):,} inputs, and the limit is {limits.INPUT_WIDTH:,}.")
        return cls(tuple(f"x{number}" for number in range(1, math.prod(shape) + 1)), named=False, shape=shape)

    @classmethod
    def of_texts(cls, columns: tuple[str, ...] = ("text",)) -> "Schema":
        return cls(columns, kind="text", numeric=False, open_vocabulary=True)

    @property
    def has_axes(self) -> bool:
        """Whether its columns are the cells of a grid, in space or in time."""
        return bool(self.image or self.series)

    @property
    def has_pixels(self) -> bool:
        """Whether its rows are images, from files or from a table."""
        return self.kind == "image" or bool(self.image)

    def renamed(self, columns: tuple[str, ...]) -> "Schema":
        every = self.members if self.groups else []
        groups = {name: [columns[n] for n in members] for name, members in every if name in self.groups}
        names = dict(zip(self.columns, columns, strict=False)) if self.wording else {}
        names |= {name: name for name in groups}
        wording = {(target, names.get(name, name)): text for (target, name), text in self.wording.items()}
        return replace(self, columns=columns, groups=groups, named=True, names_optional=False, wording=wording)

    def as_in_table(self, names: tuple[str, ...]) -> "Schema":
        """Returns the schema with a table's names, where the model has none or an exporter rewrote them."""
        if not self.named:
            return self.renamed(names)
        if names == self.columns or all(map(is_number, names)):
            return self
        pairs = list(zip(self.columns, names, strict=True))
        same = [bool(NameIndex([name]).matches(own)) for own, name in pairs]
        if all(same):
            spaced = (name if self.spaces_lost and name.replace(" ", "_") == own else own for own, name in pairs)
            return self if (columns := tuple(spaced)) == self.columns else self.renamed(columns)
        if all(
            kept or as_identifier(own) == as_identifier(name) for kept, (own, name) in zip(same, pairs, strict=True)
        ):
            return self.renamed(tuple(own if kept else name for kept, (own, name) in zip(same, pairs, strict=True)))
        collided = len(set(map(as_identifier, names))) < len(names)
        return self.renamed(names) if collided or (self.names_optional and not any(same)) else self

    def find(self, name: str) -> int:
        """Returns the place of a column, named as it was before or after an exporter rewrote its punctuation."""
        alike = [n for n, own in enumerate(self.columns) if as_identifier(own) == as_identifier(name)]
        if len(alike) == 1 and not NameIndex(self.columns).matches(name):
            return alike[0]
        return find_name("feature", name, self.columns)

    def find_with_groups(self, name: str) -> tuple[str, list[int]]:
        """Returns the name and the columns of a group, or else of one column."""
        groups = [member for member in self.members if member[0] in self.groups]
        if matches := NameIndex([own for own, _ in groups]).matches(name):
            return groups[matches[0]]
        return self.columns[column := self.find(name)], [column]

    def find_all(self, name: str) -> list[int]:
        """Returns the place of a column, or those of all the steps of a series' variable."""
        if self.series is None or NameIndex(self.columns).matches(name) or name.endswith("]"):
            return [self.find(name)]
        return self.series.grid[:, find_name("variable", name, self.series.variables)].tolist()

    @cached_property
    def members(self) -> list[tuple[str, list[int]]]:
        """Each reported feature with its columns."""
        group_of: dict[int, str] = {}
        index = NameIndex(self.columns if self.groups else ())
        for group, names in self.groups.items():
            if not names:
                raise InputError(f"group {quoted(group)} is empty. List its features.")
            for name in names:
                if len(matches := index.matches(name)) != 1:
                    raise unknown(f"feature in group {quoted(group)}:", name, self.columns)
                if matches[0] in group_of:
                    raise InputError(
                        f"feature {quoted(name)} is in group {quoted(group_of[matches[0]])} and again in "
                        f"{quoted(group)}. Groups must not overlap."
                    )
                group_of[matches[0]] = group
        members: dict[str | int, tuple[str, list[int]]] = {}
        for column, name in enumerate(self.columns):
            if column not in self.aux_inputs:
                members.setdefault(group_of.get(column, column), (group_of.get(column, name), []))[1].append(column)
        return list(members.values())

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return self.columns if self._scores_each_column else tuple(name for name, _ in self.members)

    @property
    def _scores_each_column(self) -> bool:
        """Whether nothing needs to be built for each column, of which an image has millions."""
        return not self.groups and not self.aux_inputs

    @cached_property
    def owners(self) -> Array:
        """For each input of the network, the reported feature that it belongs to."""
        if self._scores_each_column:
            return self.input_columns
        owners = np.zeros(len(self.columns), np.intp)
        for feature, (_, columns) in enumerate(self.members):
            owners[columns] = feature
        return owners[self.input_columns]

    @cached_property
    def input_columns(self) -> Array:
        """For each input of the network, its column."""
        return self.unit_columns[self.wiring.sources] if self.wiring else self.unit_columns

    @property
    def unit_columns(self) -> Array:
        return self._encoding[0]

    @property
    def width(self) -> int:
        """How many raw units the columns make."""
        return len(self.unit_columns)

    @cached_property
    def aux_inputs(self) -> frozenset[int]:
        """The columns that get no score."""
        return self._columns_where(self.wiring.aux_inputs) if self.wiring else frozenset()

    @cached_property
    def fillable(self) -> frozenset[int]:
        """The columns that may have gaps."""
        imputed = self._columns_where(self.wiring.imputed) if self.wiring else frozenset()
        return imputed.difference(self.categories).union(self._gap_values)

    @cached_property
    def _gap_values(self) -> dict[int, float]:
        own = {n: each.gap_level for n, each in self.categories.items() if each.gap_level is not None}
        return {**own, **self.fills}

    @cached_property
    def indices(self) -> dict[int, range]:
        """The `index_ranges` of the columns that tables give as numbers."""
        return {column: span for column, span in self.index_ranges.items() if column not in self.categories}

    @cached_property
    def index_ranges(self) -> dict[int, range]:
        """The columns that choose a row of an embedding, and the values that they may take."""
        return {int(self.unit_columns[unit]): span for unit, span in self.wiring.indices.items()} if self.wiring else {}

    def _columns_where(self, units: Array) -> frozenset[int]:
        # A wrong count of columns is reported with the finished model.
        return frozenset(self.unit_columns[units].tolist() if len(units) == self.width else ())

    @cached_property
    def _encoding(self) -> tuple[Array, Array]:
        """For each raw unit, its column, and the level that it stands for or -1."""
        if not self.categories:
            return np.arange(len(self.columns)), np.broadcast_to(-1, len(self.columns))
        levels = [self.categories[n].encoded if n in self.categories else [-1] for n in range(len(self.columns))]
        return np.arange(len(levels)).repeat(list(map(len, levels))), np.concatenate(levels)

    def refused(self, values: Array) -> Array:
        """Returns for each cell whether the model cannot take it."""
        refused = ~np.isfinite(values)
        if self.fillable and refused.any():
            columns = list(self.fillable)
            refused[:, columns] = np.isinf(values[:, columns])
        if self.indices:
            cells = values[:, list(self.indices)]
            starts, stops = np.array([(span.start, span.stop) for span in self.indices.values()]).T
            refused[:, list(self.indices)] |= (cells < starts) | (cells >= stops) | (cells > np.floor(cells))
        return refused

    def check(self, column: int, value: float, text: str = "nan") -> float:
        """Returns the value of one cell, or raises the reason why `refused` would mark it."""
        if math.isnan(value):
            if column not in self.fillable:
                raise no_fill(text)
        elif math.isinf(value):
            raise InputError(f"expected a finite number, found {value}. Correct the cell, or remove the row.")
        elif (span := self.indices.get(column)) is not None and (value % 1 or int(value) not in span):
            raise InputError(
                f"expected an index, a whole number from {span.start:,} to {span.stop - 1:,}, found {value:.15g}. "
                "Number the levels as training did."
            )
        return value

    def filled(self, values: Array) -> Array:
        if not self._gap_values or not np.isnan(values).any():
            return values
        fills = np.full(len(self.columns), np.nan)
        fills[list(self._gap_values)] = list(self._gap_values.values())
        return np.where(np.isnan(values), fills, values)

    def unseen(self, values: Array) -> dict[int, Array]:
        """Returns a mask over the rows for each column that has unseen levels."""
        open_columns = (column for column, category in self.categories.items() if category.unseen is not None)
        return {column: rows for column in open_columns if (rows := values[:, column] < UNSEEN_BELOW).any()}

    def placed(self, values: Array) -> Array:
        """Returns the values with each unseen level in the place that its encoder gives it."""
        if unseen := self.unseen(values):
            values = values.copy()
            for column, rows in unseen.items():
                values[rows, column] = self.categories[column].unseen
        return values

    def encode(self, values: Array) -> Array:
        """Returns (rows, raw units), with levels one-hot encoded."""
        if not self.categories:
            return values
        columns, levels = self._encoding
        cells = self.placed(values)[:, columns]
        return np.where(levels < 0, cells, cells == levels)

    def written(self, column: int, value: float) -> float | str | None:
        """Returns a cell as a table has it: a level as text, and a gap as None."""
        if column in self.categories:
            return self.categories[column].text(value)
        return None if math.isnan(value) else value

    def as_written(self, values: Array) -> list[list[float | str | None]]:
        rows = values.tolist()
        for column, category in self.categories.items():
            for row in rows:
                row[column] = category.text(row[column])
        for place, column in np.argwhere(np.isnan(values)).tolist() if self.fillable else ():
            rows[place][column] = None
        return rows

    def gather(self, scores: Array) -> Array:
        """Returns (..., reported features), as the signed sums of scores of (..., inputs)."""
        return self.partition.gather(scores)

    @cached_property
    def partition(self) -> Partition:
        return Partition(self.owners, len(self.reported))
