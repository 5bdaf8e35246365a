"""Every type of layer, under every method."""

import itertools

import numpy as np
import pytest
from helpers import DATA, nexplain
from hypothesis import given
from hypothesis import strategies as st
from layer_cases import CASES, model_around
from networks import assert_derivatives, brute_force_integral, seeds

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder, unrolled
from nexplain_cli.engine.catalogue import TYPES
from nexplain_cli.engine.layers.arithmetic import Product
from nexplain_cli.engine.walks import forward
from nexplain_cli.methods.examples.loss.jacobian import FlatParameters, Jacobian, explicit
from nexplain_cli.methods.rules import differences, rates
from nexplain_cli.readers.models.yaml.export import export_model

every_layer = pytest.mark.parametrize("name", CASES)
ROWS = np.random.default_rng(2).normal(size=(12, 4))
LABELS = np.arange(12) % 3


def test_the_table_covers_the_catalogue():
    discrete = {
        name for name, make in TYPES.items() if getattr(make, "__module__", "").endswith(".discrete")
    }  # in test_preprocessing
    assert {layer_type for _, layer_type, _ in CASES.values()} == set(TYPES) - discrete


@every_layer
def test_derivatives(name):
    assert_derivatives(model_around(name, "tanh").network, np.random.default_rng(0))


def alone(shape, layer_type, options):
    builder = GraphBuilder(shape)
    builder.add(layer_type, [0], **options)
    return unrolled(builder.build())


def weight_jacobian(name):
    """Of the outputs in the layer's own arrays, by central differences: (rows, outputs, weights)."""
    shape, layer_type, options = CASES[name]
    x, columns = np.random.default_rng(3).normal(size=(2, np.prod(shape))), []
    for key in ("weights", "gain", "bias"):
        for place in np.ndindex(options[key].shape) if key in options else ():
            step = np.zeros(options[key].shape)
            step[place] = 1e-6
            ends = [
                forward(alone(shape, layer_type, options | {key: options[key] + s}), x).output for s in (step, -step)
            ]
            columns.append((ends[0] - ends[1]) / 2e-6)
    return x, np.stack(columns, axis=2)


@pytest.mark.parametrize(
    "name",
    [name for name, case in CASES.items() if {"weights", "gain", "bias"} & set(case[2]) and "recurrent" not in case[2]],
)
def test_weight_gradients(name):
    """The views order the weights their own way, so inner products are compared."""
    x, jacobian = weight_jacobian(name)
    network = alone(*CASES[name])
    parameters = FlatParameters(network, network.parameters)
    linear, units = Jacobian(parameters, forward(network, x)), np.eye(network.output_size)
    ours = np.stack([explicit(linear.factors(np.tile(unit, (2, 1)))) for unit in units], axis=1)
    assert ours.shape == jacobian.shape
    flat, expected = ours.reshape(-1, parameters.size), jacobian.reshape(-1, parameters.size)
    np.testing.assert_allclose(flat @ flat.T, expected @ expected.T, atol=1e-6)
    move = np.random.default_rng(0).normal(size=(1, parameters.size))
    np.testing.assert_allclose(linear.jvp(move)[0], ours @ move[0], atol=1e-12)
    np.testing.assert_allclose(linear.outputs_after(move)[0], linear.trace.output + ours @ move[0], atol=1e-12)


