"""Time and memory for ResNet-50 and one photograph, beside PyTorch and Captum, which it needs with transformers.

python benchmarks/image_cost.py PHOTO [--no-integral]
"""

import argparse
import json
import os
import subprocess
import sys
import time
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


def whole_processes(photo: Path, integral: bool) -> None:
    files = ["--weights", f"hf:{REPOSITORY}", "--input", photo, "--format", "json"]
    importance = ["-m", "nexplain_cli", "feature-importance", *files]
    jobs = {
        "`contrib`": ["-m", "nexplain_cli", "contrib", *files],
        "`grad-cam`": [*importance, "--method", "grad-cam"],
        "Captum's `LayerGradCam`": [CAPTUM, REPOSITORY, photo],
    }
    rounds = [[run(*arguments) for arguments in jobs.values()] for _ in range(ROUNDS)]
    best = dict(zip(jobs, map(min, zip(*rounds, strict=True)), strict=True))
    _, ours, theirs = best.values()
    scores = [part["score"] for part in json.loads(ours.output)["explanations"][0]["parts"]]
    agreement = within(1e-3)(scores, json.loads(theirs.output))
    if integral:
        best["`integrated-gradients`"] = run(*importance)
    print("| Whole process | Seconds | Peak MB |\n|---|---|---|")
    for title, each in best.items():
        print(f"| {title} | {each.seconds:.3g} | {each.megabytes:,.0f} |")
    print(f"\nGrad-CAM is {theirs.seconds / ours.seconds:.2g} times as fast as Captum's, and differs by {agreement}.")
    if integral:
        settings = json.loads(best["`integrated-gradients`"].output)["settings"]
        print(
            f"With {settings['samples']} segments, the integral's estimated error is {settings['integral_error']:.1%}."
        )


def gradients() -> None:
    # Imported only now: a child's peak memory starts from its parent's.
    import torch
    from transformers import AutoModelForImageClassification

    import nexplain_cli as nx
    from nexplain_cli.engine.walks import forward, pull

    network, peer = (
        nx.load_model(f"hf:{REPOSITORY}").network,
        AutoModelForImageClassification.from_pretrained(REPOSITORY),
    )
    peer.requires_grad_(False)
    pixels = np.random.default_rng(0).normal(size=(1, *network.input_shape)).astype(np.float32)
    seed = np.eye(1, network.output_size, dtype=np.float32)

    def in_torch() -> torch.Tensor:
        given = torch.from_numpy(pixels).requires_grad_()
        return torch.autograd.grad(peer(given).logits[0, 0], given)[0]

    ours, theirs = best_times([lambda: pull(forward(network, pixels, keep=network.for_backward), seed), in_torch])
    print(
        f"One gradient takes {ours.seconds:.3g} s, and {theirs.seconds:.3g} s in PyTorch: "
        f"{theirs.seconds / ours.seconds:.2f} times as fast. They differ by {within(2e-2)(ours.answer, theirs.answer)}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--no-integral", action="store_true")
    options = parser.parse_args()
    whole_processes(options.photo, not options.no_integral)
    gradients()
