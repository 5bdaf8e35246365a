"""Whole runs of `contrib` from CSV to each format, which must hold the same scores. Prints Markdown."""

import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson
import pyarrow as arrow
from pyarrow import csv, parquet

FORMATS = ("csv", "json", "jsonl", "parquet")
ROUNDS = 3
SHAPES = {(200_000, 30): (128, 64, 1), (2000, 3000): (64, 1)}


def scores_in(path: Path, names: list[str]) -> np.ndarray:
    if path.suffix in (".csv", ".parquet"):
        table = (csv.read_csv if path.suffix == ".csv" else parquet.read_table)(path)
        return np.column_stack([table[name] for name in names])
    with path.open("rb") as file:  # both kinds have a row on each line
        records = (orjson.loads(line.rstrip(b",\n")) for line in file if line.startswith(b'{"row"'))
        return np.array([np.fromiter(map(record["scores"].get, names), float) for record in records])


def line(rows: int, features: int, widths: tuple[int, ...], folder: Path) -> str:
    random, names = np.random.default_rng(0), [f"x{n}" for n in range(features)]
    layers = {
        f"{n}.weight": random.normal(size=(b, a)) / a**0.5 for n, (a, b) in enumerate(pairwise((features, *widths)))
    }
    np.savez(folder / "m.npz", **layers)
    table = arrow.table(list(random.standard_normal((features, rows), np.float32)), names)
    csv.write_csv(table, folder / "x.csv")
    command = [sys.executable, "-m", "nexplain_cli", "contrib", "--weights", "m.npz", "--input", "x.csv", "--output"]

    def seconds(output: Path) -> float:
        output.unlink(missing_ok=True)
        started = time.perf_counter()
        subprocess.run([*command, output], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    times = np.min([[seconds(folder / f"out.{form}") for form in FORMATS] for _ in range(ROUNDS)], axis=0)
    expected, *others = (scores_in(folder / f"out.{form}", names) for form in FORMATS)
    assert all(np.array_equal(expected, other) for other in others)
    return f"| {rows:,} × {features:,} | {times[0]:.2f} s | {' | '.join(f'{t / times[0]:.2f}×' for t in times[1:])} |"


if __name__ == "__main__":
    print("| Rows × features | CSV | JSON | JSON Lines | Parquet |\n|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        for shape, widths in SHAPES.items():
            print(line(*shape, widths, Path(scratch)), flush=True)
