"""How time and peak memory grow with rows, width, depth and training rows, in whole processes. Prints Markdown."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
# A small parent measures each run, since a child inherits its parent's peak.
MEASURE = (
    "import resource, subprocess, sys, time; started = time.perf_counter();"
    "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True);"
    "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def model(folder: Path, *widths: int) -> list[Any]:
    path = folder / f"{'-'.join(map(str, widths))}.npz"
    pairs = [
        (random.normal(0, (2 / n) ** 0.5, (n, m)), random.normal(0, 0.3, m)) for n, m in itertools.pairwise(widths)
    ]
    np.savez(path, *itertools.chain(*pairs))
    return ["--weights", path, "--layout", "in-out", "--label", "y"]


def table(folder: Path, count: int, suffix: str = ".csv") -> Path:
    if not (path := folder / f"{count}{suffix}").exists():
        rows = pd.DataFrame(random.normal(size=(count, 31)).round(4)).add_prefix("x").rename(columns={"x30": "y"})
        rows.to_csv(path, index=False) if suffix == ".csv" else rows.to_parquet(path)
    return path


def compare(title: str, small: list[Any], large: list[Any]) -> None:
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "nexplain_cli"]
    outputs = [subprocess.check_output([*command, *map(str, each)]) for each in (small, large)]
    (seconds, megabytes), (more_seconds, more_megabytes) = (map(float, output.split()) for output in outputs)
    times = f"{seconds:.1f} → {more_seconds:.1f} ({more_seconds / seconds:.1f}×)"
    print(f"| {title} | {times} | {megabytes:.0f} → {more_megabytes:.0f} |", flush=True)


def main(folder: Path) -> None:
    print("| What grows | Seconds | Peak MB |\n|---|---|---|")
    small = model(folder, 30, 32, 16, 1)
    for command, form in itertools.product(
        ["contrib", "feature-importance"], ["table", "csv", "json", "jsonl", "parquet"]
    ):
        tables = [table(folder, count, ".parquet" if form == "parquet" else ".csv") for count in (100_000, 1_000_000)]
        runs = [[command, *small, "--input", path, "--format", form] for path in tables]
        compare(f"Rows, 100,000 → 1,000,000: `{command}`, {form}", *runs)
    shapes = {"Width, 128 → 512, two layers": ([128] * 2, [512] * 2), "Depth, 2 → 8, 128 wide": ([128] * 2, [128] * 8)}
    for (title, sizes), (command, count) in itertools.product(
        shapes.items(), [("contrib", 100_000), ("feature-importance", 2000)]
    ):
        runs = [
            [command, *model(folder, 30, *hidden, 1), "--input", table(folder, count), "--summary"] for hidden in sizes
        ]
        compare(f"{title}: `{command}`, {count:,} rows", *runs)
    for method in ("knn", "simplex", "tracin", "influence"):
        command = ["example-importance", *small, "--method", method, "--input", table(folder, 100)]
        runs = [[*command, "--train", table(folder, count)] for count in (100_000, 1_000_000)]
        compare(f"Training rows, 100,000 → 1,000,000: `{method}`, 100 queries", *runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
