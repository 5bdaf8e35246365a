"""Rows from a Parquet file, in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, quoted, reading, refusing
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.table import BLOCK_CELLS, TEXTS_AT_ONCE, Table


class ParquetTable(Table):
    def __init__(self, path: Path, schema: Schema, options: TableOptions) -> None:
        super().__init__(str(path), schema)
        with self._reading():
            # Given a path, pyarrow would also take URLs; and buffering ahead would hold whole row groups.
            self._file = path.open("rb")
            try:
                self._parquet = import_extra("pyarrow.parquet", "parquet").ParquetFile(
                    self._file, buffer_size=1 << 16, pre_buffer=False
                )
                stored = self._parquet.schema_arrow
                index = (stored.pandas_metadata or {}).get("index_columns", ())
                wanted = NameIndex([*options.other_columns, *(schema.columns if schema.named else ())])
                header = ["" if name in index and not wanted.matches(name) else name for name in stored.names]
                self._match_columns(header, options)
                # The footer's own total is not used, since some writers leave it at 0.
                footer = self._parquet.metadata
                self._count: int = sum(footer.row_group(n).num_rows for n in range(footer.num_row_groups))
                if not self._count:
                    raise InputError("has no rows. Give at least one.")
            except BaseException:
                self.close()
                raise

    def _match_columns(self, header: list[str], options: TableOptions) -> None:
        stored = self._parquet.schema_arrow
        nested = {
            place: f"column {quoted(field.name)} holds lists or records. Give each value its own column."
            for place, field in enumerate(stored)
            if getattr(field.type, "storage_type", field.type).num_fields and not self._reads_record(field.name)
        }
        try:
            self.columns = columns = match_columns(header, len(header), self._schema, options)
        except InputError as error:
            # The features that seem to be missing may well be packed in there.
            raise InputError(f"{error} Also, {nested[min(nested)]}" if nested else str(error)) from None
        if options.id is None and columns.id in nested:  # It was only a guess at the times.
            self.columns = columns = replace(columns, id=None)
        self._places = dict.fromkeys([*columns.features, *columns.texts])
        if used := [place for place in self._places if place in nested]:
            raise InputError(nested[used[0]])

    def _reads_record(self, column: str) -> bool:
        return False

    def close(self) -> None:
        self._file.close()

    def estimated_rows(self) -> int:
        return self._count

    @property
    def _batch_size(self) -> int:
        return max(1, BLOCK_CELLS // len(self._places)) if self._schema.numeric else TEXTS_AT_ONCE

    def _read_blocks(self) -> Iterator[Rows]:
        columns, names, first = self.columns, self._parquet.schema_arrow.names, 0
        levels, as_text = {columns.features[n] for n in self._schema.categories}, {columns.id, *columns.groups.values()}
        places = self._places
        with self._reading():
            for batch in self._parquet.iter_batches(
                self._batch_size, columns=[names[place] for place in places], use_threads=False
            ):
                own = {place: batch.column(names[place]) for place in places}
                # An array of whole numbers with nulls would be one of floats, which round long levels.
                exact = as_text | {place for place in levels if own[place].null_count}
                cells = {place: _cells(column, place in exact) for place, column in own.items()}
                yield self._typed_rows(np.arange(first, first + len(batch)), cells.__getitem__)
                first += len(batch)
            if first != self._count:
                raise InputError(f"is damaged: it lists {self._count:,} rows, but holds {first:,}. Save it again.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with reading(self.name):
            arrow = import_extra("pyarrow", "parquet")
            message = "is damaged or not a Parquet file ({!s:.200}). Save it again."
            with refusing((arrow.ArrowException, ValueError), message.format):
                yield


def _cells(column: Any, as_objects: bool) -> Array:
    if as_objects:
        return np.fromiter(column.to_pylist(), object, len(column))
    return column.to_numpy(zero_copy_only=False)
