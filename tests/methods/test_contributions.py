import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample
from hypothesis import given
from hypothesis import strategies as st
from networks import ELEMENTWISE, model_of, random_layers, seeds
from scipy.integrate import quad

from nexplain_cli import InputError, contrib, load_model, predict
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.media.table import table_model

PAPER = ["--weights", SAMPLES / "paper/w.yaml", "--input", SAMPLES / "paper/x.csv"]


def algorithm_1(layers, x, absorb):
    """On explicit matrices: as the paper writes it, or centred. Returns each layer's matrix, and the final base."""
    matrix, base, values, matrices = np.diag(x), np.zeros(len(x)), x, []
    for weights, bias, activation in layers:
        bias = np.zeros(weights.shape[1]) if bias is None else bias
        layer = activation_layer(activation, bias.shape)
        sums = values @ weights
        values, at_zero = layer.forward(np.array([sums + bias, 0 * bias])) if layer else (sums + bias, 0)
        denominators, origin = (sums, 0) if absorb else (sums + bias, at_zero)
        dead = denominators == 0
        rates = np.diag((values - origin) / np.where(dead, np.inf, denominators))
        if activation == "softmax" and not absorb:
            means = [quad(lambda t, p=p, origin=at_zero[0]: p**t * origin ** (1 - t), 0, 1)[0] for p in values]
            rates = np.diag(means) - np.outer(means, means) / sum(means)
        matrix = rates @ weights.T @ matrix
        base = rates @ (base @ weights + (0 if absorb else bias)) + np.where(dead, values, origin)
        matrices.append(matrix)
    return matrices, base


@given(seeds, st.booleans())
def test_the_backward_pass_is_algorithm_1(seed, absorb):
    random = np.random.default_rng(seed)
    layers = random_layers(random, [*ELEMENTWISE, "softmax"], last=None)
    x = random.normal(size=len(layers[0][0]))
    result = contrib(model_of(layers, declared_task="regression"), x, bias="absorb" if absorb else "separate")
    matrices, base = algorithm_1(layers, x, absorb)
    margin = 1e-9 * max(abs(matrices[-1]).max(), 1)
    np.testing.assert_allclose(result.scores, matrices[-1], atol=margin)
    np.testing.assert_allclose(result.bases, base, atol=margin)
    assert result.passed.all()


@given(seeds)
def test_a_row_scores_the_same_alone_and_in_a_batch(seed):
    random = np.random.default_rng(seed)
    model = model_of(random_layers(random, ELEMENTWISE, last="softmax"))
    rows = random.normal(size=(6, len(model.features))) * np.logspace(-3, 6, 6)[:, None]
    together = contrib(model, rows).scores
    for row, scores in zip(rows, together, strict=True):
        np.testing.assert_allclose(contrib(model, row).scores[0], scores, atol=1e-9 * abs(scores).max())


def test_the_papers_example_and_its_trace():
    (explanation,) = nexplain("contrib", *PAPER, "--trace", "--format", "json").json["explanations"]
    assert explanation["scores"] == pytest.approx({"x1": 0.078, "x2": 0.005, "x3": 0.135, "x4": 0.011})
    assert (explanation["value"], explanation["base"]) == pytest.approx((0.229, 0))
    hidden = explanation["trace"][0]
    assert hidden["sums"] == hidden["outputs"] == pytest.approx([0.33, 0.26])
    assert hidden["rates"] == [1, 1]
    np.testing.assert_allclose(hidden["contributions"], [[0.06, 0.1, 0.2, -0.03], [0.12, -0.05, 0.15, 0.04]])


@pytest.mark.parametrize("bias", ["separate", "absorb"])
@pytest.mark.parametrize("activation", ["tanh", "sigmoid", "softplus"])
def test_the_trace_is_algorithm_1_at_every_layer(write, activation, bias):
    random = np.random.default_rng(3)
    layers = random_layers(random, [activation], [3, 4, 5, 2])
    described = [
        {"weights": w.tolist(), "bias": None if b is None else b.tolist(), "activation": a} for w, b, a in layers
    ]
    model = write("m.yaml", f"layers: {described}".replace("None", "null"))
    result = nexplain(
        "contrib", "--weights", model, "--input", "-", "--bias", bias, "--trace", "--format", "json", stdin=b"1,-2,3"
    )
    matrices, _ = algorithm_1(layers, np.array([1.0, -2, 3]), bias == "absorb")
    for explanation in result.json["explanations"]:
        for layer, matrix in zip(explanation["trace"], matrices, strict=True):
            np.testing.assert_allclose(layer["contributions"], matrix)


