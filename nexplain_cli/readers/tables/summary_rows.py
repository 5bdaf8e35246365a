"""Finding a row at the foot of a table that sums or averages the others."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array

FOOT_ROWS = 3  # a total may have a mean and a count below it
ROWS_COMPARED, CAPTIONS_COMPARED = 100, 20
MOST_CHANCE = 0.01  # that an ordinary last row fits as well
SUMMARY_WORD = re.compile(r"((grand |sub)?totals?|sums?|averages?|avg|means?|overall|all)[:.]?")


class SummaryFinder:
    """Keeps the running sums of a table, and so must be shown every block in turn."""

    def __init__(self, numeric: list[int]) -> None:
        self._numeric, self._count = numeric, 0
        self._sums: Array | float = 0.0
        self._gaps: Array | int = 0
        self._earlier: list[Array] = []

    def find(self, rows: Rows, captions: Sequence[Sequence[str]]) -> int | None:
        """Returns the number of the first summary among the block's last rows, whose other cells are `captions`."""
        values, found = rows.values, None
        foot = max(0, len(values) - FOOT_ROWS)
        with np.errstate(all="ignore"):
            self._add(values[:foot])
            for place in range(foot, len(values)):
                end = max(0, len(captions) + place - len(values))
                own = set(captions[end]).difference(*captions[:end])
                if found is None and self._count and (fits := self._fits(values[place], says_summary(own))).any():
                    above = np.concatenate([*self._earlier, values[max(0, place - ROWS_COMPARED) : place]])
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

    def _fits(self, row: Array, is_labelled: bool) -> Array:
        """Returns, for each numeric column, whether the row holds its sum or its mean to the digits shown.

        Unless the row is labelled as a summary, no column fits where one plainly does not.
        """
        row, sums = row[self._numeric], np.asarray(self._sums)[self._numeric]
        means = np.asarray(self._sums / (self._count - self._gaps))[self._numeric]
        gaps = np.minimum(abs(row - sums), abs(row - means))
        fits = gaps <= np.where(np.round(row, 3) == row, 0.5, 5e-4) + 1e-6 * abs(row)  # counting digits is slow
        fits &= is_labelled or (fits | np.isnan(row)).all()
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
    """Returns the unit of each value's last digit, which is at most 1."""
    units, places = np.ones(len(values)), np.flatnonzero(values % 1 > 0)
    units[places] = [10.0 ** int(Decimal(repr(value)).as_tuple().exponent) for value in values[places].tolist()]
    return units
