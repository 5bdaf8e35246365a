"""How well each loss-based method predicts real retraining, at several dampings. Prints a Markdown table.

Leave-one-out correlation: Pearson's, between the scores and true refits of a logistic model, averaged over queries.
Linear datamodeling score: Spearman's, between a half's summed scores and how low the loss of a network trained on that
half is, averaged over queries.
"""

import tempfile
import time
from pathlib import Path

import mnist
import numpy as np
import torch
from scipy.stats import pearsonr, spearmanr
from torch import nn
from torch.nn.functional import cross_entropy

import nexplain_cli as nx

SIDE, QUERIES, WEIGHT_DECAY = 14, 100, 1e-3
REFITS, HALVES, SEEDS = 150, 50, 3
DAMPINGS = (1e-4, 1e-3, 1e-2, 1e-1, 1)
RUNS = [
    *(
        {"method": "influence", "solver": solver, "damping": damping}
        for solver in ("exact", "ekfac")
        for damping in DAMPINGS
    ),
    *({"method": "leave-one-out", "solver": "exact", "damping": damping, "refit_steps": 1} for damping in (1e-3, 1e-2)),
    {"method": "influence", "solver": "cg", "damping": 1e-2},
    {"method": "tracin"},
]

pixels, labels = mnist.load(SIDE)
train, train_labels = pixels[: mnist.TRAINING_ROWS], labels[: mnist.TRAINING_ROWS]
queries, query_labels = pixels[-QUERIES:], labels[-QUERIES:]
random = np.random.default_rng(0)


def query_losses(model: nn.Module) -> np.ndarray:
    with torch.no_grad():
        return cross_entropy(model(queries.to(model[0].weight.dtype)), query_labels, reduction="none").numpy()


def logistic_fit(start: nn.Module | None = None, without: int | None = None) -> nn.Module:
    model, inputs, kept = mnist.mlp(SIDE**2, 10).double(), train.double(), torch.ones(len(train))
    if start is not None:
        model.load_state_dict(start.state_dict())
        kept[without] = 0
    optimiser = torch.optim.LBFGS(
        model.parameters(), max_iter=1000, tolerance_grad=1e-9, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def objective() -> torch.Tensor:
        optimiser.zero_grad()
        loss = (kept * cross_entropy(model(inputs), train_labels, reduction="none")).mean()
        loss = loss + WEIGHT_DECAY / 2 * sum(part.square().sum() for part in model.parameters())
        loss.backward()
        return loss

    optimiser.step(objective)
    return model


def all_scores(model: nx.Model, options: dict) -> np.ndarray:
    """(queries, training rows)"""
    result = nx.example_importance(
        model, queries, train, labels=query_labels, train_labels=train_labels, top="all", **options
    )
    return np.take_along_axis(result.scores, np.argsort(result.examples, axis=1), axis=1)


def main(folder: Path) -> None:
    logistic, left_out = logistic_fit(), random.choice(len(train), REFITS, replace=False)
    changes = (
        np.array([query_losses(logistic_fit(logistic, row)) for row in left_out]).T - query_losses(logistic)[:, None]
    )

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
