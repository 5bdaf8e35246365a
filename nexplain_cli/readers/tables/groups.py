"""From a column's cells to the names of the groups that its rows are in. A number is cut in bands."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.categories import is_gap
from nexplain_cli.core.names import NameIndex, loose_inside
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, located, option, quoted, suggestion
from nexplain_cli.options.kinds import GivenColumn
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.columns import column_and_cuts
from nexplain_cli.readers.tables.numbers import NumberReader, looks_numeric
from nexplain_cli.readers.tables.table import Table

MISSING = "missing"
EACH = "each"  # In place of cuts, it makes a group of each value.
MOST_UNCUT = 10  # A number with more distinct values is cut at its quartiles.


class GroupColumn:
    """A feature groups the rows as the model reads it, and any other column by its text. A number is cut in bands."""

    def __init__(
        self, given: str, table: Table, schema: Schema, notify: Callable[[str], None], as_written: bool = False
    ) -> None:
        """A column that is read `as_written` only comes along with the rows, and may have any number of values."""
        self._given, self._table, self._schema, self._notify = given, table, schema, notify
        self._as_written = as_written
        self._names: set[str] = set()
        self._first_spellings: dict[str, str] = {}
        columns, features = table.columns, schema.columns if schema.kind == "table" else ()
        self._own = as_texts(given.cells) if isinstance(given, GivenColumn) else None
        name, cuts = column_and_cuts(given, NameIndex([*columns.header, *features]))
        self._feature: int | None = None
        if self._own is not None:
            name, cuts = given, None
        elif features and (place := columns.groups.get(given)) in columns.features:
            self._feature = columns.features.index(place)
        elif given not in columns.groups:
            if len(matches := NameIndex(features).matches(name)) != 1:
                known = f"Use one of: {listed(columns.header, 12)}." if columns.header else "Give a table that has it."
                column = quoted(name) + " to group by" * (not as_written)
                raise InputError(f"{table.name}: has no column {column}.{suggestion(name, columns.header)} {known}")
            self._feature = matches[0]
        self._name, self._where = name, f"{table.name}: column {quoted(name)}"
        self._cuts = None if cuts in (None, EACH) else parse_cuts(str(cuts), name)
        has_levels = self._feature in {*schema.categories, *schema.indices}
        self._is_settled = as_written or cuts is not None or has_levels

    def settle(self, all_rows: Callable[[], RowStore]) -> None:
        """Decides from the whole table whether the column is cut at its quartiles, unless that is known."""
        if self._is_settled:
            return
        table = all_rows()
        if self._own is not None and len(self._own) != len(table):
            raise InputError(
                f"{option('group_by')} has {counted(len(self._own), 'value')}, but there are "
                f"{counted(len(table), 'row')}. Give one for each.",
                "group_by",
            )
        if self._has_many_numbers(table):
            numbers = np.concatenate([self._numbers(rows) for rows in table])
            distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
            if len(distinct) > MOST_UNCUT:
                self._cuts = quartile_cuts(distinct, counts)
                name = self._name
                others = f" For other cuts write {name}:X,Y, and for a group of each value {name}:{EACH}."
                self._notify(
                    f"{self._where} has {len(distinct):,} values, so it is cut at its quartiles."
                    + others * (self._own is None)
                )
        self._is_settled = True

    def names(self, rows: Rows) -> Array:
        if self._cuts:
            numbers = self._numbers(rows)
            return np.where(np.isnan(numbers), MISSING, band_names(numbers, self._cuts))
        cells = self._cells(rows)
        if self._as_written:
            return np.array(cells, object)
        if self._feature is None:  # So that 1 and 1.0, as pandas writes it beside a gap, are one group.
            spelt = {cell: re.sub(r"^(-?[0-9]+)[.,]0$", r"\1", cell) for cell in dict.fromkeys(cells)}
            cells = list(map(spelt.__getitem__, cells))
        return np.array(self._noted(cells), object)

    def _cells(self, rows: Rows) -> list[str]:
        if self._own is not None:
            return self._own[rows.numbers].tolist()
        if self._feature is None:
            assert rows.groups is not None
            return rows.groups[:, list(self._table.columns.groups).index(self._given)].tolist()
        values, places = np.unique(rows.values[:, self._feature], return_inverse=True)
        written = [self._schema.written(self._feature, value) for value in values.tolist()]
        return as_texts(written, keep_padding=True)[places].tolist()

    def _has_many_numbers(self, table: Iterable[Rows]) -> bool:
        """Returns whether every cell is a number or a gap, with too many spellings to make a group of each."""
        if self._feature is not None:
            return True
        seen: set[str] = set()
        for rows in table:
            cells = set(self._cells(rows))
            is_plain = NumberReader().column(list(cells)) is not None
            if not is_plain and not all(is_gap(cell) or looks_numeric(cell) for cell in cells):
                return False
            if len(seen) <= MOST_UNCUT:
                seen |= cells
        return len(seen) > MOST_UNCUT

    def _numbers(self, rows: Rows) -> Array:
        if self._feature is not None and self._feature not in self._schema.categories:
            return rows.values[:, self._feature]
        self._reader.learn(cells := self._cells(rows))
        if (numbers := self._reader.column(cells)) is not None:
            return numbers
        if not any(map(looks_numeric, cells)) and (word := next((each for each in cells if not is_gap(each)), None)):
            raise InputError(f"{self._where} holds levels, such as {quoted(word)}, so it has no bands. Give no cuts.")
        with located(self._where):
            known = {cell: self._reader.read(cell) for cell in dict.fromkeys(cells)}
        return np.array([known[cell] for cell in cells])

    @cached_property
    def _reader(self) -> NumberReader:
        """A copy of the table's, so that this column has no say in how the features are read."""
        return deepcopy(self._table.number_reader) if self._own is None else NumberReader()

    def _noted(self, texts: list[str]) -> list[str]:
        names = [text or MISSING for text in texts]
        new = [name for name in dict.fromkeys(names) if name not in self._names]
        self._names.update(new)
        if len(self._names) > limits.GROUPS:
            raise InputError(f"{self._where} has over {limits.GROUPS} values, the limit. Group by a column of fewer.")
        for name in new:
            if (first := self._first_spellings.setdefault(loose_inside(name), name)) != name:
                self._notify(
                    f"{self._where}: {quoted(first)} and {quoted(name)} are two groups. If they are one, spell them "
                    "alike."
                )
        return names


