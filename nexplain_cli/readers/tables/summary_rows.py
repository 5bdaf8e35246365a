"""A row at the foot of a table that sums or averages the others."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from nexplain_cli.core.names import plain
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array

FOOT_ROWS = 3  # a total may have a mean and a count below it
MOST_CHANCE = 1e-3
LABEL = re.compile(r"\b((sub)?totals?|sums?|averages?|avg|means?|overall|all)\b")


class SummaryFinder:
    """Is shown every block in turn."""

    def __init__(self, numeric: list[int]) -> None:
        self._numeric, self._count = numeric, 0
        self._sums: Array | float = 0.0
        self._gaps: Array | int = 0
        self._earlier: list[Array] = []

    def find(self, rows: Rows, other_cells: Callable[[int], Sequence[str]]) -> int | None:
        """The number of the first such row among the block's last."""
        values, found = rows.values, None
        foot = max(0, len(values) - FOOT_ROWS)
        with np.errstate(all="ignore"):
            self._add(values[:foot])
            for place in range(foot, len(values)):
                if found is None and self._count > 1 and (fits := self._fits(values[place])).any():
                    number = int(rows.numbers[place])
                    cells = [*other_cells(number), *([] if rows.ids is None else [rows.ids[place]])]
                    above = np.concatenate([*self._earlier, values[max(0, place - 100) : place]])
                    found = number if self._is_no_accident(values[place], fits, above, cells) else None
                self._add(values[place : place + 1])
        self._earlier = [values[-FOOT_ROWS:].copy()]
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

    def _is_no_accident(self, row: Array, fits: Array, above: Array, cells: Sequence[str]) -> bool:
        row, spreads = row[self._numeric], (np.fmax.reduce(above) - np.fmin.reduce(above))[self._numeric]
        if has_label(cells):
            return bool(2 * fits.sum() >= len(fits) or (fits & (spreads > 10 * _last_digits(row))).any())
        if not fits.all():
            return False
        # A value that other rows have too, such as a sparse column's 0, proves nothing.
        telling = ~(above[:, self._numeric] == row).any(axis=0)
        digits = _last_digits(row[telling])
        chance = np.prod(digits / (spreads[telling] + digits))
        return bool(chance < MOST_CHANCE and (telling.sum() > 1 or self._count > FOOT_ROWS))


def has_label(cells: Sequence[str]) -> bool:
    return any(LABEL.search(plain(cell)) for cell in cells)


def _last_digits(values: Array) -> Array:
    """The unit of each value's last digit, and at most 1."""
    units, places = np.ones(len(values)), np.flatnonzero(values % 1 > 0)
    units[places] = [10.0 ** int(Decimal(repr(value)).as_tuple().exponent) for value in values[places].tolist()]
    return units
