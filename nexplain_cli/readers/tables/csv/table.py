"""CSV from a file or a pipe, in blocks."""

from collections.abc import Sequence
from itertools import chain, compress

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, located, option, quoted
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.csv.dialect import LINES_SEARCHED, Record, find_dialect, is_comment, records
from nexplain_cli.readers.tables.csv.plain import as_json, with_numpy
from nexplain_cli.readers.tables.lines import LinesTable
from nexplain_cli.readers.tables.numbers import NumberReader, looks_numeric
from nexplain_cli.readers.tables.summary_rows import (
    CAPTIONS_COMPARED,
    says_summary,
)

Block = tuple[Array, dict[int, Sequence[str]], Array]  # the values, the cells of the columns of text, and the lines


class CsvTable(LinesTable):
    """Reads each block with a library's parser if it is plain, and otherwise cell by cell."""

    def _start(self, lines: list[str], options: TableOptions) -> list[str]:
        schema = self._schema
        dialect = self._dialect = find_dialect(lines, schema, options)
        self.columns = match_columns(dialect.header, dialect.width, schema, options)
        self._format_notices += dialect.notices
        features, top = self.columns.features, [row for row in dialect.top if row.first_line >= dialect.first_data_line]
        self._numeric_places = [features[feature] for feature in self._numeric]
        if dialect.header is not None and dialect.padded:
            _refuse_row_names(top, dialect.width, features, self._numeric_places)
        self._may_have_header = dialect.header is None and options.header is None
        self._takes_only_gaps, self._noted_empty_row = len(schema.fillable) == len(schema.columns), False
        self._foot: list[list[str]] = []  # the cells of the last rows read
        # Those who write 52.100 for a thousand do not put commas between cells.
        self.number_reader = NumberReader(options.decimal, doubt_points=dialect.delimiter != ",")
        if dialect.delimiter != ",":
            whole = [row.cells for row in top if len(row.cells) >= dialect.width]
            self.number_reader.learn([cells[place] for cells in whole for place in self._numeric_places])
        # The first rows choose the one quick parser of the file.
        self._texts = self.columns.texts + [features[feature] for feature in schema.categories]
        first = [lines[row.first_line] for row in top]
        may_be_json = dialect.delimiter == "," and not schema.categories
        self._parse = as_json if may_be_json and as_json(first, dialect, [], [], bool(schema.fillable)) else with_numpy
        return lines[dialect.first_data_line :]

    def _read_lines(self, lines: list[str], first: int) -> Rows | None:
        values, cells, line_numbers = self._read_plain(lines) or self._read_carefully(lines, first)
        if not len(values):
            return None
        self.number_reader.hold_to(values)
        self._place_rows(numbers := np.arange(first, first + len(values)), line_numbers)
        if self._may_have_header and not first:
            _refuse_numeric_header(values[:LINES_SEARCHED, self._numeric], line_numbers[0])

        def texts_at(place: int) -> Array:
            is_label = place in self.columns.labels and place != self.columns.sequence
            texts = (
                self._labels(place, cells[place], self._needed(numbers)) if is_label else map(str.strip, cells[place])
            )
            return np.fromiter(texts, object, len(numbers))

        return self.columns.rows(numbers, values, texts_at)

    def _captions(self, rows: Rows) -> list[list[str]]:
        others = set(range(self._dialect.width)).difference(self.columns.features)
        return [[cells[place] for place in others] for cells in self._foot]

    def _labels(self, place: int, cells: Sequence[str], needed: Array) -> list[str]:
        """Returns the labels. Numeric ones lose their decimal commas here, where the file's mark is known."""
        marks = "," if self.number_reader.points_are_decimal else ",."
        numeric = [cell for cell in dict.fromkeys(cells) if any(mark in cell for mark in marks) and looks_numeric(cell)]
        self.number_reader.learn(numeric)
        with located(f"column {quoted(self.columns.header[place])}"):
            wanted = set(compress(cells, needed)) if numeric else set()
            spellings = {cell: repr(self.number_reader.read(cell)) for cell in numeric if cell in wanted}
        return [spellings.get(cell) or cell.strip() for cell in cells]

    def _read_plain(self, lines: list[str]) -> Block | None:
        """Returns None for a block in which anything needs a closer look."""
        features, schema, dialect = self.columns.features, self._schema, self._dialect
        line_numbers = np.arange(len(lines)) + self._lines.count - len(lines) + 1
        if not all(lines):
            line_numbers, lines = line_numbers[list(map(bool, lines))], list(filter(None, lines))
        if not lines or not self.number_reader.takes_plainly(lines) or set(self._numeric_places) & set(self._texts):
            return None
        if (
            parsed := self._parse(lines, dialect, features, self._texts, bool(schema.fillable) and dialect.width > 1)
        ) is None:
            return None
        values, cells = parsed
        try:
            for feature in schema.categories:
                values[:, feature] = self._levels.codes(feature, cells[features[feature]])
        except InputError:
            return None
        self._foot = [line.split(dialect.delimiter.strip(" ") or None) for line in lines[-CAPTIONS_COMPARED:]]
        may_be_empty_row = self._takes_only_gaps and np.isnan(values).all(axis=1).any()
        return None if may_be_empty_row or schema.refused(values).any() else (values, cells, line_numbers)

    def _read_carefully(self, lines: list[str], first: int) -> Block:
        found, width = self._records(lines, first), self._dialect.width
        numbers = np.arange(first, first + len(found))
        needed = self._needed(numbers)
        kept = [self._full_width(record, strict) for record, strict in zip(found, needed.tolist(), strict=True)]
        cells = list(zip(*(record.cells for record in kept), strict=True)) or [()] * width
        for place in self._numeric_places:
            self.number_reader.learn(cells[place])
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
        end, delimiter = self._lines.count, self._dialect.delimiter
        found: list[Record] = []
        # A quoted cell may run on past the block.
        all_lines = chain(lines, self._lines.one_by_one())
        try:
            for record in records(all_lines, delimiter, end - len(lines), padding=bool(self._schema.categories)):
                if record.cells and not is_comment(record.cells, delimiter):
                    if record.next_line > record.first_line + 1:
                        _refuse_rows_in_cell(record, delimiter, len(self._numeric))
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
        """Gives a notice once, since this model could also take a line of empty cells as a row."""
        if line.strip(" ") and not self._noted_empty_row:
            self._noted_empty_row = True
            self.note(f"Skipping lines of empty cells, such as line {number + 1}. To keep one, write NA in it.")

    def _full_width(self, record: Record, needed: bool) -> Record:
        width, cells, header = self._dialect.width, record.cells, self._dialect.header
        if len(cells) == width:
            return record
        if len(cells) < width:
            fits = header is not None and not "".join(header[len(cells) :]).strip()
            remedy = "Add the missing cells, or remove the line."
        else:
            # Where the last column may be empty, one row's spare empty cell may mean that the row has shifted.
            fits = not "".join(cells[width:]).strip() and (self._dialect.padded or width - 1 in self.columns.features)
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
            values = self.number_reader.column(cells)
            if values is not None and (feature in schema.fillable or not np.isnan(values).any()):
                return values
        known: dict[str, float] = {}
        for cell, line in zip(cells, line_numbers.tolist(), strict=True):
            if cell not in known:
                try:
                    value = self._levels.code(feature, cell) if is_category else self.number_reader.read(cell)
                    known[cell] = schema.check(feature, value, cell)
                except InputError as error:
                    name = (self.columns.names or self._schema.columns)[feature]
                    may_be_header = self._dialect.header is None and line == self._dialect.first_data_line + 1
                    hint = f" If the line is a header, pass {option('header', True)}." if may_be_header else ""
                    raise InputError(f"line {line}, column {quoted(name)}: {error}{hint}") from None
        return np.array([known[cell] for cell in cells], np.float64)