@given(seeds, st.integers(1, 2), st.integers(1, 3), st.integers(1, 2), st.integers(0, 2))
def test_convolutions_against_loops(seed, groups, stride, dilation, padding):
    random = np.random.default_rng(seed)
    image, weights = random.normal(size=(2 * groups, 6, 5)), random.normal(size=(3 * groups, 2, 3, 2))
    options = {"weights": weights, "stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    layer = alone(image.shape, "conv", options).layers[0]
    padded, expected = np.pad(image, [(0, 0), (padding,) * 2, (padding,) * 2]), np.zeros(layer.shape)
    for (out, y, x), (channel, i, j) in itertools.product(np.ndindex(layer.shape), np.ndindex(2, 3, 2)):
        cell = padded[out // 3 * 2 + channel, y * stride + i * dilation, x * stride + j * dilation]
        expected[out, y, x] += weights[out, channel, i, j] * cell
    np.testing.assert_allclose(layer.forward(image[None])[0], expected, atol=1e-12)


@every_layer
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_every_feature_method_adds_up(name, activation):
    model = model_around(name, activation)
    results = [nx.contrib(model, ROWS, bias=bias) for bias in ("separate", "absorb")]
    results += [nx.feature_importance(model, ROWS, method=method) for method in ("deeplift", "shapley")]
    integrated = nx.feature_importance(model, ROWS[:3], target=1)
    assert all(result.passed.all() for result in [*results, integrated])
    points = 2**15 if activation == "relu" else 2**12  # the midpoint rule converges slowly across kinks
    expected = brute_force_integral(model.head.logit_network, ROWS[0], np.eye(3)[1], points=points)
    np.testing.assert_allclose(integrated.scores[0], expected, atol=2e-3 * abs(expected).max())


@every_layer
def test_every_example_method_runs_and_the_solvers_agree(name):
    model = model_around(name)

    def scores(**options):
        found = nx.example_importance(
            model, ROWS[:2], ROWS, labels=LABELS[:2], train_labels=LABELS, top="all", **options
        )
        assert found.converged
        return np.take_along_axis(found.scores, np.argsort(found.examples), axis=1)

    exact = scores(method="influence", solver="exact", damping=0.5)
    np.testing.assert_allclose(
        scores(method="influence", solver="cg", damping=0.5), exact, atol=1e-5 * abs(exact).max()
    )
    exact = scores(method="margin", solver="exact", damping=0.5)
    np.testing.assert_allclose(scores(method="margin", solver="cg", damping=0.5), exact, atol=1e-5 * abs(exact).max())
    # With a huge damping H is λI, which ties the three loss-based methods together.
    tracin = scores(method="tracin") / 12e8
    for options in ({"method": "influence", "solver": "ekfac"}, {"method": "leave-one-out"}):
        np.testing.assert_allclose(scores(damping=1e8, **options), tracin, atol=1e-3 * abs(tracin).max())
    assert scores(method="simplex").sum() == pytest.approx(2)


@every_layer
def test_every_layer_survives_the_model_file(name, tmp_path):
    model = model_around(name)
    text, arrays = export_model(model, tmp_path / "m.npz")
    (tmp_path / "m.yaml").write_bytes(text)
    np.savez(tmp_path / "m.npz", **arrays)
    assert (nx.predict(nx.load_model(tmp_path / "m.yaml"), ROWS) == nx.predict(model, ROWS)).all()


def scores_of(write, model, row, *command):
    result = nexplain(*command, "--weights", write("m.yaml", model), "--input", "-", "--format", "json", stdin=row)
    explanation = result.json["explanations"][0]
    return [*explanation["scores"].values(), explanation["base"]]


def test_rules_worked_by_hand(write):
    pool = "input_shape: [1, 2]\nlayers: [{type: rescale, offset: [[1, 0]]}, {type: global_max_pool}]"
    assert scores_of(write, pool, b"1,4", "contrib") == [0, 4, 0]
    # From (1, 0) to (2, 4), the first cell wins for a third of the way.
    for method in ("integrated-gradients", "deeplift"):
        found = scores_of(write, pool, b"1,4", "feature-importance", "--target", "y", "--method", method)
        assert found == pytest.approx([1 / 3, 8 / 3, 1])
    product = """
        input_shape: [2]
        layers:
          - {name: a, type: slice, stop: 1}
          - {name: b, type: slice, start: 1, inputs: input}
          - {type: multiply, inputs: [a, b]}
    """
    assert scores_of(write, product, b"3,4", "contrib") == [6, 6, 0]
    norm = "input_shape: [2]\nlayers: [{type: layer_norm, bias: [5, 0], epsilon: 3}, {weights: [1, 0]}]"
    assert scores_of(write, norm, b"3,1", "contrib") == [0.75, -0.25, 5]


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ("{type: convolution}", ["layer 0", "conv"]),
        ("{type: max_pool, size: 2, strides: 2}", ["strides", "Did you mean 'stride'"]),
        ("{type: max_pool}", ["'size' is missing"]),
        ("{type: max_pool, size: 9}", ["does not fit"]),
        ("{type: max_pool, size: 2, padding: [[1, 2], 3]}", ["[before, after]"]),
        ("{type: conv, weights: [[[[1]], [[1]]]]}", ["receives 1 channels", "take 2"]),
        ("{type: reshape, shape: [5, -1]}", ["cannot reshape"]),
        ("{type: repeat, times: [1, 99999, 99999]}", ["20,000,000"]),
        ("{type: add, inputs: [input, later]}, {name: later, type: flatten}", ["earlier layer 'later'"]),
        ("{name: a, type: flatten}, {type: add, inputs: [input, a]}", ["must be equal"]),
        ("{name: a, type: flatten}, {type: flatten, inputs: input}", ["nothing reads layer 'a'"]),
        ("{type: multiply}", ["reads 2 inputs, not 1"]),
        ("{type: activation}", ["'activation' is missing"]),
        ("{type: batch_norm, mean: [0], variance: [-1]}", ["variance"]),
        ("{name: a, type: flatten}, {name: a, type: flatten}", ["two layers are named 'a'"]),
    ],
)
def test_bad_layers_are_named(write, layers, words):
    model = write("m.yaml", f"input_shape: [1, 4, 4]\nlayers: [{layers}]")
    nexplain("inspect", "--weights", model).refused("m.yaml", *words)


