"""From a column's cells to the names of the groups that its rows are in."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.names import NameIndex, loose_inside
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed, quoted, suggestion
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.table import Table

MISSING = "missing"


class GroupColumn:
    """A feature groups the rows as the model reads it, and any other column by its text."""

    def __init__(
        self, name: str, table: Table, schema: Schema, notify: Callable[[str], None], as_written: bool = False
    ) -> None:
        """A column that is read `as_written` only comes along with the rows, and may have any number of values."""
        self._as_written = as_written
        self._name, self._table, self._schema, self._notify = name, table, schema, notify
        self._names: set[str] = set()
        self._first_spellings: dict[str, str] = {}
        columns, features = table.columns, schema.columns if schema.kind == "table" else ()
        if features and (place := columns.groups.get(name)) in columns.features:
            self._feature: int | None = columns.features.index(place)
        elif name in columns.groups:
            self._feature = None
        elif len(matches := NameIndex(features).matches(name)) == 1:
            self._feature = matches[0]
        else:
            known = f"Use one of: {listed(columns.header, 12)}." if columns.header else "Give a table that has it."
            column = quoted(name) + " to group by" * (not as_written)
            raise InputError(f"{table.name}: has no column {column}.{suggestion(name, columns.header)} {known}")

    def names(self, rows: Rows) -> Array:
        if self._feature is None:
            assert rows.groups is not None
            cells = rows.groups[:, list(self._table.columns.groups).index(self._name)].tolist()
            if self._as_written:
                return np.array(cells, object)
            # So that 1 and 1.0, as pandas writes it beside a gap, are one group.
            spelt = {cell: re.sub(r"^(-?[0-9]+)[.,]0$", r"\1", cell) for cell in dict.fromkeys(cells)}
            return np.array(self._noted(list(map(spelt.__getitem__, cells))), object)
        values, places = np.unique(rows.values[:, self._feature], return_inverse=True)
        written = as_texts([self._schema.written(self._feature, value) for value in values.tolist()], keep_padding=True)
        return np.array(self._noted(written.tolist()), object)[places]

    def _noted(self, texts: list[str]) -> list[str]:
        names = [text or MISSING for text in texts]
        new = [name for name in dict.fromkeys(names) if name not in self._names]
        self._names.update(new)
        where = f"{self._table.name}: column {quoted(self._name)}"
        if len(self._names) > limits.GROUPS:
            raise InputError(f"{where} has over {limits.GROUPS} values, the limit. Group by a column of bands.")
        for name in new:
            if (first := self._first_spellings.setdefault(loose_inside(name), name)) != name:
                self._notify(
                    f"{where}: {quoted(first)} and {quoted(name)} are two groups. If they are one, spell them alike."
                )
        return names


def with_groups(rows: Rows, columns: list[GroupColumn]) -> Rows:
    return replace(rows, groups=np.column_stack([column.names(rows) for column in columns])) if columns else rows
