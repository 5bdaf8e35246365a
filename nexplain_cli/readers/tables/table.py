"""What every table reader gives: its columns, then its rows in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from weakref import proxy

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, option
from nexplain_cli.readers.digests import Pipe
from nexplain_cli.readers.tables.cells import LevelReader, as_texts, column_values, text_values
from nexplain_cli.readers.tables.columns import Columns
from nexplain_cli.readers.tables.numbers import NumberReader
from nexplain_cli.readers.tables.selection import among
from nexplain_cli.readers.tables.summary_rows import CAPTIONS_COMPARED, SummaryFinder

BLOCK_CELLS = 1 << 18
TEXTS_AT_ONCE = 1024


class Table(ABC):
    columns: Columns
    pipe: Pipe | None = None
    may_have_footer = True
    is_training = False  # A series then leaves out the windows that have no future to learn from.
    keeps_places = False  # so that `place` knows every row read, and not only the last block's

    def __init__(self, name: str, schema: Schema) -> None:
        self.name, self._schema = name, schema
        self._format_notices: list[str] = []
        self.number_reader = NumberReader()  # It knows the decimal mark of a file of text.
        self.notify: Callable[[str], None] | None = None  # for those that come while reading
        table = proxy(self)  # a cycle would keep its rows until the next collection
        self._levels = LevelReader(schema, lambda notice: table.note(notice))
        self._numeric = [feature for feature in range(len(schema.columns)) if feature not in schema.categories]
        self._spans: Sequence[range] | None = None
        self._shifts: list[tuple[Array, Array]] = []  # by block: from which rows on the lines are how far ahead

    @property
    def notices(self) -> tuple[str, ...]:
        """The notices that are known on opening."""
        return tuple(f"{self.name}: {notice}" for notice in (*self._format_notices, *self.columns.notices))

    def note(self, notice: str) -> None:
        if self.notify:
            self.notify(f"{self.name}: {notice}")
        else:
            self._format_notices.append(notice)

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        """Yields the rows in blocks, once. Rows outside `needed` may be damaged, and their values are then NaN."""
        self._spans = needed
        blocks = self._read_blocks()
        if self.may_have_footer and self._schema.numeric:
            blocks = self._refusing_footer(blocks)
        return self._counting_gaps(blocks) if self._schema.fillable else blocks

    def _counting_gaps(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        names, cells, count = self.columns.names or self._schema.columns, np.zeros(len(self._schema.columns), int), 0
        subject = "The model is given" if self._schema.hands_gaps_on else "The model fills"

        def report() -> None:
            columns = listed((f"{names[column]} ({cells[column]:,})" for column in np.flatnonzero(cells)), 8)
            self.note(f"{subject} {counted(int(cells.sum()), 'missing value')} in {counted(count, 'row')}: {columns}.")

        for rows in blocks:
            if (gaps := np.isnan(rows.values)).any():
                gaps = gaps[self._needed(rows.numbers)]
                cells, count = cells + gaps.sum(axis=0), count + int(gaps.any(axis=1).sum())
            if count and self._spans and rows.numbers[-1] + 1 >= max(span.stop for span in self._spans):
                report()  # the reader may stop here
                count = 0
            yield rows
        if count:
            report()

    def _refusing_footer(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        finder, rows = SummaryFinder(self._numeric), next(blocks, None)
        while rows is not None:
            row, following = finder.find(rows, self._captions(rows)), None
            # Only a suspect makes it worth waiting for the next block, to learn whether this one is the last.
            if row is not None and self._needed(np.array([row])).all():
                place = self.place(row)
                if (following := next(blocks, None)) is None:
                    raise InputError(
                        f"{self.name}: {place}: holds the total or the mean of the rows above it. "
                        f"If it is a summary, remove it; if it is a row, pass {option('footer', False)}."
                    )
            yield rows
            rows = following or next(blocks, None)

    @abstractmethod
    def _read_blocks(self) -> Iterator[Rows]: ...

    def close(self) -> None:  # noqa: B027
        """Closes the file, if one is kept open."""

    def last_values(self, blocks: Iterable[Rows]) -> Array | None:
        """Returns the value that each label last had, as (rows, labels), where the labels are a variable's future."""
        return None

    def estimated_rows(self) -> int | None:
        """Returns about how many rows there are, or None for a pipe."""
        return None

    def place(self, row: int) -> str:
        """Returns where the user finds a row that has been read."""
        known = (shifts[starts <= row][-1] for starts, shifts in reversed(self._shifts) if starts[0] <= row)
        return f"line {row + next(known)}" if self._shifts else f"row {row}"

    def _place_rows(self, numbers: Array, lines: Array) -> None:
        """Records the lines of a block's rows, counted from 1."""
        changes = np.diff(lines - numbers, prepend=0) > 0
        if not self.keeps_places:
            self._shifts.clear()
        self._shifts.append((numbers[changes], (lines - numbers)[changes]))

    def _captions(self, rows: Rows) -> list[list[str]]:
        """Returns what each of the block's last rows has outside its features."""
        return [[]] if rows.ids is None else rows.ids[-CAPTIONS_COMPARED:, None].tolist()

    def _needed(self, numbers: Array) -> Array:
        return np.ones(len(numbers), bool) if self._spans is None else among(numbers, self._spans)

    def _typed_rows(self, numbers: Array, cells_at: Callable[[int], Any]) -> Rows:
        """Returns a block whose columns are arrays already."""
        values = self._column_values([cells_at(place) for place in self.columns.features], numbers)
        return self.columns.rows(numbers, values, lambda place: as_texts(cells_at(place)))

    def _column_values(self, columns: Sequence[Array] | Array, numbers: Array) -> Array:
        names = self.columns.names or self._schema.columns
        if not self._schema.numeric:
            return text_values(list(columns), names, int(numbers[0]))

        def read(some: Array | slice) -> Array:
            cells = columns[:, some] if isinstance(columns, np.ndarray) else [column[some] for column in columns]
            return column_values(cells, self._schema, names, numbers[some], self._levels)

        return self._values(numbers, read)

    def _values(self, numbers: Array, read: Callable[[Array | slice], Array]) -> Array:
        """Converts all of a block's rows if `read` can, and otherwise only those that are needed."""
        try:
            return read(slice(None))
        except InputError:
            if (needed := self._needed(numbers)).all():
                raise
        values = np.full((len(numbers), len(self.columns.features)), np.nan)
        if needed.any():
            values[needed] = read(needed)
        return values
