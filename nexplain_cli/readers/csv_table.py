"""CSV from a file or a pipe, in blocks."""

import io
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from typing import BinaryIO

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.features import Features
from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError, counted, located, quoted, reading
from nexplain_cli.readers.columns import TableOptions, match_columns
from nexplain_cli.readers.csv_shape import Record, UnclosedQuote, find_shape, records
from nexplain_cli.readers.numbers import NumberReader, looks_numeric
from nexplain_cli.readers.table import Table

BLOCK_CHARACTERS = 1 << 20


class CsvTable(Table):
    def __init__(self, name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> None:
        self.name, self._layout, self._file = name, layout, file
        with reading(name):
            self._text = _Text(file, options.encoding or "utf-8")
            lines = self._text.block()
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
            labels = np.array([[self._label(cell) for cell in texts[place]] for place in self.columns.labels], object).T
        return Rows(np.arange(first, first + len(values)), values, ids, labels)

    def _label(self, cell: str) -> str:
        """A numeric label loses its decimal comma here, where the file's mark is known."""
        if ("," in cell or (not self._numbers.points_are_decimal and "." in cell)) and looks_numeric(cell):
            self._numbers.learn([cell])
            return repr(self._numbers.read(cell))
        return cell.strip()

    def _read_plain(self, lines: list[str]) -> tuple[Array, dict[int, Sequence[str]]] | None:
        """NumPy's parser, for a block with nothing unusual in it."""
        features, delimiter = self.columns.features, self._shape.delimiter
        numeric = set(features)
        if not self._numbers.points_are_decimal or numeric & set(self._text_columns):
            return None
        if any('"' in line for line in lines) or _is_total(lines[-1].split(delimiter)):
            return None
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
        values = table.take(features, axis=1) if table.ndim == 2 else np.column_stack([table[str(n)] for n in features])
        if not np.isfinite(values).all():
            return None
        return values, {place: table[str(place)].tolist() for place in self._text_columns}

    def _read_carefully(self, lines: list[str]) -> tuple[Array, dict[int, Sequence[str]]]:
        first_line = self._text.lines_read - len(lines) + 1
        kept = []
        try:
            # A quoted cell may run on past the block.
            for record in records(chain(lines, self._text.further_lines()), self._shape.delimiter):
                if record.cells and not self._is_comment(record):
                    kept.append(self._full_width(record, first_line))
                if record.next_line >= len(lines):
                    break
        except UnclosedQuote as error:
            raise InputError(f"line {first_line + error.line}: a quote is never closed. Close or remove it.") from None
        cells = list(zip(*(record.cells for record in kept), strict=True)) or [()] * self._shape.width
        for place in self.columns.features:
            self._numbers.learn(cells[place])
        line_numbers = [first_line + record.first_line for record in kept]
        values = [
            self._column(feature, cells[place], line_numbers) for feature, place in enumerate(self.columns.features)
        ]
        block = np.column_stack(values)
        if kept and _is_total(kept[-1].cells) and np.isclose(block[-1], self._sums + block[:-1].sum(axis=0)).any():
            raise InputError(f"line {line_numbers[-1]}: is the total of the rows above it. Remove it.")
        return block, {place: cells[place] for place in self._text_columns}

    def _is_comment(self, record: Record) -> bool:
        return record.cells[0].lstrip().startswith("# ") and not any(map(looks_numeric, record.cells[1:2]))

    def _full_width(self, record: Record, first_line: int) -> Record:
        width, cells = self._shape.width, record.cells
        if len(cells) == width:
            return record
        unnamed_rest = self._shape.header is not None and not "".join(self._shape.header[len(cells) :]).strip()
        if "".join(cells[width:]).strip() or (len(cells) < width and not unnamed_rest):
            remedy = (
                "Add the missing cells."
                if len(cells) < width
                else "Quote cells that hold the separator, or set --delimiter and --decimal."
            )
            line = first_line + record.first_line
            raise InputError(f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. {remedy}")
        return record._replace(cells=(cells + [""] * width)[:width])

    def _column(self, feature: int, cells: Sequence[str], line_numbers: list[int]) -> Array:
        if (values := self._numbers.column(cells)) is not None:
            return values
        known: dict[str, float] = {}
        for cell, line in zip(cells, line_numbers, strict=True):
            if cell not in known:
                with located(f"line {line}, column {quoted((self.columns.names or self._layout.columns)[feature])}"):
                    known[cell] = self._numbers.read(cell)
        return np.array([known[cell] for cell in cells])


def _is_total(cells: list[str]) -> bool:
    return plain(cells[0]).rstrip(":") in ("total", "totals", "grand total", "sum")


class _Text:
    """Lines of text, without their ends."""

    def __init__(self, file: BinaryIO, encoding: str) -> None:
        try:
            self._stream = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise InputError(f"unknown --encoding {quoted(encoding)}. Try utf-8, utf-16 or cp1252.") from None
        self._encoding = encoding
        self.lines_read = 0

    def block(self, characters: int = BLOCK_CHARACTERS) -> list[str]:
        try:
            text = self._stream.read(characters)
            rest = self._stream.readline(limits.LINE_CHARACTERS)
        except UnicodeError:
            text, rest = "\0", ""
        if "\0" in text:
            raise InputError(
                f"is not {self._encoding} text. Give its encoding with --encoding, such as cp1252 or utf-16, "
                "or save it as CSV in UTF-8."
            )
        if len(rest) == limits.LINE_CHARACTERS:
            raise InputError(
                f"has a line of over {limits.LINE_CHARACTERS:,} characters, the limit. Put one row on a line."
            )
        text = (text if self.lines_read else text.removeprefix("\ufeff")) + rest
        lines = text.removesuffix("\n").split("\n") if text else []
        self.lines_read += len(lines)
        return lines

    def further_lines(self) -> Iterator[str]:
        return chain.from_iterable(takewhile(bool, iter(lambda: self.block(0), None)))
