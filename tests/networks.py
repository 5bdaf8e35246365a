"""Random networks, and the numerical derivative that every layer is held to."""

import itertools

import numpy as np
from hypothesis import strategies as st

from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.layers.formulas import ACTIVATIONS
from nexplain_cli.engine.walks import forward, jvp, vjp
from nexplain_cli.media.table import table_model

ELEMENTWISE = ["identity", *ACTIVATIONS, "leaky_relu:0.3", "elu:0.5"]
STRAIGHT = ["identity", "relu", "leaky_relu:0.2"]
seeds = st.integers(0, 2**32 - 1)


def random_layers(random, activations, widths=None, last="identity"):
    """A list of (weights, bias or None, activation)."""
    widths = widths or random.integers(2, 7, random.integers(2, 6)).tolist()
    layers = []
    for inputs, units in itertools.pairwise(widths):
        bias = random.normal(0, 0.5, units) if random.random() < 0.8 else None
        layers.append((random.normal(0, 1.5 / inputs**0.5, (inputs, units)), bias, str(random.choice(activations))))
    return [*layers[:-1], (*layers[-1][:2], last or layers[-1][2])]


def model_of(layers, **description):
    builder = GraphBuilder((len(layers[0][0]),))
    for weights, bias, activation in layers:
        bias = None if bias is None else np.array(bias, float)
        builder.activate(activation, builder.add("dense", [builder.last], weights=np.array(weights, float), bias=bias))
    model = table_model(builder.build())
    inputs = {key: description.pop(key) for key in ("schema", "scaler") if key in description}
    return model.with_medium(**inputs).with_head(**description)


def numeric_jacobian(function, x, step=1e-6):
    """(outputs, inputs) at one row, by central differences."""
    moves = np.eye(len(x)) * step
    return ((function(x + moves) - function(x - moves)) / (2 * step)).T


def assert_derivatives(network, random, rows=3):
    x = random.normal(size=(rows, network.input_size))
    seed, direction = random.normal(size=(rows, network.output_size)), random.normal(size=x.shape)
    jacobians = np.array([numeric_jacobian(lambda points: forward(network, points).output, row) for row in x])
    trace = forward(network, x)
    np.testing.assert_allclose(vjp(trace, seed), np.einsum("ro,roi->ri", seed, jacobians), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(
        jvp(trace, direction), np.einsum("roi,ri->ro", jacobians, direction), rtol=1e-5, atol=1e-6
    )


def brute_force_integral(network, x, seed, baseline=0.0, points=2**15):
    """Integrated gradients by the midpoint rule, through the whole network."""
    times = (np.arange(points)[:, None] + 0.5) / points
    trace = forward(network, baseline + times * (x - baseline))
    return vjp(trace, np.tile(seed, (points, 1))).mean(axis=0) * (x - baseline)
