"""CSV from a file or a pipe, in blocks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import BinaryIO

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, located, quoted, reading
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.csv import doubts as csv_doubts
from nexplain_cli.readers.tables.csv.plain import Parsed, parse_plain
from nexplain_cli.readers.tables.csv.records import Record, is_comment, records
from nexplain_cli.readers.tables.csv.shape import LINES_SEARCHED, find_shape
from nexplain_cli.readers.tables.csv.text_lines import TextLines
from nexplain_cli.readers.tables.in_memory import group_texts
from nexplain_cli.readers.tables.numbers import NumberReader, looks_numeric
from nexplain_cli.readers.tables.summary_rows import FOOT_ROWS, has_label
from nexplain_cli.readers.tables.table import Table

FEWEST_FIRST_LINES = 4  # a header is told by the rows below it, even where one line fills a block


class CsvTable(Table):
    def __init__(self, name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> None:
        super().__init__(name, layout)
        self._file = file
        with reading(name):
            self._text = TextLines(file, options.encoding or "utf-8")
            lines = self._text.block()
            lines += islice(self._text.one_by_one(), max(0, FEWEST_FIRST_LINES - len(lines)))
            self._shape = find_shape(lines, layout, options)
            self.columns = match_columns(self._shape.header, self._shape.width, layout, options)
            self._numeric_places = [self.columns.features[feature] for feature in self._numeric]
            if self._shape.header is not None and self._shape.padded:
                top = [record for record in self._shape.top if record.first_line >= self._shape.first_data_line]
                doubt = csv_doubts.row_names(top, self._shape.width, self.columns.features, self._numeric_places)
                self._warn("row-names", doubt)
        self._may_have_header = self._shape.header is None and options.header is None
        # Those who write 52.100 for a thousand do not put commas between cells; with semicolons, it is refused.
        self._points_settled = options.decimal is not None or self._shape.delimiter in ",;"
        self._takes_only_gaps, self._noted_empty_row = len(layout.fillable) == len(layout.columns), False
        self._foot: dict[int, Record] = {}  # the last rows read, by their number
        self._format_notices = self._shape.notices
        self._numbers = NumberReader(options.decimal, doubt_points=self._shape.delimiter == ";")
        self._first_lines = lines[self._shape.first_data_line :]
        self._sums = np.zeros(len(self.columns.features))
        characters = sum(map(len, lines)) + len(lines)
        self._estimate = size and round(len(self._first_lines) * max(1, size / characters))

    def close(self) -> None:
        self._file.close()

    def estimated_rows(self) -> int | None:
        return self._estimate

    def _read_blocks(self) -> Iterator[Rows]:
        count = 0
        lines, self._first_lines = self._first_lines, []
        with reading(self.name):
            while lines := lines or self._text.block():
                values, texts = self._read_plain(lines, count) or self._read_carefully(lines, count)
                self._numbers.hold_to(values)
                if len(values):
                    if self._may_have_header and not count:
                        top, line = values[:LINES_SEARCHED, self._numeric], self._shape.first_data_line + 1
                        self._warn("numeric-header", csv_doubts.numeric_header(top, line))
                    yield self._rows(count, values, texts)
                with np.errstate(all="ignore"):
                    self._sums += np.einsum("ij->j", np.nan_to_num(values) if self._layout.fillable else values)
                count, lines = count + len(values), []
            if not count:
                raise InputError("has a header but no rows. Give at least one row of numbers.")

    def _place(self, row: int) -> str:
        return f"line {self._foot[row].first_line + 1}"

    def _other_cells(self, row: int) -> Sequence[str]:
        features = set(self.columns.features)
        return [cell for place, cell in enumerate(self._foot[row].cells) if place not in features]

    @property
    def _text_columns(self) -> list[int]:
        return [
            *([] if self.columns.id is None else [self.columns.id]),
            *self.columns.labels,
            *self.columns.groups.values(),
        ]

    def _rows(self, first: int, values: Array, texts: dict[int, Sequence[str]]) -> Rows:
        ids = labels = None
        numbers = np.arange(first, first + len(values))
        if self.columns.id is not None:
            ids = np.array([cell.strip() for cell in texts[self.columns.id]], object)
        if self.columns.labels:
            needed = self._needed(numbers)
            labels = np.array([self._labels(place, texts[place], needed) for place in self.columns.labels], object).T
        return Rows(numbers, values, ids, labels, groups=group_texts(self.columns, texts.__getitem__, len(values)))

    def _labels(self, place: int, cells: Sequence[str], needed: Array) -> list[str]:
        """Numeric labels lose their decimal commas here, where the file's mark is known."""
        if place == self.columns.sequence:
            return [cell.strip() for cell in cells]
        marks = "," if self._numbers.points_are_decimal else ",."
        numeric = [cell for cell in dict.fromkeys(cells) if any(mark in cell for mark in marks) and looks_numeric(cell)]
        self._numbers.learn(numeric)
        with located(f"column {quoted(self.columns.header[place])}"):
            wanted = set(compress(cells, needed)) if numeric else set()
            spellings = {cell: repr(self._numbers.read(cell)) for cell in numeric if cell in wanted}
        return [spellings.get(cell) or cell.strip() for cell in cells]

    def _read_plain(self, lines: list[str], first: int) -> Parsed | None:
        delimiter = self._shape.delimiter
        if not self._numbers.points_are_decimal or set(self._numeric_places) & set(self._text_columns):
            return None
        start = self._text.lines_read - len(lines)
        foot = list(islice((n for n in reversed(range(len(lines))) if lines[n].strip()), FOOT_ROWS))
        if not foot or _says_total(lines[foot[0]].split(delimiter)):
            return None
        if (parsed := self._parse_plain(lines)) is None:
            return None
        values = parsed[0]
        self._foot = {
            first + len(values) - 1 - back: Record(
                lines[n].split(delimiter.strip(" ") or None), start + n, start + n + 1
            )
            for back, n in enumerate(foot)
        }
        if not self._points_settled:
            if re.search(r"\.[0-9]{3}\b", "\n".join(lines)):
                self._doubt_points(records(lines, delimiter, start))
            else:
                self._points_settled = bool((values % 1 > 0).any())
        return parsed

    def _parse_plain(self, lines: list[str]) -> Parsed | None:
        features, layout = self.columns.features, self._layout
        texts = self._text_columns + [features[feature] for feature in layout.categories]
        if (parsed := parse_plain(lines, self._shape, features, texts, bool(layout.fillable))) is None:
            return None
        values, cells = parsed
        try:
            for feature in layout.categories:
                values[:, feature] = self._levels.codes(feature, cells[features[feature]])
        except InputError:
            return None
        may_be_empty_row = self._takes_only_gaps and np.isnan(values).all(axis=1).any()
        return None if may_be_empty_row or layout.refused(values).any() else parsed

    def _read_carefully(self, lines: list[str], first: int) -> Parsed:
        found, width = self._records(lines, first), self._shape.width
        numbers = np.arange(first, first + len(found))
        needed = self._needed(numbers)
        kept = [self._full_width(record, strict) for record, strict in zip(found, needed.tolist(), strict=True)]
        cells = list(zip(*(record.cells for record in kept), strict=True)) or [()] * width
        for place in self._numeric_places:
            self._numbers.learn(cells[place])
        line_numbers = np.array([record.first_line + 1 for record in kept])

        def read(some: Array | slice) -> Array:
            columns = [cells[place] for place in self.columns.features]
            if not isinstance(some, slice):
                columns = [tuple(compress(column, some)) for column in columns]
            return np.column_stack([self._column(n, column, line_numbers[some]) for n, column in enumerate(columns)])

        try:
            block = self._values(numbers, read)
        except InputError as error:
            is_foot = str(error).startswith(f"line {line_numbers[-1]},") and has_label(kept[-1].cells)
            raise (
                InputError(f"{error} If the line is a summary of the others, remove it.") if is_foot else error
            ) from None
        if kept and needed[-1] and _says_total(kept[-1].cells) and self._ends_in_sum(block):
            raise InputError(f"line {line_numbers[-1]}: is the total of the rows above it. Remove it.")
        self._foot = dict(zip(numbers[-FOOT_ROWS:].tolist(), kept[-FOOT_ROWS:], strict=True))
        if not self._points_settled and self._numbers.points_are_decimal:
            self._doubt_points(kept)
        return block, {place: cells[place] for place in self._text_columns}

    def _records(self, lines: list[str], first: int) -> list[Record]:
        end, delimiter = self._text.lines_read, self._shape.delimiter
        found: list[Record] = []
        # A quoted cell may run on past the block.
        all_lines = chain(lines, self._text.one_by_one())
        try:
            for record in records(all_lines, delimiter, end - len(lines), padding=bool(self._layout.categories)):
                if record.cells and not is_comment(record.cells, delimiter):
                    found.append(record)
                    if record.next_line > record.first_line + 1:
                        self._warn("rows-in-cell", csv_doubts.rows_in_cell(record, delimiter, len(self._numeric)))
                elif not record.cells and self._takes_only_gaps:
                    self._note_empty_row(record.first_line, lines[record.first_line - end + len(lines)])
                if record.next_line >= end:
                    break
        except InputError:
            # Past a broken quote no row can be numbered, which matters only if one is needed.
            if self._spans is None or max(span.stop for span in self._spans) > first + len(found):
                raise
        return found

    def _note_empty_row(self, number: int, line: str) -> None:
        """Spreadsheets leave such lines, but this model could also take one as a row."""
        if line.strip(" ") and not self._noted_empty_row:
            self._noted_empty_row = True
            self.notify(
                f"{self.name}: Skipping lines of empty cells, such as line {number + 1}. To keep one, write NA in it."
            )

    def _doubt_points(self, rows: Iterable[Record]) -> None:
        self._points_settled, doubt = csv_doubts.ambiguous_decimal(rows, self._numeric_places + self.columns.labels)
        self._warn("ambiguous-decimal", doubt)

    def _ends_in_sum(self, block: Array) -> bool:
        with np.errstate(all="ignore"):
            sums = self._sums + block[:-1].sum(axis=0)
            return bool((np.isclose(block[-1], sums) & (sums != 0)).any())

    def _full_width(self, record: Record, needed: bool) -> Record:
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
        if not fits and not needed:
            cells = []  # they may have shifted, so they prove nothing
        elif not fits:
            line = record.first_line + 1
            raise InputError(f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. {remedy}")
        return record._replace(cells=(cells + [""] * width)[:width])

    def _column(self, feature: int, cells: Sequence[str], line_numbers: Array) -> Array:
        layout, is_category = self._layout, feature in self._layout.categories
        if not is_category and feature not in layout.indices:
            values = self._numbers.column(cells)
            if values is not None and (feature in layout.fillable or not np.isnan(values).any()):
                return values
        known: dict[str, float] = {}
        for cell, line in zip(cells, line_numbers.tolist(), strict=True):
            if cell not in known:
                try:
                    value = self._levels.code(feature, cell) if is_category else self._numbers.read(cell)
                    known[cell] = layout.check(feature, value, cell)
                except InputError as error:
                    name = (self.columns.names or self._layout.columns)[feature]
                    may_be_header = self._shape.header is None and line == self._shape.first_data_line + 1
                    hint = " If the line is a header, pass --header." if may_be_header else ""
                    raise InputError(f"line {line}, column {quoted(name)}: {error}{hint}") from None
        return np.array([known[cell] for cell in cells], np.float64)


def _says_total(cells: list[str]) -> bool:
    return plain(cells[0]).rstrip(":") in ("total", "totals", "grand total", "sum")
