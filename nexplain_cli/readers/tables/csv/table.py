"""CSV from a file or a pipe, in blocks."""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, located, option, quoted
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.csv.plain import as_json, with_numpy
from nexplain_cli.readers.tables.csv.records import Record, is_comment, records
from nexplain_cli.readers.tables.csv.shape import LINES_SEARCHED, find_shape
from nexplain_cli.readers.tables.doubts import (
    CAPTIONS_COMPARED,
    refuse_numeric_header,
    refuse_row_names,
    refuse_rows_in_cell,
    says_summary,
)
from nexplain_cli.readers.tables.lines import LinesTable
from nexplain_cli.readers.tables.numbers import NumberReader, looks_numeric

Block = tuple[Array, dict[int, Sequence[str]], Array]  # the values, the cells of the columns of text, and the lines


class CsvTable(LinesTable):
    def _start(self, lines: list[str], options: TableOptions) -> list[str]:
        schema = self._schema
        shape = self._shape = find_shape(lines, schema, options)
        self.columns = match_columns(shape.header, shape.width, schema, options)
        self._format_notices += shape.notices
        features, top = self.columns.features, [row for row in shape.top if row.first_line >= shape.first_data_line]
        self._numeric_places = [features[feature] for feature in self._numeric]
        if shape.header is not None and shape.padded:
            refuse_row_names(top, shape.width, features, self._numeric_places)
        self._may_have_header = shape.header is None and options.header is None
        self._takes_only_gaps, self._noted_empty_row = len(schema.fillable) == len(schema.columns), False
        self._foot: list[list[str]] = []  # the cells of the last rows read
        # Those who write 52.100 for a thousand do not put commas between cells.
        self._numbers = NumberReader(options.decimal, doubt_points=shape.delimiter != ",")
        if shape.delimiter != ",":
            whole = [row.cells for row in top if len(row.cells) >= shape.width]
            self._numbers.learn([cells[place] for cells in whole for place in self._numeric_places])
        # The first rows choose the one quick parser of the file.
        self._texts = self.columns.texts + [features[feature] for feature in schema.categories]
        first = [lines[row.first_line] for row in top]
        may_be_json = shape.delimiter == "," and not schema.categories
        self._parse = as_json if may_be_json and as_json(first, shape, [], [], bool(schema.fillable)) else with_numpy
        return lines[shape.first_data_line :]

    def _read_lines(self, lines: list[str], first: int) -> Rows | None:
        values, cells, line_numbers = self._read_plain(lines) or self._read_carefully(lines, first)
        if not len(values):
            return None
        self._numbers.hold_to(values)
        self._place_rows(numbers := np.arange(first, first + len(values)), line_numbers)
        if self._may_have_header and not first:
            refuse_numeric_header(values[:LINES_SEARCHED, self._numeric], line_numbers[0])

        def texts_at(place: int) -> Array:
            is_label = place in self.columns.labels and place != self.columns.sequence
            texts = (
                self._labels(place, cells[place], self._needed(numbers)) if is_label else map(str.strip, cells[place])
            )
            return np.fromiter(texts, object, len(numbers))

        return self.columns.rows(numbers, values, texts_at)

    def _captions(self, rows: Rows) -> list[list[str]]:
        others = set(range(self._shape.width)).difference(self.columns.features)
        return [[cells[place] for place in others] for cells in self._foot]

    def _labels(self, place: int, cells: Sequence[str], needed: Array) -> list[str]:
        """Numeric labels lose their decimal commas here, where the file's mark is known."""
        marks = "," if self._numbers.points_are_decimal else ",."
        numeric = [cell for cell in dict.fromkeys(cells) if any(mark in cell for mark in marks) and looks_numeric(cell)]
        self._numbers.learn(numeric)
        with located(f"column {quoted(self.columns.header[place])}"):
            wanted = set(compress(cells, needed)) if numeric else set()
            spellings = {cell: repr(self._numbers.read(cell)) for cell in numeric if cell in wanted}
        return [spellings.get(cell) or cell.strip() for cell in cells]

    def _read_plain(self, lines: list[str]) -> Block | None:
        features, schema, shape = self.columns.features, self._schema, self._shape
        line_numbers = np.arange(len(lines)) + self._lines.count - len(lines) + 1
        if not all(lines):
            line_numbers, lines = line_numbers[list(map(bool, lines))], list(filter(None, lines))
        if not lines or not self._numbers.takes_plainly(lines) or set(self._numeric_places) & set(self._texts):
            return None
        if (
            parsed := self._parse(lines, shape, features, self._texts, bool(schema.fillable) and shape.width > 1)
        ) is None:
            return None
        values, cells = parsed
        try:
            for feature in schema.categories:
                values[:, feature] = self._levels.codes(feature, cells[features[feature]])
        except InputError:
            return None
        self._foot = [line.split(shape.delimiter.strip(" ") or None) for line in lines[-CAPTIONS_COMPARED:]]
        may_be_empty_row = self._takes_only_gaps and np.isnan(values).all(axis=1).any()
        return None if may_be_empty_row or schema.refused(values).any() else (values, cells, line_numbers)

    def _read_carefully(self, lines: list[str], first: int) -> Block:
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
            is_foot = str(error).startswith(f"line {line_numbers[-1]},") and says_summary(kept[-1].cells)
            raise (
                InputError(f"{error} If the line is a summary of the others, remove it.") if is_foot else error
            ) from None
        self._foot = [record.cells for record in kept[-CAPTIONS_COMPARED:]]
        return block, {place: cells[place] for place in self._texts}, line_numbers

    def _records(self, lines: list[str], first: int) -> list[Record]:
        end, delimiter = self._lines.count, self._shape.delimiter
        found: list[Record] = []
        # A quoted cell may run on past the block.
        all_lines = chain(lines, self._lines.one_by_one())
        try:
            for record in records(all_lines, delimiter, end - len(lines), padding=bool(self._schema.categories)):
                if record.cells and not is_comment(record.cells, delimiter):
                    if record.next_line > record.first_line + 1:
                        refuse_rows_in_cell(record, delimiter, len(self._numeric))
                    found.append(record)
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
            self.note(f"Skipping lines of empty cells, such as line {number + 1}. To keep one, write NA in it.")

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
            remedy = (
                f"Give every column a header cell, quote cells that hold the separator, or set {option('decimal')}."
            )
        if not fits and not needed:
            cells = []  # they may have shifted, so they prove nothing
        elif not fits:
            line = record.first_line + 1
            raise InputError(f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. {remedy}")
        return record._replace(cells=(cells + [""] * width)[:width])

    def _column(self, feature: int, cells: Sequence[str], line_numbers: Array) -> Array:
        schema, is_category = self._schema, feature in self._schema.categories
        if not is_category and feature not in schema.indices:
            values = self._numbers.column(cells)
            if values is not None and (feature in schema.fillable or not np.isnan(values).any()):
                return values
        known: dict[str, float] = {}
        for cell, line in zip(cells, line_numbers.tolist(), strict=True):
            if cell not in known:
                try:
                    value = self._levels.code(feature, cell) if is_category else self._numbers.read(cell)
                    known[cell] = schema.check(feature, value, cell)
                except InputError as error:
                    name = (self.columns.names or self._schema.columns)[feature]
                    may_be_header = self._shape.header is None and line == self._shape.first_data_line + 1
                    hint = f" If the line is a header, pass {option('header', True)}." if may_be_header else ""
                    raise InputError(f"line {line}, column {quoted(name)}: {error}{hint}") from None
        return np.array([known[cell] for cell in cells], np.float64)
