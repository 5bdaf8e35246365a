"""Rows from a .npy file, in blocks: images in their own shape, or a table without a header."""

import io
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.errors import InputError, option, reading
from nexplain_cli.readers.models.weights.arrays import DAMAGE, HEADER_BYTES, read_npy_header
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.columns import TableOptions, match_columns
from nexplain_cli.readers.tables.in_memory import rows_shape
from nexplain_cli.readers.tables.table import BLOCK_CELLS, Table


def stored_shape(path: Path) -> Shape:
    with reading(path):
        return _header(path)[0]


def _header(path: Path) -> tuple[Shape, bool, np.dtype, int]:
    """Returns the array's shape, whether it is in Fortran order, its type, and the size of the header."""
    with path.open("rb") as file:
        start = io.BytesIO(file.read(HEADER_BYTES))
    try:
        return *read_npy_header(start), start.tell()
    except DAMAGE as error:
        raise InputError(f"is damaged or not a .npy file ({error}). Save it again with numpy.save.") from None


class NpyTable(Table):
    def __init__(self, path: Path, schema: Schema, options: TableOptions) -> None:
        super().__init__(str(path), schema)
        self._path = path
        with reading(path):
            self._read_header()
            if any(name.lower().endswith(".npy") for name in options.label):
                raise InputError(
                    f"{option('label')} names a column, not a file. Save numpy.column_stack([x.reshape(len(x), -1), "
                    f"y]), and pass {option('label')} {len(schema.columns)}.",
                    "label",
                )
            has_other_columns = len(self._shape) == 2 and bool(options.other_columns)
            self._count, self._width = self._shape if has_other_columns else rows_shape(self._shape, schema)
            if not self._count:
                raise InputError("has no rows. Give at least one.")
            self.columns = match_columns(None, self._width, schema, options)

    def _read_header(self) -> None:
        self._shape, self._by_columns, self._dtype, self._offset = _header(self._path)
        if self._dtype.kind not in "fiub":
            raise InputError(f"holds {self._dtype.name} values, not real numbers. Save it with .astype(float).")
        needed = self._offset + math.prod(self._shape) * self._dtype.itemsize
        if min(self._shape, default=0) < 0 or needed > self._path.stat().st_size:
            raise InputError("is cut short. Save it again with numpy.save.")

    def estimated_rows(self) -> int:
        return self._count

    def _read_blocks(self) -> Iterator[Rows]:
        step = max(1, BLOCK_CELLS // self._width)
        with reading(self.name):
            for first in range(0, self._count, step):
                yield self._read(first, min(first + step, self._count))

    def _read(self, first: int, stop: int) -> Rows:
        """The file is mapped afresh each time, so that the pages already read do not stay in memory."""
        order = "F" if self._by_columns else "C"
        mapped = np.memmap(self._path, self._dtype, "r", self._offset, self._shape or (1,), order)  # type: ignore[call-overload]
        cells = np.array(mapped if self._count == 1 else mapped[first:stop]).reshape(-1, self._width).T
        values = self._column_values(cells[self.columns.features], numbers := np.arange(first, stop))
        return self.columns.rows(numbers, values, lambda place: as_texts(cells[place]))
