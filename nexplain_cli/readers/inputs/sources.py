"""Where rows come from. A new kind of source is a subclass of `Source`, and a line in `source_of`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.readers.digests import sha256_of
from nexplain_cli.readers.inputs.texts import is_text
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.frames import as_one_table, plain
from nexplain_cli.readers.tables.images import ImageFiles, ImagesInMemory, names_images
from nexplain_cli.readers.tables.in_memory import MemoryTable
from nexplain_cli.readers.tables.opening import open_table
from nexplain_cli.readers.tables.table import Table

MOST_HASHED_FOR_SOME_ROWS = 1 << 30  # bytes; a look at a few rows must not wait for a huge file


class Source(ABC):
    name: str  # in messages
    title: str  # in a result's settings
    files: tuple[Path, ...] = ()  # no output may overwrite them

    @abstractmethod
    def open(self, model: Model, options: TableOptions) -> Table: ...

    def store(self, blocks: Iterable[Rows]) -> RowStore:
        return RowStore(blocks)

    def sha256(self, table: Table, some_rows: bool) -> str | None:
        """Returns the digest of what `table` has read, or None if there are no such bytes."""
        return None


class File(Source):
    """A table's file, a pipe, or `-` for standard input."""

    def __init__(self, path: Path) -> None:
        self._path, self.name, self.title, self.files = path, str(path), path.name, (path,)

    def open(self, model: Model, options: TableOptions) -> Table:
        return open_table(self._path, model.schema, options)

    def sha256(self, table: Table, some_rows: bool) -> str | None:
        if table.pipe is not None:
            return table.pipe.sha256
        is_too_slow = some_rows and self._path.stat().st_size > MOST_HASHED_FOR_SOME_ROWS
        return None if is_too_slow else sha256_of(self.files)


class Images(Source):
    """An image file, or a folder of them."""

    def __init__(self, path: Path) -> None:
        self._path, self.name, self.title = path, str(path), path.absolute().name

    def open(self, model: Model, options: TableOptions) -> Table:
        table = ImageFiles(self._path, model.schema, options)
        self.files = tuple(table.paths)
        return table

    def sha256(self, table: Table, some_rows: bool) -> str | None:
        return None if some_rows and len(self.files) > 1 else sha256_of(self.files)


class InMemory(Source):
    title = "rows"

    def __init__(self, name: str, data: Any, labels: Any) -> None:
        with located(name):
            self.name, self._data, self._labels = name, plain(data), plain(labels)

    def open(self, model: Model, options: TableOptions) -> Table:
        schema, reader = model.schema, ImagesInMemory if model.schema.kind == "image" else MemoryTable
        with located(self.name):
            data = as_one_table(self._data, schema, model.arguments) if schema.numeric else self._data
            return reader(self.name, data, self._labels, schema, options)

    def store(self, blocks: Iterable[Rows]) -> RowStore:
        return RowStore(list(blocks))  # nothing is gained by spilling


def source_of(given: Any, model: Model, name: str, labels: Any = None) -> Source:
    """Returns the source of these rows. `name` is the argument that gave them."""
    if not isinstance(given, str | os.PathLike) or (isinstance(given, str) and _is_one_cell(given, model)):
        return InMemory(name, given, labels)
    if labels is not None:
        raise InputError(f"{given}: a file holds its own labels. Name their column with {option('label')}.")
    if model.schema.kind == "image" and names_images(Path(given)):
        return Images(Path(given))
    return File(Path(given))


def _is_one_cell(given: str, model: Model) -> bool:
    if not model.schema.numeric:
        return model.schema.kind != "image" and is_text(given)
    return len(model.features) == 1 and is_text(given) and not os.access(given, os.F_OK)
