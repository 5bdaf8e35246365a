"""CSV from a file or a pipe, in blocks."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import orjson

from nexplain_cli.core.features import Features
from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, counted, located, quoted, reading
from nexplain_cli.readers.columns import TableOptions, match_columns
from nexplain_cli.readers.csv_records import Record, is_comment, records
from nexplain_cli.readers.csv_shape import find_shape
from nexplain_cli.readers.numbers import NumberReader, looks_numeric
from nexplain_cli.readers.table import Table
from nexplain_cli.readers.text_lines import TextLines

FEWEST_FIRST_LINES = 4  # a header is told by the rows below it, even where one line fills a block


class CsvTable(Table):
    def __init__(self, name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> None:
        self.name, self._layout, self._file = name, layout, file
        with reading(name):
            self._text = TextLines(file, options.encoding or "utf-8")
            lines = self._text.block()
            lines += islice(self._text.one_by_one(), max(0, FEWEST_FIRST_LINES - len(lines)))
            self._shape = find_shape(lines, layout, options)
            self.columns = match_columns(self._shape.header, self._shape.width, layout, options)
        self.notices = tuple(f"{name}: {notice}" for notice in self._shape.notices)
        self._numbers = NumberReader(options.decimal, doubt_points=self._shape.delimiter == ";")
        self._first_lines = lines[self._shape.first_data_line :]
        self._sums = np.zeros(len(self.columns.features))
        characters = sum(map(len, lines)) + len(lines)
        self._estimate = size and round(len(self._first_lines) * max(1, size / characters))

    def close(self) -> None:
        self._file.close()

    def estimated_rows(self) -> int | None:
        return self._estimate

    def blocks(self) -> Iterator[Rows]:
        count = 0
        lines, self._first_lines = self._first_lines, []
        with reading(self.name):
            while lines := lines or self._text.block():
                values, texts = self._read_plain(lines) or self._read_carefully(lines)
                self._numbers.hold_to(values)
                if len(values):
                    yield self._rows(count, values, texts)
                with np.errstate(all="ignore"):
                    self._sums += values.sum(axis=0)
                count, lines = count + len(values), []
            if not count:
                raise InputError("has a header but no rows. Give at least one row of numbers.")

    @property
    def _text_columns(self) -> list[int]:
        return [*([] if self.columns.id is None else [self.columns.id]), *self.columns.labels]

    def _rows(self, first: int, values: Array, texts: dict[int, Sequence[str]]) -> Rows:
        ids = labels = None
        if self.columns.id is not None:
            ids = np.array([cell.strip() for cell in texts[self.columns.id]], object)
        if self.columns.labels:
            labels = np.array([self._labels(place, texts[place]) for place in self.columns.labels], object).T
        return Rows(np.arange(first, first + len(values)), values, ids, labels)

    def _labels(self, place: int, cells: Sequence[str]) -> list[str]:
        """Numeric labels lose their decimal commas here, where the file's mark is known."""
        marks = "," if self._numbers.points_are_decimal else ",."
        numeric = [cell for cell in dict.fromkeys(cells) if any(mark in cell for mark in marks) and looks_numeric(cell)]
        self._numbers.learn(numeric)
        with located(f"column {quoted(self.columns.header[place])}"):
            spellings = {cell: repr(self._numbers.read(cell)) for cell in numeric}
        return [spellings.get(cell) or cell.strip() for cell in cells]

    def _read_plain(self, lines: list[str]) -> tuple[Array, dict[int, Sequence[str]]] | None:
        """A library's parser, for a block with nothing unusual in it."""
        features, delimiter = self.columns.features, self._shape.delimiter
        levels = {features[feature]: category for feature, category in self._layout.categories.items()}
        numeric = set(features) - set(levels)
        if not self._numbers.points_are_decimal or numeric & set(self._text_columns):
            return None
        last_line = next((line for line in reversed(lines) if line.strip()), "")
        if any('"' in line for line in lines) or _says_total(last_line.split(delimiter)):
            return None
        if not levels and delimiter == "," and (numbers := _as_json(lines, self._shape.width)) is not None:
            return numbers.take(features, axis=1), {place: self._cells_at(lines, place) for place in self._text_columns}
        fields = [(str(place), "f8" if place in numeric else "O") for place in range(self._shape.width)]
        try:
            with warnings.catch_warnings(action="error"):
                table = np.loadtxt(
                    lines,
                    dtype=np.float64 if len(numeric) == len(fields) else fields,
                    delimiter=None if delimiter == " " else delimiter,
                    comments=None,
                    ndmin=2 if len(numeric) == len(fields) else 1,
                )
        except (ValueError, UserWarning):
            return None
        if table.ndim == 2 and table.shape[1] != len(fields):
            return None
        try:
            codes = {place: category.codes(table[str(place)].tolist()) for place, category in levels.items()}
        except InputError:
            return None
        if table.ndim == 2:
            values = table.take(features, axis=1)
        else:
            values = np.column_stack([codes[place] if place in codes else table[str(place)] for place in features])
        if not np.isfinite(values).all():
            return None
        return values, {place: table[str(place)].tolist() for place in self._text_columns}

    def _cells_at(self, lines: list[str], place: int) -> list[str]:
        """Split from the nearer end."""
        after = self._shape.width - place
        if place < after:
            return [line.split(",", place + 1)[place] for line in lines]
        return [line.rsplit(",", after)[-after] for line in lines]

    def _read_carefully(self, lines: list[str]) -> tuple[Array, dict[int, Sequence[str]]]:
        end, delimiter = self._text.lines_read, self._shape.delimiter
        kept = []
        # A quoted cell may run on past the block.
        for record in records(chain(lines, self._text.one_by_one()), delimiter, end - len(lines)):
            if record.cells and not is_comment(record.cells, delimiter):
                kept.append(self._full_width(record))
            if record.next_line >= end:
                break
        cells = list(zip(*(record.cells for record in kept), strict=True)) or [()] * self._shape.width
        for feature, place in enumerate(self.columns.features):
            if feature not in self._layout.categories:
                self._numbers.learn(cells[place])
        line_numbers = [record.first_line + 1 for record in kept]
        values = [
            self._column(feature, cells[place], line_numbers) for feature, place in enumerate(self.columns.features)
        ]
        block = np.column_stack(values)
        if kept and _says_total(kept[-1].cells) and self._ends_in_sum(block):
            raise InputError(f"line {line_numbers[-1]}: is the total of the rows above it. Remove it.")
        return block, {place: cells[place] for place in self._text_columns}

    def _ends_in_sum(self, block: Array) -> bool:
        with np.errstate(all="ignore"):
            sums = self._sums + block[:-1].sum(axis=0)
            return bool((np.isclose(block[-1], sums) & (sums != 0)).any())

    def _full_width(self, record: Record) -> Record:
        width, cells, header = self._shape.width, record.cells, self._shape.header
        if len(cells) == width:
            return record
        if len(cells) < width:
            fits = header is not None and not "".join(header[len(cells) :]).strip()
            remedy = "Add the missing cells, or remove the line."
        else:
            # Where the last column may be empty, one row's spare empty cell may mean that the row has shifted.
            fits = not "".join(cells[width:]).strip() and (self._shape.padded or width - 1 in self.columns.features)
            remedy = "Give every column a header cell, quote cells that hold the separator, or set --decimal."
        if not fits:
            line = record.first_line + 1
            raise InputError(f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. {remedy}")
        return record._replace(cells=(cells + [""] * width)[:width])

    def _column(self, feature: int, cells: Sequence[str], line_numbers: list[int]) -> Array:
        category = self._layout.categories.get(feature)
        if category is None and (values := self._numbers.column(cells)) is not None:
            return values
        known: dict[str, float] = {}
        for cell, line in zip(cells, line_numbers, strict=True):
            if cell not in known:
                try:
                    known[cell] = category.code(cell) if category else self._numbers.read(cell)
                except InputError as error:
                    name = (self.columns.names or self._layout.columns)[feature]
                    may_be_header = self._shape.header is None and line == self._shape.first_data_line + 1
                    hint = " If the line is a header, pass --header." if may_be_header else ""
                    raise InputError(f"line {line}, column {quoted(name)}: {error}{hint}") from None
        return np.array([known[cell] for cell in cells], np.float64)


def _as_json(lines: list[str], width: int) -> Array | None:
    """Most tables of numbers are JSON but for their brackets, and orjson parses that three times faster than NumPy."""
    try:
        # A null ends each line, and becomes NaN: if those fill the last column alone, every line has the right width.
        numbers = np.fromiter(orjson.loads(f"[{',null,'.join(lines)},null]"), np.float64).reshape(len(lines), width + 1)
    except (ValueError, TypeError):
        return None
    return numbers if np.isfinite(numbers[:, :width]).all() else None


def _says_total(cells: list[str]) -> bool:
    return plain(cells[0]).rstrip(":") in ("total", "totals", "grand total", "sum")