def test_the_check_fails_on_a_broken_rule(monkeypatch):
    right = Dense.transpose
    monkeypatch.setattr(Dense, "transpose", lambda self, gradient: (right(self, gradient)[0] * 1.00001,))
    result = nexplain("contrib", *PAPER, "--format", "json")
    assert result.status == 1
    assert result.json["completeness"]["passed"] is False
    assert result.json["explanations"][0]["residual"] == pytest.approx(-0.229 * 2e-5, rel=1e-3)
    assert "Completeness FAILED" in nexplain("contrib", *PAPER).out


@pytest.mark.parametrize(
    ("layer", "x", "bias", "scores", "base"),
    [
        (([[1], [-1]], None, "identity"), [1, 1], "separate", [1, -1], 0),
        (([[1], [-1]], [0], "identity"), [1, 1], "absorb", [1, -1], 0),
        (([[1], [-1]], [3], "relu"), [1, 1], "absorb", [0, 0], 3),
        (([[1], [1]], [-2], "sigmoid"), [1, 1], "absorb", [0.25, 0.25], 0),
        (([[1], [1]], [-2], "sigmoid"), [1, 1], "separate", [0.25, 0.25], 0),
        (([[1], [-1]], None, "sigmoid"), [1, 1], "absorb", [0.25, -0.25], 0.5),
        (([[1], [1], [-1]], None, "sigmoid"), [0.1, 0.2, 0.3], "separate", [0.025, 0.05, -0.075], 0.5),
        (([[1], [1], [-1]], None, "relu"), [0.1, 0.2, 0.3], "separate", [0, 0, 0], 0),
    ],
)
def test_sums_of_zero(layer, x, bias, scores, base):
    result = contrib(model_of([layer], declared_task="regression"), x, bias=bias)
    np.testing.assert_allclose([*result.scores[0], result.bases[0]], [*scores, base], atol=1e-15)
    assert result.passed.all()


def test_a_classifiers_last_bias_is_never_absorbed():
    result = contrib(model_of([([[2, 0], [1, 1]], [5, 0], "softmax")]), [1, 1], target=0, bias="absorb")
    assert (result.scores.tolist(), result.bases.tolist()) == ([[2, 1]], [5])


def test_versus():
    model = model_of([(np.diag([1, 2, 3]), None, "softmax")], output_names=("a", "b", "c"))
    rows = [[9, 1, 1], [1, 1, 9]]
    against_c = contrib(model, rows, versus="c")
    assert against_c.versus.tolist() == ["c", "b"]
    assert against_c.scores.tolist() == [[9, 0, -3], [0, -2, 27]]
    np.testing.assert_allclose(contrib(model, rows[0], versus="mean").scores, [[6, -2 / 3, -1]])
    with pytest.raises(InputError, match="both 'a'"):
        contrib(model, rows, target="a", versus=0)


def test_a_single_logit_with_two_class_names():
    model = model_of([([[-1], [1]], None, "sigmoid")], output_names=("no", "yes"))
    default = contrib(model, [2, 1])
    assert (default.targets[0], default.predictions[0], default.values[0]) == ("yes", "no", -1)
    assert default.probabilities[0] == pytest.approx(1 / (1 + np.e))
    assert contrib(model, [2, 1], target="no").scores.tolist() == [[2, -1]]
    assert contrib(model, [2, 1], target="yes", versus="no").scores.tolist() == [[-2, 1]]
    np.testing.assert_allclose(predict(model, [2, 1]), [[np.e / (1 + np.e), 1 / (1 + np.e)]])


def test_where_a_name_is_a_number_numbers_are_names_only():
    model = model_of([(np.eye(3), None, "softmax")], output_names=("1", "2", "-1"))
    assert contrib(model, [5, 6, 7], target=1).values[0] == 5
    assert contrib(model, [5, 6, 7], target="-1").values[0] == 7
    with pytest.raises(InputError, match="unknown target '0'"):
        contrib(model, [5, 6, 7], target=0)


