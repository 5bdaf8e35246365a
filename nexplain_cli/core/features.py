"""How a table's columns relate to the network's inputs and to the features that get a score."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nexplain_cli.core.categories import Category
from nexplain_cli.core.names import NameIndex, check_distinct
from nexplain_cli.engine.layer import Array, Shape
from nexplain_cli.errors import InputError, quoted, unknown


@dataclass(frozen=True, eq=False)
class Features:
    """`columns` are read from tables; `reported` get scores, with each group in its first member's place."""

    columns: tuple[str, ...]
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    named: bool = True  # False while the names are only x1, x2, ...
    categories: Mapping[int, Category] = field(default_factory=dict)  # by column
    shape: Shape = ()  # of one row, where it is known
    image: Shape = ()  # its two or three axes longer than 1, if it can be drawn

    def __post_init__(self) -> None:
        check_distinct("feature", self.columns)
        check_distinct("feature or group", self.reported)

    @classmethod
    def numbered(cls, shape: Shape) -> "Features":
        return cls(tuple(f"x{number}" for number in range(1, math.prod(shape) + 1)), named=False, shape=shape)

    def renamed(self, columns: tuple[str, ...]) -> "Features":
        groups = {name: [columns[n] for n in members] for name, members in self.members if name in self.groups}
        return replace(self, columns=columns, groups=groups, named=True)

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
            members.setdefault(group_of.get(column, column), (group_of.get(column, name), []))[1].append(column)
        return list(members.values())

    @cached_property
    def reported(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.members)

    @cached_property
    def owners(self) -> Array:
        """For each input of the network, the reported feature that it belongs to."""
        owners = np.empty(len(self.columns), np.intp)
        for feature, (_, columns) in enumerate(self.members):
            owners[columns] = feature
        return owners[self._encoding[0]]

    @cached_property
    def _encoding(self) -> tuple[Array, Array]:
        """For each input of the network, its column, and the level that it stands for or -1."""
        levels = [self.categories[n].encoded if n in self.categories else [-1] for n in range(len(self.columns))]
        return np.arange(len(levels)).repeat(list(map(len, levels))), np.concatenate(levels)

    def encode(self, values: Array) -> Array:
        """Columns as the network's inputs, before the scaler."""
        if not self.categories:
            return values
        columns, levels = self._encoding
        return np.where(levels < 0, values[:, columns], values[:, columns] == levels)

    def as_written(self, values: Array) -> list[list[float | str]]:
        """Rows with their levels as text."""
        rows = values.tolist()
        for column, category in self.categories.items():
            for row in rows:
                row[column] = category.levels[int(row[column])]
        return rows

    def gather(self, scores: Array) -> Array:
        """Scores per input, summed with their signs into scores per reported feature."""
        if len(self.reported) == len(self.owners):
            return scores
        order = np.argsort(self.owners, kind="stable")
        starts = np.searchsorted(self.owners[order], np.arange(len(self.reported)))
        return np.add.reduceat(scores[..., order], starts, axis=-1)
