"""Opening a table: the file's extension chooses its reader."""

import sys
from pathlib import Path

from nexplain_cli.core.features import Features
from nexplain_cli.errors import InputError, reading
from nexplain_cli.readers.columns import TableOptions
from nexplain_cli.readers.csv_table import CsvTable
from nexplain_cli.readers.npy_table import NpyTable
from nexplain_cli.readers.parquet_table import ParquetTable
from nexplain_cli.readers.table import Table


def open_table(path: str | Path, layout: Features, options: TableOptions) -> Table:
    if str(path) == "-":
        return CsvTable("standard input", sys.stdin.buffer, None, layout, options)
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path}: is a folder. Name one file, or explain its parts with Dask from Python.")
    if path.suffix.lower() == ".npy":
        return NpyTable(path, layout, options)
    if path.suffix.lower() in (".parquet", ".pq"):
        return ParquetTable(path, layout, options)
    with reading(path):
        if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise InputError("is a spreadsheet. Save it as CSV.")
        if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip"):
            raise InputError(
                "is compressed. Unpack it, or pipe it in, as in: zcat rows.csv.gz | nexplain ... --input -"
            )
        file = path.open("rb")
        size = path.stat().st_size or None
    try:
        return CsvTable(str(path), file, size, layout, options)
    except InputError:
        file.close()
        raise
