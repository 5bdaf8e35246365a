"""Time and memory on one photograph, beside PyTorch and Captum, and for ResNet-18 on its copies.

python benchmarks/image_cost.py PHOTO [--only processes|folders|gradient ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import best_times, within

REPOSITORY = "microsoft/resnet-50"
CAPTUM = Path(__file__).with_name("captum_grad_cam.py")
ROUNDS = 3


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(*arguments: object) -> Run:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, f"{' '.join(command)} failed"
    return Run(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6, output)


def explained(path: Path | str, repository: str = REPOSITORY) -> list[object]:
    arguments = ["--weights", f"hf:{repository}", "--input", path, "--format", "json"]
    return ["-m", "nexplain_cli", "feature-importance", *arguments]


def whole_processes(photo: Path) -> None:
    jobs = {
        "ResNet-50, the default": explained(photo),
        "ResNet-50, Captum's `LayerGradCam`": [CAPTUM, REPOSITORY, photo],
        "ViT-B/16, the default": explained(photo, "google/vit-base-patch16-224"),
    }
    rounds = [[run(*arguments) for arguments in jobs.values()] for _ in range(ROUNDS)]
    best = dict(zip(jobs, map(min, zip(*rounds, strict=True)), strict=True))
    ours, theirs, _ = best.values()
    # Behind a mean pool, Grad-CAM is the positive part of the same map of the predicted logit.
    (explanation,) = json.loads(run(*explained(photo), "--target", "predicted").output)["explanations"]
    agreement = within(1e-3)([max(part["score"], 0) for part in explanation["parts"]], json.loads(theirs.output))
    print("| Whole process | Seconds | Peak MB |\n|---|---|---|")
    for title, each in best.items():
        print(f"| {title} | {each.seconds:.3g} | {each.megabytes:,.0f} |")
    print(
        f"\nThe default is {theirs.seconds / ours.seconds:.2g} times as fast as Captum's, and differs by {agreement}."
    )


def folders(photo: Path) -> None:
    print("| What grows | Seconds | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        runs = []
        for start, count in (0, 100), (100, 1000):
            for number in range(start, count):
                Path(folder, f"{number}{photo.suffix}").symlink_to(photo.resolve())
            runs.append(run(*explained(folder, repository="microsoft/resnet-18"), "--method", "grad-cam"))
            assert len(json.loads(runs[-1].output)["explanations"]) == count
    few, many = runs
    times = f"{few.seconds:.1f} → {many.seconds:.1f} ({many.seconds / few.seconds:.1f}×)"
    print(f"| Images, 100 → 1,000: `grad-cam`, ResNet-18 | {times} | {few.megabytes:.0f} → {many.megabytes:.0f} |")


def gradients(_: Path) -> None:
    # Imported only now: a child's peak memory starts from its parent's.
    import torch
    from transformers import AutoModelForImageClassification

    import nexplain_cli as nx
    from nexplain_cli.engine.walks import forward, vjp

    network = nx.load_model(f"hf:{REPOSITORY}").network
    pixels = np.random.default_rng(0).normal(size=(1, *network.input_shape)).astype(np.float32)
    seed = np.eye(1, network.output_size, dtype=np.float32)

    def in_torch(order: torch.memory_format) -> Callable[[], torch.Tensor]:
        peer = AutoModelForImageClassification.from_pretrained(REPOSITORY).requires_grad_(False).to(memory_format=order)
        given = torch.tensor(pixels).contiguous(memory_format=order).requires_grad_()
        return lambda: torch.autograd.grad(peer(given).logits[0, 0], given)[0]

    peers = {"first": in_torch(torch.contiguous_format), "last": in_torch(torch.channels_last)}
    ours, *others = best_times(
        [lambda: vjp(forward(network, pixels, keep=network.for_backward), seed), *peers.values()]
    )
    for order, theirs in zip(peers, others, strict=True):
        print(
            f"One gradient takes {ours.seconds:.3g} s, and {theirs.seconds:.3g} s in PyTorch, channels {order}: "
            f"{theirs.seconds / ours.seconds:.2f}×. They differ by {within(2e-2)(ours.answer, theirs.answer)}."
        )


if __name__ == "__main__":
    jobs = {"processes": whole_processes, "folders": folders, "gradient": gradients}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--only", choices=jobs, action="append")
    options = parser.parse_args()
    for name in options.only or jobs:
        jobs[name](options.photo)
