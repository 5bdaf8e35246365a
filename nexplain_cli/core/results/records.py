"""Results as plain data: records for JSON, and flat tables for CSV, Parquet and pandas."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nexplain_cli.core.diagnostics import Diagnostic
from nexplain_cli.engine.arrays import Array

SCHEMA = 1
Record = Mapping[str, Any]
Digests = Callable[[], Mapping[str, str | None]]  # Hashing files takes time, so only JSON asks for them.
Closing = Callable[[], tuple[Record, Iterable[Diagnostic]]]  # It gives the settings and warnings of a finished stream.


@dataclass(frozen=True)
class Saved:
    """Annotates an array of a result with its key in JSON, under which it is both written and read."""

    key: str
    dtype: type = object

    @classmethod
    def fields_of(cls, result_type: Any) -> dict[str, Self]:
        notes = ((each.name, getattr(each.type, "__metadata__", [None])[0]) for each in fields(result_type))
        return {name: note for name, note in notes if type(note) is cls}

    @classmethod
    def arrays_of(cls, result: Any) -> dict[str, Array]:
        """Returns by key those of its arrays that have this annotation, and are not None."""
        arrays = {saved.key: getattr(result, name) for name, saved in cls.fields_of(type(result)).items()}
        return present(arrays)


class Vector(Saved):
    """The array has one entry for each record."""

    @classmethod
    def read(cls, result_type: Any, records: Sequence[Record]) -> dict[str, Any]:
        return {
            name: np.array([record[saved.key] for record in records], saved.dtype)
            for name, saved in cls.fields_of(result_type).items()
            if saved.key in records[0]
        }


class Matrix(Saved):
    """The array has a line for each record, with an entry for each of its features, parts or examples."""

    @property
    def padding(self) -> Any:
        """What a short line ends in."""
        return {object: "", int: -1, float: 0.0}[self.dtype]

    @classmethod
    def read(cls, result_type: Any, lines: Sequence[Sequence[Record]]) -> dict[str, Any]:
        width, first = max(map(len, lines)), next((line[0] for line in lines if line), {"score": 0})
        return {
            name: np.array(
                [[each[saved.key] for each in line] + [saved.padding] * (width - len(line)) for line in lines],
                saved.dtype,
            )
            for name, saved in cls.fields_of(result_type).items()
            if saved.key in first
        }


def present(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}


def write_warnings(warnings: Iterable[Diagnostic]) -> list[Record]:
    return list(map(asdict, warnings))


def closing(settings: Record, warnings: Iterable[Diagnostic]) -> Record:
    return {"settings": settings, "warnings": write_warnings(warnings)}


def read_warnings(record: Record) -> tuple[Diagnostic, ...]:
    return tuple(
        Diagnostic(each["code"], each["message"], tuple(each["rows"]), each["count"]) for each in record["warnings"]
    )


class Keyed(NamedTuple):
    """A column of records that have the same keys."""

    names: tuple[str, ...]
    numbers: Array  # (rows, names)
    others: Mapping[int, Array] = {}  # by their place, columns that stand in for some of the numbers

    def records(self) -> Iterator[dict[str, Any]]:
        for row, numbers in enumerate(self.numbers):
            others = {self.names[place]: column[row] for place, column in self.others.items()}
            yield dict(zip(self.names, numbers.tolist(), strict=True)) | others


class Records:
    """Records held as columns, which JSON can be written from without a dictionary for each. None is no column."""

    def __init__(self, columns: Mapping[str, Keyed | Iterable[Any] | None]) -> None:
        self.columns = present(columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        cells = (
            each.records() if isinstance(each, Keyed) else each.tolist() if isinstance(each, np.ndarray) else each
            for each in self.columns.values()
        )
        return (dict(zip(self.columns, values, strict=True)) for values in zip(*cells, strict=True))


class Paragraphs(str):
    """Text whose line breaks are part of it, so that a CSV file keeps them."""


class Frame(NamedTuple):
    """A flat table."""

    header: Sequence[str]
    parts: Sequence[Array]  # columns, and matrices of numbers

    @classmethod
    def of(cls, columns: Mapping[str, Array | None]) -> "Frame":
        arrays = present(columns)
        return cls(list(arrays), list(arrays.values()))

    @classmethod
    def of_records(cls, records: Sequence[Record]) -> "Frame":
        return cls.of({key: np.fromiter((record.get(key) for record in records), object) for key in records[0]})

    def beside(self, names: Sequence[str], matrix: Array, prefix: str) -> "Frame":
        """Returns it with more columns. A name that it has already, or `id`, gets `prefix` in front."""
        taken, headings = {*self.header, "id"}, list(names)
        for place, name in enumerate(() if taken.isdisjoint(names) else names):
            while headings[place] in taken or (headings[place] != name and headings[place] in names):
                headings[place] = prefix + headings[place]
        return Frame([*self.header, *headings], [*self.parts, matrix])

    def columns(self) -> dict[str, Array]:
        columns = [column for part in self.parts for column in part.reshape(len(part), -1).T]
        return dict(zip(self.header, columns, strict=True))


class Block(Protocol):
    """Some of a result's rows, in both forms."""

    def records(self) -> Iterable[Record]: ...

    def frame(self) -> Frame: ...


class Document(NamedTuple):
    """A result's record, whose long list comes a block at a time, so that it is written in flat memory."""

    head: Callable[[], Record]
    key: str  # of the list
    blocks: Iterable[Block]
    tail: Callable[[], Record]  # what is known only after the last block

    @classmethod
    def of_stream(cls, command: str, key: str, blocks: Iterable[Block], end: Closing) -> "Document":
        return cls(lambda: {"command": command}, key, blocks, lambda: closing(*end()))
