"""A made-up pump's readings, and a trainer for the small GRU that watches them, in NumPy."""

import numpy as np
from training import Array, Weights

VARIABLES = ["pressure", "flow", "temperature"]
SCALER = {"mean": [4.0, 30.0, 60.0], "scale": [0.5, 4.0, 3.0]}
UNITS = 8


def run_of(random: np.random.Generator, blocked: bool) -> tuple[Array, Array]:
    """One run's readings, and from which step on it is blocked: pressure then rises as flow falls.

    Demand moves the two together, so neither tells alone. Temperature has nothing to do with it.
    """
    steps = np.arange(length := int(random.integers(16, 31)))
    demand = np.sin(steps / random.uniform(2, 4) + random.uniform(0, 6.3)) + random.normal(0, 0.4)
    since = steps - random.integers(4, length - 4) if blocked else np.full(length, -1)
    blockage = np.clip(since + 1, 0, 3) / 3
    standard = np.column_stack([demand + blockage, demand - blockage, random.normal(0, 0.3, length).cumsum()])
    readings = (standard + random.normal(0, 0.15, standard.shape)) * SCALER["scale"] + SCALER["mean"]
    return readings.round(2), (since >= 0).astype(float)


def trained(runs: list[tuple[Array, Array]], epochs: int, seed: int) -> Weights:
    """Adam on each run in turn, with the cross-entropy of every step."""
    random = np.random.default_rng(seed)
    shapes = {
        "W": (len(VARIABLES), 3 * UNITS),
        "U": (UNITS, 3 * UNITS),
        "b": (3 * UNITS,),
        "W0": (UNITS, 1),
        "b0": (1,),
    }
    weights = {key: random.normal(0, 0.3, shape) for key, shape in shapes.items()}
    first, second = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0)
    for step, (readings, labels) in enumerate(runs * epochs, 1):
        for key, gradient in _gradients(weights, (readings - SCALER["mean"]) / SCALER["scale"], labels).items():
            gradient = gradient + 0.002 * weights[key]
            first[key] = 0.9 * first[key] + 0.1 * gradient
            second[key] = 0.999 * second[key] + 0.001 * gradient**2
            weights[key] -= 0.01 * first[key] / (1 - 0.9**step) / (np.sqrt(second[key] / (1 - 0.999**step)) + 1e-8)
    return weights


def _sigmoid(values: Array) -> Array:
    return 1 / (1 + np.exp(-values))


def _gradients(weights: Weights, inputs: Array, labels: Array) -> Weights:
    state, history = np.zeros(UNITS), []
    for incoming in (inputs @ weights["W"] + weights["b"]).reshape(-1, 3, UNITS):
        recalled = (state @ weights["U"]).reshape(3, UNITS)
        reset, keep = _sigmoid(incoming[:2] + recalled[:2])
        candidate = np.tanh(incoming[2] + reset * recalled[2])
        before, state = state, candidate + keep * (state - candidate)
        history.append((before, state, reset, keep, candidate, recalled[2]))
    gradients, back = {key: np.zeros_like(array) for key, array in weights.items()}, np.zeros(UNITS)
    for step in reversed(range(len(inputs))):
        before, state, reset, keep, candidate, past = history[step]
        error = (_sigmoid(state @ weights["W0"] + weights["b0"]) - labels[step]) / len(inputs)
        back = back + weights["W0"] @ error
        at_candidate = back * (1 - keep) * (1 - candidate**2)
        at_gates = [at_candidate * past * reset * (1 - reset), back * (before - candidate) * keep * (1 - keep)]
        at_input, at_state = (np.concatenate([*at_gates, last]) for last in (at_candidate, at_candidate * reset))
        gradients["W0"] += np.outer(state, error)
        gradients["b0"] += error
        gradients["W"] += np.outer(inputs[step], at_input)
        gradients["b"] += at_input
        gradients["U"] += np.outer(before, at_state)
        back = back * keep + weights["U"] @ at_state
    return gradients
