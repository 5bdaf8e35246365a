"""Splitting CSV into cells, and telling its delimiter, header and first row from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from nexplain_cli import limits
from nexplain_cli.core.categories import YES_NO
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, option, quoted
from nexplain_cli.readers.tables.columns import TableOptions, is_numbered
from nexplain_cli.readers.tables.numbers import is_spoilt_number, looks_numeric

DELIMITERS = (",", ";", "\t", "|", " ")
LINES_SEARCHED = 100
CELLS_COMPARED = 50


class Record(NamedTuple):
    cells: list[str]  # none, for an empty row
    first_line: int  # counted from 0
    next_line: int


def records(lines: Iterable[str], delimiter: str, start: int = 0, padding: bool = False) -> Iterator[Record]:
    """Yields the cells of each row.

    `start` is the number of lines that the file has before these. With `padding`, cells keep their first spaces.
    """
    pending: list[str] = []

    def terminated() -> Iterator[str]:
        for line in lines:
            pending.append((line.replace("\t", " ").strip() if delimiter == " " else line) + "\n")
            yield pending[-1]
        if pending:
            raise csv.Error

    try:
        for cells in csv.reader(terminated(), delimiter=delimiter, skipinitialspace=True):
            if len(cells) > limits.CSV_COLUMNS:
                raise InputError(
                    f"line {start + 1}: has over {limits.CSV_COLUMNS:,} cells, the limit. Check {option('delimiter')}."
                )
            if len(pending) > 1:
                # Only a well-formed cell may span lines, or a stray quote would swallow the rows up to the next.
                next(csv.reader(pending, delimiter=delimiter, skipinitialspace=True, strict=True))
            if padding and delimiter != " " and any(" " in line for line in pending):
                # Read this way, a quote after a space is no quote, so only cells that agree are taken.
                padded = next(csv.reader(pending, delimiter=delimiter))
                if len(padded) == len(cells):
                    cells = [raw if raw.lstrip(" ") == cell else cell for raw, cell in zip(padded, cells, strict=True)]
            yield Record(cells if "".join(cells).strip() else [], start, start + len(pending))
            start += len(pending)
            pending.clear()
    except csv.Error as error:
        if len(pending) == 1 and error.args:
            raise InputError(
                f"line {start + 1}: a cell has over {csv.field_size_limit():,} characters, the limit. "
                f"Check {option('delimiter')}."
            ) from None
        raise InputError(f"line {start + 1}: a quote is never closed. Close or remove it.") from None


def is_comment(cells: list[str], delimiter: str) -> bool:
    """Returns whether the line is `# ` and then words. With a number in a later cell, it may be a row."""
    if delimiter == " ":
        return cells[0] == "#"
    return cells[0].split()[:1] == ["#"] and not any(map(looks_numeric, cells[1:]))


class Dialect(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_data_line: int
    padded: bool  # every row seen has more cells than the table has columns
    notices: tuple[str, ...]
    top: list[Record]  # the lines that all this was told from


def find_dialect(lines: Sequence[str], schema: Schema, options: TableOptions) -> Dialect:
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines = ["", *lines[1:]]
    delimiter = options.delimiter or (declared[1] if declared else _best_delimiter(lines, schema, options))
    sample = _sample(lines, delimiter)
    if not sample:
        raise InputError("has no rows. Give at least one row of numbers.")
    # `No` may head a column, but is a value above other such words.
    for place in (place for place, cell in enumerate(sample[-1].cells) if cell.strip().lower() in YES_NO):
        for cells in (record.cells for record in sample if place < len(record.cells)):
            cells[place] = "true" if cells[place].strip().lower() in YES_NO else cells[place]
    comments = {record.first_line for record in sample if is_comment(record.cells, delimiter)}
    body = [record for record in sample if record.first_line not in comments] or sample
    width = Counter(_filled(record.cells) for record in reversed(body)).most_common(1)[0][0]
    if len(schema.columns) - 1 in schema.fillable:  # the empty cells at the end may be gaps
        width = max(width, min(len(schema.columns), len(body[-1].cells)))
    names = NameIndex(schema.columns if schema.named else ())
    sample = [_as_names(record, lines[record.first_line], delimiter, width, names) for record in sample]

    header, notices = None, []
    if options.header is not False:
        header = _header_by_names(sample, schema, options)
    known_by_names = header is not None
    if header is None and options.header is not False:
        header = _header_by_look(sample, comments, width, schema, options)
        if header is not None and not options.header and header.cells[0].strip() == "0":
            notices.append(
                f"Taking line {header.first_line + 1} as pandas' header. If it is data, pass {option('header', False)}."
            )
    first = header or next((record for record in body if not _is_title(record.cells, width)), body[-1])
    if not known_by_names and body[0].first_line < first.first_line:
        # Nothing proves that these lines are not damaged rows.
        title = quoted(body[0].cells[0].strip())
        notices.append(f"The table starts at line {first.first_line + 1}. Skipping what is above, from {title}.")

    width = len(header.cells) if header else max(width, _filled(first.cells))
    first_data_line = header.next_line if header else first.first_line
    padded = all(len(record.cells) > width for record in body if record.first_line >= first_data_line)
    return Dialect(delimiter, header.cells if header else None, width, first_data_line, padded, tuple(notices), body)


def _sample(lines: Sequence[str], delimiter: str) -> list[Record]:
    sample = []
    try:
        for record in islice((record for record in records(lines, delimiter) if record.cells), LINES_SEARCHED):
            sample.append(record)
    except InputError:
        # A quoted cell may only be cut off by the end of these lines. If not, reading the rows will say so.
        if not sample:
            raise
    return sample


def _best_delimiter(lines: Sequence[str], schema: Schema, options: TableOptions) -> str:
    """Returns the delimiter under which most of the text turns into numbers and the model's names."""
    head = list(islice((line for line in lines if line.strip() and not line.startswith("# ")), LINES_SEARCHED))
    present = [mark for mark in DELIMITERS if mark != options.decimal and any(mark in line for line in head)]
    if " " in present and len(head[-1].split()) == 1:
        present.remove(" ")  # the spaces are in a title or a name
    if len(present) < 2:
        return present[0] if present else "\t"
    names = NameIndex(schema.columns if schema.named else ())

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


