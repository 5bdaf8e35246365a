"""Choosing some of a table's rows, and changing a feature in all of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, located, option, quoted
from nexplain_cli.readers.tables.cells import LevelReader
from nexplain_cli.readers.tables.numbers import NumberReader

Found = TypeVar("Found")


def parse_rows(text: str, name: str = "rows") -> list[range]:
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,15})\s*(?:-\s*([0-9]{1,15})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"{option(name)} cannot read {quoted(part)}. Write rows from 0, as in 0,5,10-19.", name)
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return spans


def among(numbers: Array, spans: Sequence[range]) -> Array:
    """Returns, for each of these consecutive rows, whether a span holds it."""
    wanted, first = np.zeros(len(numbers), bool), int(numbers[0]) if len(numbers) else 0
    for span in spans:
        wanted[max(0, span.start - first) : max(0, span.stop - first)] = True
    return wanted


def select_rows(blocks: Iterable[Rows], spans: Sequence[range], table_name: str) -> Iterator[Rows]:
    """Yields the wanted rows in the table's order, and stops reading after the last."""
    end, count = max(span.stop for span in spans), 0
    for block in blocks:
        wanted = among(block.numbers, spans)
        count += len(block)
        if wanted.any():
            yield block.take(wanted)
        if count >= end:
            return
    raise InputError(
        f"{table_name}: {option('rows')} asks for row {end - 1}, but it has {counted(count, 'row')}, counted from 0."
    )


def split_assignment(text: str, find: Callable[[str], Found], form: str) -> tuple[Found, str]:
    """Returns what `find` makes of the name, and the value. Both may hold an equals sign, so the longest name wins."""
    if "=" not in text:
        raise InputError(f"expected {form}.")
    first, *others = [n for n, character in enumerate(text) if character == "="]
    for place in reversed(others):
        with suppress(InputError):
            return find(text[:place]), text[place + 1 :]
    return find(text[:first]), text[first + 1 :]


def parse_changes(
    assignments: Sequence[str], schema: Schema, decimal: str | None = None, levels: LevelReader | None = None
) -> dict[int, float]:
    """Returns the new raw value of each changed column."""
    changes: dict[int, float] = {}
    levels = levels or LevelReader(schema)
    for assignment in assignments:
        with located(f"{option('set')} {quoted(assignment)}", "set"):
            (column, *others), value = split_assignment(assignment, schema.find_all, "NAME=VALUE, as in age=40")
            numbers = NumberReader(decimal if "," in value else None)
            read = levels.code(column, value) if column in schema.categories else numbers.read(value)
            changes |= dict.fromkeys([column, *others], float(schema.check(column, read, value)))
    return changes


def with_changes(rows: Rows, changes: dict[int, float]) -> Rows:
    if not changes:
        return rows
    values = rows.values.copy()
    if isinstance(values[0, 0], np.ndarray):  # each cell holds a variable's steps
        for column, value in changes.items():
            values[:, column] = np.fromiter((np.full_like(cell, value) for cell in values[:, column]), object)
    else:
        values[:, list(changes)] = list(changes.values())
    return replace(rows, values=values)
