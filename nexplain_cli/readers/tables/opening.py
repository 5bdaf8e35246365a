"""Opening a table: the file's extension chooses its reader."""

import io
import sys
from pathlib import Path
from typing import BinaryIO

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.errors import InputError, reading
from nexplain_cli.readers.digests import Pipe
from nexplain_cli.readers.signatures import UNPACK, refuse_binary
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.csv.table import CsvTable
from nexplain_cli.readers.tables.csv.texts import TextFile
from nexplain_cli.readers.tables.image_columns import ImagePaths, ParquetImages
from nexplain_cli.readers.tables.npy import NpyTable
from nexplain_cli.readers.tables.parquet import ParquetTable
from nexplain_cli.readers.tables.table import Table
from nexplain_cli.readers.tables.texts import ParquetTexts

OF_TEXTS = ("text", "image")  # the media whose tables hold texts; an image's is its path


def open_table(path: str | Path, layout: Features, options: TableOptions) -> Table:
    table = _open_file(path, layout, options)
    return ImagePaths(table, Path(path).parent) if layout.medium == "image" else table


def _open_file(path: str | Path, layout: Features, options: TableOptions) -> Table:
    if str(path) == "-":
        return _open_text("standard input", sys.stdin.buffer, None, layout, options)
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name one file, or explain its parts with Dask from Python.")
    if path.suffix.lower() == ".npy":
        if layout.medium == "text":
            raise InputError(f"{path}: holds numbers, but the model reads text. Give a .txt, CSV or Parquet file.")
        if layout.medium == "image":
            raise InputError(f"{path}: holds numbers, but the rows to explain are image files. Give images here too.")
        return NpyTable(path, layout, options)
    if path.suffix.lower() in (".parquet", ".pq"):
        return {"text": ParquetTexts, "image": ParquetImages}.get(layout.medium, ParquetTable)(path, layout, options)
    with reading(path):
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError("is a spreadsheet. Save it as CSV.")
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise InputError("is JSON, by its name. Save its rows as CSV or Parquet.")
        if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip"):
            raise InputError(f"is compressed. {UNPACK}")
        file = path.open("rb")
        size = path.stat().st_size if path.is_file() else None
    return _open_text(str(path), file, size, layout, options)


def _open_text(name: str, file: BinaryIO, size: int | None, layout: Features, options: TableOptions) -> Table:
    """A pipe has no size."""
    pipe = Pipe(file) if size is None else None
    stream = file if pipe is None else io.BufferedReader(pipe)
    assert isinstance(stream, io.BufferedReader)
    try:
        with reading(name):
            refuse_binary(stream.peek())
        table = (TextFile if layout.medium in OF_TEXTS else CsvTable)(name, stream, size, layout, options)
    except InputError:
        stream.close()
        raise
    table.pipe = pipe
    return table
