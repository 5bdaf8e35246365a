"""An Excel workbook's first sheet, as the lines of CSV that Excel would save."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from types import SimpleNamespace
from typing import Any

from nexplain_cli import limits
from nexplain_cli.errors import InputError, import_extra, quoted
from nexplain_cli.readers.tables.lines import Lines, refuse_bomb

WORKBOOKS = (".xlsx", ".xlsm")
ROWS_AT_ONCE = 1000
BOOK, NOT_COMPUTED = "xl/workbook.xml", re.compile(rb'fullCalcOnLoad="(1|true)"')
SAVE_AS_CSV = "Save its sheet as CSV."


class SheetLines(Lines):
    """Each row is one line, whatever line breaks its cells hold, so lines are numbered as the sheet's rows are."""

    def __init__(self, file: Any, size: int, decimal: str) -> None:
        super().__init__(file, size)
        self._decimal = decimal

    def _read(self) -> Iterator[list[str]]:
        rows, writer, width = self._rows(), csv.writer(SimpleNamespace(write=str)), 0
        while True:
            try:
                with warnings.catch_warnings(action="ignore"):  # they are about styles and extensions
                    block = list(islice(rows, ROWS_AT_ONCE))
            except (InputError, MemoryError):
                raise
            except Exception as error:  # the library lets each parser's own through
                raise InputError(f"is damaged or not an Excel workbook ({error!s:.200}). {SAVE_AS_CSV}") from None
            if not block:
                return
            width = width or max(map(len, block))
            yield [writer.writerow(row + [""] * (width - len(row)))[:-2] if row else "" for row in block]

    def _rows(self) -> Iterator[list[str]]:
        archive = zipfile.ZipFile(self.file)
        unpacked = sum(part.file_size for part in archive.infolist())
        refuse_bomb(unpacked, self._size or 0, limits.WORKBOOK_RATIO, SAVE_AS_CSV)
        # A program that computes no formula saves 0 or nothing as its value. Its text is then read, and is no number.
        is_computed = not (BOOK in archive.namelist() and NOT_COMPUTED.search(archive.read(BOOK)))
        book = import_extra("openpyxl", "excel").load_workbook(
            self.file, read_only=True, data_only=is_computed, keep_links=False
        )
        sheet, *others = (each for each in book.worksheets if each.sheet_state == "visible")
        if others:
            self.note(f"Only its first sheet, {quoted(sheet.title)}, is read.")
        sheet.reset_dimensions()  # some writers state too few, and the rest would be lost
        size = widest = 0
        for cells in sheet.iter_rows(values_only=True):
            row, widest = list(map(self._text, cells)), max(widest, len(cells))
            # Empty cells and repeated texts take no room in the file.
            size += 16 + widest + sum(map(len, row))
            refuse_bomb(size, self._size or 0, limits.WORKBOOK_RATIO, SAVE_AS_CSV)
            while row and not row[-1]:
                row.pop()
            yield row

    def _text(self, cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).replace(".", self._decimal)
        return str(cell).removesuffix(" 00:00:00") if isinstance(cell, datetime) else "" if cell is None else str(cell)
