"""What a probe of a limit is, and the small files that most probes need."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.shared.processes import NEXPLAIN

ONE = "{weights: [[1]]}"
Runs = list[list[object]]  # Each holds the arguments of Python.


class Probe(NamedTuple):
    """`write` makes the files of a size in a folder. A size is None where there is nothing to try on that side."""

    write: Callable[[Path, int], Runs]
    within: int | None
    past: int | None


def at(write: Callable[[Path, int], Runs], limit: int, step: int = 1) -> Probe:
    return Probe(write, limit, limit + step)


def commands(model: object, rows: object, *lines: str) -> Runs:
    lines = lines or ("predict", "contrib --target 0")
    return [[*NEXPLAIN, *line.split(), "--weights", model, "--input", rows] for line in lines]


def on_ones(folder: Path, model: str, inputs: int = 1, *lines: str) -> Runs:
    np.save(folder / "x.npy", np.ones((2, inputs)))
    return commands(model, "x.npy", *lines)


def described(folder: Path, layers: list[str], shape: tuple[int, ...] = (1,), *lines: str) -> Runs:
    (folder / "m.yaml").write_text(f"input_shape: {list(shape)}\nlayers: [{', '.join(layers)}]\n")
    return on_ones(folder, "m.yaml", math.prod(shape), *lines)


def on_noise(folder: Path, rows: int, widths: tuple[int, int, int], *lines: str) -> Runs:
    """Returns the commands on random rows, for a random network of one hidden layer."""
    random, (inputs, hidden, outputs) = np.random.default_rng(0), widths
    arrays = {"0.weight": (hidden, inputs), "1.weight": (outputs, hidden)}
    np.savez(folder / "m.npz", **{key: random.normal(0, shape[1] ** -0.5, shape) for key, shape in arrays.items()})
    np.save(folder / "x.npy", random.normal(size=(rows, inputs)))
    return commands("m.npz", "x.npy", *lines)
