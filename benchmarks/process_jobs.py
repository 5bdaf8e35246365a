"""Whole processes, CSV in and CSV out, beside the same job as a Captum and pandas script."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import mnist
import pandas as pd
import torch
from timing import DTYPES, Contest, Job, within
from torch import Tensor, nn

SCRIPT = Path(__file__).with_name("captum_script.py")


def race(folder: Path, network: nn.Module, command: list[Any], limit: float, *train: Path) -> Contest:
    weights, table = folder / "m.npz", folder / "x.csv"
    mnist.as_nexplain(network, weights)

    def run(output: Path, *arguments: Any) -> Path:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return output

    def agree(ours: Path, theirs: Path) -> str:
        expected = pd.read_csv(theirs).drop(columns="example", errors="ignore")
        return within(limit)(pd.read_csv(ours)[expected.columns], expected)

    files = ["--weights", weights, "--input", table]
    ours = [
        partial(
            run,
            folder / f"{dtype}.csv",
            "-m",
            "nexplain_cli",
            *command,
            *files,
            "--dtype",
            dtype,
            "--output",
            folder / f"{dtype}.csv",
        )
        for dtype in DTYPES
    ]
    job, output = "tracin" if train else command[0], folder / "theirs.csv"
    return Contest(ours, {"tuned batches": partial(run, output, SCRIPT, job, weights, table, output, *train)}, agree)


def contributions(count: int, folder: Path) -> Contest:
    network = mnist.mlp(30, 128, 64, 1)
    rows: Tensor = torch.randn(count, 30)
    pd.DataFrame(rows.numpy()).add_prefix("x").to_csv(folder / "x.csv", index=False)
    return race(folder, network, ["contrib"], 2e-3)


def integrated_gradients(folder: Path) -> Contest:
    mnist.write_rows(folder / "x.csv", mnist.load()[0][-2000:])
    return race(folder, mnist.dense_encoder(), ["feature-importance"], 2e-2)


def tracin(folder: Path) -> Contest:
    pixels, labels = mnist.load()
    mnist.write_rows(folder / "x.csv", pixels[-100:], labels[-100:])
    train = mnist.write_rows(folder / "train.csv", pixels[: mnist.TRAINING_ROWS], labels[: mnist.TRAINING_ROWS])
    options = ["--method", "tracin", "--order", "helpful", "--label", "digit", "--output-activation", "softmax"]
    return race(folder, mnist.classifier(), ["example-importance", "--train", train, *options], 1e-4, train)


JOBS = [
    Job("Whole process: one row", partial(contributions, 1)),
    Job("Whole process: contributions, 200,000 rows", partial(contributions, 200_000)),
    Job("Whole process: integrated gradients, 2,000 MNIST rows", integrated_gradients),
    Job("Whole process: TracIn, 100 × 4,500 rows", tracin),
]
