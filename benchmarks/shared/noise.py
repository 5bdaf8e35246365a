"""Tables of random numbers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet


def write_noise(path: Path, rows: int, names: list[str], random: np.random.Generator) -> Path:
    """Writes normal numbers of four decimals, as CSV or Parquet by the path's suffix."""
    table = pa.table({name: random.normal(size=rows).round(4) for name in names})
    (parquet.write_table if path.suffix == ".parquet" else csv.write_csv)(table, path)
    return path
