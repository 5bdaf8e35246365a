"""Rows for a model of text, from a file or a pipe: a text on each line, or CSV with a header."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, counted, reading
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.csv.shape import LINES_SEARCHED
from nexplain_cli.readers.tables.csv.text_lines import TextLines
from nexplain_cli.readers.tables.in_memory import as_texts, group_texts
from nexplain_cli.readers.tables.table import Table
from nexplain_cli.readers.tables.texts import TEXTS_AT_ONCE, bare_columns, text_columns

DELIMITERS = (",", "\t", ";", "|")
OF_LINES = ("", ".txt")  # the endings of files that need not be tables


class TextFile(Table):
    """No line below the header is taken for a comment or a total, since any of them may be a text."""

    _cells: Iterator[list[str]]

    def __init__(self, name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> None:
        super().__init__(name, layout)
        self._file = file
        with reading(name):
            self._text = text = TextLines(file, options.encoding or "utf-8")  # kept, or it would close the file
            if not (start := text.block()):
                raise InputError("has no rows. Give at least one text.")
            lines = chain(start, chain.from_iterable(iter(text.block, [])))
            is_table = Path(name).suffix.lower() not in OF_LINES
            top = self._header_line(start, options) if is_table and options.header is not False else 0
            mark, header = self._as_header(start[top], options)
            if is_table or ((options.texts or layout.medium == "image") and self._has_the_names(header)):
                self.columns = text_columns(header, layout, options)
                skipped = top + (options.header is not False)
                self._cells = self._records(islice(lines, skipped, None), skipped, mark, len(header))
            elif len(layout.columns) > 1:
                raise InputError("has one text on a line, but --text-column names a pair. Give a table with both.")
            else:
                self.columns, self._cells, skipped = bare_columns(layout), ([line] for line in lines), 0
        self._estimate = size and round((len(start) - skipped) * size / min(size, len("\n".join(start).encode()) + 1))

    def _header_line(self, lines: Sequence[str], options: TableOptions) -> int:
        """The first with the wanted names. What is above it is a title."""
        headers = (self._as_header(line, options)[1] for line in lines[:LINES_SEARCHED])
        return next((place for place, header in enumerate(headers) if self._has_the_names(header)), 0)

    def _has_the_names(self, header: list[str]) -> bool:
        return all(map(NameIndex(header).matches, self._layout.columns))

    def _as_header(self, line: str, options: TableOptions) -> tuple[str, list[str]]:
        """The delimiter under which it has most of the wanted names, and those that it then gives the columns."""
        marks = [options.delimiter] if options.delimiter else DELIMITERS
        splits = {mark: next(csv.reader([line[: csv.field_size_limit()]], delimiter=mark), []) for mark in marks}
        if options.header is False:
            splits = {mark: list(map(str, range(len(cells)))) for mark, cells in splits.items()}

        def merit(mark: str) -> tuple[int, int]:
            names = NameIndex([cell.strip() for cell in splits[mark]])
            return sum(bool(names.matches(name)) for name in self._layout.columns), len(splits[mark])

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

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        if needed is not None:
            self._cells = islice(self._cells, max(span.stop for span in needed))
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        columns, count = self.columns, 0
        with reading(self.name):
            while records := list(islice(self._cells, TEXTS_AT_ONCE)):
                cells = np.array(records, object)
                ids = None if columns.id is None else as_texts(cells[:, columns.id])
                labels = as_texts(cells[:, columns.labels]) if columns.labels else None
                numbers = np.arange(count, count := count + len(cells))
                groups = group_texts(columns, cells.T.__getitem__, len(cells))
                yield Rows(numbers, cells[:, columns.features], ids, labels, groups=groups)
            if not count:
                raise InputError("has a header but no rows. Give at least one text.")

    def estimated_rows(self) -> int | None:
        return self._estimate

    def close(self) -> None:
        self._file.close()