def _as_names(record: Record, line: str, delimiter: str, width: int, names: NameIndex) -> Record:
    """Drops the `#` of numpy.savetxt, whose header is free text and may have a separator of its own."""
    first = record.cells[0].strip()
    if not first.startswith("#") or names.matches(first):
        return record
    if not is_comment(record.cells, delimiter) and _has_values(record.cells):
        return record
    marks = DELIMITERS if delimiter == " " else (delimiter, *DELIMITERS)
    for mark in marks if line.lstrip().startswith("#") else ():
        with suppress(InputError):
            cells = next(records([line.lstrip().lstrip("#")], mark)).cells
            if _filled(cells) == width:
                return record._replace(cells=cells)
    stands_alone = first == "#" and delimiter == " "
    return record._replace(cells=(stands_alone and record.cells[1:]) or [first.lstrip("#"), *record.cells[1:]])


def _header_by_names(sample: list[Record], schema: Schema, options: TableOptions) -> Record | None:
    """Returns the line with most of the model's and the options' names, down to the first full row of numbers."""
    wanted = [*(schema.columns if schema.named else ()), *(name for name in options.other_columns if name)]
    words = [name for name in wanted if not looks_numeric(name)]
    if not words and not schema.named:
        return None
    numeric_columns = max(1, len(schema.columns) - len(schema.categories))
    top = list(takewhile(lambda record: sum(map(looks_numeric, record.cells)) < numeric_columns, sample))
    best, best_merit = None, (0, 0)
    for record in sample[: len(top) + 1]:
        cells = NameIndex(record.cells)
        # Among numbers, one matching word may be a row's id or label.
        if numbers := list(filter(looks_numeric, record.cells)):
            is_complete = schema.named and all(map(cells.matches, schema.columns))
            if not is_complete and not (words and is_numbered(numbers)):
                continue
        found = sum(bool(cells.matches(name)) for name in words or schema.columns)
        if found and (merit := (found, _filled(record.cells))) > best_merit:
            best, best_merit = record, merit
    return best


def _header_by_look(
    sample: list[Record], comments: set[int], width: int, schema: Schema, options: TableOptions
) -> Record | None:
    """Returns a line of words as wide as the table, above the first row; or else pandas' 0, 1, 2, ..."""
    needed = min(width, len(schema.columns))
    rows = (record for record in sample if record.first_line not in comments and _is_row(record.cells, needed))
    first_row = next(rows, None)
    above = [
        record
        for record in takewhile(lambda record: record is not first_row, sample)
        if (_filled(record.cells) == width if record.first_line in comments else not _is_title(record.cells, width))
    ]
    wordy = [record for record in above if not _has_values(record.cells)]
    if uncommented := [record for record in wordy if record.first_line not in comments]:
        # The first of the widest, so that a row of words or units below the header is refused as a row.
        return uncommented[-1] if width == 1 else max(uncommented, key=lambda record: _filled(record.cells))
    if wordy:
        return wordy[-1]
    if options.header:
        return above[0] if above else first_row or sample[0]
    if first_row is not None and first_row is not sample[-1] and is_numbered(first_row.cells):
        return first_row
    return None


def _filled(cells: list[str]) -> int:
    """Returns the number of cells, without the empty ones at the end."""
    return next((place + 1 for place in reversed(range(len(cells))) if cells[place].strip()), 0)


def _has_values(cells: list[str]) -> bool:
    """Returns whether the cells hold data. One number is enough, while one `Na` or `5%` among words is a name."""
    filled = list(filter(str.strip, cells))
    return any(map(looks_numeric, filled)) or 2 * sum(map(is_spoilt_number, filled)) >= len(filled)


def _is_row(cells: list[str], needed: int) -> bool:
    return sum(bool(cell.strip()) for cell in cells) >= needed and _has_values(cells)


def _is_title(cells: list[str], width: int) -> bool:
    """Returns whether these are words on a line narrower than the table, and cannot be a damaged row."""
    return _filled(cells) < width and bool(cells[0].strip()) and not _has_values(cells)
