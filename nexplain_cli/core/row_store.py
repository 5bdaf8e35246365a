"""Rows that can be read many times, however many there are."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.layer import Array
from nexplain_cli.errors import InputError

MEMORY_BYTES = 8 << 20


class RowStore:
    """Holds a list as it is. Of a stream, it holds the start and spills the rest to a nameless temporary file."""

    def __init__(self, blocks: Iterable[Rows]) -> None:
        self._blocks: list[Rows | int] = []  # an int is a place in the file
        self._starts = [0]
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        held = 0
        for block in blocks:
            held += block.values.nbytes
            self._blocks.append(block if isinstance(blocks, list) or held <= MEMORY_BYTES else self._spill(block))
            self._starts.append(self._starts[-1] + len(block))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Rows]:
        return map(self._load, self._blocks)

    def blocks(self, size: int) -> Iterator[Rows]:
        """Of exactly `size` rows, but for the last, however the rows arrived."""
        waiting: list[Rows] = []
        count = 0
        for block in self:
            waiting.append(block)
            if (count := count + len(block)) >= size:
                joined, whole = Rows.join(waiting), count - count % size
                yield from joined.take(slice(whole)).split(size)
                count -= whole
                waiting = [joined.take(slice(whole, None))] if count else []
        if waiting:
            yield Rows.join(waiting)

    def take(self, places: Array) -> Rows:
        """The rows at these places, in this order."""
        owners = np.searchsorted(self._starts, places, side="right") - 1
        parts = [self._load(self._blocks[n]).take(places[owners == n] - self._starts[n]) for n in np.unique(owners)]
        return Rows.join(parts).take(np.argsort(np.argsort(owners, kind="stable")))

    def _spill(self, block: Rows) -> int:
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
