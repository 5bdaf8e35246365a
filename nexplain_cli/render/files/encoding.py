"""CSV and JSON as bytes, at full precision."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.safe_text import UNPRINTABLE, csv_cell

SCHEMA = 1


def to_json(value: Any) -> bytes:
    data = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    if data.isascii() and b"\x7f" not in data:
        return data
    # JSON allows some control characters as they are, but a terminal would act on them.
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def records_of(columns: Mapping[str, Iterable[Any] | None]) -> Iterator[dict[str, Any]]:
    """A record per row, without the columns that are None."""
    present = {
        key: column.tolist() if isinstance(column, np.ndarray) else column
        for key, column in columns.items()
        if column is not None
    }
    return (dict(zip(present, values, strict=True)) for values in zip(*present.values(), strict=True))


def json_lines(batches: Iterable[Iterable[Any]]) -> Iterator[bytes]:
    for batch in batches:
        if items := _joined(batch, b"\n"):
            yield from (items, b"\n")


def _joined(batch: Iterable[Any], separator: bytes) -> bytes:
    """`Records` have a quicker way of their own."""
    return batch.joined(separator) if hasattr(batch, "joined") else separator.join(map(to_json, batch))


def json_document(
    head: Mapping[str, Any], key: str, batches: Iterable[Iterable[Any]], tail: Callable[[], Mapping[str, Any]] = dict
) -> Iterator[bytes]:
    """`head`, a list under `key` with an item per line, then what is known only after the list."""
    opening = to_json({"schema": SCHEMA, **head, key: []})[:-2] + b"\n"
    for batch in batches:
        if items := _joined(batch, b",\n"):
            yield from (opening, items)
            opening = b",\n"
    rest = to_json(tail())[1:]
    yield (b"\n" if opening == b",\n" else opening) + b"]" + (b"" if rest == b"}" else b",") + rest + b"\n"


def csv_lines(*columns: Array | None) -> bytes:
    """Each argument is a column of text, a column or matrix of numbers, or None for no column."""
    cells = [_cells(column) for column in columns if column is not None]
    return b"\n".join(map(b",".join, zip(*cells, strict=True))) + b"\n" if cells[0] else b""


def csv_records(records: Sequence[Mapping[str, Any]]) -> bytes:
    """A few records with the same keys, and their header."""

    def cell(value: Any) -> bytes:
        return b"" if value is None else csv_cell(value).encode() if isinstance(value, str) else to_json(value)

    lines = [list(records[0]), *(record.values() for record in records)]
    return b"".join(b",".join(map(cell, line)) + b"\n" for line in lines)


def _cells(column: Array) -> list[bytes]:
    if not len(column):
        return []
    if column.dtype == object:
        texts = column.tolist()
        cells = {text: csv_cell(text).encode() for text in set(texts)}
        return list(map(cells.__getitem__, texts))
    data = orjson.dumps(np.ascontiguousarray(column), option=orjson.OPT_SERIALIZE_NUMPY)
    if hasattr(column, "mask"):  # its gaps hold NaN; naming np.ma would import it
        data = data.replace(b"null", b"")
    if column.ndim == 1:
        return data[1:-1].split(b",")
    # Twice as quick as `split`, which reads byte by byte.
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("]"))[:-1].tolist()
    return [data[before + 3 : end] for before, end in pairwise([-1, *ends])]
