"""The time and memory of `compare` beside one explanation of the same rows, as whole processes. Prints Markdown."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, FEATURES, RUNS = 100_000, 20, 3
MODELS = {"A logistic regression": (), "A network of 64 and 32 units": (64, 32)}
NAMES = [f"f{n}" for n in range(FEATURES)]
JOBS = {
    "one explanation, as a summary": "feature-importance --input new.csv --summary",
    "two models": "compare --input new.csv --old-weights old.yaml",
    "two sets of rows": "compare --input new.csv --old-input old.csv",
}


def write_rows(path: Path, count: int, rng: np.random.Generator) -> None:
    """Writes a few rows at a time, since a child process inherits this one's peak of memory."""
    with path.open("w") as file:
        print(",".join(NAMES), file=file)
        for _ in range(count // 5000):
            np.savetxt(file, rng.normal(size=(5000, FEATURES)), "%.4f", ",")


def write_model(path: Path, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
    layers = [
        {"weights": (rng.normal(size=(a, b)) / a**0.5).tolist(), "bias": [0.1] * b, "activation": activation}
        for a, b, activation in zip(
            [FEATURES, *hidden], [*hidden, 1], ["relu"] * len(hidden) + ["sigmoid"], strict=True
        )
    ]
    path.write_text(json.dumps({"features": NAMES, "outputs": ["good", "bad"], "layers": layers}))


def measured(words: str, folder: Path) -> tuple[float, float, float]:
    """Returns the seconds on the clock and of the processor, and the peak of memory in megabytes."""
    command = [sys.executable, "-m", "nexplain_cli", *words.split(), "--weights", "new.yaml", "--output", "out.json"]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    assert status == 0
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    rng = np.random.default_rng(0)
    print("| Model | Rows | Job | Seconds | Processor seconds | Ratio of those | MB |\n|---|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for count, models, runs in ((ROWS, list(MODELS), RUNS), (4 * ROWS, list(MODELS)[:1], 1)):
            for side in ("old", "new"):
                write_rows(folder / f"{side}.csv", count, rng)
            for title in models:
                for side in ("old", "new"):
                    write_model(folder / f"{side}.yaml", MODELS[title], rng)
                best = np.min([[measured(words, folder) for words in JOBS.values()] for _ in range(runs)], axis=0)
                for job, (clock, processor, peak) in zip(JOBS, best, strict=True):
                    figures = f"{clock:.2f} | {processor:.2f} | {processor / best[0, 1]:.2f} | {peak:.0f}"
                    print(f"| {title} | {count:,} | {job} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
