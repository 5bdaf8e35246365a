"""Feature scores within one process, beside Captum and SHAP.

    python -m benchmarks features [WORD ...]

Words choose the jobs whose titles hold them. Pairs of figures are for float64 and float32.
"""

from functools import partial
from pathlib import Path

import numpy as np
import shap
import torch
from captum.attr import InputXGradient, IntegratedGradients
from torch import Tensor, nn

import nexplain_cli as nx
from benchmarks.shared import mnist
from benchmarks.shared.races import DTYPES, Contest, race, within


def contributions(folder: Path) -> Contest:
    network, rows = mnist.mlp(30, 128, 64, 1).requires_grad_(False), torch.randn(200_000, 30)
    models = [mnist.as_nexplain(network, folder / "m.npz", dtype=dtype) for dtype in DTYPES]

    def captum(batch: int) -> Tensor:
        return torch.cat(
            [InputXGradient(network).attribute(part.requires_grad_()).detach() for part in rows.split(batch)]
        )

    return Contest(
        [lambda model=model: nx.contrib(model, rows.numpy()).scores for model in models],
        # In one call it takes minutes, since its time grows with the square of the batch.
        {f"batches of {n:,}": partial(captum, n) for n in (1024, 256, 4096)},
        within(2e-3),  # in float32, a few units fall on the other side of zero
    )


def label_free(encoder: nn.Module, rows: Tensor, batch: int, steps: int = 50) -> Tensor:
    def explain(part: Tensor) -> Tensor:
        method = IntegratedGradients(lambda points, fixed: (encoder(points) * fixed).sum(axis=1))
        return method.attribute(part, additional_forward_args=encoder(part), n_steps=steps).detach()

    return torch.cat([explain(part) for part in rows.split(batch)])


def integrated_gradients(folder: Path) -> Contest:
    encoder, rows = mnist.dense_encoder(), mnist.load()[0][-500:]
    models = [mnist.as_nexplain(encoder, folder / "m.npz", dtype=dtype) for dtype in DTYPES]
    return Contest(
        [lambda model=model: nx.feature_importance(model, rows.numpy()).scores for model in models],
        {
            "one call": partial(label_free, encoder, rows, 500),
            **{f"{n} rows a call": partial(label_free, encoder, rows, n) for n in (20, 100)},
        },
        within(2e-2),
    )


def convolutional(folder: Path) -> Contest:
    """Captum gets the fewest steps, in powers of two, that come within 1e-3 of the exact scores."""
    images = mnist.load()[0].view(-1, 1, 28, 28)
    encoder, rows = mnist.conv_encoder(), images[-50:]
    mnist.fit(nn.Sequential(encoder, mnist.conv_decoder()), images[:-500], images[:-500], epochs=10)
    encoder.requires_grad_(False)
    models = [nx.load_model(mnist.export(encoder, folder / "m.onnx"), dtype=dtype) for dtype in DTYPES]
    exact = nx.feature_importance(models[0], rows.numpy()).scores
    for steps in (2**n for n in range(6, 14)):
        if np.linalg.norm(label_free(encoder, rows, 1, steps).flatten(1).numpy() - exact) < 1e-3 * np.linalg.norm(
            exact
        ):
            break
    return Contest(
        [lambda model=model: nx.feature_importance(model, rows.numpy()).scores for model in models],
        {f"{steps} steps, {n} a call": partial(label_free, encoder, rows, n, steps) for n in (10, 1, 3)},
        within(1e-3),
    )


def shapley(folder: Path) -> Contest:
    network, rows = mnist.mlp(13, 32, 16, 1).requires_grad_(False), np.random.default_rng(0).normal(size=(200, 13))
    models = [mnist.as_nexplain(network, folder / "m.npz", dtype=dtype) for dtype in DTYPES]

    def run(points: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(points).float()).numpy()[:, 0]

    explainer = shap.ExactExplainer(run, np.zeros((1, 13)))
    explainer(rows[:2], silent=True)
    options = {"method": "shapley", "baseline": "zero"}
    return Contest(
        [lambda model=model: nx.feature_importance(model, rows, target=0, **options).scores for model in models],
        {"compiled beforehand": lambda: explainer(rows, silent=True).values},
        within(1e-5),
    )


JOBS = {
    "Contributions, 200,000 rows, 30-128-64-1; Captum InputXGradient": contributions,
    "Exact label-free integrated gradients, 500 rows, 784-256-64-16; Captum, 50 steps": integrated_gradients,
    "The same on the convolutional encoder, 50 rows; Captum at an error of 1e-3": convolutional,
    "Exact Shapley values, 200 rows, 13-32-16-1; SHAP ExactExplainer": shapley,
}


if __name__ == "__main__":
    race(JOBS)
