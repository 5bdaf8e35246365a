import mpmath
import numpy as np
import pytest
from hypothesis import given
from networks import ELEMENTWISE, assert_derivatives, model_of, random_layers, seeds

from nexplain_cli.engine.layer import LayerIO
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.formulas import ACTIVATIONS, CURVES, FORMULAS

ALL = [*ELEMENTWISE, "softmax", "log_softmax"]
SELU_ALPHA = mpmath.mpf("1.6732632423543772848170429916717")
DEFINITIONS = {
    "relu": lambda z: max(z, 0),
    "relu6": lambda z: min(max(z, 0), 6),
    "leaky_relu": lambda z: z if z > 0 else z / 100,
    "elu": lambda z: z if z > 0 else mpmath.expm1(z),
    "selu": lambda z: mpmath.mpf("1.0507009873554804934193349852946") * (z if z > 0 else SELU_ALPHA * mpmath.expm1(z)),
    "gelu": lambda z: z * mpmath.ncdf(z),
    "quick_gelu": lambda z: z / (1 + mpmath.exp(-mpmath.mpf("1.702") * z)),
    "gelu_tanh": lambda z: z / 2 * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (z + mpmath.mpf("0.044715") * z**3))),
    "silu": lambda z: z / (1 + mpmath.exp(-z)),
    "tanh": mpmath.tanh,
    "sigmoid": lambda z: 1 / (1 + mpmath.exp(-z)),
    "softplus": lambda z: mpmath.log1p(mpmath.exp(z)),
    "softsign": lambda z: z / (1 + abs(z)),
    "mish": lambda z: z * mpmath.tanh(mpmath.log1p(mpmath.exp(z))),
    "hard_sigmoid": lambda z: min(max(z / 6 + 0.5, 0), 1),
    "hard_swish": lambda z: z * min(max(z + 3, 0), 6) / 6,
}
CURVE_DEFINITIONS = {
    "exp": mpmath.exp,
    "log": mpmath.log,
    "power:-0.5": lambda z: 1 / mpmath.sqrt(z),
    "abs": abs,
    "clip:0.5:inf": lambda z: max(z, 0.5),
    "erf": mpmath.erf,
    "probit": lambda z: mpmath.sqrt(2) * mpmath.erfinv(2 * z - 1),
    "sin": mpmath.sin,
    "cos": mpmath.cos,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate_to_rounding(name):
    z = np.concatenate([np.random.default_rng(0).uniform(-6, 6, 300), [1e-12, -1e-12, 0, 30]])
    with mpmath.workdps(60):
        expected = [float(DEFINITIONS[name](mpmath.mpf(point))) for point in z]
    np.testing.assert_allclose(
        activation_layer(name, z.shape).forward(z[None])[0],
        expected,
        rtol=1e-14,
        atol=2e-16 * name.startswith("hard") * 3,
    )


def test_curves_and_their_slopes():
    assert {name.partition(":")[0] for name in CURVE_DEFINITIONS} == set(CURVES)
    for name, definition in CURVE_DEFINITIONS.items():
        z = np.random.default_rng(0).uniform(0.1, 1 if name == "probit" else 3, (1, 20))
        layer = activation_layer(name, (20,))
        np.testing.assert_allclose(layer.forward(z)[0], [float(definition(point)) for point in z[0]], rtol=1e-13)
        slopes = [float(mpmath.diff(definition, point)) for point in z[0]]
        np.testing.assert_allclose(layer.slope(LayerIO((z,), layer.forward(z)))[0], slopes, rtol=1e-12, atol=1e-15)


def test_gelu_keeps_its_digits_far_into_the_tail():
    z = np.linspace(-37, -6, 500)
    with mpmath.workdps(60):
        expected = [float(DEFINITIONS["gelu"](mpmath.mpf(point))) for point in z]
    np.testing.assert_allclose(activation_layer("gelu", z.shape).forward(z[None])[0], expected, rtol=1e-12)


@pytest.mark.parametrize("name", [name for name in ALL if name != "identity"])
def test_extreme_inputs_give_finite_values_and_slopes(name):
    z = np.array([[-1e300, -1e4, -750, -1e-300, 0, 1e-300, 750, 1e4, 1e300]])
    layer = activation_layer(name, (z.size,))
    step = LayerIO((z,), layer.forward(z))
    assert np.isfinite([step.output, layer.vjp(np.ones_like(z), step)[0], layer.jvp([np.ones_like(z)], step)]).all()


def test_a_confident_softmax_keeps_its_gradient():
    layer, z = activation_layer("softmax", (2,)), np.array([[50.0, 0.0]])
    (gradient,) = layer.vjp(np.array([[1.0, 0.0]]), LayerIO((z,), layer.forward(z)))
    np.testing.assert_allclose(gradient, [[np.exp(-50), -np.exp(-50)]], rtol=1e-12)


@pytest.mark.parametrize("name", ALL)
def test_each_activation_matches_finite_differences(name):
    random = np.random.default_rng(1)
    assert_derivatives(model_of(random_layers(random, [name], [4, 6, 3])).network, random)


@given(seeds)
def test_random_networks_match_finite_differences(seed):
    random = np.random.default_rng(seed)
    assert_derivatives(model_of(random_layers(random, ALL, last=None)).network, random)


def test_the_derivative_check_catches_a_slightly_wrong_slope(monkeypatch):
    right = FORMULAS["tanh"]
    monkeypatch.setitem(FORMULAS, "tanh", right._replace(slope=lambda z: right.slope(z) * 1.0001))
    random = np.random.default_rng(0)
    with pytest.raises(AssertionError):
        assert_derivatives(model_of(random_layers(random, ["tanh"], [4, 6, 3])).network, random)
