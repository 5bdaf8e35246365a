import numpy as np
import pytest
from helpers import nexplain, peak_megabytes, sample
from hypothesis import given
from layer_cases import model_around
from networks import ELEMENTWISE, STRAIGHT, brute_force_integral, model_of, random_layers, seeds
from scipy.integrate import quad

from nexplain_cli import feature_importance, load_model, predict
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.methods.features import integrated_gradients
from nexplain_cli.methods.features.path_integral.integral import kronrod
from nexplain_cli.methods.rules import differences

SMOOTH = ["tanh", "sigmoid", "gelu", "gelu_tanh", "silu", "softplus"]


def explained(seed, activations, spread=2):
    random = np.random.default_rng(seed)
    model = model_of(random_layers(random, activations, random.integers(2, 12, 5).tolist()), declared_task="encoder")
    x, baseline = random.normal(0, spread, (2, len(model.features)))
    result = feature_importance(model, x, baseline=baseline)
    slow = brute_force_integral(model.network, x, predict(model, x)[0], baseline)
    size = abs(result.values[0]) + abs(result.bases[0])
    return result.scores[0], slow, abs(result.residuals[0]) / (size or 1)


@given(seeds)
def test_exact_on_relu_networks(seed):
    scores, slow, relative_residual = explained(seed, STRAIGHT)
    assert relative_residual < 1e-12
    np.testing.assert_allclose(scores, slow, atol=5e-4 * abs(slow).max())


@given(seeds)
def test_accurate_on_smooth_networks(seed):
    scores, slow, relative_residual = explained(seed, SMOOTH)
    assert relative_residual < 1e-9
    np.testing.assert_allclose(scores, slow, atol=1e-7 * abs(slow).max())


@given(seeds)
def test_accurate_where_breakpoints_follow_smooth_layers(seed):
    scores, slow, relative_residual = explained(seed, [*ELEMENTWISE, "relu", "softmax"], spread=5)
    assert relative_residual < 1e-7
    np.testing.assert_allclose(scores, slow, atol=2e-3 * abs(slow).max())


@pytest.mark.parametrize("steepness", [40, 4000, 4e7])
@pytest.mark.parametrize(("activation", "rise"), [("tanh", 2), ("sigmoid", 1)])
def test_steps_that_cancel_in_the_sum(steepness, activation, rise):
    model = model_of([(np.eye(2) * steepness, [-0.47 * steepness] * 2, activation), ([[1], [-1]], None, "identity")])
    np.testing.assert_allclose(feature_importance(model, [1, 1], target=0).scores, [[rise, -rise]], rtol=1e-7)


def test_a_unit_that_switches_on_and_off_between_any_grid_points():
    """A smooth hill pokes just above zero, so the ReLU behind it is on for 0.2% of the path."""
    hill = 2 * np.tanh(1) - np.tanh(1.001) - np.tanh(0.999)
    layers = [(np.eye(2), [0.63, -1.37], "tanh"), ([[1], [-1]], [hill - 2 * np.tanh(1)], "relu")]
    score = quad(lambda t: 1 / np.cosh(t + 0.63) ** 2, 0.369, 0.371)[0]
    np.testing.assert_allclose(
        feature_importance(model_of(layers), [1, 1], target=0).scores, [[score, -score]], rtol=1e-3
    )


def test_a_class_that_wins_only_briefly():
    layers = [([[-4000, 0, 0], [0, 0, 4000]], [1480, 10, -1480], "softmax")]
    scores = feature_importance(model_of(layers), [1, 1], target=1, space="probability").scores
    np.testing.assert_allclose(scores, [[1, -1]], rtol=1e-3)


def test_a_saturated_unit_passes_the_relative_check():
    model = model_of([([[-4e6]], [-50], "sigmoid")])
    result = feature_importance(model, [1], space="probability")
    assert result.scores[0, 0] == pytest.approx(-np.exp(-50), rel=1e-7, abs=0)


