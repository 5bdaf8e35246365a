"""A block of JSON records, held as columns and written without a dictionary for each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.files.encoding import records_of, to_json


class Keyed(NamedTuple):
    """A column of objects that have the same keys."""

    names: tuple[str, ...]
    numbers: Array  # (rows, names)
    others: Mapping[int, Array] = {}  # by their place, columns that stand in for some of the numbers

    def objects(self) -> Iterator[dict[str, Any]]:
        for row, numbers in enumerate(self.numbers):
            others = {self.names[place]: column[row] for place, column in self.others.items()}
            yield dict(zip(self.names, numbers.tolist(), strict=True)) | others


class Records:
    """Needs a column of floats or a `Keyed`. Columns that are None are left out."""

    def __init__(self, columns: Mapping[str, Keyed | Iterable[Any] | None]) -> None:
        self._columns = {key: column for key, column in columns.items() if column is not None}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return records_of(
            {key: each.objects() if isinstance(each, Keyed) else each for key, each in self._columns.items()}
        )

    def joined(self, separator: bytes) -> bytes:
        """All the floats are printed in one call, and the text between them is then put in place of its commas."""
        matrices: list[Array] = []
        gaps: list[bytes] = []  # what comes before each float
        varying: dict[int, list[bytes]] = {}  # the gaps that differ by row
        waiting: list[bytes | list[bytes]] = []
        for piece in self._pieces():
            if not isinstance(piece, tuple):
                waiting.append(piece)
                continue
            if all(isinstance(each, bytes) for each in waiting):
                gaps += [*_by_row(waiting, 1), *piece[1]]
            else:
                varying[len(gaps)] = _by_row(waiting, len(piece[0]))
                gaps += [b"", *piece[1]]
            matrices.append(piece[0])
            waiting = []
        numbers = np.hstack(matrices, dtype=np.float64)
        fillings, ends = gaps * len(numbers), _by_row(waiting, len(numbers))
        for place, cells in varying.items():
            fillings[place :: len(gaps)] = cells
        starts = fillings[len(gaps) :: len(gaps)]
        fillings[len(gaps) :: len(gaps)] = map(separator.join, zip(ends, starts, strict=False))
        printed = memoryview(orjson.dumps(numbers.ravel(), option=orjson.OPT_SERIALIZE_NUMPY))
        return b",".join([b"", printed[1:-1], b""]).replace(b",", b"%b") % (*fillings, ends[-1])

    def _pieces(self) -> Iterator[bytes | list[bytes] | tuple[Array, Sequence[bytes]]]:
        """A record from left to right: fixed text, a text for each row, or floats with the text between them."""
        for key, column in zip(_keys(tuple(self._columns)), self._columns.values(), strict=True):
            yield key
            if isinstance(column, Keyed):
                keys, start = _keys(column.names), 0
                for stop in [*sorted(column.others), len(keys)]:
                    if start < stop:
                        yield from (keys[start], (column.numbers[:, start:stop], keys[start + 1 : stop]))
                    if stop < len(keys):
                        yield from (keys[stop], _cells(column.others[stop]))
                    start = stop + 1
                yield b"}" if keys else b"{}"
            elif isinstance(column, np.ndarray) and column.dtype.kind == "f":
                yield column[:, None], ()
            else:
                yield _cells(column)
        yield b"}"


@lru_cache(8)
def _keys(names: tuple[str, ...]) -> list[bytes]:
    return [(b"," if place else b"{") + to_json(name) + b":" for place, name in enumerate(names)]


def _cells(column: Iterable[Any]) -> list[bytes]:
    if not isinstance(column, np.ndarray):
        return list(map(to_json, column))
    values = column.tolist()
    if column.dtype.kind in "biu":
        return orjson.dumps(values)[1:-1].split(b",")
    texts = {text: to_json(text) for text in set(values)}
    return list(map(texts.__getitem__, values))


def _by_row(pieces: Sequence[bytes | list[bytes]], count: int) -> list[bytes]:
    columns = (repeat(piece, count) if isinstance(piece, bytes) else piece for piece in pieces)
    return list(map(b"".join, zip(*columns, strict=True)))
