"""Rows from a Parquet file, in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.features import Features
from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, import_extra, quoted, reading
from nexplain_cli.readers.columns import TableOptions, match_columns
from nexplain_cli.readers.in_memory import as_texts, column_values
from nexplain_cli.readers.table import BLOCK_CELLS, Table


class ParquetTable(Table):
    def __init__(self, path: Path, layout: Features, options: TableOptions) -> None:
        self.name, self._layout = str(path), layout
        with self._reading():
            # Given a path, pyarrow would also take URLs; and buffering ahead would hold whole row groups.
            self._file = path.open("rb")
            try:
                self._parquet = import_extra("pyarrow.parquet", "parquet").ParquetFile(
                    self._file, buffer_size=1 << 16, pre_buffer=False
                )
                schema = self._parquet.schema_arrow
                index = (schema.pandas_metadata or {}).get("index_columns", ())
                wanted = NameIndex([*options.other_columns, *(layout.columns if layout.named else ())])
                header = ["" if name in index and not wanted.matches(name) else name for name in schema.names]
                self.columns = match_columns(header, len(header), layout, options)
                if not self._parquet.metadata.num_rows:
                    raise InputError("has no rows. Give at least one.")
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def estimated_rows(self) -> int:
        return self._parquet.metadata.num_rows

    def blocks(self) -> Iterator[Rows]:
        columns, names, first = self.columns, self._parquet.schema_arrow.names, 0
        places = dict.fromkeys([*columns.features, *columns.labels, *([] if columns.id is None else [columns.id])])
        with self._reading():
            if nested := [names[place] for place in places if self._parquet.schema_arrow.types[place].num_fields]:
                raise InputError(f"column {quoted(nested[0])} holds lists or records. Give each value its own column.")
            size = max(1, BLOCK_CELLS // len(places))
            for batch in self._parquet.iter_batches(
                size, columns=[names[place] for place in places], use_threads=False
            ):
                cells = {place: batch.column(names[place]).to_numpy(zero_copy_only=False) for place in places}
                features: list[Any] = [cells[place] for place in columns.features]
                yield Rows(
                    np.arange(first, first + len(batch)),
                    column_values(features, self._layout, columns.names or self._layout.columns, first),
                    None if columns.id is None else as_texts(batch.column(names[columns.id]).to_pylist()),
                    np.column_stack([as_texts(cells[place]) for place in columns.labels]) if columns.labels else None,
                )
                first += len(batch)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with reading(self.name):
            arrow = import_extra("pyarrow", "parquet")
            try:
                yield
            except InputError:
                raise
            except (arrow.ArrowException, ValueError) as error:
                raise InputError(f"is damaged or not a Parquet file ({error!s:.200}). Save it again.") from None
