"""One column of a table: its category, if it has one, and the layers that make the cells which the network reads."""

import math
from collections.abc import Sequence

import numpy as np

from nexplain_cli.core.categories import Category, is_gap
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array, check_size
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.pipelines.cells import Cell, Level, Vocabulary, written
from nexplain_cli.readers.models.pipelines.steps import encoded, imputed


class Column:
    """A category, if only encoders read it. Numbers in an array, whose columns have no names, stay numbers."""

    def __init__(self, cells: Sequence[Cell], vocabulary: Vocabulary, is_text: bool, named: bool) -> None:
        self._coded = [cell for cell in cells if cell.is_coded]
        self._raw = [cell for cell in cells if not cell.is_coded]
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
        """The level that gaps become. The mark that an imputer of text looks for is then no level itself."""
        for mark in [level for level in self._levels if isinstance(level, str) and is_gap(level)]:
            if all(isinstance(cell.stands_for.get(mark), str) for cell in self._coded):
                fills = {cell.stands_for[mark] for cell in self._coded}
                if len(fills) == 1 and (fill := fills.pop()) in self._levels and fill != mark:
                    self._levels.remove(mark)
                    return fill
        return self._coded[0].fill

    def _one_hot_units(self) -> list[int] | None:
        """For each cell, the one level that it marks; None if some cell does anything else."""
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
        """The values made from the raw unit at `start`, and each cell's place when they are laid on from `free`."""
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
        """A row for each level, then one for the unseen if they are allowed."""
        check_size((len(self._levels) + 1, len(cells)))
        rows = {level: row for row, level in enumerate(self._levels)}
        table = np.tile(_numbers(cells, None), (len(rows) + self._takes_unseen, 1))
        for place, cell in enumerate(cells):
            for level in cell.table.keys() & rows.keys():
                table[rows[level], place] = cell.table[level]
        return table


def laid_out(builder: GraphBuilder, columns: Sequence[Column]) -> tuple[Ref, dict[Cell, int]]:
    """One value that holds every cell of these columns, whose raw units are the builder's input; and their places."""
    parts, start, free = [0], 0, sum(column.width for column in columns)
    places: dict[Cell, int] = {}
    for column in columns:
        made, own = column.layers(builder, start, free)
        parts += made
        places |= own
        start, free = start + column.width, free + sum(builder.shape_of(ref)[0] for ref in made)
    return builder.concatenated(parts), places


def features_of(names: tuple[str, ...], columns: Sequence[Column], named: bool, has_text: bool) -> Schema:
    return Schema(
        names,
        named=named or has_text,  # levels go by their column's name
        names_optional=not named and has_text,
        categories={n: column.category for n, column in enumerate(columns) if column.category},
        shape=(sum(column.width for column in columns),),
        fills={n: column.fill for n, column in enumerate(columns) if column.fill is not None},
    )


def _numbers(cells: Sequence[Cell], level: Level | None) -> Array:
    return np.array([cell.other if level is None else cell.at(level) for cell in cells], float)