def test_a_starved_integral_adds_up_and_says_how_rough_it_is():
    command = ["feature-importance", *sample("wine"), "--rows", "0", "--format", "json"]
    exact, starved = nexplain(*command).json, nexplain(*command, "--samples", "2").json
    assert starved["completeness"]["passed"]
    assert [warning["code"] for warning in starved["warnings"]] == ["budget"]
    assert starved["explanations"][0]["base"] == exact["explanations"][0]["base"]
    assert starved["settings"]["integral_error"] > 0.01
    assert "integral_error" not in exact["settings"]


def test_segments_that_lose_part_of_a_change_fail_and_are_never_adjusted(monkeypatch):
    monkeypatch.setitem(
        differences.RULES, Elementwise, lambda layer, multiplier, change: layer.vjp(multiplier, change.end)
    )
    starved = nexplain("feature-importance", *sample("wine"), "--rows", "0", "--format", "json", "--samples", "2")
    assert starved.status == 1
    assert abs(starved.json["explanations"][0]["residual"]) > 1e-5


@pytest.mark.parametrize("name", ["layer norm", "max pool", "attention", "lstm", "l2 norm", "divide"])
def test_segments_conserve_at_any_budget_and_converge(name, monkeypatch):
    model, row = model_around(name, "tanh"), 2 * np.random.default_rng(0).normal(size=4)
    exact = feature_importance(model, row, target=0, space="probability").scores
    monkeypatch.setattr(integrated_gradients, "MOST_CURVED_LAYERS", 0)
    for samples in (2, 7, 64):
        found = feature_importance(model, row, target=0, space="probability", samples=samples)
        assert abs(found.residuals[0]) < 1e-10
    error = np.linalg.norm(found.scores - exact) / np.linalg.norm(exact)
    assert error < 2 * found.settings["integral_error"] < 0.02


def test_past_the_budget_the_integral_still_converges():
    random = np.random.default_rng(0)
    model = model_of(random_layers(random, ["relu"], [5, 3000, 3]), declared_task="encoder")
    x, baseline = random.normal(size=(2, 5))
    exact, blind = (feature_importance(model, x, baseline=baseline, samples=budget) for budget in (None, 512))
    assert (exact.integral_error, blind.integral_error > 0) == (0, True)
    np.testing.assert_allclose(blind.scores, exact.scores, atol=5e-3 * abs(exact.scores).max())


@pytest.mark.parametrize("order", [3, 7])
def test_the_kronrod_rule_has_its_full_degree(order):
    points, (weights, gaps) = kronrod(order)
    powers = np.arange(3 * order + 2)
    np.testing.assert_allclose(weights @ points[:, None] ** powers, 1 / (powers + 1), rtol=1e-13)
    assert abs(gaps @ points ** (2 * order - 1)) < 1e-14 < abs(gaps @ points ** (2 * order))


@pytest.mark.parametrize("method", ["integrated-gradients", "deeplift"])
@pytest.mark.parametrize(
    "layers",
    [
        "{weights: [1, -3], activation: relu}, {weights: [1]}",
        "{weights: [[1, 0], [0, 1]], activation: relu}, {weights: [1, -3], activation: relu}",
        "{weights: [[1, 0], [0, 1]], activation: relu6}, {weights: [1, -3], activation: relu}",
        "{name: a, weights: [[1, 0], [0, 1]], activation: relu}, {type: add, inputs: [a, input]}, "
        "{weights: [1, -3], activation: relu}, {type: activation, activation: tanh}",
    ],
)
def test_a_unit_that_is_zero_all_along_the_path_is_off_whatever_the_rounding(write, layers, method):
    tenths = np.arange(1, 20)
    rows = np.column_stack([tenths * 3 / 10, tenths / 10])
    model = load_model(write("m.yaml", f"layers: [{layers}]"))
    assert not feature_importance(model, rows, target="y", method=method).scores.any()


def test_memory_does_not_grow_with_the_square_of_the_targets(write):
    random = np.random.default_rng(0)
    np.savez("m.npz", *(random.normal(size=shape) for shape in [(10, 1000), 1000, (1000, 4), 4, (4, 500), 500]))
    row = write("x.csv", ",".join(map(str, random.normal(size=10))))
    assert peak_megabytes("feature-importance", "--weights", "m.npz", "--input", row, "--target", "all") < 300
