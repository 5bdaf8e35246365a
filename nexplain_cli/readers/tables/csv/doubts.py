"""Signs that a CSV, though it can be read, was meant otherwise. Each gives the line and the remedy, or None."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, quoted
from nexplain_cli.readers.tables.csv.records import Record
from nexplain_cli.readers.tables.numbers import PROOFS, looks_numeric

THOUSAND = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")


def ambiguous_decimal(rows: Iterable[Record], places: Sequence[int]) -> tuple[bool, str | None]:
    """Whether these rows settle what a point is, and the doubt if they settle it by habit alone."""
    doubt = None
    for record in rows:
        for cell in (record.cells[place].strip() for place in places if place < len(record.cells)):
            if THOUSAND.fullmatch(cell):
                doubt = doubt or (
                    f"line {record.first_line + 1}: {quoted(cell)} is read as {float(cell):g}, but may mean "
                    f"{cell.replace('.', '')}. Give the decimal mark: --decimal '.' keeps this, and --decimal ',' "
                    "reads thousands."
                )
            elif PROOFS["."].search(cell) and looks_numeric(cell):
                return True, None
    return doubt is not None, doubt


def numeric_header(values: Array, line: int) -> str | None:
    """`values` are the first rows of a table that has no header of words."""
    first, rest = values[0], values[1:][np.isfinite(values[1:]).all(axis=1)]
    if not len(rest) or not len(first) or not np.isfinite(first).all() or len(set(first)) < len(first):
        return None
    with np.errstate(all="ignore"):
        gaps = np.maximum(rest.min(axis=0) - first, first - rest.max(axis=0))
        far = (gaps > np.ptp(rest, axis=0)) & (len(rest) > 1)
        if _is_series(first) and not any(map(_is_series, rest[:3])):
            sizes = abs(rest)
            far |= (abs(first) > 4 * sizes.max(axis=0)) | (4 * np.maximum(1, abs(first)) < sizes.min(axis=0))
            far |= (gaps > 0) & (len(rest) >= 10)
            far |= ((rest % 1 > 0).mean(axis=0) > 0.6) & (len(rest) > 1)
            apart = 2 * far.sum() >= len(far)
        else:
            is_like_names = not (first % 1).any() or (len(first) > 2 and (np.diff(first) > 0).all())
            apart = is_like_names and far.all() and len(rest) * len(first) >= 8 and len(rest) > 2
    if not apart:
        return None
    return (
        f"line {line}: is read as a row, but stands apart from the rest, as a header of numbers would. "
        "Pass --header if it is one, or else --no-header."
    )


def _is_series(row: Array) -> bool:
    """Years, or evenly spaced whole numbers in any order."""
    steps = set(np.diff(np.sort(row)))
    are_years = ((row >= 1900) & (row <= 2100)).all()
    is_even = len(steps) == 1 and steps != {0} and (len(row) > 2 or steps == {1})
    return bool(not (row % 1).any() and (are_years or is_even))


def rows_in_cell(record: Record, delimiter: str, numbers_per_row: int) -> str | None:
    """However many lines one row takes, only one of them can look like a whole row."""
    lines = (line.split(delimiter) for line in delimiter.join(record.cells).split("\n"))
    whole = sum(
        len(cells) >= len(record.cells) and sum(map(looks_numeric, cells)) >= numbers_per_row for cells in lines
    )
    if whole < 2:
        return None
    return (
        f"line {record.first_line + 1}: a quoted cell runs to line {record.next_line}, and holds lines that look like "
        "rows. They are read as its text. If they are rows, remove the stray quotes."
    )


def row_names(rows: Sequence[Record], width: int, features: Sequence[int], numeric: Sequence[int]) -> str | None:
    """A spare, empty cell at the end of each row may be the last column's own, pushed there by a name in front."""
    if not rows or width - 1 in features or any(len(record.cells) != width + 1 for record in rows):
        return None
    names = [record.cells[0].strip() for record in rows]
    can_shift = all(looks_numeric(rows[0].cells[place + 1]) for place in numeric) and rows[0].cells[width - 1].strip()
    are_names = len(set(names)) == len(names) and all(name.isdecimal() or not looks_numeric(name) for name in names)
    if not can_shift or not are_names:
        return None
    doubt = (
        f"line {rows[0].first_line + 1}: has one cell more than the header, so its first may be a row name, as R's "
        "write.table adds. If so, put a separator at the start of the header; if not, at its end."
    )
    if 0 in features and any(names == [str(start + n) for n in range(len(names))] for start in (0, 1)):
        raise InputError(doubt)
    return doubt
