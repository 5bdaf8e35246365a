"""Results as flat tables, block by block: CSV and Parquet share their columns."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import import_extra
from nexplain_cli.render.files.encoding import csv_lines, csv_records
from nexplain_cli.render.safe_text import csv_cell

FLAT_FORMATS = ("csv", "parquet")
GROUP_BYTES = 16 << 20


class Frame(NamedTuple):
    header: Sequence[str]
    parts: Sequence[Array | None]  # columns of text or numbers, and matrices; None stands for no column

    @classmethod
    def of(cls, columns: Mapping[str, Array]) -> "Frame":
        return cls(list(columns), list(columns.values()))

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]]) -> "Frame":
        return cls.of({key: np.fromiter((record.get(key) for record in records), object) for key in records[0]})

    @classmethod
    def joined(cls, frames: Sequence["Frame"]) -> "Frame":
        columns = [frame.columns() for frame in frames]
        return cls.of({key: np.concatenate([each[key] for each in columns]) for key in frames[0].header})

    def columns(self) -> dict[str, Array]:
        columns = [column for part in self.parts if part is not None for column in part.reshape(len(part), -1).T]
        return dict(zip(self.header, columns, strict=True))


def headings(fixed: Sequence[str], names: Sequence[str], prefix: str) -> list[str]:
    """A name that a fixed column also has, or `id`, gets `prefix` in front."""
    taken, header = {*fixed, "id"}, list(fixed)
    if taken.isdisjoint(names):
        return [*header, *names]
    for name in names:
        heading = name
        while heading in taken or (heading != name and heading in names):
            heading = prefix + heading
        header.append(heading)
    return header


def flat_file(frames: Iterable[Frame], form: str) -> Iterator[bytes]:
    if form == "parquet":
        yield from _parquet(map(_arrow_table, _groups(frames)))
        return
    for index, frame in enumerate(frames):
        if not index:
            yield ",".join(map(csv_cell, frame.header)).encode() + b"\n"
        yield csv_lines(*frame.parts)


def flat_records(records: Sequence[Mapping[str, Any]], form: str) -> Iterable[bytes]:
    """A few records with the same keys."""
    if form == "csv":
        return [csv_records(records)]
    arrow = import_extra("pyarrow", "parquet")
    table = arrow.table({key: [record[key] for record in records] for key in records[0]})
    # Only figures are ever missing, and a column of them keeps its type when they all are.
    fields = [field.with_type(arrow.float64()) if field.type == arrow.null() else field for field in table.schema]
    return _parquet([table.cast(arrow.schema(fields))])


class _Sink(io.RawIOBase):
    def __init__(self) -> None:
        self.chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self.chunks.append(bytes(data))
        return len(self.chunks[-1])

    def writable(self) -> bool:
        return True

    def drain(self) -> bytes:
        chunks, self.chunks = self.chunks, []
        return b"".join(chunks)


def _parquet(tables: Iterable[Any]) -> Iterator[bytes]:
    arrow, parquet = (import_extra(module, "parquet") for module in ("pyarrow", "pyarrow.parquet"))
    sink, writer = _Sink(), None
    for table in tables:
        if writer is None:
            texts = [field.name for field in table.schema if field.type == arrow.string()]
            writer = parquet.ParquetWriter(sink, table.schema, use_dictionary=texts)
        writer.write_table(table)
        yield sink.drain()
    if writer:
        writer.close()
    yield sink.drain()


def _groups(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """Each column of each row group costs time, and a note that the writer keeps until the end, so they must be few."""
    group, size = [], 0
    for frame in frames:
        group.append(frame)
        if (size := size + sum(part.nbytes for part in frame.parts if part is not None)) >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_table(frames: Sequence[Frame]) -> Any:
    arrow, columns = import_extra("pyarrow", "parquet"), []
    for pieces in zip(*([part for part in frame.parts if part is not None] for frame in frames), strict=True):
        if pieces[0].ndim == 1:
            columns.append(arrow.chunked_array([arrow.array(piece) for piece in pieces]))
        else:  # one array for all its columns, which are then cut from it without a copy
            join = np.ma.hstack if any(map(np.ma.isMaskedArray, pieces)) else np.hstack
            whole = arrow.array(join([piece.T for piece in pieces]).ravel())
            count = len(whole) // pieces[0].shape[1]
            columns += [whole.slice(start, count) for start in range(0, len(whole), count)]
    return arrow.Table.from_arrays(columns, list(frames[0].header))