def test_an_image_layer_needs_a_shape(write):
    nexplain("inspect", "--weights", write("m.yaml", "layers: [{type: flatten}]")).refused("input_shape")


def test_a_convolutional_network_agrees_with_captum():
    folder = DATA / "captum_convolution"
    model, captum = nx.load_model(folder / "model.yaml"), dict(np.load(folder / "answers.npz"))
    images, labels = captum["images"], captum["labels"]
    integrated = nx.feature_importance(model, images[:3], target=3)
    assert integrated.passed.all()
    # Captum's 50,000 midpoints are the less exact of the two.
    np.testing.assert_allclose(integrated.scores, captum["integrated"].reshape(3, -1), atol=2e-4)
    found = nx.example_importance(
        model, images[:3], images[3:], method="tracin", labels=labels[:3], train_labels=labels[3:], top="all"
    )
    np.testing.assert_allclose(found.scores, np.take_along_axis(captum["tracin"], found.examples, axis=1), rtol=1e-9)


def test_a_layer_without_a_rule_is_refused_by_name(monkeypatch):
    for rules in (rates.RULES, differences.RULES):
        monkeypatch.delitem(rules, Product)
    with pytest.raises(nx.InputError, match="layer 'middle': contrib has no rule for multiply"):
        nx.contrib(model_around("multiply"), ROWS)
    with pytest.raises(nx.InputError, match="layer 'middle': deeplift has no rule for multiply"):
        nx.feature_importance(model_around("multiply"), ROWS, method="deeplift")


def test_the_default_representation_is_the_same_with_its_batch_norm_folded_in(write):
    apart = "{weights: [[1], [2]]}, {type: batch_norm, mean: 1, variance: 3, epsilon: 1, activation: relu}"
    folded = "{weights: [[0.5], [1]], bias: -0.5, activation: relu}"
    for encoder in (apart, folded):
        model = f"layers: [{encoder}, {{weights: [[1, 1]]}}]"
        assert scores_of(write, model, b"1,1", "feature-importance") == pytest.approx([1 / 3, 2 / 3, 0])
