"""What every table reader gives: its columns, then its rows in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from weakref import proxy

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError
from nexplain_cli.readers.digests import Pipe
from nexplain_cli.readers.tables.columns import Columns
from nexplain_cli.readers.tables.gap_count import GapCount
from nexplain_cli.readers.tables.in_memory import column_values
from nexplain_cli.readers.tables.levels import LevelReader
from nexplain_cli.readers.tables.selection import among
from nexplain_cli.readers.tables.summary_rows import SummaryFinder

BLOCK_CELLS = 1 << 18


class Table(ABC):
    columns: Columns
    pipe: Pipe | None = None

    def __init__(self, name: str, layout: Features) -> None:
        self.name, self._layout = name, layout
        self._format_notices: tuple[str, ...] = ()
        self.notify: Callable[[str], None] = lambda notice: None  # for those that come while reading
        self.warnings: tuple[Diagnostic, ...] = ()  # about what has been read so far; each block carries them too
        table = proxy(self)  # a cycle would keep its rows until the next collection
        self._levels = LevelReader(layout, lambda notice: table.notify(f"{name}: {notice}"))
        self._numeric = [feature for feature in range(len(layout.columns)) if feature not in layout.categories]
        self._spans: Sequence[range] | None = None

    @property
    def notices(self) -> tuple[str, ...]:
        """Those known on opening."""
        return tuple(f"{self.name}: {notice}" for notice in self._format_notices + self.columns.notices)

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        """May be read once. Rows outside `needed` may be damaged, and their values are then NaN."""
        self._spans = needed
        gaps, end = GapCount(self._layout, self.columns.names), max((span.stop for span in needed or ()), default=None)
        for rows in self._checked_blocks():
            if self._layout.fillable:
                gaps.add(rows.values if needed is None else rows.values[self._needed(rows.numbers)])
            if end is not None and rows.numbers[-1] + 1 >= end:  # the reader may stop here
                self._report(gaps)
            yield rows
        self._report(gaps)

    def _report(self, gaps: GapCount) -> None:
        for notice in gaps.take_notices():
            self.notify(f"{self.name}: {notice}")

    def _checked_blocks(self) -> Iterator[Rows]:
        finder, blocks = SummaryFinder(self._numeric), self._read_blocks()
        rows = next(blocks, None)
        while rows is not None:
            row, following = finder.find(rows, self._other_cells), None
            # Only a suspect makes it worth waiting for the next block, to learn whether this one is the last.
            if row is not None and self._needed(np.array([row])).all():
                place = self._place(row)
                if (following := next(blocks, None)) is None:
                    self._warn(
                        "summary-row",
                        f"{place}: looks like the sum or the mean of the rows above it, but is read as a row. "
                        "If it is a summary, remove it.",
                    )
            yield rows.warned(self.warnings)
            rows = following or next(blocks, None)

    @abstractmethod
    def _read_blocks(self) -> Iterator[Rows]: ...

    @abstractmethod
    def close(self) -> None: ...

    def estimated_rows(self) -> int | None:
        """For progress and cost estimates; None for a pipe."""
        return None

    def _place(self, row: int) -> str:
        """Where the user finds one of the last rows read."""
        return f"row {row}"

    def _other_cells(self, row: int) -> Sequence[str]:
        """What one of the last rows read has outside its features, where that is at hand."""
        return ()

    def _warn(self, code: str, message: str | None) -> None:
        """The first place stands for the rest."""
        if message and all(warning.code != code for warning in self.warnings):
            self.warnings += (Diagnostic(code, f"{self.name}: {message}"),)

    def _needed(self, numbers: Array) -> Array:
        return np.ones(len(numbers), bool) if self._spans is None else among(numbers, self._spans)

    def _column_values(self, columns: Sequence[Array] | Array, numbers: Array) -> Array:
        """For a block whose feature columns are arrays already."""
        names = self.columns.names or self._layout.columns

        def read(some: Array | slice) -> Array:
            cells = columns[:, some] if isinstance(columns, np.ndarray) else [column[some] for column in columns]
            return column_values(cells, self._layout, names, numbers[some], self._levels)

        return self._values(numbers, read)

    def _values(self, numbers: Array, read: Callable[[Array | slice], Array]) -> Array:
        """`read` converts some of a block's rows: all of them if it can, since doubts are judged from all."""
        try:
            return read(slice(None))
        except InputError:
            if (needed := self._needed(numbers)).all():
                raise
        values = np.full((len(numbers), len(self.columns.features)), np.nan)
        if needed.any():
            values[needed] = read(needed)
        return values
