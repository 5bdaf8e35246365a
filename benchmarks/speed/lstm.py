"""Integrated gradients through an LSTM, beside Captum at the same error.

    python -m benchmarks lstm [WORD ...]

Words choose the jobs whose titles hold them. Pairs of figures are for float64 and float32.
"""

from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared.races import DTYPES, Contest, race, within

STEPS = 140


class Beats(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 64, batch_first=True), nn.Linear(64, 2)

    def forward(self, series: Tensor) -> Tensor:
        return self.head(self.lstm(series)[0].mean(dim=1))


def beats(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Made-up heartbeats: a spike, and then a wave that is upside down in half of them."""
    random, time = np.random.default_rng(seed), np.linspace(0, 1, STEPS)
    labels = random.integers(0, 2, (count, 1))

    def bump(middle: float, width: float) -> np.ndarray:
        return np.exp(-(((time - random.normal(middle, 0.04, (count, 1))) / width) ** 2))

    series = 3 * bump(0.25, 0.02) + (2 * labels - 1) * bump(0.7, 0.06) + random.normal(0, 0.2, (count, STEPS))
    return torch.tensor(series[..., None], dtype=torch.float32), torch.tensor(labels[:, 0])


def trained_lstm() -> Beats:
    torch.manual_seed(0)
    optimiser = torch.optim.Adam((network := Beats()).parameters(), 5e-3)
    for seed in range(1, 201):
        series, labels = beats(32, seed)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(series), labels).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimiser.step()
    return network.requires_grad_(False)


def captum(network: nn.Module, rows: Tensor, steps: int, points: int = 256) -> np.ndarray:
    method = partial(IntegratedGradients(network).attribute, target=1, n_steps=steps)
    parts = (
        method(part, internal_batch_size=points if steps > points else None)
        for part in rows.split(max(1, points // steps))
    )
    return torch.cat(list(parts)).flatten(1).numpy()


def true_integral(network: nn.Module, row: Tensor) -> np.ndarray:
    """In PyTorch and float64. Pieces are halved until their scores settle and add up to their change."""
    network, row, (points, weights) = deepcopy(network).double(), row.double(), np.polynomial.legendre.leggauss(8)

    def scores(starts: np.ndarray, width: float) -> np.ndarray:
        inputs = (torch.tensor(starts[:, None] + width * (points + 1) / 2).view(-1, 1, 1) * row).requires_grad_()
        (gradients,) = torch.autograd.grad(network(inputs)[:, 1].sum(), inputs)
        return width / 2 * weights @ (gradients * row).numpy().reshape(len(starts), len(points), -1)

    def values(times: np.ndarray) -> np.ndarray:
        return network(torch.tensor(times).view(-1, 1, 1) * row)[:, 1].numpy()

    total, starts, width = np.zeros(row.numel()), np.zeros(1), 1.0
    whole = scores(starts, width)
    while len(starts):
        left, right = np.split(scores(np.r_[starts, starts + width / 2], width / 2), 2)
        missed = abs((left + right).sum(axis=1) - values(starts + width) + values(starts))
        again = missed + abs(left + right - whole).sum(axis=1) > 1e-5
        total, width = total + (left + right)[~again].sum(axis=0), width / 2
        starts, whole = np.r_[starts[again], starts[again] + width], np.r_[left[again], right[again]]
    return total


def lstm(label: int, count: int, folder: Path) -> Contest:
    """Captum gets the fewest steps, up to 1,024, that come as close to the true integral as our float32 does.

    From zeros, the path to a series of class 1 is gentle. On the way to class 0 the network's memory flips at once.
    """
    network, (rows, labels) = trained_lstm(), beats(200, 0)
    rows = rows[labels == label][:count]
    torch.onnx.export(network, rows[:1], folder / "m.onnx", dynamo=False)
    models = [nx.load_model(folder / "m.onnx", dtype=dtype) for dtype in DTYPES]
    ours = [
        lambda model=model: nx.feature_importance(model, rows.numpy(), target=1, baseline="zero").scores
        for model in models
    ]
    exact = np.array([true_integral(network, row) for row in rows])

    def error(scores: np.ndarray) -> float:
        return float(np.linalg.norm(scores - exact) / np.linalg.norm(exact))

    def agree(ours: np.ndarray, theirs: np.ndarray) -> str:
        return f"error {within(1e-2)(ours, exact)} against {error(theirs):.0e}"

    reached, counts = error(ours[1]()), [*range(8, 49, 4), 64, 128, 256, 512]
    steps = next((n for n in counts if error(captum(network, rows, n)) <= reached), 1024)
    peers = {f"{steps} steps, {n} points a call": partial(captum, network, rows, steps, n) for n in (256, 128, 64)}
    return Contest(ours, peers, agree)


JOBS = {
    "LSTM of 64 units, 50 series of 140 steps whose paths are gentle": partial(lstm, 1, 50),
    "The same LSTM, 4 series whose paths cross a sharp step": partial(lstm, 0, 4),
}


if __name__ == "__main__":
    race(JOBS)
