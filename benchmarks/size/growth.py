"""Time and peak memory at ten times the rows, texts, images, steps and context.

    python -m benchmarks growth [--shrink N] [WORD ...]

Words choose the lines whose titles hold them. --shrink divides every size, for a quick trial. Each figure is of a whole
process. The whole table takes about five minutes on two cores.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from benchmarks.shared.choosing import chosen
from benchmarks.shared.noise import write_noise
from benchmarks.shared.processes import NEXPLAIN, measured
from benchmarks.shared.reviews import REPOSITORY, mixed
from benchmarks.shared.tables import print_header, print_row

FEATURES, UNITS, SERIES = 30, 64, 8
LSTM = """
input_shape: [null, 1]
variables: [signal]
task: regression
arrays: lstm.npz
layers:
  - {type: lstm, weights: input, recurrent: recurrent, bias: bias, returns: last}
  - {weights: head}
"""
Arguments = list[object]
random = np.random.default_rng(0)


def dense(folder: Path, *hidden: int) -> Arguments:
    if not (path := folder / f"{'-'.join(map(str, hidden))}.npz").exists():
        pairs = itertools.pairwise([FEATURES, *hidden, 1])
        layers = [(random.normal(0, (2 / n) ** 0.5, (n, m)), random.normal(0, 0.3, m)) for n, m in pairs]
        np.savez(path, *itertools.chain(*layers))
    return ["--weights", path, "--layout", "in-out", "--label", "y"]


def table(folder: Path, count: int, suffix: str = ".csv") -> Path:
    path = folder / f"{count}{suffix}"
    return path if path.exists() else write_noise(path, count, [*(f"x{n}" for n in range(FEATURES)), "y"], random)


def rows(folder: Path, count: int, suffix: str = ".csv") -> Arguments:
    return [*dense(folder, 32, 16), "--input", table(folder, count, suffix), "--format", suffix[1:]]


def training_rows(folder: Path, count: int) -> Arguments:
    return [*dense(folder, 32, 16), "--input", table(folder, 100), "--train", table(folder, count)]


def depth(folder: Path, layers: int) -> Arguments:
    return [*dense(folder, *[128] * layers), "--input", table(folder, 1000), "--summary"]


def on_texts(folder: Path, lines: list[str]) -> Arguments:
    (path := folder / "texts.txt").write_text("\n".join(lines), encoding="utf-8")
    return ["--weights", f"hf:{REPOSITORY}", "--input", path, "--format", "csv"]


def texts(folder: Path, count: int) -> Arguments:
    return on_texts(folder, mixed(count))


def words(folder: Path, count: int) -> Arguments:
    return on_texts(folder, [" ".join(" ".join(mixed(count)).split()[:count])])


def images(folder: Path, count: int) -> Arguments:
    """Each is another crop of one photograph."""
    (photos := folder / f"{count}-images").mkdir()
    cat = Image.fromarray(data.chelsea())
    for number in range(count):
        cat.crop((number % 50, number // 50 % 50, *cat.size)).save(photos / f"{number}.jpg")
    return ["--weights", "hf:timm/resnet18.a1_in1k", "--input", photos, "--format", "csv"]


def context(folder: Path, count: int) -> Arguments:
    """Each sentence has nine words."""
    notes = " ".join(f"In {1900 + n} the town sold {7 * n + 3} sacks of barley." for n in range(count))
    question = ["--text", "How many sacks did the town sell in 1900?", "--answer", "It sold 3 sacks."]
    return ["--weights", "hf:HuggingFaceTB/SmolLM2-135M-Instruct", *question, "--context", notes]


def steps(folder: Path, count: int) -> Arguments:
    shapes = {"input": (1, 4 * UNITS), "recurrent": (UNITS, 4 * UNITS), "bias": 4 * UNITS, "head": (UNITS, 1)}
    same = np.random.default_rng(0)
    np.savez(folder / "lstm.npz", **{key: same.normal(0, UNITS**-0.5, shape) for key, shape in shapes.items()})
    (model := folder / "lstm.yaml").write_text(LSTM)
    signal = write_noise(folder / "signal.csv", SERIES * count, ["signal"], same)
    return ["--weights", model, "--input", signal, "--window", count, "--stride", count, "--format", "csv"]


# Each has its command, what makes the command's other arguments for a size, and the smaller size.
LINES: dict[str, tuple[str, Callable[[Path, int], Arguments], int]] = {
    "Rows of CSV, `contrib`": ("contrib", rows, 100_000),
    "Rows of Parquet, `contrib`": ("contrib", partial(rows, suffix=".parquet"), 100_000),
    "Rows of CSV, the default": ("feature-importance", rows, 100_000),
    "Training rows, `knn`": ("example-importance --method knn", training_rows, 100_000),
    "Training rows, `tracin`": ("example-importance --method tracin", training_rows, 100_000),
    "Hidden layers, the default": ("feature-importance", depth, 1),
    "Texts, `contrib`": ("contrib", texts, 50),
    "Words of a text, the default": ("feature-importance", words, 30),
    "Images, the default": ("feature-importance", images, 50),
    "Sentences of context, `contrib`": ("contrib", context, 6),
    "Sentences of context, the default": ("feature-importance", context, 6),
    "Steps of an LSTM, the default": ("feature-importance", steps, 140),
}


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--shrink", type=int, default=1)
    given = parser.parse_args()
    print_header("What grows", "Size", "Seconds", "Peak MB")
    for title, (command, arguments, size) in chosen(LINES, given.words).items():
        sizes = [max(1, each // given.shrink) for each in (size, 10 * size)]
        small, large = (measured(*NEXPLAIN, *command.split(), *arguments(folder, each)) for each in sizes)
        seconds = f"{small.seconds:.1f} → {large.seconds:.1f} ({large.seconds / small.seconds:.1f}×)"
        print_row(title, "{:,} → {:,}".format(*sizes), seconds, f"{small.megabytes:,.0f} → {large.megabytes:,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
