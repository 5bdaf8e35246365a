"""A result's document as JSON, JSON Lines, CSV or Parquet, at full precision and a block at a time."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import orjson

from nexplain_cli.core.results.records import SCHEMA, Document, Frame, Keyed, Paragraphs, Record, Records
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import import_extra
from nexplain_cli.render.text import UNPRINTABLE, csv_cell

GROUP_BYTES = 16 << 20


def document_file(document: Document, form: str) -> Iterator[bytes]:
    if form == "json":
        return _json(document)
    if form == "jsonl":
        batches = (json_items(block.records(), b"\n") for block in document.blocks)
        return (chunk for items in batches if items for chunk in (items, b"\n"))
    return (_csv if form == "csv" else _parquet)(_with_lines(block.frame() for block in document.blocks))


def _with_lines(frames: Iterable[Frame]) -> Iterator[Frame]:
    """An empty frame may not know its columns' types, so it is given only where there is no other."""
    empty, has_lines = [], False
    for frame in frames:
        if len(frame.parts[0]):
            has_lines = True
            yield frame
        else:
            empty = [frame]
    yield from () if has_lines else empty


def to_json(value: Any) -> bytes:
    data = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    if data.isascii() and b"\x7f" not in data:
        return data
    # JSON allows some control characters as they are, but a terminal would act on them.
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()


def _json(document: Document) -> Iterator[bytes]:
    """Each item of the long list has a line of its own."""
    opening = to_json({"schema": SCHEMA, **document.head(), document.key: []})[:-2] + b"\n"
    for block in document.blocks:
        if items := json_items(block.records(), b",\n"):
            yield from (opening, items)
            opening = b",\n"
    yield (b"\n" if opening == b",\n" else opening) + b"]," + to_json(document.tail())[1:] + b"\n"


def json_items(records: Iterable[Record], separator: bytes) -> bytes:
    return _spliced(records, separator) if isinstance(records, Records) else separator.join(map(to_json, records))


def _spliced(records: Records, separator: bytes) -> bytes:
    """Prints all the floats in one call, and then puts the text between them in place of its commas.

    A whole run over 100,000 rows of 30 features takes 1.7 times as long with a dictionary for each record.
    """
    matrices: list[Array] = []
    gaps: list[bytes] = []  # what comes before each float
    varying: dict[int, list[bytes]] = {}  # the gaps that differ by row
    waiting: list[bytes | list[bytes]] = []
    for piece in _pieces(records):
        if not isinstance(piece, tuple):
            waiting.append(piece)
            continue
        if not len(piece[0]):
            return b""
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


def _pieces(records: Records) -> Iterator[bytes | list[bytes] | tuple[Array, Sequence[bytes]]]:
    """Yields a record from left to right: fixed text, a text for each row, or floats with the text between them."""
    for key, column in zip(_keys(tuple(records.columns)), records.columns.values(), strict=True):
        yield key
        if isinstance(column, Keyed):
            keys, start = _keys(column.names), 0
            for stop in [*sorted(column.others), len(keys)]:
                if start < stop:
                    yield from (keys[start], (column.numbers[:, start:stop], keys[start + 1 : stop]))
                if stop < len(keys):
                    yield from (keys[stop], _json_cells(column.others[stop]))
                start = stop + 1
            yield b"}" if keys else b"{}"
        elif isinstance(column, np.ndarray) and column.dtype.kind == "f":
            yield column[:, None], ()
        else:
            yield _json_cells(column)
    yield b"}"


@lru_cache(8)
def _keys(names: tuple[str, ...]) -> list[bytes]:
    return [(b"," if place else b"{") + to_json(name) + b":" for place, name in enumerate(names)]


def _json_cells(column: Iterable[Any]) -> list[bytes]:
    if not isinstance(column, np.ndarray) or any(isinstance(first, dict | list) for first in column[:1]):
        return list(map(to_json, column))
    values = column.tolist()
    if column.dtype.kind in "biu":
        return orjson.dumps(values)[1:-1].split(b",")
    texts = {text: to_json(text) for text in set(values)}
    return list(map(texts.__getitem__, values))


def _by_row(pieces: Sequence[bytes | list[bytes]], count: int) -> list[bytes]:
    columns = (repeat(piece, count) if isinstance(piece, bytes) else piece for piece in pieces)
    return list(map(b"".join, zip(*columns, strict=True)))


def _csv(frames: Iterable[Frame]) -> Iterator[bytes]:
    for index, frame in enumerate(frames):
        if not index:
            yield ",".join(map(csv_cell, frame.header)).encode() + b"\n"
        if len(frame.parts[0]):
            yield b"\n".join([*map(b",".join, zip(*map(_csv_cells, frame.parts), strict=True)), b""])


def _csv_cells(part: Array) -> list[bytes]:
    """Returns the text of each line of a column or a matrix."""
    if part.dtype == object:
        values = part.tolist()
        distinct = (each for each in set(values) if isinstance(each, str))
        texts = {None: b""} | {each: csv_cell(each, isinstance(each, Paragraphs)).encode() for each in distinct}
        return [texts[each] if each in texts else to_json(each) for each in values]
    data = orjson.dumps(np.ascontiguousarray(part), option=orjson.OPT_SERIALIZE_NUMPY)
    if hasattr(part, "mask"):  # Its gaps hold NaN. Naming np.ma would import it.
        data = data.replace(b"null", b"")
    if part.ndim == 1:
        return data[1:-1].split(b",")
    # This is twice as quick as `split`, which reads byte by byte.
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("]"))[:-1].tolist()
    return [data[before + 3 : end] for before, end in pairwise([-1, *ends])]


def _parquet(frames: Iterable[Frame]) -> Iterator[bytes]:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))
    sink, writer = io.BytesIO(), None
    for table in map(_arrow_table, _groups(frames)):
        if writer is None:
            texts = [field.name for field in table.schema if field.type == arrow.string()]
            writer = parquet.ParquetWriter(sink, table.schema, use_dictionary=texts)
        writer.write_table(table)
        yield sink.getvalue()
        sink.truncate(sink.seek(0))  # Arrow counts its own place in the file.
    if writer:
        writer.close()
    yield sink.getvalue()


def _groups(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Each column of each row group costs time, and a note that the writer keeps until the end, so they must be few."""
    group, size = [], 0
    for frame in frames:
        group.append(frame)
        if (size := size + sum(part.nbytes for part in frame.parts)) >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_table(frames: Sequence[Frame]) -> Any:
    arrow, columns = import_extra("pyarrow", "parquet"), []
    for pieces in zip(*(frame.parts for frame in frames), strict=True):
        if pieces[0].ndim == 1:
            column = arrow.chunked_array([arrow.array(piece) for piece in pieces])
            # Only figures are ever missing, and a column of them keeps its type when they all are.
            columns.append(column.cast(arrow.float64()) if column.type == arrow.null() else column)
        else:  # one array for all its columns, which are then cut from it without a copy
            join = np.ma.hstack if any(map(np.ma.isMaskedArray, pieces)) else np.hstack
            whole = arrow.array(join([piece.T for piece in pieces]).ravel())
            count = len(whole) // pieces[0].shape[1]
            columns += [whole.slice(start, count) for start in range(0, len(whole), count)]
    return arrow.Table.from_arrays(columns, list(frames[0].header))
