"""Data that a program holds, as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, located
from nexplain_cli.readers.tables.columns import Columns, TableOptions, match_columns
from nexplain_cli.readers.tables.in_memory import as_texts, group_texts, rows_from
from nexplain_cli.readers.tables.table import Table


class MemoryTable(Table):
    def __init__(self, name: str, data: Any, labels: Any, layout: Features, options: TableOptions) -> None:
        super().__init__(name, layout)
        with located(name):
            self._rows = rows = self._read(data, labels, options)
            if self.columns.groups:
                keys = list(data if isinstance(data, Mapping) else data.columns)
                self._rows = replace(rows, groups=group_texts(self.columns, lambda n: data[keys[n]], len(rows)))
        if rows.labels is not None and not self.columns.labels:  # given apart, they count as columns past the last
            places = range(len(self.columns.header), len(self.columns.header) + rows.labels.shape[1])
            self.columns = replace(self.columns, labels=list(places))

    def _read(self, data: Any, labels: Any, options: TableOptions) -> Rows:
        layout, columns, ids = self._layout, None, None
        if options.other_columns and (isinstance(data, Mapping) or hasattr(data, "columns")):
            keys = list(data if isinstance(data, Mapping) else data.columns)
            columns = match_columns(list(map(str, keys)), len(keys), layout, options)
            cells = [data[key] for key in keys]
            ids = None if columns.id is None else as_texts(cells[columns.id])
            if labels is not None and columns.sequence is not None:
                raise InputError("with --sequence, labels are a column of the table. Name it with --label.")
            if labels is None and columns.labels:
                labels = np.column_stack([as_texts(cells[place]) for place in columns.labels])
            features = layout.columns if layout.named else columns.names or ()
            data = {name: cells[place] for name, place in zip(features, columns.features, strict=True)}
        notices: list[str] = []
        rows, names = rows_from(data, layout, labels, notices.append)
        if ids is not None and len(ids) != len(rows):
            raise InputError("its columns differ in length. Give one id per row.")
        header = list(names or layout.columns)
        self.columns = columns or Columns(list(range(len(header))), None, [], names, header, frozenset())
        self._format_notices = tuple(notices)
        return replace(rows, ids=ids)

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        """No row is taken for a spreadsheet's total."""
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        yield self._rows

    def estimated_rows(self) -> int:
        return len(self._rows)

    def close(self) -> None:
        pass
