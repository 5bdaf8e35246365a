"""Lines of CSV split into cells."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.tables.numbers import looks_numeric


class Record(NamedTuple):
    cells: list[str]  # none, for an empty row
    first_line: int  # counted from 0
    next_line: int


def records(lines: Iterable[str], delimiter: str, start: int = 0, padding: bool = False) -> Iterator[Record]:
    """`start` is the number of lines that the file has before these. With `padding`, cells keep their first spaces."""
    pending: list[str] = []

    def terminated() -> Iterator[str]:
        for line in lines:
            pending.append((line.replace("\t", " ").strip() if delimiter == " " else line) + "\n")
            yield pending[-1]
        if pending:
            raise csv.Error

    try:
        for cells in csv.reader(terminated(), delimiter=delimiter, skipinitialspace=True):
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
    """`# ` and then words. With a number in a later cell, it may be a row whose id starts that way."""
    if delimiter == " ":
        return cells[0] == "#"
    return cells[0].split()[:1] == ["#"] and not any(map(looks_numeric, cells[1:]))
