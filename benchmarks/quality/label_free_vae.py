"""The β-VAEs of Crabbé and van der Schaar (ICML 2022), and their units' maps.

python -m benchmarks label-free-vae [train] [units] [examples]
"""

import itertools
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.folders import cached
from benchmarks.shared.label_free import exported, print_similarity, run, trained

BETAS, SEEDS, LATENT, EPOCHS, QUERIES, SEARCHED = (1, 5, 10), range(3), 3, 10, 50, 500


class Vae(nn.Module):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.encoder, self.decoder = mnist.conv_encoder(2 * LATENT, seed), mnist.conv_decoder(LATENT)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_variance = self.encoder(images).split(LATENT, dim=1)
        return self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean)), mean, log_variance


def images() -> Tensor:
    return mnist.load()[0].view(-1, 1, 28, 28)


def fit(model: nn.Module, beta: float) -> None:
    optimiser = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(EPOCHS):
        for batch in torch.randperm(mnist.TRAINING_ROWS).split(64):
            rebuilt, mean, log_variance = model(images()[batch])
            error = nn.functional.binary_cross_entropy(rebuilt, images()[batch], reduction="sum")
            divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
            optimiser.zero_grad()
            ((error + beta * divergence) / len(batch)).backward()
            optimiser.step()


@cache
def vae(beta: int, seed: int) -> nx.Model:
    name = f"vae-{beta}-{seed}"
    path = exported(name, trained(name, Vae(seed), partial(fit, beta=beta)), images(), ["rebuilt", "mu", "logvar"])
    heads = "{reconstruction: rebuilt, mean: mu, log_variance: logvar}"
    path.with_suffix(".yaml").write_text(f"from: {path.name}\nvariational: {heads}\n")
    return nx.load_model(path.with_suffix(".yaml"))


def units() -> None:
    """Gradient SHAP from a black image is the authors' method. A unit is in use if its mean varies by over 0.1."""
    rows, methods = images()[-QUERIES:].numpy(), ["gradient-shap", "integrated-gradients"]
    print(f"| β | Units in use | {' | '.join(f'{method} | weighted' for method in methods)} |\n{'|---' * 6}|")
    for beta in BETAS:
        figures, used = [], []
        for model in (vae(beta, seed) for seed in SEEDS):
            found = nx.evaluate(model, rows, units=True, baseline="zero", method=methods, samples=16, dtype="float32")
            figures.append([result[key] for result in found.results for key in ("correlation", "weighted")])
            used.append((nx.predict(model, rows, head="mu").std(axis=0) > 0.1).sum())
        found.plot().savefig(cached(f"vae-{beta}.png"))
        spreads = zip(np.mean(figures, axis=0), np.std(figures, axis=0, ddof=1), strict=True)
        cells = " | ".join(f"{mean:.2f} ± {spread:.2f}" for mean, spread in spreads)
        print(f"| {beta} | {np.mean(used):.1f} | {cells} |", flush=True)


def examples() -> None:
    rows, labels = images().numpy(), mnist.load()[1].numpy()
    tables = {"train": rows[:SEARCHED], "train_labels": labels[:SEARCHED], "labels": labels[-QUERIES:]}
    print_similarity("Similarity rate, β = 1", nx.evaluate(vae(1, 0), rows[-QUERIES:], dtype="float32", **tables))


def train() -> None:
    for beta, seed in itertools.product(BETAS, SEEDS):
        vae(beta, seed)


if __name__ == "__main__":
    run(train, units, examples)