def test_a_group_is_the_signed_sum_of_its_members():
    schema = Schema(("a", "b", "c", "d"), {"odd": ["c", "a"]})
    result = contrib(model_of([([[1], [2], [-3], [4]], None, "identity")], schema=schema), np.ones(4))
    assert dict(zip(result.features, result.scores[0], strict=True)) == {"odd": -2, "b": 2, "d": 4}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "activation", ["sigmoid", "softplus", "hard_sigmoid", "exp", "clip:1e-7:1", "softmax", "log_softmax"]
)
def test_a_centred_rate_has_no_pole_and_keeps_the_signs(activation, dtype):
    model = model_of([([[1, 0], [-1, 0]], None, activation), ([[1], [0]], None, "identity")])
    gaps = np.outer([1, -1], [0, *np.logspace(-15, 0, 31)]).ravel()
    result = contrib(model, np.column_stack([2 + gaps, np.full(len(gaps), 2)]), dtype=dtype)
    assert result.passed.all() and not result.warnings
    assert (result.scores * [1, -1] >= 0).all() and abs(result.scores).max() < 6
    if not activation.startswith("clip"):
        np.testing.assert_allclose(result.scores[:20], result.scores[[0] * 20], rtol=1e-4)


def test_a_curve_with_no_value_at_zero_takes_its_tangent():
    result = contrib(model_of([([[1], [-1]], None, "log"), ([[1]], None, "identity")]), [1, 0.5])
    np.testing.assert_allclose([*result.scores[0], result.bases[0]], [2, -1, np.log(0.5) - 1])


def test_a_gated_product_gives_half_to_each_factor():
    builder = GraphBuilder((2,))
    passing, opening = (builder.add("dense", [0], weights=np.eye(2)[:, [n]]) for n in (0, 1))
    builder.add("multiply", [passing, builder.activate("sigmoid", opening)])
    result, gate = contrib(table_model(builder.build()), [3, -2]), 1 / (1 + np.exp(2))
    np.testing.assert_allclose([*result.scores[0], result.bases[0]], [1.5 * gate, 1.5 * (gate - 0.5), 0.75])


def test_poles_warn_and_fail_only_when_strict(write):
    model = write("m.yaml", "layers: [{weights: [[1], [-1]], activation: sigmoid}, {weights: [[1]]}]")
    command = ["contrib", "--weights", model, "--input", write("x.csv", "3,1\n1.0001,1\n"), "--format", "json"]
    assert nexplain(*command, "--strict").status == 0
    command += ["--bias", "absorb"]
    result = nexplain(*command)
    (warning,) = result.json["warnings"]
    assert (result.status, warning["code"], warning["rows"]) == (0, "pole", [1])
    assert "Leave out --bias absorb" in result.err
    assert nexplain(*command, "--strict").status == 1


def test_scores_that_cancel_without_a_pole_do_not_warn():
    assert not contrib(model_of([([[1], [-1]], None, "tanh"), ([[1]], None, "identity")]), [1.0001, 1]).warnings


def test_overflow_is_refused_even_where_an_activation_would_hide_it():
    model = model_of([([[1e200]], None, "tanh"), ([[1]], None, "identity")])
    with pytest.raises(InputError, match="row 1 overflows in layer 'layer0'"):
        contrib(model, [[1], [1e200]])


def test_the_api_gives_what_the_command_gives():
    frame = pd.read_csv(SAMPLES / "wine/test.csv").iloc[:, ::-1]
    result = contrib(load_model(SAMPLES / "wine/model.yaml"), frame, target="all")
    printed = nexplain("contrib", *sample("wine"), "--target", "all", "--format", "json").json["explanations"]
    np.testing.assert_allclose(result.scores, [list(entry["scores"].values()) for entry in printed], atol=1e-13)
    summary = nexplain("contrib", *sample("wine"), "--target", "all", "--summary", "--format", "json").json["summary"]
    assert result.summary() == [pytest.approx(entry) for entry in summary]
    proline = result.scores[result.targets == "class_1", -1]
    (entry,) = [entry for entry in summary if (entry["target"], entry["feature"]) == ("class_1", "proline")]
    assert (entry["mean"], entry["mean_abs"]) == pytest.approx((proline.mean(), abs(proline).mean()))


def test_a_summary_over_different_targets_has_no_mean():
    summary = nexplain("contrib", *sample("wine"), "--summary", "--format", "json").json["summary"]
    assert {(entry["target"], entry["mean"]) for entry in summary} == {("predicted", None)}
    assert sum(entry["share"] for entry in summary) == pytest.approx(1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2, 3], "shape"),
        ([[1, np.nan]], "column 'x2'"),
        ([["a", "b"]], "the text 'a'"),
        (np.empty((0, 2)), "no rows"),
    ],
)
def test_the_api_refuses_bad_data(data, message):
    with pytest.raises(InputError, match=message):
        contrib(model_of([([[1], [1]], None, "identity")]), data)
