"""Integrated gradients on ResNet-18 beside Captum's, each with the fewest steps that bring its pixel scores within 1%.

Both go from the blurred photograph. The reference is Captum's at 1,536 steps, which is kept in the temporary folder.

    python benchmarks/image_integral.py [--reference-only]
"""

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from captum.attr import IntegratedGradients
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data
from transformers import AutoModelForImageClassification, ConvNextImageProcessorPil

import nexplain_cli as nx

REPOSITORY, GOAL, REFERENCE_STEPS = "microsoft/resnet-18", 0.01, 1536
REFERENCE = Path(tempfile.gettempdir(), f"nexplain-resnet-18-integral-{REFERENCE_STEPS}.npy")
SEGMENTS, STEPS = (48, 64, 80, 96, 128, 160, 192, 256), (128, 160, 192, 256, 320, 384, 512, 640, 768)


def in_captum(photo: Image.Image) -> Callable[[int], np.ndarray]:
    """With the channels last and in small batches, which is its quickest."""
    peer = AutoModelForImageClassification.from_pretrained(REPOSITORY).requires_grad_(False)
    peer = peer.to(memory_format=torch.channels_last)
    pixels = ConvNextImageProcessorPil.from_pretrained(REPOSITORY)(photo, return_tensors="pt").pixel_values
    blurred = gaussian_filter(pixels.numpy(), 224 * 5 / 32, mode="mirror", truncate=2, axes=(2, 3))
    method = IntegratedGradients(lambda given: peer(given.contiguous(memory_format=torch.channels_last)).logits)
    attribute = partial(method.attribute, pixels, torch.from_numpy(blurred), int(peer(pixels).logits.argmax()))
    return lambda steps: attribute(n_steps=steps, internal_batch_size=4).sum(dim=1).ravel().numpy()


def climb(title: str, explain: Callable[[int], np.ndarray], ladder: Iterable[int], reference: np.ndarray) -> float:
    """The seconds of the first rung that is within the goal."""
    for steps in ladder:
        started, scores = perf_counter(), explain(steps)
        seconds, error = perf_counter() - started, np.linalg.norm(scores - reference) / np.linalg.norm(reference)
        print(f"| {title} | {steps} | {error:.2%} | {seconds:.3g} |", flush=True)
        if error <= GOAL:
            return seconds
    raise AssertionError(f"{title} never came within {GOAL:.0%} of the reference")


def main() -> None:
    photo = Image.fromarray(data.coffee())
    theirs, model = in_captum(photo), nx.load_model(f"hf:{REPOSITORY}")
    if not REFERENCE.exists():
        np.save(REFERENCE, theirs(REFERENCE_STEPS))
    if "--reference-only" in sys.argv:
        return

    def ours(samples: int) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # its own estimate of the error is cautious
            return nx.feature_importance(model, photo, target="predicted", parts="pixel", samples=samples).scores[0]

    ours(2), theirs(4)
    print("| | Steps | Error | Seconds |\n|---|---|---|---|")
    own = climb("nexplain", ours, SEGMENTS, np.load(REFERENCE))
    print(f"\n{climb('Captum', theirs, STEPS, np.load(REFERENCE)) / own:.2f} times as fast.")


if __name__ == "__main__":
    main()
