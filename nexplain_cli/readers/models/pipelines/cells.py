"""A column's values on their way through imputers and encoders, as tables of its levels. No text reaches the engine."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

Level = str | int | float


@dataclass(frozen=True, eq=False)
class Cell:
    """A column's value: what `table` has for its level, or else `other`, or with no `other` the level itself."""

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
        """The network can read it. Otherwise the node that made it is translated as any other."""
        return not self.is_text and (self.is_coded or (self.fill is None and not self.cast))

    def at(self, level: Level) -> Level:
        return self.table.get(level, level if self.other is None else self.other)

    def then(self, function: Callable[[Any], Level]) -> "Cell":
        """Of a cell that is coded."""
        other = function(self.other)
        table = {level: function(value) for level, value in self.table.items()}
        return replace(self, table=table, other=other, is_text=isinstance(other, str))


@dataclass
class Vocabulary:
    """What the encoders say of one column."""

    levels: dict[Level, None] = field(default_factory=dict)
    required: list[Cell] = field(default_factory=list)  # each is NaN for the levels that an encoder refuses


def looked_up(vocabulary: Vocabulary, cell: Cell, pairs: Mapping[Level, Level], other: Level | None) -> Cell:
    """With no `other`, the levels that `pairs` lacks are refused."""
    default = math.nan if other is None else other
    levels = {} if cell.is_coded else dict.fromkeys(pairs)
    vocabulary.levels |= levels
    table = {level: pairs.get(cell.at(level), default) for level in (*levels, *cell.table)}
    rest = default if cell.other is None else pairs.get(cell.other, default)
    made = replace(cell, table=table, other=rest, is_text=isinstance(rest, str))
    vocabulary.required += [made] * (other is None)
    return made


def one_hot(coded: Cell, count: int) -> list[Cell]:
    """From a cell of places. A place below 0 marks no unit."""
    tables: list[dict[Level, Level]] = [{} for _ in range(count)]
    for level, place in coded.table.items():
        for unit in {place, coded.other} if place != coded.other else ():
            if isinstance(unit, int) and unit >= 0:
                tables[unit][level] = float(unit == place)
    return [replace(coded, table=table, other=float(n == coded.other)) for n, table in enumerate(tables)]


def written(level: Any) -> str:
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)
