"""Time and peak memory at ten times the texts, a text's length and the steps of a series. Prints Markdown.

python benchmarks/sequence_scaling.py [texts] [length] [steps]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from reviews import REPOSITORY, mixed
from scaling import compare

UNITS, SERIES = 64, 8
LSTM = """
input_shape: [null, 1]
variables: [signal]
task: regression
arrays: lstm.npz
layers:
  - {type: lstm, weights: input, recurrent: recurrent, bias: bias, returns: last}
  - {weights: head}
"""


def on_texts(folder: Path, command: str, texts: list[str]) -> list[Any]:
    (path := folder / f"{len(texts)}-{len(texts[0])}.txt").write_text("\n".join(texts), encoding="utf-8")
    return [*command.split(), "--weights", f"hf:{REPOSITORY}", "--input", path, "--format", "csv"]


def texts(folder: Path) -> None:
    runs = (on_texts(folder, "contrib", mixed(count)) for count in (100, 1000))
    compare("Texts, 100 → 1,000, DistilBERT: `contrib`", *runs)


def length(folder: Path) -> None:
    words = [word for word in " ".join(mixed(100)).split() if word.isalpha()]
    for command in ("contrib", "feature-importance --samples 8"):
        runs = (on_texts(folder, command, [" ".join(words[:count])]) for count in (49, 490))
        compare(f"Words of one text, 49 → 490, DistilBERT: `{command}`", *runs)


def on_series(folder: Path, command: str, steps: int) -> list[Any]:
    signal = np.random.default_rng(0).normal(size=SERIES * steps).round(3)
    pd.DataFrame({"signal": signal}).to_csv(path := folder / f"{steps}.csv", index=False)
    cut = ["--window", steps, "--stride", steps]
    return [command, "--weights", folder / "lstm.yaml", "--input", path, *cut, "--target", 0, "--format", "csv"]


def steps(folder: Path) -> None:
    shapes = {"input": (1, 4 * UNITS), "recurrent": (UNITS, 4 * UNITS), "bias": 4 * UNITS, "head": (UNITS, 1)}
    random = np.random.default_rng(0)
    np.savez(folder / "lstm.npz", **{key: random.normal(0, UNITS**-0.5, shape) for key, shape in shapes.items()})
    (folder / "lstm.yaml").write_text(LSTM)
    for command in ("contrib", "feature-importance"):
        runs = (on_series(folder, command, count) for count in (140, 1400))
        compare(f"Steps, 140 → 1,400, {SERIES} series, LSTM of {UNITS} units: `{command}`", *runs)


if __name__ == "__main__":
    print("| What grows | Seconds | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (texts, length, steps):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure(Path(scratch))
