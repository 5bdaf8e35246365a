"""Whole processes on tables, from CSV to CSV, beside a script of Captum and pandas.

    python -m benchmarks processes [WORD ...]

Words choose the jobs whose titles hold them. Pairs of figures are for float64 and float32.
"""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from benchmarks.shared import mnist
from benchmarks.shared.folders import PEER_SCRIPTS
from benchmarks.shared.processes import NEXPLAIN, output_of
from benchmarks.shared.races import DTYPES, Contest, race, within

SCRIPT = PEER_SCRIPTS / "captum_tables.py"


def beside_captum(folder: Path, network: nn.Module, command: list[Any], limit: float, *train: Path) -> Contest:
    weights, table = folder / "m.npz", folder / "x.csv"
    mnist.as_nexplain(network, weights)

    def agree(ours: Path, theirs: Path) -> str:
        expected = pd.read_csv(theirs).drop(columns="example", errors="ignore")
        return within(limit)(pd.read_csv(ours)[expected.columns], expected)

    def in_dtype(dtype: str) -> Path:
        output = folder / f"{dtype}.csv"
        files = ["--weights", weights, "--input", table, "--output", output]
        return output_of(output, *NEXPLAIN, *command, *files, "--dtype", dtype)

    ours = [partial(in_dtype, dtype) for dtype in DTYPES]
    job, output = "tracin" if train else command[0], folder / "theirs.csv"
    return Contest(
        ours, {"tuned batches": partial(output_of, output, SCRIPT, job, weights, table, output, *train)}, agree
    )


def contributions(count: int, folder: Path) -> Contest:
    network = mnist.mlp(30, 128, 64, 1)
    rows: Tensor = torch.randn(count, 30)
    pd.DataFrame(rows.numpy()).add_prefix("x").to_csv(folder / "x.csv", index=False)
    return beside_captum(folder, network, ["contrib"], 2e-3)


def integrated_gradients(folder: Path) -> Contest:
    mnist.write_rows(folder / "x.csv", mnist.load()[0][-2000:])
    return beside_captum(folder, mnist.dense_encoder(), ["feature-importance"], 2e-2)


def tracin(folder: Path) -> Contest:
    pixels, labels = mnist.load()
    mnist.write_rows(folder / "x.csv", pixels[-100:], labels[-100:])
    train = mnist.write_rows(folder / "train.csv", pixels[: mnist.TRAINING_ROWS], labels[: mnist.TRAINING_ROWS])
    options = ["--method", "tracin", "--order", "helpful", "--label", "digit", "--output-activation", "softmax"]
    return beside_captum(folder, mnist.classifier(), ["example-importance", "--train", train, *options], 1e-4, train)


JOBS = {
    "`contrib`, one row": partial(contributions, 1),
    "`contrib`, 200,000 rows": partial(contributions, 200_000),
    "Integrated gradients, 2,000 MNIST rows": integrated_gradients,
    "TracIn, 100 × 4,500 rows": tracin,
}


if __name__ == "__main__":
    race(JOBS)