def with_groups(rows: Rows, columns: list[GroupColumn]) -> Rows:
    return replace(rows, groups=np.column_stack([column.names(rows) for column in columns])) if columns else rows


def parse_cuts(text: str, column: str) -> list[float]:
    try:
        cuts = [float(part) + 0.0 for part in text.split(",")]
    except ValueError:
        cuts = [math.nan]
    if not np.isfinite(cuts).all() or any(low >= high for low, high in pairwise(cuts)):
        raise InputError(
            f"cannot cut {quoted(column)} at {quoted(text)}. Write rising numbers with commas between them, as in "
            f"{column}:2.5,30,1000, or {column}:{EACH} for a group of each value."
        )
    if len(cuts) >= limits.GROUPS:
        raise InputError(f"{quoted(column)} would have over {limits.GROUPS} bands, the limit. Give fewer cuts.")
    return cuts


def quartile_cuts(distinct: Array, counts: Array) -> list[float]:
    """Returns up to three cuts. Equal values stay together, on the side that leaves the cut nearer to its quartile."""
    below = np.cumsum(counts)[:-1]
    places = {int(abs(4 * below - quarter * counts.sum()).argmin()) for quarter in (1, 2, 3)}
    return [_short_cut(*distinct[place : place + 2].tolist()) for place in sorted(places)]


def _short_cut(low: float, high: float) -> float:
    """Returns a number with few decimals that is above `low`, and not above `high`."""
    rounded = (round(each, decimals) for decimals in range(17) for each in (high, low / 2 + high / 2))
    return next((cut for cut in rounded if low < cut <= high), high) + 0.0


def band_names(numbers: Array, cuts: Sequence[float]) -> Array:
    """Returns the band of each number. A band holds its lower edge, and `core.names.in_order` knows these names."""
    edges = [repr(cut).removesuffix(".0") for cut in cuts]
    names = [f"under {edges[0]}", *(f"{low} to under {high}" for low, high in pairwise(edges)), f"{edges[-1]} and over"]
    return np.array(names, object)[np.searchsorted(cuts, numbers, "right")]
