"""A table's columns on their way through imputers and encoders, and the layers that then feed the network.

Those steps are followed as tables of each column's levels, so that no text reaches the engine.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nexplain_cli.core.categories import Category, is_gap
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.frozen import Frozen
from nexplain_cli.readers.models.pipelines.steps import encoded, imputed

Level = str | int | float


class Cell(Frozen):
    """A value made from one column: what `table` has for its level, or else `other`, or with no `other` the level."""

    column: int
    is_text: bool
    table: Mapping[Level, Level] = field(default_factory=dict)
    other: Level | None = None
    fill: float | None = None  # what an imputer of numbers has made of its gaps
    stands_for: Mapping[Level, Level] = field(default_factory=dict)  # what an imputer of text has replaced
    cast: bool = False  # cut to a whole number

    @property
    def is_coded(self) -> bool:
        return self.other is not None

    @property
    def is_ready(self) -> bool:
        """Tells whether the network can read it. If not, the node that made it is translated as any other."""
        return not self.is_text and (self.is_coded or (self.fill is None and not self.cast))

    def at(self, level: Level) -> Level:
        return self.table.get(level, level if self.other is None else self.other)

    def then(self, function: Callable[[Any], Level]) -> "Cell":
        """Returns a coded cell with this function applied to all its values."""
        other = function(self.other)
        table = {level: function(value) for level, value in self.table.items()}
        return replace(self, table=table, other=other, is_text=isinstance(other, str))


@dataclass
class Vocabulary:
    """The levels that the encoders know of one column."""

    levels: dict[Level, None] = field(default_factory=dict)
    required: list[Cell] = field(default_factory=list)  # each is NaN for the levels that an encoder refuses


def looked_up(vocabulary: Vocabulary, cell: Cell, pairs: Mapping[Level, Level], other: Level | None) -> Cell:
    """Returns the cell after a look-up in `pairs`. With no `other`, the levels that `pairs` lacks are refused."""
    default = math.nan if other is None else other
    levels = {} if cell.is_coded else dict.fromkeys(pairs)
    vocabulary.levels |= levels
    table = {level: pairs.get(cell.at(level), default) for level in (*levels, *cell.table)}
    rest = default if cell.other is None else pairs.get(cell.other, default)
    made = replace(cell, table=table, other=rest, is_text=isinstance(rest, str))
    vocabulary.required += [made] * (other is None)
    return made


def one_hot(coded: Cell, count: int) -> list[Cell]:
    """Returns a cell for each of `count` units, from a cell of places. A place below 0 marks no unit."""
    tables: list[dict[Level, Level]] = [{} for _ in range(count)]
    for level, place in coded.table.items():
        for unit in {place, coded.other} if place != coded.other else ():
            if isinstance(unit, int) and unit >= 0:
                tables[unit][level] = float(unit == place)
    return [replace(coded, table=table, other=float(n == coded.other)) for n, table in enumerate(tables)]


def written(level: Any) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


class Column:
    """A column, which is a category if only encoders read it. Numbers in an array with no names stay numbers."""

    def __init__(self, cells: Sequence[Cell], vocabulary: Vocabulary, is_text: bool, named: bool) -> None:
        self._coded = [cell for cell in cells if cell.is_coded]
        self._raw = [cell for cell in cells if not cell.is_coded]
        self.is_read = bool(cells)
        self.category: Category | None = None
        self.fill: float | None = None
        if not self._coded:
            self.category = Category(("any",), indexed=True, unseen=0) if is_text else None
            return
        self._takes_unseen = not any(map(math.isnan, _numbers([*vocabulary.required, *self._coded], None)))
        refused = {level for cell in self._coded for level, value in cell.table.items() if value != value}
        self._levels = [level for level in vocabulary.levels if level not in refused]
        self._levels = [each for each in self._levels if not np.isnan(_numbers(vocabulary.required, each)).any()]
        if not self._levels:
            raise InputError("its encoders have no level in common. Give the column to one encoder.")
        gap = self._imputed_level()
        self._units = self._one_hot_units()
        if (named or is_text) and not self._raw and len({cell.fill for cell in self._coded}) == 1:
            unseen = (len(self._levels) if self._units is None else -1) if self._takes_unseen else None
            self.category = Category(tuple(map(written, self._levels)), None, self._units is None, unseen)
            self.fill = self._levels.index(gap) if gap in self._levels else None

    def _imputed_level(self) -> Level | None:
        """Returns the level that gaps become. The mark that an imputer of text looks for is then no level itself."""
        for mark in [level for level in self._levels if isinstance(level, str) and is_gap(level)]:
            if all(isinstance(cell.stands_for.get(mark), str) for cell in self._coded):
                fills = {cell.stands_for[mark] for cell in self._coded}
                if len(fills) == 1 and (fill := fills.pop()) in self._levels and fill != mark:
                    self._levels.remove(mark)
                    return fill
        return self._coded[0].fill

    def _one_hot_units(self) -> list[int] | None:
        """Returns the one level that each cell marks, or None if some cell does anything else."""
        places = {level: place for place, level in enumerate(self._levels)}
        units: list[int] = []
        for cell in self._coded:
            marked = {places[level]: value for level, value in cell.table.items() if value != 0 and level in places}
            if list(marked.values()) != [1] or cell.other != 0:
                return None
            units += marked
        return units

    @property
    def width(self) -> int:
        return len(self.category.encoded) if self.category else 1

    def layers(self, builder: GraphBuilder, start: int, free: int) -> tuple[list[Ref], dict[Cell, int]]:
        """Returns the values made from the raw unit at `start`, and each cell's place when they follow from `free`."""
        places = dict.fromkeys(self._raw, start)
        if not self._coded:
            return [], places
        if self.category and self._units is not None:
            return [], {cell: start + unit for cell, unit in zip(self._coded, self._units, strict=True)}
        raw, made = builder.add("slice", [0], start=start, stop=start + 1), []
        for fill in dict.fromkeys(cell.fill for cell in self._coded):
            cells = [cell for cell in self._coded if cell.fill == fill]
            if self.category:
                vectors = builder.add("embedding", [raw], weights=self._table(cells))
            else:
                source = raw if fill is None else imputed(builder, raw, np.array([fill]))
                vectors = encoded(builder, source, np.array(self._levels, np.float32), self._table(cells))
            made.append(builder.reshaped(vectors, (len(cells),)))
            places |= {cell: place for place, cell in enumerate(cells, free)}
            free += len(cells)
        return made, places

    def _table(self, cells: Sequence[Cell]) -> Array:
        """Returns an array of (levels, cells), with one more row for unseen levels if they are allowed."""
        check_size((len(self._levels) + 1, len(cells)))
        rows = {level: row for row, level in enumerate(self._levels)}
        table = np.tile(_numbers(cells, None), (len(rows) + self._takes_unseen, 1))
        for place, cell in enumerate(cells):
            for level in cell.table.keys() & rows.keys():
                table[rows[level], place] = cell.table[level]
        return table


