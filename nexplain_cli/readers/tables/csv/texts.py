"""Rows for a model of text, from a file or a pipe: a text on each line, or CSV with a header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, counted, listed, option, quoted, reading
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.columns import TableOptions, bare_columns, match_columns
from nexplain_cli.readers.tables.csv.dialect import LINES_SEARCHED
from nexplain_cli.readers.tables.lines import LinesTable
from nexplain_cli.readers.tables.numbers import NumberReader
from nexplain_cli.readers.tables.table import TEXTS_AT_ONCE

DELIMITERS = (",", "\t", ";", "|")


class TextFile(LinesTable):
    """No line below the header is taken for a comment or a total, since any of them may be a text."""

    _cells: Iterator[list[str]]

    def _start(self, lines: list[str], options: TableOptions) -> list[str]:
        if not lines:
            raise InputError("has no rows. Give at least one text.")
        schema, suffix = self._schema, Path(self.name.lower().removesuffix(".gz")).suffix
        is_table = suffix not in ("", ".txt")
        top = 0 if options.header is False else self._header_line(lines, options, is_table)
        mark, header = self._as_header(lines[top], options)
        # In a .txt file, a lone word is more likely a text than a header.
        may_be_header = options.text_column or schema.kind == "image" or len(header) > 1 or not suffix
        every = _without_last_blanks(chain(lines, chain.from_iterable(iter(self._lines.block, []))))
        if is_table or options.header or (may_be_header and self._has_the_names(header)):
            self.columns = match_columns(header, len(header), schema, options)
            self.number_reader = NumberReader(options.decimal, doubt_points=mark != ",")
            skipped = top + (options.header is not False)
            self._cells = self._records(islice(every, skipped, None), skipped, mark, len(header))
        elif len(schema.columns) > 1:
            raise InputError(
                f"has one text on a line, but {option('text_column')} names a pair. Give a table with both."
            )
        elif options.header is None and schema.kind != "image" and _is_header(header, lines[:LINES_SEARCHED], mark):
            raise InputError(
                f"line 1 looks like a header, but has no column {quoted(schema.columns[0])}. Name one of "
                f"{listed(header, 12)} with {option('text_column')}, or pass {option('header', False)} if each line "
                "is a text."
            )
        else:
            self.columns, self._cells, skipped = bare_columns(schema), ([line] for line in every), 0
        return lines[skipped:]

    def _header_line(self, lines: Sequence[str], options: TableOptions, is_table: bool) -> int:
        """Returns the first line with the wanted names. What is above it is a title."""
        for place, line in enumerate(lines[:LINES_SEARCHED]):
            header = self._as_header(line, options)[1]
            may_be_prose = place and not is_table and (len(header) < 2 or re.search("[,;] ", line))
            if self._has_the_names(header) and not may_be_prose:
                return place
        return 0

    def _has_the_names(self, header: list[str]) -> bool:
        return all(map(NameIndex(header).matches, self._schema.columns))

    def _as_header(self, line: str, options: TableOptions) -> tuple[str, list[str]]:
        """Returns the delimiter under which the line has most of the wanted names, and the names that it gives."""
        marks = [options.delimiter] if options.delimiter else DELIMITERS
        splits = {mark: next(csv.reader([line[: csv.field_size_limit()]], delimiter=mark), []) for mark in marks}
        if options.header is False:
            splits = {mark: list(map(str, range(len(cells)))) for mark, cells in splits.items()}

        def merit(mark: str) -> tuple[int, int]:
            names = NameIndex([cell.strip() for cell in splits[mark]])
            return sum(bool(names.matches(name)) for name in self._schema.columns), len(splits[mark])

        best = max(splits, key=merit)
        return best, [cell.strip() for cell in splits[best]]

    def _records(self, lines: Iterator[str], above: int, mark: str, width: int) -> Iterator[list[str]]:
        reader, line = csv.reader((each + "\n" for each in lines), delimiter=mark, strict=True), above + 1
        try:
            for cells in reader:
                if width > 1 and not "".join(cells).strip():
                    cells = []  # an empty row, as spreadsheets save it
                if cells and len(cells) != width:
                    raise InputError(
                        f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. "
                        "Put quotes around a text that holds the separator or a line break."
                    )
                if cells:
                    yield cells
                line = above + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise InputError(
                    f"line {line}: a cell has over {csv.field_size_limit():,} characters, the limit. "
                    "Shorten it, or close its quote."
                ) from None
            raise InputError(
                f"line {line}: a quote does not close at the end of its cell. Put quotes around the whole text, "
                "and double those inside it."
            ) from None

    def _read_blocks(self) -> Iterator[Rows]:
        records, count = islice(self._cells, max(span.stop for span in self._spans) if self._spans else None), 0
        with reading(self.name):
            while block := list(islice(records, TEXTS_AT_ONCE)):
                cells, numbers = np.array(block, object), np.arange(count, count := count + len(block))
                texts = {place: as_texts(cells[:, place]) for place in self.columns.texts}
                yield self.columns.rows(numbers, cells[:, self.columns.features], texts.__getitem__)
            if not count:
                raise InputError("has no rows. Give at least one text.")


def _is_header(names: list[str], lines: list[str], mark: str) -> bool:
    """Returns whether the first line is bare names, with no space as prose has, above rows of as many cells."""
    if len(names) < 2 or " " in lines[0].strip() or not all(re.fullmatch(r"[\w.-]*", name) for name in names):
        return False
    with suppress(csv.Error):
        widths = [len(cells) for cells in csv.reader(lines, delimiter=mark) if cells]
        return len(widths) > 1 and set(widths[: max(2, len(widths) - 1)]) == {len(names)}  # The last may be cut.
    return False


def _without_last_blanks(lines: Iterable[str]) -> Iterator[str]:
    blanks: list[str] = []
    for is_text, run in groupby(lines, lambda line: bool(line.strip())):
        if is_text:
            yield from chain(blanks, run)
        else:
            blanks = list(run)
