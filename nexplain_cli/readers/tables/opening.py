"""Opening a table: the file's extension and its first bytes choose its reader."""

import io
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from nexplain_cli.core.schema import Schema
from nexplain_cli.errors import InputError, reading
from nexplain_cli.readers.digests import Pipe
from nexplain_cli.readers.tables.columns import TableOptions
from nexplain_cli.readers.tables.csv.table import CsvTable
from nexplain_cli.readers.tables.csv.texts import TextFile
from nexplain_cli.readers.tables.images import ImagePaths, ParquetImages
from nexplain_cli.readers.tables.json_lines import JsonLines
from nexplain_cli.readers.tables.lines import Lines
from nexplain_cli.readers.tables.npy import NpyTable
from nexplain_cli.readers.tables.parquet import ParquetTable
from nexplain_cli.readers.tables.table import Table
from nexplain_cli.readers.tables.workbook import WORKBOOKS, SheetLines

JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
JSON_START = re.compile(r'\s*\{\s*"[^"]*"\s*:')


def open_table(path: str | Path, schema: Schema, options: TableOptions) -> Table:
    table = _open_file(Path(path), schema, options)
    table.may_have_footer = options.footer is not False
    return ImagePaths(table, Path(path).parent) if schema.kind == "image" else table


def _open_file(path: Path, schema: Schema, options: TableOptions) -> Table:
    if str(path) == "-":
        return _open_lines("standard input", sys.stdin.buffer, None, schema, options)
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name one file, or explain its parts with Dask from Python.")
    if path.suffix.lower() == ".npy":
        if schema.kind == "image":
            raise InputError(f"{path}: holds numbers, but the rows to explain are image files. Give images here too.")
        if not schema.numeric:
            raise InputError(f"{path}: holds numbers, but the model reads text. Give a .txt, CSV or Parquet file.")
        return NpyTable(path, schema, options)
    if path.suffix.lower() in (".parquet", ".pq"):
        return (ParquetImages if schema.kind == "image" else ParquetTable)(path, schema, options)
    with reading(path):
        file = path.open("rb")
        size = path.stat().st_size if path.is_file() else None
    return _open_lines(str(path), file, size, schema, options)


def _open_lines(name: str, file: Any, size: int | None, schema: Schema, options: TableOptions) -> Table:
    """Opens a file of text or a workbook. A pipe has no `size`."""
    pipe = Pipe(file) if size is None else None
    file = file if pipe is None else io.BufferedReader(pipe)
    reader: Any = CsvTable if schema.numeric else TextFile
    lines = Lines(file, size, options.encoding)
    try:
        with reading(name):
            if size and name.lower().endswith(WORKBOOKS) and file.peek().startswith(b"PK"):
                options = replace(options, delimiter=",", decimal=options.decimal or ".")
                lines = SheetLines(file, size, str(options.decimal))
            elif JSON_NAME.search(name) or (JSON_START.match(lines.first()) and options.header is not False):
                reader = JsonLines
        table = reader(name, lines, schema, options)
    except InputError as error:
        file.close()
        raise InputError(" ".join([str(error), *lines.notices])) from None  # another sheet or encoding may be the cause
    table.pipe = pipe
    return table
