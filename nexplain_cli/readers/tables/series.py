"""A table with a line per time step, cut into windows or sequences as it is read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, option, quoted
from nexplain_cli.readers.tables.step_order import sequence_names
from nexplain_cli.readers.tables.table import BLOCK_CELLS, Table

SEQUENCES_AT_ONCE = 256


class SeriesTable(Table):
    def __init__(self, lines: Table, steps: Iterable[Rows], schema: Schema, window: int | None, stride: int) -> None:
        """`steps` are the rows of `lines`, in order. Where there are sequences, their last label names them."""
        super().__init__(lines.name, schema)
        assert schema.series is not None
        self._lines, self._series, self._window, self._stride = lines, schema.series, window, stride
        self._has_runs = lines.columns.sequence is not None
        labels = lines.columns.labels[: -1 if self._has_runs else None]
        self.columns, self.pipe = replace(lines.columns, labels=labels, names=None), lines.pipe
        self._steps, self._count, lines.keeps_places = steps, 0, True
        lines.notify = lambda notice: self.notify(notice) if self.notify else None

    @property
    def notices(self) -> tuple[str, ...]:
        return self._lines.notices

    def close(self) -> None:
        self._lines.close()

    def estimated_rows(self) -> int | None:
        if not (lines := self._lines.estimated_rows()) or self._series.length is None:
            return None
        return max(1, (lines - self._series.length) // (self._stride if self._window else self._series.length) + 1)

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        """`needed` counts windows, not lines, so every line that is reached must be sound."""
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        rows = self._windows(self._window) if self._window else self._sequences()
        size = BLOCK_CELLS // len(self._schema.columns) if self._series.length else SEQUENCES_AT_ONCE
        return in_blocks(rows, max(1, size), join=self._has_runs)

    def _pieces(self) -> Iterator[tuple[Rows, bool]]:
        """Neighbouring lines of one sequence, and whether they start it."""
        last: str | None = None
        for block in self._steps:
            names = sequence_names(self._lines, block)
            for start, stop in pairwise([0, *(np.flatnonzero(names[1:] != names[:-1]) + 1), len(block)]):
                name = str(names[start])
                if self._has_runs and not name:
                    place = self._lines.place(block.numbers[start])
                    raise InputError(f"{self.name}: {place} names no sequence. Fill in every line.")
                yield block.take(slice(start, stop)), name != last
                last = name

    def _windows(self, length: int) -> Iterator[Rows]:
        waiting: list[Rows] = []  # the lines that a later window may need
        start, lengths, longest, short = 0, 0, 0, 0
        for piece, is_new in self._pieces():
            if is_new:
                waiting, start, short, lengths = [], 0, short + (0 < lengths < length), 0
            lines, lengths = Rows.join([*waiting, piece]), lengths + len(piece)
            starts, longest = range(start, len(lines) - length + 1, self._stride), max(longest, lengths)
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
        if short := short + (lengths < length):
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
        return self._rows(lines, np.arange(len(lines))[None])

    def _unfit(self, lines: Rows, what: str) -> InputError:
        assert lines.labels is not None
        place = self._lines.place(lines.numbers[0])
        return InputError(f"{self.name}: the sequence {quoted(lines.labels[0, -1])} at {place} has {what}")

    def _rows(self, lines: Rows, places: Array) -> Rows:
        """`places` has each row's lines. A row takes its label and group, and a window its id, from the last."""
        ends, windows = lines.take(places[:, -1]), lines.values[places]
        if self._series.length is None:
            values = np.fromiter((cell.copy() for cell in windows[0].T), object)[None]
        else:
            values = self._series.flat(windows)
        ids, labels = ends.ids, ends.labels
        if self._has_runs and labels is not None:
            names, labels = labels[:, -1], labels[:, :-1] if labels.shape[1] > 1 else None
            ids = names + " " + ids if self._window and ids is not None else names
        steps = None if lines.ids is None else np.fromiter(lines.ids[places], object)
        self._count += len(places)
        return Rows(np.arange(self._count - len(places), self._count), values, ids, labels, steps, ends.groups)
