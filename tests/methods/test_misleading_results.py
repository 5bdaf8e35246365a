"""Results that add up, or look exact, and would still mislead."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import nexplain
from hypothesis import given
from hypothesis import strategies as st
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.methods.features.path_integral import integral

SUM = ([[1]], None, "identity")


def warned(result, code):
    return [row for warning in result.warnings if warning.code == code for row in warning.rows]


def test_a_hidden_sigmoid_reverses_signs_only_by_the_papers_rule_which_warns(write):
    model = write("m.yaml", "layers: [{weights: [[1], [-3]], activation: sigmoid}, {weights: [[1]]}]")
    command = ["contrib", "--weights", model, "--input", write("x.csv", "9,1\n1,1\n"), "--format", "json"]
    centred = nexplain(*command).json
    assert list(centred["explanations"][1]["scores"].values()) == pytest.approx([0.1904, -0.5712], abs=1e-4)
    assert not centred["warnings"]
    command += ["--bias", "absorb"]
    result = nexplain(*command)
    (warning,) = result.json["warnings"]
    assert (result.status, warning["code"], warning["rows"]) == (0, "reversed-sign", [1])
    assert list(result.json["explanations"][1]["scores"].values()) == pytest.approx([-0.0596, 0.1788], abs=1e-4)
    assert nexplain(*command, "--strict").status == 1


@pytest.mark.parametrize("activation", ["softplus", "relu"])
def test_other_negative_rates_warn_once_for_all_targets(activation):
    model = model_of([([[1], [-3]], [3], activation), ([[1, 2, 3]], None, "identity")])
    result = nx.contrib(model, [[9, 1], [1, 1]], bias="absorb")
    assert result.scores[3, 0] < 0  # though the output rises with it
    assert [(warning.code, warning.rows, warning.count) for warning in result.warnings] == [("reversed-sign", (1,), 1)]


@pytest.mark.parametrize(("weight", "rows"), [(0.01, []), (10, [0])])
def test_a_reversed_feature_must_matter(weight, rows):
    model = model_of([(np.eye(2), None, "sigmoid"), ([[1], [weight]], None, "identity")])
    assert warned(nx.contrib(model, [2, -2], bias="absorb"), "reversed-sign") == rows


@given(seeds)
def test_the_default_rates_need_no_warning(seed):
    random = np.random.default_rng(seed)
    layers = random_layers(
        random, ["relu", "tanh", "gelu", "silu", "elu", "leaky_relu:-1", "sigmoid", "softplus"], last="softmax"
    )
    assert not nx.contrib(model_of(layers), random.normal(size=(20, len(layers[0][0])))).warnings


def search(rows, train, dtype="float64", **options):
    model = model_of([(np.eye(len(train[0])), None, "identity")], declared_task="encoder").in_dtype(dtype)
    return nx.example_importance(model, rows, train, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("offset", [1.7e9, 1.7e12])
@pytest.mark.parametrize("method", ["knn", "simplex"])
def test_timestamps_are_told_apart(method, offset, dtype):
    train = np.add([[0, 0], [10, 0], [20, 0], [30, 0], [30, 0.1]], [offset, 0])
    result = search(np.add([[22, 0], [30, 0.1]], [offset, 0]), train, dtype, method=method, top=2)
    assert result.examples[:, 0].tolist() == [2, 4]
    np.testing.assert_allclose(result.distances[0], [2, 8])
    assert result.scores[1].tolist() == [1, 0]


def test_timestamps_are_told_apart_across_partitions():
    frames, pandas = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    from nexplain_cli import search_partitions

    model = model_of([(np.eye(2), None, "identity")], declared_task="encoder").in_dtype("float32")
    train = frames.from_pandas(pandas.DataFrame({"a": 1.7e9 + np.arange(60), "b": 0.0}), npartitions=3)
    assert search_partitions(model, [[1.7e9 + 39.25, 0]], train).examples.tolist() == [[39, 40, 38, 41, 37]]


@given(
    seeds,
    st.sampled_from([1e-290, 1e-170, 1e-30, 1e170, 1e290]),
    st.sampled_from([None, "inverse-square", "rbf", "cosine"]),
)
def test_examples_do_not_depend_on_the_unit(seed, unit, kernel):
    random = np.random.default_rng(seed)
    rows, train = random.normal(2, 1, (3, 6)), random.normal(size=(300, 6))
    options = {"kernel": kernel} if kernel else {"method": "simplex"}
    plain, scaled = search(rows, train, **options), search(rows * unit, train * unit, **options)
    np.testing.assert_array_equal(scaled.examples, plain.examples)
    np.testing.assert_allclose(scaled.scores, plain.scores, atol=1e-9)
    np.testing.assert_allclose(scaled.distances / unit, plain.distances)
    np.testing.assert_allclose(scaled.relative_errors, plain.relative_errors, atol=1e-12)


@pytest.mark.parametrize("method", ["knn", "simplex"])
@pytest.mark.parametrize("far", [1, 1e170])
def test_tiny_distances_beside_large_ones(method, far):
    train = np.column_stack([[far, *np.arange(5000) * 1e-170], np.zeros(5001)])
    result = search([[4500.25e-170, 0], [0.9 * far, 0]], train, method=method, top=2)
    assert result.examples[:, 0].tolist() == [4501, 0]
    np.testing.assert_allclose(result.distances[0], [0.25e-170, 0.75e-170])
    np.testing.assert_allclose(result.scores[0, 0] / result.scores[0, 1], 9 if method == "knn" else 3)


CANCELLING = [([[3, 7]], None, "tanh"), ([[np.tanh(7)], [-np.tanh(3)]], None, "identity")]
BUMP = [([[1.1, -1.3]], [-0.407, 0.481], "relu"), ([[-0.7], [-0.9]], [0.1], "relu"), SUM]


@given(seeds, st.sampled_from(["float64", "float32"]), st.sampled_from(["tanh", "relu", "identity", "gelu"]))
def test_an_output_that_cancels_to_zero_passes(seed, dtype, activation):
    random = np.random.default_rng(seed)
    hidden, row = (random.normal(size=(1, 6)), random.normal(size=6), activation), random.normal(size=(1, 1))
    ends = nx.predict(model_of([hidden]), [row[0], [0]])
    weights = np.linalg.svd(ends)[2][-1]
    model = model_of([hidden, (weights[:, None], None, "tanh"), ([[1, -2]], None, "identity")]).in_dtype(dtype)
    assert nx.contrib(model, row).passed.all()
    for method in ("integrated-gradients", "deeplift", "shapley"):
        assert nx.feature_importance(model, row, method=method, target="all").passed.all()


@pytest.mark.parametrize("layers", [CANCELLING, BUMP])
def test_a_path_that_returns_to_zero_passes_and_a_slight_error_fails(layers):
    result = nx.feature_importance(model_of(layers), [1], target=0)
    assert abs(result.values[0]) + abs(result.bases[0]) < 1e-15
    assert result.passed.all()
    assert not replace(result, scores=result.scores + 1e-13).passed.any()


def test_a_slightly_wrong_integral_fails_near_zero(monkeypatch):
    kronrod = integral.kronrod
    monkeypatch.setattr(integral, "kronrod", lambda n: kronrod(n)._replace(points=kronrod(n).points + 1e-10))
    result = nx.feature_importance(model_of(CANCELLING), [1], target=0)
    assert abs(result.residuals[0]) < 1e-9
    assert not result.passed.any()


def test_digits_that_float32_lost_are_not_excused():
    model = model_of([([[0.3]], [-0.3 * 1.7e9], "identity"), ([[1.1]], None, "identity")]).in_dtype("float32")
    result = nx.feature_importance(model, 1.7e9 + np.arange(1, 5)[:, None] * 128, target=0, baseline=[[1.7e9]])
    assert not result.passed.any()
