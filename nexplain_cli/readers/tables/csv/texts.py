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
from nexplain_cli.readers.tables.csv.text_lines import TextLines
from nexplain_cli.readers.tables.in_memory import as_texts, group_texts
from nexplain_cli.readers.tables.table import Table
from nexplain_cli.readers.tables.texts import TEXTS_AT_ONCE, bare_columns, text_columns

DELIMITERS = (",", "\t", ";", "|")
OF_LINES = ("", ".txt")  # the endings of files that need not be tables


class TextFile(Table):
    """No line is taken for a title, a comment or a total, since any of them may be a text."""

    _cells: Iterator[list[str]]

    def __init__(self, name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> None:
        super().__init__(name, layout)
        self._file = file
        with reading(name):
            self._text = self._text = text = TextLines(
                file, options.encoding or "utf-8"
            )  # kept, or it would close the file
            if not (start := text.block()):
                raise InputError("has no rows. Give at least one text.")
            lines = chain(start, chain.from_iterable(iter(text.block, [])))
            mark, header = self._first_line(start[0], options)
            is_named = (bool(options.texts) or layout.medium == "image") and all(
                map(NameIndex(header).matches, layout.columns)
            )
            if is_named or Path(name).suffix.lower() not in OF_LINES:
                self.columns = text_columns(header, layout, options)
                skipped = int(options.header is not False)
                self._cells = islice(self._records(lines, mark, len(header)), skipped, None)
            elif len(layout.columns) > 1:
                raise InputError("has one text on a line, but --text-column names a pair. Give a table with both.")
            else:
                self.columns, self._cells, skipped = bare_columns(layout), ([line] for line in lines), 0
        self._estimate = size and round((len(start) - skipped) * size / min(size, len("\n".join(start).encode()) + 1))

    def _first_line(self, line: str, options: TableOptions) -> tuple[str, list[str]]:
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

    def _records(self, lines: Iterator[str], mark: str, width: int) -> Iterator[list[str]]:
        reader, line = csv.reader((each + "\n" for each in lines), delimiter=mark, strict=True), 1
        try:
            for cells in reader:
                if cells and len(cells) != width:
                    raise InputError(
                        f"line {line}: has {counted(len(cells), 'cell')}, but the table has {width:,}. "
                        "Put quotes around a text that holds the separator or a line break."
                    )
                if cells:
                    yield cells
                line = reader.line_num + 1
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
