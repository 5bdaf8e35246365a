"""The time and memory of `compare`, beside one explanation of the same rows.

    python -m benchmarks compare [--rows N]

Each is a whole process, and the best of three runs counts.
"""

import argparse
import json
import tempfile
from operator import attrgetter
from pathlib import Path

import numpy as np

from benchmarks.shared.noise import write_noise
from benchmarks.shared.processes import NEXPLAIN, Measured, measured
from benchmarks.shared.tables import print_header, print_row

ROWS, FEATURES, RUNS = 100_000, 20, 3
MODELS = {"A logistic regression": (), "A network of 64 and 32 units": (64, 32)}
NAMES = [f"f{n}" for n in range(FEATURES)]
JOBS = {
    "one explanation, as a summary": "feature-importance --input new.csv --summary",
    "two models": "compare --input new.csv --old-weights old.yaml",
    "two sets of rows": "compare --input new.csv --old-input old.csv",
}


def write_model(path: Path, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
    layers = [
        {"weights": (rng.normal(size=(a, b)) / a**0.5).tolist(), "bias": [0.1] * b, "activation": activation}
        for a, b, activation in zip(
            [FEATURES, *hidden], [*hidden, 1], ["relu"] * len(hidden) + ["sigmoid"], strict=True
        )
    ]
    path.write_text(json.dumps({"features": NAMES, "outputs": ["good", "bad"], "layers": layers}))


def best_run(words: str, folder: Path) -> Measured:
    arguments = *NEXPLAIN, *words.split(), "--weights", "new.yaml", "--output", "out.json"
    return min((measured(*arguments, folder=folder) for _ in range(RUNS)), key=attrgetter("processor_seconds"))


def main(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    for side in ("old", "new"):
        write_noise(folder / f"{side}.csv", rows, NAMES, rng)
    print_header("Model", "Job", "Processor seconds", "Ratio", "Peak MB")
    for title, hidden in MODELS.items():
        for side in ("old", "new"):
            write_model(folder / f"{side}.yaml", hidden, rng)
        runs = [best_run(words, folder) for words in JOBS.values()]
        for job, run in zip(JOBS, runs, strict=True):
            ratio = run.processor_seconds / runs[0].processor_seconds
            print_row(title, job, f"{run.processor_seconds:.2f}", f"{ratio:.1f}×", f"{run.megabytes:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=ROWS)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().rows)
