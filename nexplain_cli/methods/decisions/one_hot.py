"""Columns of 0 and 1 that stand for one category: a model's one-hot groups, and dummy columns that share a prefix."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.names import loose, prefixes
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError

MOST_CATEGORIES = 100  # under one prefix; past that, its columns are plain flags


class OneHot(NamedTuple):
    """Its levels are its columns, and then a dropped one if some row sets none of them."""

    name: str
    columns: list[int]
    size: int  # how many levels

    def against(self, column: int) -> list[int]:
        """Returns the levels that a 0 in this column stands for: the dropped one, or else all the others."""
        others = [place for place, own in enumerate(self.columns) if own != column]
        return others if self.size == len(self.columns) else [len(self.columns)]


class Family(NamedTuple):
    """Columns of which no row sets two."""

    columns: list[int]
    rows: int  # a bit for each row that sets one


class OneHots:
    """The one-hot categories that some blocks of rows show."""

    def __init__(self, schema: Schema, blocks: Iterable[Array]) -> None:
        self._schema, self.by_column = schema, dict[int, OneHot]()
        flags, zeros, count = _flags(schema, blocks)
        named: dict[str, Family] = {}
        for name, columns in schema.members:
            is_of_flags = name in schema.groups and all(column in flags for column in columns)
            if is_of_flags and (family := _joined([flags[column] for column in columns])):
                named[name] = family
        grouped = {column for family in named.values() for column in family.columns}
        loose_flags = flags if schema.numeric and not schema.has_axes else {}
        self._prefixes = {n: prefixes(schema.columns[n]) for n in loose_flags if n not in grouped}
        self._dummies = [(self._shared(each.columns), each) for each in self._families(flags, count)]
        for name, family in (each for each in self._dummies if len(each[1].columns) > 1):
            while name in named or name in schema.groups or name in schema.columns:
                name += "*"
            named[name] = family
        for name, (columns, rows) in named.items():
            if len(columns) > 1 and rows:
                has_dropped = bool(np.bitwise_and.reduce(zeros[:, columns], axis=1).any())
                self.by_column |= dict.fromkeys(columns, OneHot(name, columns, len(columns) + has_dropped))

    def find(self, name: str) -> tuple[str, list[int]]:
        """Returns the name and columns of a group or a column, or else of the dummy columns with this prefix."""
        try:
            return self._schema.find_with_groups(name)
        except InputError:
            wanted = loose(name.rstrip("*"))
            columns = [n for prefix, family in self._dummies if loose(prefix) == wanted for n in family.columns]
            if not (columns := columns or [n for n, own in self._prefixes.items() if wanted in map(loose, own)]):
                raise
            return name, columns

    def _shared(self, columns: Sequence[int]) -> str:
        return max(set.intersection(*(set(self._prefixes[column]) for column in columns)), key=len)

    def _families(self, flags: dict[int, Family], count: int) -> list[Family]:
        """The longest prefixes go first, so `job_type_` is whole before `job_` may claim a column of it."""
        sharing: dict[str, list[int]] = {}
        for column, own in self._prefixes.items():
            for prefix in own:
                sharing.setdefault(prefix, []).append(column)
        families = {column: flags[column] for column, own in self._prefixes.items() if own}  # by the first
        for prefix in sorted(sharing, key=len, reverse=True):
            parts = [families.pop(column) for column in sharing[prefix] if column in families]
            is_plain = [self._prefixes[part.columns[0]][-1] == prefix and len(part.columns) == 1 for part in parts]
            families |= {family.columns[0]: family for family in _gathered(parts, is_plain, count)}
        return list(families.values())


def level_places(cells: Array) -> Array:
    """Returns each row's level, or NaN if it holds no valid one."""
    is_valid = np.isin(cells, (0, 1)).all(axis=1) & (cells.sum(axis=1) <= 1)
    return np.where(is_valid, np.where(cells.any(axis=1), cells.argmax(axis=1), cells.shape[1]), np.nan)


def _flags(schema: Schema, blocks: Iterable[Array]) -> tuple[dict[int, Family], Array, int]:
    """Returns the columns of only 0, 1 and gaps; each column's zeros, as packed bits; and the number of rows."""
    ones, zeros, count, is_flag = [], [], 0, np.ones(len(schema.columns), bool)
    is_flag[[*schema.categories, *schema.indices, *schema.aux_inputs]] = False
    for values in blocks:
        is_flag &= ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
        ones.append(np.packbits(values == 1, axis=0))
        zeros.append(np.packbits(values == 0, axis=0))
        count += len(values)
    is_one, is_zero = np.vstack(ones), np.vstack(zeros)
    columns = np.flatnonzero(is_flag & (is_one | is_zero).any(axis=0)).tolist()
    return {n: Family([n], int.from_bytes(is_one[:, n].tobytes())) for n in columns}, is_zero, count


def _joined(parts: Sequence[Family]) -> Family | None:
    """Returns the parts as one family; None if there are none, or two of them share a row."""
    rows = 0
    for part in parts:
        if rows & part.rows:
            return None
        rows |= part.rows
    return Family(sorted(column for part in parts for column in part.columns), rows) if parts else None


def _gathered(parts: list[Family], is_plain: list[bool], count: int) -> list[Family]:
    """Returns the categories among parts that share a prefix. A plain part is one column with no more separators."""
    if whole := _joined(parts):
        return [whole]
    core = _joined([part for part, plain in zip(parts, is_plain, strict=True) if plain])
    sets = [([core], core)] if core else []
    rest = [part for part, plain in zip(parts, is_plain, strict=True) if not (core and plain)]
    for part in sorted(rest, key=lambda part: -part.rows.bit_count()):
        if len(sets) > MOST_CATEGORIES:
            return parts
        free = [n for n, (_, family) in enumerate(sets) if not family.rows & part.rows]
        members = sets.pop(max(free, key=lambda n: sets[n][1].rows.bit_count()))[0] if free else []
        sets.append(([*members, part], _joined([*members, part]) or part))
    families = []
    for members, family in sets:
        # Rare flags miss each other by chance, and the more easily the more there are to choose from.
        sizes = [member.rows.bit_count() for member in members]
        meetings = (sum(sizes) ** 2 - sum(size**2 for size in sizes)) / (2 * count)
        families += [family] if members[0] is core or meetings >= 2 * len(members) * math.log(len(parts)) else members
    return families
