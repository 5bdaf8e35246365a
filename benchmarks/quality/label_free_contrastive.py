"""The SimCLR experiment of Crabbé and van der Schaar (ICML 2022), and DINOv2.

The paper has a ResNet-18 on CIFAR-10. Here a residual network of three blocks learns from 4,500 MNIST digits.

    python -m benchmarks label-free-contrastive [train] [masking] [examples] [dino_masking] [dino_examples]
"""

import json
import shutil
from functools import cache
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.folders import cached
from benchmarks.shared.label_free import exported, print_masking, print_similarity, run, trained

EPOCHS, TEMPERATURE, QUERIES, SEARCHED = 15, 0.5, 50, 500
FEATURE_METHODS = ["integrated-gradients", "gradient-shap", "saliency"]
DINO, PREPROCESSOR = "facebook/dinov2-small", "preprocessor_config.json"


class Block(nn.Module):
    """Halves the image."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(inputs, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU(),
            nn.Conv2d(width, width, 3, 1, 1), nn.BatchNorm2d(width),
        )  # fmt: skip
        self.shortcut = nn.Conv2d(inputs, width, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        return (self.main(images) + self.shortcut(images)).relu()


def simclr() -> nn.Sequential:
    """The encoder, then the projection that the loss is taken on."""
    torch.manual_seed(0)
    encoder = nn.Sequential(Block(1, 8), Block(8, 16), Block(16, 48), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return nn.Sequential(encoder, nn.Sequential(nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 16)))


def images() -> Tensor:
    return mnist.load()[0].view(-1, 1, 28, 28)


def augmented(digits: Tensor) -> Tensor:
    """Stretched, sheared, shifted and dimmed at random."""
    moves = torch.eye(2, 3) + (2 * torch.rand(len(digits), 2, 3) - 1) * torch.tensor([0.3, 0.3, 0.25])
    grid = nn.functional.affine_grid(moves, list(digits.shape), align_corners=False)
    return nn.functional.grid_sample(digits, grid, align_corners=False) * (1 - torch.rand(len(digits), 1, 1, 1) / 2)


def fit(model: nn.Module) -> None:
    optimiser = torch.optim.Adam(model.parameters(), 0.005, weight_decay=1e-6)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(mnist.TRAINING_ROWS).split(128):
            points = nn.functional.normalize(model(augmented(images()[batch].repeat(2, 1, 1, 1))))
            logits = (points @ points.T / TEMPERATURE).fill_diagonal_(-torch.inf)
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, torch.arange(len(points)).roll(len(batch))).backward()
            optimiser.step()
        schedule.step()


@cache
def train() -> nn.Sequential:
    return trained("simclr", simclr(), fit)


def masking() -> None:
    encoder, rows = exported("simclr-encoder", train()[0], images()), images()[-QUERIES:].numpy()
    for baseline in ("blur", "black"):
        found = nx.evaluate(encoder, rows, baseline=baseline, parts="pixel", method=FEATURE_METHODS, samples=16)
        print_masking(f"SimCLR, {baseline}", found)


def examples() -> None:
    rows, labels = images().numpy(), mnist.load()[1].numpy()
    tables = {
        "train": rows[:SEARCHED],
        "train_labels": labels[:SEARCHED],
        "labels": labels[-QUERIES:],
        "dtype": "float32",
    }
    encoder, whole = exported("simclr-encoder", train()[0], images()), exported("simclr", train(), images())
    print_similarity("SimCLR", nx.evaluate(encoder, rows[-QUERIES:], method=["knn", "simplex"], **tables))
    torch.manual_seed(1)
    views = augmented(images()).numpy()
    pairs = {"views": views[-QUERIES:], "train_views": views[:SEARCHED], "temperature": TEMPERATURE}
    found = nx.evaluate(whole, rows[-QUERIES:], method=["influence", "tracin"], **pairs, **tables)
    print_similarity("SimCLR, contrastive", found)


def dino(side: int) -> Path:
    """The published weights, which take any size, told to read smaller images than their 224 pixels."""
    (folder := cached(f"dinov2-{side}")).mkdir(exist_ok=True)
    for name in ("config.json", "model.safetensors", PREPROCESSOR):
        shutil.copyfile(hf_hub_download(DINO, name), folder / name)
    sizes = {"size": {"shortest_edge": side}, "crop_size": {"height": side, "width": side}}
    (folder / PREPROCESSOR).write_text(json.dumps(json.loads((folder / PREPROCESSOR).read_text()) | sizes))
    return folder


def dino_masking() -> None:
    """On photographs that scikit-image and scikit-learn bundle."""
    photos = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), *load_sample_images().images]
    found = nx.evaluate(dino(98), list(map(Image.fromarray, photos)), method=FEATURE_METHODS[::2], samples=16)
    print_masking("DINOv2, blur", found)


def dino_examples() -> None:
    """On the same digits, since neither package has labelled photographs."""
    digits, labels = [Image.fromarray((255 * digit[0]).byte().numpy()) for digit in images()], mnist.load()[1].numpy()
    tables = {"train": digits[:SEARCHED], "train_labels": labels[:SEARCHED], "labels": labels[-QUERIES:]}
    print_similarity("DINOv2", nx.evaluate(dino(56), digits[-QUERIES:], method=["knn", "simplex"], **tables))


if __name__ == "__main__":
    run(train, masking, examples, dino_masking, dino_examples)
