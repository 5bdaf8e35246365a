"""A table with a line per time step: put in order by sequence and time, and cut into windows or sequences."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, groupby, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.categories import is_gap
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.columns import TIME_NAMES, TableOptions
from nexplain_cli.readers.tables.in_memory import MemoryTable
from nexplain_cli.readers.tables.numbers import NumberReader
from nexplain_cli.readers.tables.table import BLOCK_CELLS, Table

SEQUENCES_AT_ONCE = 256
TimeParser = Callable[[str], Any]  # reads a step's time, or raises ValueError
MEMORY_BYTES = 1 << 20
# With a space for each separator. Such times cannot be sorted, since 01/02 may be either day and clocks start again.
DAYS = (
    "%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y", "%a %d %b %Y", "%a %b %d %Y", "%d %b", "%b %d",
    "%m %Y", "%Y %m", "%b %Y", "%YQ%m", "%Y Q%m", "",
)  # fmt: skip
HOURS = ("%H:%M", "%H:%M:%S", "%H:%M:%S %f", "%I:%M %p", "%I:%M:%S %p", "%M:%S", "%M:%S %f", "")
FORMATS = dict.fromkeys(
    f"{day.replace('%Y', year).replace('%b', month)} {hour}".strip()
    for day in DAYS
    for year in ("%Y", "%y")
    for month in ("%b", "%B")
    for hour in HOURS
    if day or hour
)
# Dates that could be read as numbers, which would sort them wrongly.
LIKE_NUMBERS = {
    "%m %Y": r"[01]\d\.(19|20)\d\d",
    "%d %m": r"[0-3]\d\.[01]\d",
    "%d%m%Y": r"\d{4}(19|20)\d\d",
    "%m%d%Y": r"\d{4}(19|20)\d\d",
}
UNREADABLE = "is not written as the first is. Correct it"
REPEATS = "comes twice. Remove one, name the column of sequences with {}"
FALLS = "is earlier than the one before it. Write the times as numbers or ISO dates, such as 2026-03-01 08:00"


class Future(NamedTuple):
    """Where a forecast's labels are. Each array has an entry for every output."""

    steps: Array  # after the window's last, from 1
    variables: Array


