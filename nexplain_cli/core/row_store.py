"""Rows that can be read many times, however many there are."""

import pickle
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError

MEMORY_BYTES = 8 << 20


class RowStore:
    """Holds a list as it is. Of a stream, it holds the start and spills the rest to a nameless temporary file."""

    def __init__(self, blocks: Iterable[Rows], memory: int | None = None) -> None:
        self._blocks: list[Rows | int] = []  # an int is a place in the file
        self._starts = [0]
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        size = 0
        for block in blocks:
            size += _bytes_in(block.values) * (1 if block.views is None else 2)
            self._blocks.append(
                block if isinstance(blocks, list) or size <= (memory or MEMORY_BYTES) else self._spill(block)
            )
            self._starts.append(self._starts[-1] + len(block))

    def __reduce__(self) -> tuple[type, tuple[list[Rows]]]:
        return RowStore, (list(self),)

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Rows]:
        return map(self._load, self._blocks)

    def blocks(self, size: int) -> Iterator[Rows]:
        """Yields blocks of exactly `size` rows, but for the last, however the rows arrived."""
        return in_blocks(self, size, join=True)

    def take(self, places: Array, values: bool = True) -> Rows:
        """Returns the rows at these places, in this order. Their values are left out unless `values` is set."""
        order = np.argsort(places, kind="stable")
        parts = []
        for n, some in enumerate(np.split(places[order], np.searchsorted(places[order], self._starts[1:-1]))):
            if len(some):
                block = self._load(self._blocks[n])
                parts.append(
                    (block if values else replace(block, values=block.values[:, :0], views=None)).take(
                        some - self._starts[n]
                    )
                )
        return Rows.join(parts).take(np.argsort(order))

    def numbered(self, numbers: Array) -> Rows:
        """Returns the rows with these numbers, which differ from their places once some rows are left out."""
        return self.take(np.sum([np.searchsorted(block.numbers, numbers) for block in self], axis=0))

    def _spill(self, block: Rows) -> int:
        import tempfile

        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            place = self._file.tell()
            pickle.dump(block, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise InputError(f"cannot write a temporary file ({error.strerror}). Free space, or set TMPDIR.") from None
        return place

    def _load(self, block: Rows | int) -> Rows:
        if isinstance(block, Rows):
            return block
        assert self._file is not None
        with self._lock:
            self._file.seek(block)
            return pickle.load(self._file)


def _bytes_in(values: Array) -> int:
    """An array of texts holds only pointers to them."""
    return values.nbytes + (sum(map(sys.getsizeof, values.flat)) if values.dtype == object else 0)
