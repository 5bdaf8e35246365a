"""Rows for a model of images: from a file, a folder, a table's column, or what a program holds."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.names import NameIndex
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, located, option, quoted, reading
from nexplain_cli.media.photographs import SUFFIXES, Embedded, is_picture
from nexplain_cli.readers.tables.cells import NULLS, as_texts
from nexplain_cli.readers.tables.columns import Columns, TableOptions
from nexplain_cli.readers.tables.in_memory import MemoryTable
from nexplain_cli.readers.tables.parquet import ParquetTable
from nexplain_cli.readers.tables.table import Table

IMAGES_AT_ONCE = 256
OTHER_PICTURES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".tif", ".tiff")
FOLDER_COLUMNS = ["image", "id", "label"]
EMBEDDED_AT_ONCE = 32


def names_images(path: Path) -> bool:
    """Returns whether the path is a folder or an image file, perhaps of a kind that is then refused."""
    return path.suffix.lower() in SUFFIXES + OTHER_PICTURES or os.path.isdir(path)  # noqa: PTH112


class ImageFiles(Table):
    """Reads one file, or all below a folder. The first subfolder is the label, and the path within is the id."""

    def __init__(self, path: Path, schema: Schema, options: TableOptions) -> None:
        super().__init__(str(path), schema)
        with reading(path):
            self._folder, self._ids = (path, self._search(path)) if path.is_dir() else (path.parent, [path.name])
            path.stat()
        loose = [name for name in self._ids if "/" not in name]
        if 0 < len(loose) < len(self._ids):
            self.note(f"Taking no labels from its subfolders, since {quoted(loose[0])} is in none.")
        found = frozenset(options.other_columns) & {"id", *(() if loose else ["label"])}
        groups = {given: 2 for given in options.groups if given.partition(":")[0] == "label" and not loose}
        header = FOLDER_COLUMNS[: 2 if loose else 3]
        self.columns = Columns([0], 1, [] if loose else [2], None, header, found, groups=groups)

    @property
    def paths(self) -> list[Path]:
        return [self._folder / name for name in self._ids]

    def _search(self, folder: Path) -> list[str]:
        images: list[str] = []
        skipped: list[str] = []
        for name, is_image in _entries(folder, "", frozenset()):
            (images if is_image else skipped).append(name)
        if not images:
            has = f", only {listed(skipped, 3)}" if skipped else ""
            raise InputError(f"has no PNG, JPEG or WebP file{has}. Name a folder of images, or one file.")
        if skipped:
            self.note(
                f"Skipping {counted(len(skipped), 'name')}, as hidden or not PNG, JPEG or WebP: {listed(skipped, 3)}."
            )
        return images

    def _read_blocks(self) -> Iterator[Rows]:
        for start in range(0, len(self._ids), IMAGES_AT_ONCE):
            names = self._ids[start : start + IMAGES_AT_ONCE]
            ids = [os.fsencode(name).decode(errors="replace") for name in names]
            labels = as_texts([name.partition("/")[0] for name in ids])[:, None] if self.columns.labels else None
            paths = np.array([[str(self._folder / name)] for name in names], object)
            groups = labels.repeat(len(self.columns.groups), 1) if self.columns.groups and labels is not None else None
            yield Rows(np.arange(start, start + len(names)), paths, as_texts(ids), labels, groups=groups)

    def estimated_rows(self) -> int:
        return len(self._ids)


def _entries(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, bool]]:
    """Yields each path, and whether it is an image's. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural):
        is_hidden = path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")
        if path.is_dir() and not is_hidden:
            yield from _entries(path, f"{prefix}{path.name}/", above | {real})
        else:
            yield prefix + path.name, not is_hidden and path.suffix.lower() in SUFFIXES and path.is_file()


def _natural(path: Path) -> tuple[list[Any], str]:
    """Returns a key that sorts 2.png before 10.png."""
    pieces = re.split("([0-9]+)", path.name.casefold())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], path.name