def table_columns(
    names: Sequence[str], vocabularies: Sequence[Vocabulary], read: Iterable[Cell], texts: Collection[int], named: bool
) -> dict[str, Column]:
    """Returns each column by its name. `read` are the cells that the network reads, and `texts` the columns of text."""
    cells: list[dict[Cell, None]] = [{} for _ in names]
    for cell in read:
        cells[cell.column][cell] = None
    columns = {}
    for place, name in enumerate(names):
        with located(f"column {quoted(name)}"):
            columns[name] = Column(list(cells[place]), vocabularies[place], place in texts, named)
    return columns


def encode_columns(builder: GraphBuilder, columns: Collection[Column]) -> Callable[[Iterable[Cell]], Ref]:
    """Adds the encoders to the builder's input. Returns a function that selects cells, as a value of shape (cells,)."""
    parts, start, free = [0], 0, sum(column.width for column in columns)
    places: dict[Cell, int] = {}
    for column in columns:
        made, own = column.layers(builder, start, free)
        parts += made
        places |= own
        start, free = start + column.width, free + sum(builder.shape_of(ref)[0] for ref in made)
    whole = builder.concatenated(parts)
    return lambda cells: builder.selected(whole, np.array([places[cell] for cell in cells]))


def table_schema(columns: Mapping[str, Column], named: bool, has_text: bool) -> Schema:
    return Schema(
        tuple(columns),
        named=named or has_text,  # levels go by their column's name
        names_optional=not named and has_text,
        categories={n: column.category for n, column in enumerate(columns.values()) if column.category},
        shape=(sum(column.width for column in columns.values()),),
        fills={n: column.fill for n, column in enumerate(columns.values()) if column.fill is not None},
    )


def _numbers(cells: Sequence[Cell], level: Level | None) -> Array:
    return np.array([cell.other if level is None else cell.at(level) for cell in cells], float)
