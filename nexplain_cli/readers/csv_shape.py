"""Where a CSV's table starts and how its cells are separated, told from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from nexplain_cli.core.features import Features
from nexplain_cli.core.names import NameIndex
from nexplain_cli.errors import InputError
from nexplain_cli.readers.columns import TableOptions, is_numbered
from nexplain_cli.readers.numbers import MISSING, looks_numeric

DELIMITERS = (",", ";", "\t", "|", " ")
LINES_SEARCHED = 100
CELLS_COMPARED = 50


class Record(NamedTuple):
    cells: list[str]
    first_line: int  # counted from 0 in the lines given
    next_line: int


class CsvShape(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_data_line: int
    notices: tuple[str, ...] = ()


def records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """An empty row has no cells."""
    ended = False

    def terminated() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            yield (line.replace("\t", " ").strip() if delimiter == " " else line) + "\n"
        ended = True

    reader = csv.reader(terminated(), delimiter=delimiter, skipinitialspace=True)
    first_line = 0
    try:
        for cells in reader:
            if ended:
                raise csv.Error
            yield Record(cells if "".join(cells).strip() else [], first_line, reader.line_num)
            first_line = reader.line_num
    except csv.Error:
        raise UnclosedQuote(first_line) from None


class UnclosedQuote(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def find_shape(lines: Sequence[str], layout: Features, options: TableOptions) -> CsvShape:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines = ["", *lines[1:]]
    delimiter = options.delimiter or (declared[1] if declared else _best_delimiter(lines, layout, options))
    sample = _sample(lines, delimiter)
    if not sample:
        raise InputError("has no rows. Give at least one row of numbers.")
    width = Counter(_filled(record.cells) for record in reversed(sample)).most_common(1)[0][0]
    needed = min(width, len(layout.columns))
    start = next((n for n, record in enumerate(sample) if _is_data(record.cells, needed)), len(sample))
    notices: tuple[str, ...] = ()
    header = None if options.header is False else _header(sample[: start + 1], start, width, layout, options)
    if header is None and options.header is None and len(sample) > start + 1 and is_numbered(sample[start].cells):
        header = sample[start]
        if header.cells[0].strip():
            notices = (f"Taking line {header.first_line + 1} as pandas' header. If it is data, pass --no-header.",)
    if header is not None:
        names = _names(header.cells, delimiter)
        return CsvShape(delimiter, names, len(names), header.next_line, notices)
    first = next((record for record in sample if not _is_title(record.cells, width)), sample[-1])
    return CsvShape(delimiter, None, max(width, _filled(first.cells)), first.first_line)


def _sample(lines: Sequence[str], delimiter: str) -> list[Record]:
    sample = []
    try:
        for record in islice((record for record in records(lines, delimiter) if record.cells), LINES_SEARCHED):
            sample.append(record)
    except UnclosedQuote as error:
        if not sample:
            raise InputError(f"line {error.line + 1}: a quote is never closed. Close or remove it.") from None
    return sample


def _best_delimiter(lines: Sequence[str], layout: Features, options: TableOptions) -> str:
    """The one under which most of the text turns into numbers and the model's names."""
    head = list(islice((line for line in lines if line.strip()), LINES_SEARCHED))
    present = [mark for mark in DELIMITERS if mark != options.decimal and any(mark in line for line in head)]
    if " " in present and len(head[-1].split()) == 1:
        present.remove(" ")  # the spaces are in a title or a name
    if len(present) < 2:
        return present[0] if present else "\t"
    names = NameIndex(layout.columns if layout.named else ())

    def merit(delimiter: str) -> tuple[int, int]:
        try:
            sample = [record.cells for record in _sample(head, delimiter) if len(record.cells) > 1]
        except InputError:
            return 0, 0
        named = max(
            (sum(bool(names.matches(cell)) for cell in cells[:CELLS_COMPARED]) for cells in sample[:10]), default=0
        )
        digits = sum(sum(map(str.isalnum, cell)) for cells in sample[-3:] for cell in cells if looks_numeric(cell))
        return named, digits

    return max(present, key=merit)


def _header(top: list[Record], start: int, width: int, layout: Features, options: TableOptions) -> Record | None:
    """Among the lines above the data, and the first line that looks like data."""
    if layout.named:
        names = NameIndex(layout.columns)
        counts = [sum(bool(names.matches(cell.lstrip("#"))) for cell in record.cells) for record in top]
        best = counts.index(max(counts))
        numbers_only = all(map(looks_numeric, layout.columns))
        if counts[best] >= (len(layout.columns) if numbers_only or best == start else 1):
            return top[best]
    above = [record for record in top[:start] if not _is_title(record.cells, width)]
    wordy = [record for record in above if not any(map(_is_value, record.cells))]
    if wordy:
        return wordy[-1] if width == 1 or layout.named else max(wordy, key=lambda record: _filled(record.cells))
    return (above or top[start:] or top)[0] if options.header else None


def _names(cells: list[str], delimiter: str) -> list[str]:
    """Without the `#` that numpy.savetxt writes."""
    names = [cells[0].strip().lstrip("#"), *cells[1:]]
    return names[1:] if delimiter == " " and not names[0] else names


def _filled(cells: list[str]) -> int:
    """The width without empty cells at the end."""
    return next((place + 1 for place in reversed(range(len(cells))) if cells[place].strip()), 0)


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or cell.strip().lower() in MISSING


def _is_data(cells: list[str], needed: int) -> bool:
    if cells[0].lstrip().startswith("#") and not any(map(_is_value, cells[:2])):
        return False
    return sum(bool(cell.strip()) for cell in cells) >= needed and any(map(_is_value, cells))


def _is_title(cells: list[str], width: int) -> bool:
    """Words on a line narrower than the table. A line that may be a damaged row is not a title."""
    values = sum(map(_is_value, cells))
    return _filled(cells) < width and bool(cells[0].strip()) and not values