class ImagePaths(Table):
    """Reads a table whose column holds files, or their paths from the table's folder or the working one."""

    def __init__(self, texts: Table, folder: Path) -> None:
        super().__init__(texts.name, texts._schema)
        self._texts, self._folder = texts, folder
        self.columns, self.pipe, self.number_reader = texts.columns, texts.pipe, texts.number_reader
        self._format_notices = texts._format_notices
        self.files: list[Path] = []  # grows by each file that a row names

    def _read_blocks(self) -> Iterator[Rows]:
        for rows in self._texts.blocks(self._spans):
            cells = [cell.strip() if isinstance(cell, str) else cell for cell in rows.values[:, 0]]
            wanted = zip(cells, rows.numbers, self._needed(rows.numbers), strict=True)
            paths = np.array([[self._found(cell, row) if needed else cell] for cell, row, needed in wanted], object)
            yield replace(rows, values=paths, ids=_names(cells) if rows.ids is None else rows.ids)

    def _found(self, cell: str | Embedded, row: int) -> str | Embedded:
        if isinstance(cell, Embedded):
            return cell
        places = (str(folder / name) for name in (cell, cell.replace("\\", "/")) for folder in (self._folder, Path()))
        if (path := next(filter(os.path.isfile, places), None)) is None:
            raise InputError(
                f"{self.name}: row {row}: there is no file {quoted(cell)}. Give each image's path from the table's "
                f"folder, in the column that {option('image_column')} names."
            )
        self.files.append(Path(path))
        return path

    def estimated_rows(self) -> int | None:
        return self._texts.estimated_rows()

    def close(self) -> None:
        self._texts.close()


class ParquetImages(ParquetTable):
    def _reads_record(self, column: str) -> bool:
        return bool(NameIndex(self._schema.columns).matches(column))

    @property
    def _batch_size(self) -> int:
        return EMBEDDED_AT_ONCE

    def _column_values(self, columns: Sequence[Array] | Array, numbers: Array) -> Array:
        return _cells(columns[0], f"{self.name}: ", int(numbers[0]))


class ImagesInMemory(MemoryTable):
    """Reads a Pillow image, a list of them or of paths, a data frame, or a mapping of columns."""

    def _from_columns(self, columns: Any) -> Array:
        return _cells(columns[0])

    def _from_rows(self, data: Any) -> Array:
        return _cells(data)

    def _read_blocks(self) -> Iterator[Rows]:
        rows, cells = self.rows, self.rows.values[:, 0]
        yield replace(rows, ids=_names(cells)) if rows.ids is None and not any(map(is_picture, cells)) else rows


def _cells(data: Any, table: str = "", first: int = 0) -> Array:
    given = list(data) if isinstance(data, Iterable) and not isinstance(data, str | bytes) else [data]
    if not given:
        raise InputError("has no rows. Give at least one image.")
    values = np.empty((len(given), 1), object)
    for row, cell in enumerate(given, first):
        with located(f"row {row}"):
            values[row - first, 0] = _cell(cell, table, row)
    return values


def _cell(given: Any, table: str, row: int) -> Any:
    """Hugging Face's data sets store an image as a record of `bytes` and `path`, either of which may be null."""
    name = None
    if isinstance(given, Mapping):
        given, name = given.get("bytes") or given.get("path") or given, given.get("path")
    if isinstance(given, bytes) and not given.lower().endswith(tuple(suffix.encode() for suffix in SUFFIXES)):
        file = Embedded(given)
        file.name, file.place = str(name or f"row {row}"), f"{table}row {row}"
        return file
    if isinstance(given, str | bytes | os.PathLike):
        return str(os.fsdecode(given))
    if not is_picture(given):
        found = "nothing" if str(given) in NULLS else type(given).__name__
        raise InputError(f"expected an image's path, its file's bytes or a Pillow image, found {found}.")
    return given


def _names(cells: Iterable[str | Embedded]) -> Array:
    return as_texts([cell if isinstance(cell, str) else cell.name for cell in cells])
