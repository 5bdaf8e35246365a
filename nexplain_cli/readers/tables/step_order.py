"""The lines of a series, gathered by sequence and put in the order of their times."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np

from nexplain_cli.core.categories import is_gap
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option, quoted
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
MONTH = re.compile(r"[01][0-9]\.(19|20)[0-9]{2}")  # which is no decimal number
UNREADABLE = "is not written as the first is. Correct it"
REPEATS = "comes twice. Remove one, name the column of sequences with {}"
FALLS = "is earlier than the one before it. Write the times as numbers or ISO dates, such as 2026-03-01 08:00"


def sequence_names(lines: Table, rows: Rows) -> Array:
    is_named = lines.columns.sequence is not None and rows.labels is not None
    return np.asarray(rows.labels)[:, -1] if is_named else np.full(len(rows), "", object)


def in_order(lines: Table, options: TableOptions) -> Iterator[Rows]:
    """Yields the table's rows. The last line may belong first, so all are read, and wait in a temporary file."""
    blocks: Iterable[Rows] = lines.blocks()
    if lines.columns.id is None and lines.columns.sequence is None and not isinstance(lines, MemoryTable):
        yield from blocks
        return
    blocks = list(blocks) if isinstance(lines, MemoryTable) else RowStore(blocks, MEMORY_BYTES)
    ids = next(iter(blocks)).ids
    clocks, can_sort = ([], False) if ids is None else _clocks(ids.tolist(), options.decimal)
    if not _are_together(lines, blocks):
        blocks = [_sorted(lines, blocks)]
        lines.note(f"Gathering each sequence's lines, which are interleaved. Or {_as_it_stands()}")
    if options.id is None:  # any ids are those of a column that only looks like a time
        falls = (sum(fault[2] == FALLS for fault in _faults(lines, blocks, clock)) for clock in clocks)
        if clocks and all(4 * count > sum(map(len, blocks)) for count in falls):
            name = "index" if lines.columns.id is None else f"column {quoted(lines.columns.header[lines.columns.id])}"
            raise InputError(
                f"{lines.name}: the {name} does not rise. Sort it, name it with {option('id')}, or {_as_it_stands()}"
            )
        blocks = (replace(rows, ids=None) for rows in blocks)
    elif not clocks and ids is not None:
        lines.note(f"Taking the steps in the file's order, since {quoted(ids[0])} is no number, date or time.")
    elif clocks and all(next(_faults(lines, blocks, clock), None) for clock in clocks):
        blocks = [_sorted(lines, blocks, clocks[0])] if can_sort else blocks
        if faults := [fault for clock in clocks for fault in islice(_faults(lines, blocks, clock), 1)]:
            row, text, cause = max(faults)  # under the reading that holds longest
            raise InputError(f"{lines.name}: {lines.place(row)}: the step {quoted(text)} {cause}, or {_as_it_stands()}")
        lines.note(f"Putting the steps in the order of {quoted(options.id)}. Or {_as_it_stands()}")
    yield from blocks


def _clocks(ids: list[str], decimal: str | None) -> tuple[list[Clock], bool]:
    """Returns the ways in which the first time can be read, and whether there is one that is sure enough to sort by."""
    first, numbers = next(filter(None, ids), ""), NumberReader(decimal)
    numbers.learn(ids)
    for clock in () if MONTH.fullmatch(first) else (partial(_number, numbers), _iso_time):
        if _time(clock, first) is not None:
            return [clock], True
    return [clock for form in FORMATS if _time(clock := partial(_other_time, form), first)], False


def _time(clock: Clock, text: str) -> Any:
    """Returns None for a text that the clock cannot read."""
    try:
        return None if is_gap(text) else clock(text)
    except ValueError:
        return None


def _number(numbers: NumberReader, text: str) -> float:
    return int(text) if text.isdecimal() else numbers.read(text)  # a float would round nanoseconds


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
        times = (_time(clock, text) for text in rows.ids)
        keys = [(rank, time is not None, time) for rank, time in zip(keys, times, strict=True)]
    return rows.take(np.array(sorted(range(len(rows)), key=keys.__getitem__)))


def _faults(lines: Table, blocks: Iterable[Rows], clock: Clock) -> Iterator[tuple[int, str, str]]:
    """Yields each step that does not come after the one before it: its row, its id, and what is wrong."""
    sequence = before = None
    for rows in blocks:
        assert rows.ids is not None
        for row, name, text in zip(rows.numbers.tolist(), sequence_names(lines, rows), rows.ids, strict=True):
            if (time := _time(clock, text)) is None:
                yield row, text, UNREADABLE
                continue
            if name == sequence and time <= before:
                yield row, text, REPEATS.format(option("sequence")) if time == before else FALLS
            sequence, before = name, time


def _as_it_stands() -> str:
    return f"pass {option('keep_order', True)} to take the lines as they stand."
