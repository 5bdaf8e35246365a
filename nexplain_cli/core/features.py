"""How a table's columns relate to the network's inputs and to the features that get a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nexplain_cli.core.names import NameIndex, check_distinct
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, quoted, unknown


@dataclass(frozen=True, eq=False)
class Features:
    """`columns` are read from tables; `reported` get scores, with each group in its first member's place."""

    columns: tuple[str, ...]
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    named: bool = True  # False while the names are only x1, x2, ...

    def __post_init__(self) -> None:
        check_distinct("feature", self.columns)
        check_distinct("feature or group", self.reported)

    @classmethod
    def numbered(cls, count: int, groups: Mapping[str, Sequence[str]] | None = None) -> "Features":
        return cls(tuple(f"x{number}" for number in range(1, count + 1)), groups or {}, named=False)

    def renamed(self, columns: tuple[str, ...]) -> "Features":
        groups = {name: [columns[n] for n in members] for name, members in self.members if name in self.groups}
        return Features(columns, groups)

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
        return owners

    def gather(self, scores: Array) -> Array:
        """Scores per input, summed with their signs into scores per reported feature."""
        if len(self.reported) == len(self.owners):
            return scores
        order = np.argsort(self.owners, kind="stable")
        starts = np.searchsorted(self.owners[order], np.arange(len(self.reported)))
        return np.add.reduceat(scores[..., order], starts, axis=-1)
