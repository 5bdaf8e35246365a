"""Warnings about inputs and results."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nexplain_cli.engine.arrays import Array

ROWS_LISTED = 1000


@dataclass(frozen=True)
class Diagnostic:
    """A warning about a result. `rows` lists the first thousand of the `count` rows concerned."""

    code: str
    message: str
    rows: tuple[int, ...] = ()
    count: int = 0

    @property
    def key(self) -> tuple[str, str]:
        """Warnings with one key are merged. Those about no rows go by their message, as files may share a fault."""
        return self.code, "" if self.rows else self.message

    @property
    def rows_in_words(self) -> str:
        """The first rows, in brackets after a space. It is empty where the warning concerns no rows."""
        return f" ({rows_named(self.rows, self.count, 5)})" if self.rows else ""

    @classmethod
    def about(cls, code: str, message: str, rows: Array) -> tuple["Diagnostic", ...]:
        """Returns one warning if there are such rows, and otherwise none."""
        rows = np.unique(rows) if len(rows) else rows
        return (cls(code, message, tuple(rows[:ROWS_LISTED].tolist()), len(rows)),) if len(rows) else ()


def merge_warnings(warnings: Sequence[Diagnostic]) -> tuple[Diagnostic, ...]:
    merged: dict[tuple[str, str], Diagnostic] = {}
    for warning in warnings:
        if earlier := merged.get(warning.key):
            rows = (earlier.rows + warning.rows)[:ROWS_LISTED]
            warning = replace(earlier, rows=rows, count=earlier.count + warning.count)
        merged[warning.key] = warning
    return tuple(merged.values())


def distinct_warnings(warnings: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Returns each once, from passes over the same rows, so that no row is counted twice."""
    merged: dict[tuple[str, str], Diagnostic] = {}
    for warning in warnings:
        earlier = merged.get(warning.key, warning)
        rows = tuple(dict.fromkeys(earlier.rows + warning.rows))
        count = max(earlier.count, warning.count, len(rows))
        merged[warning.key] = replace(earlier, rows=rows[:ROWS_LISTED], count=count)
    return tuple(merged.values())


def rows_named(rows: Sequence[int], count: int, most: int) -> str:
    """Returns words for the first of `count` rows, such as "rows 1, 4 and 20 more"."""
    more = f" and {count - len(rows[:most]):,} more" if count > len(rows[:most]) else ""
    return f"{'row' if count == 1 else 'rows'} {', '.join(map(str, rows[:most]))}{more}"
