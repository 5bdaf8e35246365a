"""The lines of a series, gathered by sequence and put in the order of their times."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.in_memory import MemoryTable
from nexplain_cli.readers.tables.numbers import NumberReader
from nexplain_cli.readers.tables.table import Table

Clock = Callable[[str], Any]  # reads a step's time, or raises ValueError
MEMORY_BYTES = 1 << 20
# With a space for each separator. Such times cannot be sorted, since 01/02 may be either day and clocks start again.
DAYS = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%m %Y", "%Y %m", "%b %Y", "%YQ%m", "%Y Q%m", "")
HOURS = ("%H:%M", "%H:%M:%S", "%H:%M:%S %f", "%I:%M %p", "%I:%M:%S %p", "%M:%S", "%M:%S %f", "")
FORMATS = dict.fromkeys(
    f"{day.replace('%Y', year).replace('%b', month)} {hour}".strip()
    for day in DAYS
    for year in ("%Y", "%y")
    for month in ("%b", "%B")
    for hour in HOURS
    if day or hour
)
AS_IT_STANDS = "pass --keep-order to take the lines as they stand."


def sequence_names(lines: Table, rows: Rows) -> Array:
    is_named = lines.columns.sequence is not None and rows.labels is not None
    return np.asarray(rows.labels)[:, -1] if is_named else np.full(len(rows), "", object)


def in_order(lines: Table, options: TableOptions) -> Iterator[Rows]:
    """Yields the table's rows. The last line may belong first, so all are read, and wait in a temporary file."""
    blocks: Iterable[Rows]
    if isinstance(lines, MemoryTable):
        blocks = list(lines.blocks())
    elif lines.columns.id is None and lines.columns.sequence is None:
        yield from lines.blocks()
        return
    else:
        blocks = RowStore(lines.blocks(), MEMORY_BYTES)
    ids = next(iter(blocks)).ids
    exact, others = ([], []) if ids is None else _clocks(ids.tolist(), options.decimal)
    clocks = exact + others
    if not _are_together(lines, blocks):
        blocks = [_sorted(lines, blocks)]
        lines.note(f"Gathering each sequence's lines, which are interleaved. Or {AS_IT_STANDS}")
    if options.id is None:  # any ids are those of a column that only looks like a time
        falls = [sum(1 for fault in _faults(lines, blocks, clock) if fault[2] == "falls") for clock in clocks]
        if falls and 4 * min(falls) > sum(map(len, blocks)):
            name = "index" if lines.columns.id is None else f"column {quoted(lines.columns.header[lines.columns.id])}"
            raise InputError(f"{lines.name}: the {name} does not rise. Sort it, name it with --id, or {AS_IT_STANDS}")
        blocks = (replace(rows, ids=None) for rows in blocks)
    elif not clocks and ids is not None:
        lines.note(f"Taking the steps in the file's order, since {quoted(ids[0])} is no number, date or time.")
    elif clocks and all(faults := [next(_faults(lines, blocks, clock), None) for clock in clocks]):
        try:
            blocks = [_sorted(lines, blocks, exact[0])] if exact else blocks
            faults = [next(_faults(lines, blocks, clock), None) for clock in exact] or faults
        except ValueError:  # a step that cannot be read is named, though an earlier one may fall
            faults = [next(each for each in _faults(lines, blocks, exact[0]) if each[2] == "is unlike"), *faults[1:]]
        if all(faults):
            raise _refusal(lines, *max(filter(None, faults)))
        lines.note(
            f"Putting the steps in the order of {quoted(options.id)}, which is not the file's. Or {AS_IT_STANDS}"
        )
    yield from blocks


def _clocks(ids: list[str], decimal: str | None) -> tuple[list[Clock], list[Clock]]:
    """Returns the ways in which the first time can be read: those that are sure enough to sort by, and the others."""
    first, numbers = next(filter(None, ids), ""), NumberReader(decimal)
    numbers.learn(ids)

    def reads(clock: Clock) -> bool:
        with suppress(ValueError):
            return clock(first) is not None
        return False

    exact: list[Clock] = [partial(_number, numbers), _iso_time]
    return list(filter(reads, exact))[:1], list(filter(reads, (partial(_other_time, each) for each in FORMATS)))


def _number(numbers: NumberReader, text: str) -> float:
    if text.isdecimal():
        return int(text)  # a float would round nanoseconds
    if re.match(r"0[0-9]\.", text) or math.isnan(value := numbers.read(text)):  # 01.2026 is a month
        raise ValueError(text)
    return value


def _iso_time(text: str) -> datetime:
    time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text) else text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _other_time(form: str, text: str) -> datetime:
    return datetime.strptime(re.sub(r"[-/.,\s]+", " ", text), form)


def _are_together(lines: Table, blocks: Iterable[Rows]) -> bool:
    """Returns whether no sequence comes again after another. Only a hash of each name is kept."""
    starts = (name for name, _ in groupby(name for rows in blocks for name in sequence_names(lines, rows).tolist()))
    hashes = np.fromiter(map(hash, starts), np.int64)
    return len(np.unique(hashes)) == len(hashes)


def _sorted(lines: Table, blocks: Iterable[Rows], clock: Clock | None = None) -> Rows:
    """Returns the rows by sequence, in order of first appearance, and then by time."""
    rows, ranks = Rows.join(list(blocks)), dict[str, int]()
    keys: list[Any] = [ranks.setdefault(name, len(ranks)) for name in sequence_names(lines, rows).tolist()]
    if clock and rows.ids is not None:
        keys = list(zip(keys, map(clock, rows.ids.tolist()), strict=True))
    return rows.take(np.array(sorted(range(len(rows)), key=keys.__getitem__)))


def _faults(lines: Table, blocks: Iterable[Rows], clock: Clock) -> Iterator[tuple[int, str, str]]:
    """Yields each step that does not come after the one before it: its row, its id, and what is wrong."""
    sequence = before = None
    for rows in blocks:
        assert rows.ids is not None
        for row, name, text in zip(rows.numbers.tolist(), sequence_names(lines, rows), rows.ids, strict=True):
            try:
                time = clock(text)
            except ValueError:
                yield row, text, "is unlike"
                continue
            if name == sequence and time <= before:
                yield row, text, "repeats" if time == before else "falls"
            sequence, before = name, time


def _refusal(lines: Table, row: int, text: str, fault: str) -> InputError:
    cause = {
        "is unlike": "is not written as the first is. Correct it",
        "repeats": "comes twice. Remove one, name the column of sequences with --sequence",
        "falls": "is earlier than the one before it. Write the times as numbers or ISO dates, such as 2026-03-01 08:00",
    }[fault]
    return InputError(f"{lines.name}: {lines.place(row)}: the step {quoted(text)} {cause}, or {AS_IT_STANDS}")
