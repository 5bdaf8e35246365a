"""The MNIST autoencoders of Crabbé and van der Schaar (ICML 2022), at small scale.

python -m benchmarks label-free [train] [masking] [examples] [agreement]
"""

import itertools
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.label_free import exported, print_masking, print_similarity, run, trained

EPOCHS, QUERIES, SEARCHED = 30, 200, 1000
CORRUPTIONS = {
    "reconstruction": torch.clone,
    "denoising": lambda images: images + 0.3 * torch.randn_like(images),
    "inpainting": lambda images: images * (torch.rand_like(images) > 0.2),
}


def data(part: slice) -> tuple[Tensor, Tensor]:
    pixels, labels = mnist.load()
    return pixels[part].view(-1, 1, 28, 28), labels[part]


@cache
def train() -> dict[str, Path]:
    """Each task's encoder, and the whole denoising autoencoder."""
    paths, (images, labels) = {}, data(slice(mnist.TRAINING_ROWS))
    for seed, task in enumerate([*CORRUPTIONS, "classification"]):
        encoder, rebuilds = mnist.conv_encoder(seed=seed), task in CORRUPTIONS
        fit = partial(mnist.fit, inputs=images, targets=images if rebuilds else labels, epochs=EPOCHS)
        whole = nn.Sequential(encoder, mnist.conv_decoder() if rebuilds else nn.Linear(4, 10))
        trained(task, whole, partial(fit, corrupt=CORRUPTIONS.get(task, torch.clone)))
        paths[task] = exported(task, encoder, images)
        if task == "denoising":
            paths["autoencoder"] = exported("autoencoder", whole, images)
    return paths


def masking() -> None:
    rows, methods = data(slice(-QUERIES, None))[0].numpy(), ["integrated-gradients", "gradient-shap", "saliency"]
    print_masking("Masking", nx.evaluate(train()["autoencoder"], rows, method=methods))


def examples() -> None:
    (rows, labels), (others, their_labels) = data(slice(-QUERIES, None)), data(slice(mnist.TRAINING_ROWS))
    tables = {"train": others.numpy(), "labels": labels.numpy(), "train_labels": their_labels.numpy()}
    print_similarity("Similarity rate", nx.evaluate(train()["autoencoder"], rows.numpy(), **tables))


def agreement() -> None:
    """By the protocol of `evaluate --compare`, and by that of the authors' code, on the same weights."""
    rows, others = data(slice(-QUERIES, None))[0].numpy(), data(slice(mnist.TRAINING_ROWS))[0].numpy()
    encoders = {task: nx.load_model(path) for task, path in train().items() if task != "autoencoder"}
    pairs = [*itertools.combinations(encoders, 2), ("untrained", "another")]
    for seed, name in enumerate(pairs[-1], len(encoders)):
        encoders[name] = nx.load_model(exported(name, mnist.conv_encoder(seed=seed).eval(), torch.tensor(rows)))
    scores = {task: nx.feature_importance(model, rows[:50]).scores.ravel() for task, model in encoders.items()}
    nearness = {
        task: 1 / cdist(*(nx.predict(model, 255 * each) for each in (rows, others[:SEARCHED])), "sqeuclidean").ravel()
        for task, model in encoders.items()
    }
    print(f"\n| Agreement | Signed | Absolute | knn | knn, {SEARCHED:,} rows | 1/d², 0-255 |\n{'|---' * 6}|")
    for first, second in pairs:
        compared = partial(nx.evaluate, encoders[first], rows, compare=encoders[second], method="knn")
        figures = [
            np.corrcoef(scores[first], scores[second])[0, 1],
            np.corrcoef(abs(scores[first]), abs(scores[second]))[0, 1],
            *(compared(train=some).results[0]["correlation"] for some in (others, others[:SEARCHED])),
            np.corrcoef(nearness[first], nearness[second])[0, 1],
        ]
        print(f"| {first}, {second} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    run(train, masking, examples, agreement)
