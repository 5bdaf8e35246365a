"""Rows for a model of images: a file, a folder, a table of paths, or what a program holds."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.inputs.photographs import SUFFIXES, is_picture
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, counted, listed, located, quoted, reading
from nexplain_cli.readers.tables.columns import Columns, TableOptions
from nexplain_cli.readers.tables.in_memory import as_texts, label_texts
from nexplain_cli.readers.tables.memory import MemoryTable
from nexplain_cli.readers.tables.table import Table
from nexplain_cli.readers.tables.texts import bare_columns, text_columns

IMAGES_AT_ONCE = 256
OTHER_PICTURES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".tif", ".tiff")
FOLDER_COLUMNS = ["image", "id", "label"]


def names_images(path: Path) -> bool:
    """Whether it is an image file, perhaps of a kind that is then refused, or a folder."""
    return path.suffix.lower() in SUFFIXES + OTHER_PICTURES or os.path.isdir(path)  # noqa: PTH112


class ImageFiles(Table):
    """One file, or all below a folder. The first subfolder is the label, and the path inside the folder is the id."""

    def __init__(self, path: Path, layout: Features, options: TableOptions) -> None:
        super().__init__(str(path), layout)
        with reading(path):
            self._folder, self._ids = (path, self._search(path)) if path.is_dir() else (path.parent, [path.name])
            path.stat()
        loose = [name for name in self._ids if "/" not in name]
        if 0 < len(loose) < len(self._ids):
            self._format_notices += (f"Taking no labels from its subfolders, since {quoted(loose[0])} is in none.",)
        found = frozenset(options.other_columns) & {"id", *(() if loose else ["label"])}
        self.columns = Columns([0], 1, [] if loose else [2], None, FOLDER_COLUMNS[: 2 if loose else 3], found)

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
            self._format_notices += (
                f"Skipping {counted(len(skipped), 'name')}, as hidden or not PNG, JPEG or WebP: {listed(skipped, 3)}.",
            )
        return images

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        for start in range(0, len(self._ids), IMAGES_AT_ONCE):
            names = self._ids[start : start + IMAGES_AT_ONCE]
            ids = [os.fsencode(name).decode(errors="replace") for name in names]
            labels = as_texts([name.partition("/")[0] for name in ids])[:, None] if self.columns.labels else None
            paths = np.array([[str(self._folder / name)] for name in names], object)
            yield Rows(np.arange(start, start + len(names)), paths, as_texts(ids), labels)

    def estimated_rows(self) -> int:
        return len(self._ids)

    def close(self) -> None:
        pass


def _entries(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is an image's. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural):
        is_hidden = path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")
        if path.is_dir() and not is_hidden:
            yield from _entries(path, f"{prefix}{path.name}/", above | {real})
        else:
            yield prefix + path.name, not is_hidden and path.suffix.lower() in SUFFIXES


def _natural(path: Path) -> tuple[list[Any], str]:
    """So that 2.png comes before 10.png."""
    pieces = re.split("([0-9]+)", path.name.casefold())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], path.name


class ImagePaths(Table):
    """A table whose column of texts holds paths: from the table's own folder, or else from the working one."""

    def __init__(self, texts: Table, folder: Path) -> None:
        super().__init__(texts.name, texts._layout)
        self._texts, self._folder = texts, folder
        self.columns, self.pipe = texts.columns, texts.pipe

    def blocks(self, needed: Sequence[range] | None = None) -> Iterator[Rows]:
        self._spans = needed
        return self._read_blocks()

    def _read_blocks(self) -> Iterator[Rows]:
        for rows in self._texts.blocks(self._spans):
            cells = [cell.strip() for cell in rows.values[:, 0]]
            wanted = zip(cells, rows.numbers, self._needed(rows.numbers), strict=True)
            paths = np.array([[self._found(cell, row) if needed else cell] for cell, row, needed in wanted], object)
            yield replace(rows, values=paths, ids=as_texts(cells) if rows.ids is None else rows.ids)

    def _found(self, cell: str, row: int) -> str:
        places = (str(folder / name) for name in (cell, cell.replace("\\", "/")) for folder in (self._folder, Path()))
        if (path := next(filter(os.path.isfile, places), None)) is None:
            raise InputError(
                f"{self.name}: row {row}: there is no file {quoted(cell)}. Give each image's path from the table's "
                "folder, in the column that --image-column names."
            )
        return path

    def estimated_rows(self) -> int | None:
        return self._texts.estimated_rows()

    def close(self) -> None:
        self._texts.close()


class ImagesInMemory(MemoryTable):
    """A Pillow image, a list of them or of paths, a data frame, or a mapping of columns."""

    def _read(self, data: Any, labels: Any, options: TableOptions) -> Rows:
        ids = None
        if isinstance(data, Mapping) or hasattr(data, "columns"):
            keys = list(data if isinstance(data, Mapping) else data.columns)
            self.columns = columns = text_columns(list(map(str, keys)), self._layout, options)
            ids = None if columns.id is None else as_texts(data[keys[columns.id]])
            if labels is None and columns.labels:
                labels = np.column_stack([as_texts(data[keys[place]]) for place in columns.labels])
            data = data[keys[columns.features[0]]]
        else:
            self.columns = bare_columns(self._layout)
        values = _cells(data)
        if ids is None and all(isinstance(cell, str) for cell in values[:, 0]):
            ids = as_texts(values[:, 0])
        if ids is not None and len(ids) != len(values):
            raise InputError("its columns differ in length. Give one id per row.")
        return Rows(np.arange(len(values)), values, ids, None if labels is None else label_texts(labels, len(values)))


def _cells(data: Any) -> Array:
    given = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not given:
        raise InputError("has no rows. Give at least one image.")
    values = np.empty((len(given), 1), object)
    for row, cell in enumerate(given):
        with located(f"row {row}"):
            if not is_picture(cell) and not isinstance(cell, str | os.PathLike):
                raise InputError(f"expected an image's path or a Pillow image, found {type(cell).__name__}.")
        values[row, 0] = cell if is_picture(cell) else str(os.fspath(cell))
    return values
