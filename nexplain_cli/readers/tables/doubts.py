"""Signs that a table, though it can be read, was meant otherwise."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, option
from nexplain_cli.readers.tables.csv.records import Record
from nexplain_cli.readers.tables.numbers import looks_numeric

FOOT_ROWS = 3  # a total may have a mean and a count below it
ROWS_COMPARED, CAPTIONS_COMPARED = 100, 20
MOST_CHANCE = 0.01  # that an ordinary last row fits as well
SUMMARY_WORD = re.compile(r"((grand |sub)?totals?|sums?|averages?|avg|means?|overall|all)[:.]?")


class SummaryFinder:
    """Finds a row at the foot that sums or averages the others. It is shown every block in turn."""

    def __init__(self, numeric: list[int]) -> None:
        self._numeric, self._count = numeric, 0
        self._sums: Array | float = 0.0
        self._gaps: Array | int = 0
        self._earlier: list[Array] = []

    def find(self, rows: Rows, captions: Sequence[Sequence[str]]) -> int | None:
        """Returns the number of the first such row among the block's last, whose other cells are `captions`."""
        values, found = rows.values, None
        foot = max(0, len(values) - FOOT_ROWS)
        with np.errstate(all="ignore"):
            self._add(values[:foot])
            for place in range(foot, len(values)):
                if found is None and self._count and (fits := self._fits(values[place])).any():
                    above = np.concatenate([*self._earlier, values[max(0, place - ROWS_COMPARED) : place]])
                    end = max(0, len(captions) + place - len(values))
                    own = set(captions[end]).difference(*captions[:end])
                    is_last = place == len(values) - 1
                    if self._is_no_accident(values[place, self._numeric], fits, above[:, self._numeric], own, is_last):
                        found = int(rows.numbers[place])
                self._add(values[place : place + 1])
        self._earlier = [values[-ROWS_COMPARED:].copy()]
        return found

    def _add(self, values: Array) -> None:
        sums, self._count = np.einsum("ij->j", values), self._count + len(values)
        if np.isnan(sums).any():  # spreadsheets leave gaps out of sums and means
            sums, self._gaps = np.nansum(values, axis=0), self._gaps + np.isnan(values).sum(axis=0)
        self._sums = self._sums + sums

    def _fits(self, row: Array) -> Array:
        """Per numeric column: is it the sum or the mean, to the digits that it shows?"""
        row, sums = row[self._numeric], np.asarray(self._sums)[self._numeric]
        means = np.asarray(self._sums / (self._count - self._gaps))[self._numeric]
        gaps = np.minimum(abs(row - sums), abs(row - means))
        fits = gaps <= np.where(np.round(row, 3) == row, 0.5, 5e-4) + 1e-6 * abs(row)  # counting digits is slow
        fits[fits] = gaps[fits] <= _last_digits(row[fits]) / 2 + 1e-6 * abs(row[fits])
        return fits

    def _is_no_accident(self, row: Array, fits: Array, above: Array, caption: set[str], is_last: bool) -> bool:
        """Small whole numbers often fit by chance, as the last row of a truth table does."""
        spreads = np.fmax(np.fmax.reduce(above), row) - np.fmin(np.fmin.reduce(above), row)
        digits, twins = _last_digits(row), (above == row).sum(axis=0)
        # A value that several other rows have too, such as a sparse column's 0, proves nothing.
        chance = np.prod(np.where(twins > 1, 1, np.maximum(digits / (spreads + digits), twins / len(above)))[fits])
        is_whole = (fits | np.isnan(row)).all()
        if says_summary(caption):
            return bool(is_whole or chance < 0.1)
        has_caption = any(re.fullmatch(r"\D*[^\W\d]\D*", cell) for cell in caption)  # in any language
        most = MOST_CHANCE * (10 if has_caption else 1) / (1 if is_last and (has_caption or self._count > 2) else 10)
        return bool(is_whole and self._count > 1 and chance < most)


def says_summary(cells: Iterable[str]) -> bool:
    return any(SUMMARY_WORD.fullmatch(plain(cell)) for cell in cells)


def _last_digits(values: Array) -> Array:
    """The unit of each value's last digit, and at most 1."""
    units, places = np.ones(len(values)), np.flatnonzero(values % 1 > 0)
    units[places] = [10.0 ** int(Decimal(repr(value)).as_tuple().exponent) for value in values[places].tolist()]
    return units


def refuse_numeric_header(values: Array, line: int) -> None:
    """`values` are the first rows of a table that has no header of words."""
    first, rest = values[0], values[1:][np.isfinite(values[1:]).all(axis=1)]
    if not len(rest) or not len(first) or not np.isfinite(first).all() or len(set(first)) < len(first):
        return
    with np.errstate(all="ignore"):
        gaps = np.maximum(rest.min(axis=0) - first, first - rest.max(axis=0))
        far = (gaps > np.ptp(rest, axis=0)) & (len(rest) > 1)
        if _is_series(first) and not any(map(_is_series, rest[:3])):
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


def _is_series(row: Array) -> bool:
    """Years, or evenly spaced whole numbers in any order."""
    steps = set(np.diff(np.sort(row)))
    are_years = ((row >= 1900) & (row <= 2100)).all()
    is_even = len(steps) == 1 and steps != {0} and (len(row) > 2 or steps == {1})
    return bool(not (row % 1).any() and (are_years or is_even))


def refuse_rows_in_cell(record: Record, delimiter: str, numbers_per_row: int) -> None:
    """However many lines one row takes, only one of them can look like a whole row."""
    lines = (line.split(delimiter) for line in delimiter.join(record.cells).split("\n"))
    whole = sum(
        len(cells) >= len(record.cells) and sum(map(looks_numeric, cells)) >= numbers_per_row for cells in lines
    )
    if whole > 1:
        raise InputError(
            f"line {record.first_line + 1}: a quoted cell runs to line {record.next_line}, and holds lines that look "
            "like rows. If they are, remove the stray quotes; if not, give the table as Parquet or JSON Lines."
        )


def refuse_row_names(rows: Sequence[Record], width: int, features: Sequence[int], numeric: Sequence[int]) -> None:
    """A spare, empty cell at the end of each row may be the last column's own, pushed there by a name in front."""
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
