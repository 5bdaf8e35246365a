"""A small Adam trainer for dense ReLU networks, in NumPy, so that the samples need no framework."""

import itertools

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Weights = dict[str, Array]


class Adam:
    def __init__(self, weights: Weights, rate: float, decay: float, forgetting: float = 0.001) -> None:
        self._weights, self.rate, self._decay, self._forgetting, self._steps = weights, rate, decay, forgetting, 0
        self._first: Weights = {key: np.zeros_like(array) for key, array in weights.items()}
        self._second = dict(self._first)

    def step(self, gradients: Weights) -> None:
        weights, first, second, kept = self._weights, self._first, self._second, 1 - self._forgetting
        self._steps += 1
        for key, own in gradients.items():
            gradient = own + self._decay * weights[key]
            first[key] = 0.9 * first[key] + 0.1 * gradient
            second[key] = kept * second[key] + self._forgetting * gradient**2
            move = first[key] / (1 - 0.9**self._steps) / (np.sqrt(second[key] / (1 - kept**self._steps)) + 1e-8)
            weights[key] = weights[key] - self.rate * move


def train(
    inputs: Array,
    targets: Array,
    hidden: list[int],
    *,
    epochs: int,
    rate: float,
    decay: float,
    seed: int,
    softmax: bool = False,
    linear_layer: int | None = None,
    embedding: tuple[int, int] | None = None,
) -> list[Weights]:
    """The weights after each epoch. With `softmax` the loss is cross-entropy, else squared error.

    With the shape of an `embedding`, the first column is an index into it.
    """
    random = np.random.default_rng(seed)
    weights = {"E": random.normal(0, 0.1, embedding)} if embedding else {}
    width = inputs.shape[1] + (embedding[1] - 1 if embedding else 0)
    for n, (fan_in, units) in enumerate(itertools.pairwise([width, *hidden, targets.shape[1]])):
        weights[f"W{n}"] = random.normal(0, (1 / fan_in) ** 0.5, (fan_in, units))
        weights[f"b{n}"] = np.zeros(units)
    rectified = [n != linear_layer for n in range(len(hidden))] + [False]
    history, adam = [], Adam(weights, rate, decay)
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(inputs)), max(1, len(inputs) // 32)):
            adam.step(_gradients(weights, rectified, inputs[batch], targets[batch], softmax))
        history.append(dict(weights))
    return history


def probabilities(weights: Weights, inputs: Array) -> Array:
    return softmax_of(_forward(weights, [True] * (len(weights) // 2 - 1) + [False], inputs)[-1])


def softmax_of(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def _forward(weights: Weights, rectified: list[bool], inputs: Array) -> list[Array]:
    values = [np.hstack([weights["E"][inputs[:, 0].astype(int)], inputs[:, 1:]]) if "E" in weights else inputs]
    for n, relu in enumerate(rectified):
        sums = values[-1] @ weights[f"W{n}"] + weights[f"b{n}"]
        values.append(np.maximum(sums, 0) if relu else sums)
    return values


def _gradients(weights: Weights, rectified: list[bool], inputs: Array, targets: Array, softmax: bool) -> Weights:
    values = _forward(weights, rectified, inputs)
    error = (softmax_of(values[-1]) - targets) / len(inputs) if softmax else 2 * (values[-1] - targets) / targets.size
    gradients = {}
    for n in reversed(range(len(rectified))):
        error = error * (values[n + 1] > 0) if rectified[n] else error
        gradients[f"W{n}"], gradients[f"b{n}"] = values[n].T @ error, error.sum(axis=0)
        error = error @ weights[f"W{n}"].T
    if "E" in weights:
        rows, size = weights["E"].shape
        gradients["E"] = np.eye(rows)[inputs[:, 0].astype(int)].T @ error[:, :size]
    return gradients
