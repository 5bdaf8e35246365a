"""The MNIST experiments of Crabbé and van der Schaar (ICML 2022), at small scale and through the command line."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import mnist
import torch
from torch import Tensor, nn

EPOCHS, QUERIES = 30, 200


def with_noise(images: Tensor) -> Tensor:
    return images + 0.3 * torch.randn_like(images)


def with_holes(images: Tensor) -> Tensor:
    return images * (torch.rand_like(images) > 0.2)


def train_all(folder: Path, images: Tensor, labels: Tensor) -> dict[str, Path]:
    """Each task's encoder, and the whole denoising autoencoder."""
    paths = {}
    corruptions = {"reconstruction": torch.clone, "denoising": with_noise, "inpainting": with_holes}
    for seed, task in enumerate([*corruptions, "classification"]):
        encoder = mnist.conv_encoder(seed=seed)
        if task in corruptions:
            whole = mnist.fit(
                nn.Sequential(encoder, mnist.conv_decoder()), images, images, EPOCHS, corrupt=corruptions[task]
            )
        else:
            whole = mnist.fit(nn.Sequential(encoder, nn.Linear(4, 10)), images, labels, EPOCHS)
        paths[task] = mnist.export(encoder, folder / f"{task}.onnx")
        if task == "denoising":
            mnist.export(whole, folder / "autoencoder.onnx")
    return paths


def evaluate(*arguments: Any) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "nexplain_cli", "evaluate", "--label", "digit", "--format", "json", *arguments]
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)["results"]


def methods(*names: str) -> list[str]:
    return [word for name in names for word in ("--method", name)]


def main(folder: Path) -> None:
    pixels, labels = mnist.load()
    images, split = pixels.view(-1, 1, 28, 28), mnist.TRAINING_ROWS
    encoders = train_all(folder, images[:split], labels[:split])
    rows = ["--input", mnist.write_rows(folder / "test.csv", images[-QUERIES:], labels[-QUERIES:])]
    train = ["--train", mnist.write_rows(folder / "train.csv", images[:split], labels[:split])]
    autoencoder = ["--weights", folder / "autoencoder.onnx"]

    print(f"| Masking | 5% | 10% | 20% | 50% | Random-weights control |\n{'|---' * 6}|")
    for result in evaluate(*autoencoder, *rows, *methods("integrated-gradients", "gradient-shap", "saliency")):
        control = "" if result["random_weights"] is None else f"{result['random_weights']:.2f}"
        print(f"| {result['method']} | {' | '.join(f'{shift:.2f}' for shift in result['shifts'][:4])} | {control} |")

    print("\n| Similarity rate | Most important | Least important |\n|---|---|---|")
    for result in evaluate(*autoencoder, *rows, *train):
        print(f"| {result['method']} | {result['most']:.2f} | {result['least']:.2f} |", flush=True)

    print("\n| Agreement | Features | Examples |\n|---|---|---|")
    for first, second in itertools.combinations(encoders, 2):
        results = evaluate("--weights", encoders[first], "--compare", encoders[second], *rows, *train)
        features, examples = (result["correlation"] for result in results)
        print(f"| {first}, {second} | {features:.2f} | {examples:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