def _refuse_numeric_header(values: Array, line: int) -> None:
    """Refuses a first row that stands apart from the others, in a table that has no header of words."""
    first, rest = values[0], values[1:][np.isfinite(values[1:]).all(axis=1)]
    if not len(rest) or not len(first) or not np.isfinite(first).all() or len(set(first)) < len(first):
        return
    with np.errstate(all="ignore"):
        gaps = np.maximum(rest.min(axis=0) - first, first - rest.max(axis=0))
        far = (gaps > np.ptp(rest, axis=0)) & (len(rest) > 1)
        if _is_progression(first) and not any(map(_is_progression, rest[:3])):
            sizes = abs(rest)
            far |= (abs(first) > 4 * sizes.max(axis=0, initial=1)) | (4 * np.maximum(1, abs(first)) < sizes.min(axis=0))
            far |= (gaps > 0) & (len(rest) >= 10)
            far |= ((rest % 1 > 0).mean(axis=0) > 0.6) & (len(rest) > 1)
            apart = 2 * far.sum() >= len(far)
        else:
            is_like_names = not (first % 1).any() or (len(first) > 2 and (np.diff(first) > 0).all())
            apart = is_like_names and far.all() and len(rest) * len(first) >= 8 and len(rest) > 2
    if apart:
        raise InputError(
            f"line {line}: stands apart from the rows below it, as a header of numbers would. "
            f"Pass {option('header', True)} if it is one, or else {option('header', False)}."
        )


def _is_progression(row: Array) -> bool:
    """Returns whether the row holds years, or evenly spaced whole numbers in any order."""
    steps = set(np.diff(np.sort(row)))
    are_years = ((row >= 1900) & (row <= 2100)).all()
    is_even = len(steps) == 1 and steps != {0} and (len(row) > 2 or steps == {1})
    return bool(not (row % 1).any() and (are_years or is_even))


def _refuse_rows_in_cell(record: Record, delimiter: str, numbers_per_row: int) -> None:
    """Refuses a quoted cell that has swallowed rows. Of one row's lines, only one can look like a whole row."""
    lines = (line.split(delimiter) for line in delimiter.join(record.cells).split("\n"))
    whole = sum(
        len(cells) >= len(record.cells) and sum(map(looks_numeric, cells)) >= numbers_per_row for cells in lines
    )
    if whole > 1:
        raise InputError(
            f"line {record.first_line + 1}: a quoted cell runs to line {record.next_line}, and holds lines that look "
            "like rows. If they are, remove the stray quotes; if not, give the table as Parquet or JSON Lines."
        )


def _refuse_row_names(rows: Sequence[Record], width: int, features: Sequence[int], numeric: Sequence[int]) -> None:
    """Refuses rows whose spare, empty last cell may have been pushed there by a row name in front."""
    if not rows or width - 1 in features or any(len(record.cells) != width + 1 for record in rows):
        return
    names = [record.cells[0].strip() for record in rows]
    can_shift = all(looks_numeric(rows[0].cells[place + 1]) for place in numeric) and rows[0].cells[width - 1].strip()
    are_names = len(set(names)) == len(names) and all(name.isdecimal() or not looks_numeric(name) for name in names)
    if can_shift and are_names:
        raise InputError(
            f"line {rows[0].first_line + 1}: has one cell more than the header, so its first may be a row name, as "
            "R's write.table adds. If so, put a separator at the start of the header; if not, at its end."
        )
