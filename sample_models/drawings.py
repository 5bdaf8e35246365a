"""Made-up pictures of a cross, a ring or a triangle, and a small convolutional network that tells them apart."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from training import Adam, Array, Weights, softmax_of

LABELS = ["cross", "ring", "triangle"]
SIDE, KERNEL, STRIDE, MAPS = 32, 12, 2, 24
PAD = (KERNEL - STRIDE) // 2  # so that each cell of a map is centred on its own part of the image
IMAGE = {"size": SIDE, "mean": 0.25, "scale": 0.25, "patch": 4}
LAYERS = [
    {
        "name": "maps",
        "type": "conv",
        "weights": "K",
        "bias": "c",
        "stride": STRIDE,
        "padding": PAD,
        "activation": "relu",
    },
    {"name": "pooled", "type": "global_average_pool"},
    {"name": "output", "weights": "W", "bias": "b", "activation": "softmax"},
]


def drawn(count: int, seed: int) -> tuple[Array, Array]:
    """Pixels from 0 to 255 as (images, height, width, 3), and each image's label, in turn."""
    random, labels = np.random.default_rng(seed), np.arange(count) % len(LABELS)
    images = np.empty((count, SIDE, SIDE, 3))
    for image, label in zip(images, labels, strict=True):
        y, x = np.indices((SIDE, SIDE)) - random.integers(8, SIDE - 8, (2, 1, 1))
        cross = (np.minimum(abs(x), abs(y)) <= 1) & (np.maximum(abs(x), abs(y)) <= 5)
        ring, triangle = abs(np.hypot(x, y) - 4.5) <= 1, (y <= 4) & (2 * abs(x) <= y + 5)
        image[:] = random.integers(30, 90, 3) + 8 * random.integers(-1, 2, (SIDE, SIDE, 1))
        image[(cross, ring, triangle)[label]] = random.integers(130, 256, 3)
    return images, labels


def trained(count: int, epochs: int, seed: int) -> Weights:
    random, (images, labels) = np.random.default_rng(seed), drawn(count, seed)
    scaled = np.pad((images / 255 - IMAGE["mean"]) / IMAGE["scale"], [(0, 0), (PAD, PAD), (PAD, PAD), (0, 0)])
    windows = sliding_window_view(scaled, (KERNEL, KERNEL), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    weights = {
        "K": random.normal(0, 0.03, (MAPS, 3 * KERNEL**2)),
        "c": np.zeros(MAPS),
        "W": random.normal(0, 0.3, (MAPS, len(LABELS))),
        "b": np.zeros(len(LABELS)),
    }
    adam = Adam(weights, 0.01, 1e-3)
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(count), count // 16):
            adam.step(_gradients(weights, windows[batch].reshape(len(batch), -1, 3 * KERNEL**2), labels[batch]))
    return {**weights, "K": weights["K"].reshape(MAPS, 3, KERNEL, KERNEL)}


def _gradients(weights: Weights, windows: Array, labels: Array) -> Weights:
    maps = np.maximum(windows @ weights["K"].T + weights["c"], 0)
    pooled = maps.mean(axis=1)
    error = (softmax_of(pooled @ weights["W"] + weights["b"]) - np.eye(len(LABELS))[labels]) / len(labels)
    by_place = ((error @ weights["W"].T)[:, None] * (maps > 0) / maps.shape[1]).reshape(-1, MAPS)
    kernels = by_place.T @ windows.reshape(len(by_place), -1)
    return {"K": kernels, "c": by_place.sum(axis=0), "W": pooled.T @ error, "b": error.sum(axis=0)}