class SeriesTable(Table):
    def __init__(
        self,
        lines: Table,
        steps: Iterable[Rows],
        schema: Schema,
        window: int | None,
        stride: int,
        future: Future | None,
    ) -> None:
        """`steps` are the rows of `lines`, in order. Where there are sequences, their last label names them."""
        super().__init__(lines.name, schema)
        assert schema.series is not None
        self._lines, self._series, self._window, self._stride = lines, schema.series, window, stride
        self._has_runs = lines.columns.sequence is not None
        labels = lines.columns.labels[: -1 if self._has_runs else None]
        self._future, self._horizon = future, 0 if future is None else int(future.steps.max())
        if future is not None:
            labels = [lines.columns.features[variable] for variable in future.variables]
        self.columns, self.pipe = replace(lines.columns, labels=labels, names=None), lines.pipe
        self._steps, self._count, lines.keeps_places = steps, 0, True
        self.number_reader, self._steps_read = lines.number_reader, 0
        lines.notify = lambda notice: self.notify(notice) if self.notify else None

    @property
    def notices(self) -> tuple[str, ...]:
        return self._lines.notices

    def close(self) -> None:
        self._lines.close()

    def last_values(self, blocks: Iterable[Rows]) -> Array | None:
        if (future := self._future) is None:
            return None
        return np.array([self._series.window(row)[-1, future.variables] for rows in blocks for row in rows.values])

    def estimated_rows(self) -> int | None:
        if not (lines := self._lines.estimated_rows()):
            return None
        if self._series.length is None:  # The sequences so far tell how long the others are.
            return round(lines * self._count / self._steps_read) if self._steps_read else None
        return max(1, (lines - self._series.length) // (self._stride if self._window else self._series.length) + 1)

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        """`needed` counts windows, not lines, so every line that is reached must be sound."""
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        rows = self._windows(self._window) if self._window else self._sequences()
        if self.is_training and self._future is not None:
            rows = with_futures(rows, self)
        size = BLOCK_CELLS // len(self._schema.columns) if self._series.length else SEQUENCES_AT_ONCE
        return in_blocks(rows, max(1, size), join=self._has_runs)

    def _pieces(self) -> Iterator[tuple[Rows, bool]]:
        """Yields runs of neighbouring lines of one sequence, and whether each starts it."""
        last: str | None = None
        for block in self._steps:
            names = _sequence_names(self._lines, block)
            for start, stop in pairwise([0, *(np.flatnonzero(names[1:] != names[:-1]) + 1), len(block)]):
                name = str(names[start])
                if self._has_runs and not name:
                    place = self._lines.place(block.numbers[start])
                    raise InputError(f"{self.name}: {place} names no sequence. Fill in every line.")
                yield block.take(slice(start, stop)), name != last
                last = name

    def _padded(self) -> Iterator[tuple[Rows, bool]]:
        """Yields `_pieces`, with a horizon of gaps after each sequence, so that no future reaches into the next."""
        padding: list[tuple[Rows, bool]] = []
        for piece, is_new in self._pieces():
            yield from padding * is_new
            yield piece, is_new
            last = piece.take(np.full(self._horizon, -1))
            padding = [(replace(last, values=np.full_like(last.values, np.nan)), False)]
        yield from padding

    def _windows(self, length: int) -> Iterator[Rows]:
        waiting: list[Rows] = []  # the lines that a later window may need
        start, lengths, longest, short = 0, 0, 0, 0
        span = length + self._horizon
        for piece, is_new in self._padded() if self._horizon else self._pieces():
            if is_new:
                waiting, start, short, lengths = [], 0, short + (0 < lengths < span), 0
            lines, lengths = Rows.join([*waiting, piece]), lengths + len(piece)
            starts, longest = range(start, len(lines) - span + 1, self._stride), max(longest, lengths - self._horizon)
            at_once = max(1, BLOCK_CELLS // len(self._schema.columns))
            for first in range(0, len(starts), at_once):
                yield self._rows(lines, np.array(starts[first : first + at_once])[:, None] + np.arange(length))
            following = start + len(starts) * self._stride
            waiting, start = [lines.take(slice(following, None))], max(0, following - len(lines))
        if not self._count:
            has = "its longest sequence has" if self._has_runs else "has"
            raise InputError(
                f"{self.name}: {has} {counted(longest, 'step')}, but a window takes {length:,}. Give more."
            )
        if short := short + (lengths < span):
            self.note(f"Leaving out {counted(short, 'sequence')} of fewer than {length:,} steps.")

    def _sequences(self) -> Iterator[Rows]:
        pieces: list[Rows] = []
        for piece, is_new in self._pieces():
            if is_new and pieces:
                yield self._whole(Rows.join(pieces))
            pieces = [piece] if is_new else [*pieces, piece]
            if sum(map(len, pieces)) > limits.SERIES_STEPS:
                raise self._unfit(
                    pieces[0], f"over {limits.SERIES_STEPS:,} steps, the limit. Cut it with {option('window')}."
                )
        yield self._whole(Rows.join(pieces))

    def _whole(self, lines: Rows) -> Rows:
        if (length := self._series.length) not in (None, len(lines)):
            remedy = f"Cut it with {option('window')} {length}." if len(lines) > (length or 0) else "Pad or remove it."
            raise self._unfit(lines, f"{counted(len(lines), 'step')}, but the model takes {length:,}. {remedy}")
        self._steps_read += len(lines)
        return self._rows(lines, np.arange(len(lines))[None])

    def _unfit(self, lines: Rows, what: str) -> InputError:
        assert lines.labels is not None
        place = self._lines.place(lines.numbers[0])
        return InputError(f"{self.name}: the sequence {quoted(lines.labels[0, -1])} at {place} has {what}")

    def _rows(self, lines: Rows, places: Array) -> Rows:
        """Returns a row for each list of lines in `places`. It takes its label, group and any id from the last."""
        ends, windows = lines.take(places[:, -1]), lines.values[places]
        if self._series.length is None:
            values = np.fromiter((cell.copy() for cell in windows[0].T), object)[None]
        else:
            values = self._series.flat(windows)
        ids, labels = ends.ids, ends.labels
        if self._has_runs and labels is not None:
            names, labels = labels[:, -1], labels[:, :-1] if labels.shape[1] > 1 else None
            ids = names + " " + ids if self._window and ids is not None else names
        if self._future is not None:
            ahead = lines.values[places[:, -1:] + self._future.steps, self._future.variables]
            labels = np.where(np.isnan(ahead).any(axis=1, keepdims=True), "", as_texts(ahead))
        steps = None if lines.ids is None else np.fromiter(lines.ids[places], object)
        self._count += len(places)
        return Rows(np.arange(self._count - len(places), self._count), values, ids, labels, steps, ends.groups)


def with_futures(blocks: Iterable[Rows], table: Table) -> Iterator[Rows]:
    """Yields the windows whose labels are all known, and says how many others there are."""
    kept, count = 0, 0
    for rows in blocks:
        assert rows.labels is not None
        known = rows.take(rows.labels[:, 0] != "")
        kept, count = kept + len(known), count + len(rows)
        if len(known):
            yield known
    if not kept:
        raise InputError(
            f"{table.name}: no window is followed by all the steps that the model forecasts, so none has a label. "
            "Give more steps."
        )
    if kept < count:
        table.note(f"Leaving out {count - kept:,} of {counted(count, 'window')}, whose future is not all in the table.")


def _sequence_names(lines: Table, rows: Rows) -> Array:
    is_named = lines.columns.sequence is not None and rows.labels is not None
    return np.asarray(rows.labels)[:, -1] if is_named else np.full(len(rows), "", object)


def in_order(lines: Table, options: TableOptions) -> Iterator[Rows]:
    """Yields the table's rows. The last line may belong first, so all are read, and wait in a temporary file."""
    first = next(rest := lines.blocks())
    blocks: Iterable[Rows] = chain([first], rest)
    ids, column = first.ids, None if lines.columns.id is None else lines.columns.header[lines.columns.id]
    # Other spare numbers, such as the life that a machine has left, may well fall.
    may_be_numbers = options.id is not None or bool(NameIndex(TIME_NAMES).matches(column or ""))
    parsers, can_sort = ([], False) if ids is None else _time_parsers(ids.tolist(), options.decimal, may_be_numbers)
    if options.id is None and not parsers and lines.columns.sequence is None:
        yield from (replace(rows, ids=None) for rows in blocks)
        return
    blocks = list(blocks) if isinstance(lines, MemoryTable) else RowStore(blocks, MEMORY_BYTES)
    if not _are_together(lines, blocks):
        blocks = [_sorted(lines, blocks)]
        lines.note(f"Gathering each sequence's lines, which are interleaved. Or {_as_it_stands()}")
    if options.id is None:  # any ids are those of a column that only looks like a time
        falls = (sum(fault[2] == FALLS for fault in _faults(lines, blocks, parse)) for parse in parsers)
        if parsers and all(4 * count > sum(map(len, blocks)) for count in falls):
            name = "index" if column is None else f"column {quoted(column)}"
            raise InputError(
                f"{lines.name}: the {name} does not rise. Sort it, name it with {option('id')}, or {_as_it_stands()}"
            )
        blocks = (replace(rows, ids=None) for rows in blocks)
    elif not parsers and ids is not None:
        lines.note(f"Taking the steps in the file's order, since {quoted(ids[0])} is no number, date or time.")
    elif parsers and all(next(_faults(lines, blocks, parse), None) for parse in parsers):
        blocks = [_sorted(lines, blocks, parsers[0])] if can_sort else blocks
        if faults := [fault for parse in parsers for fault in islice(_faults(lines, blocks, parse), 1)]:
            row, text, cause = max(faults)  # under the reading that holds longest
            raise InputError(f"{lines.name}: {lines.place(row)}: the step {quoted(text)} {cause}, or {_as_it_stands()}")
        lines.note(f"Putting the steps in the order of {quoted(options.id)}. Or {_as_it_stands()}")
    yield from blocks


def _time_parsers(ids: list[str], decimal: str | None, may_be_numbers: bool) -> tuple[list[TimeParser], bool]:
    """Returns the ways in which the first time can be read, and whether there is one that is sure enough to sort by."""
    first, numbers = next(filter(None, ids), ""), NumberReader(decimal)
    numbers.learn(ids)
    if _time(as_number := partial(_number, numbers), first) is not None:
        if not may_be_numbers:
            return [], False
        dates: list[TimeParser] = [
            partial(_other_time, form)
            for form, pattern in LIKE_NUMBERS.items()
            if all(re.fullmatch(pattern, text) and _time(partial(_other_time, form), text) for text in ids)
        ]
        return dates or [as_number], not dates
    if _time(_iso_time, first):
        return [_iso_time], True
    return [parse for form in FORMATS if _time(parse := partial(_other_time, form), first)], False


def _time(parse: TimeParser, text: str) -> Any:
    """Returns None for a text that the parser cannot read."""
    try:
        return None if is_gap(text) else parse(text)
    except ValueError:
        return None


def _number(numbers: NumberReader, text: str) -> float:
    return int(text) if text.isdecimal() else numbers.read(text)  # a float would round nanoseconds


def _iso_time(text: str) -> datetime:
    text = text.removesuffix(" UTC")
    time = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"[0-9]{4}-[0-9]{2}", text) else text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _other_time(form: str, text: str) -> datetime:
    text = re.sub(r"[-/.,\s]+", " ", text).removesuffix(" UTC").removesuffix(" GMT")
    if "%y" not in form.lower():
        text, form = f"2000 {text}", f"%Y {form}"  # A leap year has every day.
    return datetime.strptime(text, form)


def _are_together(lines: Table, blocks: Iterable[Rows]) -> bool:
    """Returns whether no sequence comes again after another. Only a hash of each name is kept."""
    starts = (name for name, _ in groupby(name for rows in blocks for name in _sequence_names(lines, rows).tolist()))
    hashes = np.fromiter(map(hash, starts), np.int64)
    return len(np.unique(hashes)) == len(hashes)


def _sorted(lines: Table, blocks: Iterable[Rows], parse: TimeParser | None = None) -> Rows:
    """Returns the rows by sequence, in order of first appearance, and then by time."""
    rows, ranks = Rows.join(list(blocks)), dict[str, int]()
    keys: list[Any] = [ranks.setdefault(name, len(ranks)) for name in _sequence_names(lines, rows).tolist()]
    if parse and rows.ids is not None:
        times = (_time(parse, text) for text in rows.ids)
        keys = [(rank, time is not None, time) for rank, time in zip(keys, times, strict=True)]
    return rows.take(np.array(sorted(range(len(rows)), key=keys.__getitem__)))


def _faults(lines: Table, blocks: Iterable[Rows], parse: TimeParser) -> Iterator[tuple[int, str, str]]:
    """Yields each step that does not come after the one before it: its row, its id, and what is wrong."""
    sequence = before = None
    for rows in blocks:
        assert rows.ids is not None
        for row, name, text in zip(rows.numbers.tolist(), _sequence_names(lines, rows), rows.ids, strict=True):
            if (time := _time(parse, text)) is None:
                yield row, text, UNREADABLE
                continue
            if name == sequence and time <= before:
                yield row, text, REPEATS.format(option("sequence")) if time == before else FALLS
            sequence, before = name, time


def _as_it_stands() -> str:
    return f"pass {option('keep_order', True)} to take the lines as they stand."
