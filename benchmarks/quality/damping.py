"""How well the scores of training rows predict retraining, at several dampings.

Leave-one-out correlation: Pearson's, between the scores and true refits of a logistic model, averaged over queries.
Linear datamodeling score: Spearman's, between a half's summed scores and how low the loss of a network trained on that
half is, averaged over queries.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.stats import pearsonr, spearmanr
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.scores import in_training_order

SIDE, QUERIES, WEIGHT_DECAY = 14, 100, 1e-3
REFITS, HALVES, SEEDS = 500, 50, 3
DAMPINGS = (1e-4, 1e-3, 1e-2, 1e-1, 1, "auto")
RUNS = [
    *(
        {"method": "influence", "solver": solver, "damping": damping}
        for solver in ("exact", "ekfac")
        for damping in DAMPINGS
    ),
    *({"method": "leave-one-out", "solver": "exact", "damping": damping, "refit_steps": 1} for damping in (1e-3, 1e-2)),
    {"method": "influence", "solver": "cg", "damping": 1e-2},
    {"method": "tracin"},
    {"method": "margin"},
]

pixels, labels = mnist.load(SIDE)
train, train_labels = pixels[: mnist.TRAINING_ROWS], labels[: mnist.TRAINING_ROWS]
queries, query_labels = pixels[-QUERIES:], labels[-QUERIES:]
random = np.random.default_rng(0)


def query_losses(model: nn.Module) -> np.ndarray:
    with torch.no_grad():
        return cross_entropy(model(queries.to(model[0].weight.dtype)), query_labels, reduction="none").numpy()


class LogisticFit:
    """Newton's method, run until the gradient vanishes. Refits reuse the full fit's Hessian as their step."""

    def __init__(self) -> None:
        self._inputs = torch.hstack([train, torch.ones(len(train), 1)]).double()
        self._weights = torch.zeros(10, SIDE**2 + 1).double()
        while (gradient := self._gradient(self._weights)).abs().max() > 1e-12:
            self._inverse = torch.linalg.inv(self._hessian())
            self._weights -= (self._inverse @ gradient.ravel()).view_as(gradient)

    def model(self, without: int | None = None) -> nn.Module:
        weights = self._weights.clone()
        while (gradient := self._gradient(weights, without)).abs().max() > 1e-11:
            weights -= (self._inverse @ gradient.ravel()).view_as(gradient)
        model = mnist.mlp(SIDE**2, 10).double()
        model.load_state_dict({"0.weight": weights[:, :-1], "0.bias": weights[:, -1]})
        return model

    def _gradient(self, weights: torch.Tensor, without: int | None = None) -> torch.Tensor:
        errors = (self._inputs @ weights.T).softmax(1) - one_hot(train_labels)
        if without is not None:
            errors[without] = 0
        return errors.T @ self._inputs / len(train) + WEIGHT_DECAY * weights

    def _hessian(self) -> torch.Tensor:
        scaled = (self._inputs @ self._weights.T).softmax(1)[:, :, None] * self._inputs[:, None]
        diagonal = torch.block_diag(*(part.T @ self._inputs for part in scaled.unbind(1)))
        flat = scaled.flatten(1)
        return (diagonal - flat.T @ flat) / len(train) + WEIGHT_DECAY * torch.eye(len(diagonal))


def all_scores(model: nx.Model, options: dict) -> np.ndarray:
    """(queries, training rows)"""
    result = nx.example_importance(
        model, queries, train, labels=query_labels, train_labels=train_labels, top="all", **options
    )
    return in_training_order(result)


def main(folder: Path) -> None:
    fit, left_out = LogisticFit(), random.choice(len(train), REFITS, replace=False)
    logistic = fit.model()
    changes = np.array([query_losses(fit.model(row)) - query_losses(logistic) for row in left_out]).T

    def network_fit(rows: np.ndarray, seed: int) -> nn.Module:
        return mnist.fit(mnist.mlp(SIDE**2, 16, 10, seed=seed), train[rows], train_labels[rows], epochs=20)

    halves = np.array([random.permutation(len(train)) < len(train) / 2 for _ in range(HALVES)])
    losses = np.mean(
        [[query_losses(network_fit(half, seed)) for half in halves] for seed in range(1, SEEDS + 1)], axis=0
    )
    network = mnist.as_nexplain(network_fit(np.arange(len(train)), seed=0), folder / "network.npz", "softmax")
    linear = mnist.as_nexplain(logistic, folder / "logistic.npz", "softmax")

    print(
        "| Method | Solver | Damping | Leave-one-out correlation | LDS | Seconds, network |\n|---|---|---|---|---|---|"
    )
    for options in RUNS:
        correlation = pearsonr(all_scores(linear, options)[:, left_out], changes, axis=1).statistic.mean()
        started = time.perf_counter()
        predicted = all_scores(network, options) @ halves.T
        seconds = time.perf_counter() - started
        lds = np.mean([spearmanr(guess, -truth).statistic for guess, truth in zip(predicted, losses.T, strict=True)])
        named = " | ".join(str(options.get(key, "")) for key in ("method", "solver", "damping"))
        print(f"| {named} | {correlation:.3f} | {lds:.2f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
