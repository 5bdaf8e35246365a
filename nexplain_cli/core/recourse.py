"""What a counterfactual may change, and at what cost, as a model declares it or a caller asks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.frozen import Frozen

KEYS = ("freeze", "only_up", "only_down", "range", "cost")
OPPOSITES = [("only_up", "only_down"), ("only_down", "only_up"), *(("freeze", key) for key in KEYS[1:4])]
Find = Callable[[str], Sequence[int]]  # the columns that a name stands for


class Ends(NamedTuple):
    """An open end is infinite."""

    low: float
    high: float


Allowed = Ends | list[str]  # The levels of dummy columns go by the names of those columns.


class Recourse(Frozen):
    """Each name is that of a column, of a group, or the prefix of dummy columns."""

    freeze: tuple[str, ...] = ()
    only_up: tuple[str, ...] = ()
    only_down: tuple[str, ...] = ()
    range: Mapping[str, Allowed] = field(default_factory=dict)
    cost: Mapping[str, float] = field(default_factory=dict)
    is_declared: bool = True  # by the model, and not by options

    def spelt(self, key: str) -> str:
        return f"'{key}' under 'recourse'" if self.is_declared else option(key)

    def columns(self, key: str, find: Find) -> set[int]:
        with located(self.spelt(key), None if self.is_declared else key):
            return {column for name in getattr(self, key) for column in find(name)}

    def refuse_contradicting(self, later: "Recourse", schema: Schema, find: Find) -> None:
        """Another's `freeze` only narrows these constraints, so it contradicts none of them."""
        for first, second in OPPOSITES:
            if both := self.columns(first, find) & later.columns(second, find):
                raise InputError(
                    f"{self.spelt(first)} and {later.spelt(second)} contradict each other on "
                    f"{quoted(schema.columns[min(both)])}. Leave one out."
                )

    def plus(self, more: "Recourse") -> "Recourse":
        """Returns both, for showing. Two names of one column stay apart."""
        ranges = {name: narrowed(name, self.range.get(name, each), each) for name, each in more.range.items()}
        freeze, up, down = (tuple(dict.fromkeys(getattr(self, key) + getattr(more, key))) for key in KEYS[:3])
        return Recourse(freeze, up, down, {**self.range, **ranges}, {**self.cost, **more.cost})

    def renamed(self, names: Mapping[str, str]) -> "Recourse":
        freeze, up, down = (tuple(names.get(name, name) for name in getattr(self, key)) for key in KEYS[:3])
        ranges = {names.get(name, name): each for name, each in self.range.items()}
        return Recourse(freeze, up, down, ranges, {names.get(name, name): each for name, each in self.cost.items()})

    def to_record(self) -> dict[str, Any]:
        """Returns plain data, as a model file has it under `recourse`."""
        record: dict[str, Any] = {key: list(getattr(self, key)) for key in KEYS[:3]}
        record["range"] = {
            name: _written(each) if isinstance(each, Ends) else each for name, each in self.range.items()
        }
        return {key: value for key, value in (record | {"cost": dict(self.cost)}).items() if value}


def narrowed(name: str, first: Allowed, second: Allowed) -> Allowed:
    """Returns what two ranges of one feature both allow."""
    if isinstance(first, Ends) and isinstance(second, Ends):
        if (both := Ends(max(first.low, second.low), min(first.high, second.high))).low <= both.high:
            return both
    elif levels := [level for level in first if isinstance(level, str) and level in second]:
        return levels
    raise InputError(f"leaves {quoted(name)} no value. Give ranges that overlap, each with its low end first.")


def _written(ends: Ends) -> str:
    return ":".join("" if math.isinf(end) else repr(float(end)).removesuffix(".0") for end in ends)
