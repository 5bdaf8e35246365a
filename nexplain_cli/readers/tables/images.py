"""Rows for a model of images, from a file or a folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, counted, listed, quoted, reading
from nexplain_cli.media.photographs import SUFFIXES
from nexplain_cli.readers.tables.cells import as_texts
from nexplain_cli.readers.tables.columns import Columns, TableOptions
from nexplain_cli.readers.tables.table import Table

IMAGES_AT_ONCE = 256
OTHER_PICTURES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".tif", ".tiff")
FOLDER_COLUMNS = ["image", "id", "label"]


def names_images(path: Path) -> bool:
    """Whether it is an image file, perhaps of a kind that is then refused, or a folder."""
    return path.suffix.lower() in SUFFIXES + OTHER_PICTURES or os.path.isdir(path)  # noqa: PTH112


class ImageFiles(Table):
    """One file, or all below a folder. The first subfolder is the label, and the path inside the folder is the id."""

    def __init__(self, path: Path, schema: Schema, options: TableOptions) -> None:
        super().__init__(str(path), schema)
        with reading(path):
            self._folder, self._ids = (path, self._search(path)) if path.is_dir() else (path.parent, [path.name])
            path.stat()
        loose = [name for name in self._ids if "/" not in name]
        if 0 < len(loose) < len(self._ids):
            self.note(f"Taking no labels from its subfolders, since {quoted(loose[0])} is in none.")
        found = frozenset(options.other_columns) & {"id", *(() if loose else ["label"])}
        groups = {"label": 2} if "label" in found.intersection(options.groups) else {}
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
            yield Rows(
                np.arange(start, start + len(names)),
                paths,
                as_texts(ids),
                labels,
                groups=labels if self.columns.groups else None,
            )

    def estimated_rows(self) -> int:
        return len(self._ids)


def _entries(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, bool]]:
    """Each path, and whether it is an image's. Links are followed, but not in a circle."""
    if (real := folder.resolve()) in above:
        return
    for path in sorted(folder.iterdir(), key=_natural):
        is_hidden = path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")
        if path.is_dir() and not is_hidden:
            yield from _entries(path, f"{prefix}{path.name}/", above | {real})
        else:
            yield prefix + path.name, not is_hidden and path.suffix.lower() in SUFFIXES and path.is_file()


def _natural(path: Path) -> tuple[list[Any], str]:
    """So that 2.png comes before 10.png."""
    pieces = re.split("([0-9]+)", path.name.casefold())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], path.name
