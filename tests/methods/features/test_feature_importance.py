import itertools
import math

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample
from hypothesis import given, settings
from networks import ELEMENTWISE, STRAIGHT, brute_force_integral, model_of, numeric_jacobian, random_layers, seeds

from nexplain_cli import feature_importance, load_model, predict
from nexplain_cli.choices import FEATURE_METHODS
from nexplain_cli.core import row_store
from nexplain_cli.core.schema import Schema
from nexplain_cli.methods import blocks
from nexplain_cli.methods.features import against_baseline, coalition_fit, shapley

METHODS = [method for method in FEATURE_METHODS if not method.endswith("cam")]  # these networks have no maps
PER_ROW = [method for method in METHODS if method != "permutation"]
LINEAR = [method for method in PER_ROW if method != "saliency"]
few = settings(max_examples=8)


def encoder(seed, inputs=None, activations=ELEMENTWISE):
    random = np.random.default_rng(seed)
    layers = random_layers(random, activations, [inputs or int(random.choice([4, 16])), 6, 5, 3])
    return layers, *random.normal(size=(2, 3, len(layers[0][0])))


def scores(layers, rows, baseline, **options):
    return feature_importance(model_of(layers), rows, baseline=baseline, **options).scores


@pytest.mark.parametrize("method", LINEAR)
@few
@given(seeds)
def test_label_free_scores_are_the_weighted_sum_over_units(method, seed):
    layers, rows, baselines = encoder(seed)
    per_unit = np.stack([scores(layers, rows, baselines, method=method, target=unit) for unit in range(3)])
    expected = np.einsum("ru,urf->rf", predict(model_of(layers), rows), per_unit)
    np.testing.assert_allclose(scores(layers, rows, baselines, method=method), expected, atol=1e-7)
    together = scores(layers, rows, baselines, method=method, target="all")
    np.testing.assert_allclose(together.reshape(3, 3, -1), per_unit.transpose(1, 0, 2), atol=1e-10)


@pytest.mark.parametrize("method", PER_ROW)
@few
@given(seeds)
def test_rotating_the_latent_space_changes_nothing(method, seed):
    layers, rows, baselines = encoder(seed)
    rotation = (np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0], None, "identity")
    plain, rotated = (scores(each, rows, baselines, method=method) for each in (layers, [*layers, rotation]))
    np.testing.assert_allclose(rotated, plain, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@few
@given(seeds)
def test_an_unused_feature_scores_zero(method, seed):
    layers, rows, baselines = encoder(seed)
    layers[0][0][2] = 0
    np.testing.assert_allclose(scores(layers, rows, baselines, method=method)[:, 2], 0, atol=1e-13)


@pytest.mark.parametrize("method", PER_ROW)
@few
@given(seeds)
def test_a_row_scores_the_same_alone_in_a_batch_and_shuffled(method, seed):
    layers, rows, baselines = encoder(seed)
    together = scores(layers, rows, baselines, method=method)
    np.testing.assert_allclose(scores(layers, rows[::-1], baselines, method=method)[::-1], together, atol=1e-11)
    np.testing.assert_allclose(scores(layers, rows[1], baselines, method=method)[0], together[1], atol=1e-11)


@pytest.mark.parametrize("method", ["integrated-gradients", "deeplift", "shapley", "occlusion"])
def test_several_baselines_are_averaged_whatever_the_block_size(method, monkeypatch):
    layers, rows, baselines = encoder(1, inputs=5)
    expected = np.mean([scores(layers, rows, baseline, method=method) for baseline in baselines], axis=0)
    np.testing.assert_allclose(scores(layers, rows, baselines, method=method), expected, atol=1e-12)
    for module in (blocks, against_baseline):
        monkeypatch.setattr(module, "BLOCK_VALUES", 60)
    np.testing.assert_allclose(scores(layers, rows, baselines, method=method), expected, atol=1e-12)


def literal_shapley(worth, count):
    values = np.zeros(count)
    for order in itertools.permutations(range(count)):
        for turn, player in enumerate(order):
            values[player] += worth(order[: turn + 1]) - worth(order[:turn])
    return values / math.factorial(count)


def test_shapley_and_occlusion_move_a_group_as_one():
    layers, (x, *_), (baseline, *_) = encoder(2, inputs=5)
    model = model_of(layers, schema=Schema(tuple("abcde"), {"pair": ["b", "e"]}))
    owners = np.array([0, 1, 2, 3, 1])

    def worth(players):
        return predict(model, np.where(np.isin(owners, players), x, baseline))[0, 1]

    options = {"baseline": baseline, "target": 1}
    np.testing.assert_allclose(
        feature_importance(model, x, method="shapley", **options).scores[0], literal_shapley(worth, 4)
    )
    lost = [worth(range(4)) - worth([other for other in range(4) if other != player]) for player in range(4)]
    np.testing.assert_allclose(feature_importance(model, x, method="occlusion", **options).scores[0], lost)


@pytest.mark.parametrize("baseline_rows", [1, 3])
@pytest.mark.parametrize(
    ("method", "exact_method"), [("shapley", "shapley"), ("gradient-shap", "integrated-gradients")]
)
def test_standard_errors_cover_the_truth_as_often_as_they_claim(method, exact_method, baseline_rows, monkeypatch):
    layers, _, baselines = encoder(3, inputs=9, activations=["tanh"])
    rows, baselines = np.random.default_rng(0).normal(size=(150, 9)), baselines[:baseline_rows]
    truth = scores(layers, rows, baselines, method=exact_method)
    monkeypatch.setattr(shapley, "MOST_ENUMERATED", 0)
    monkeypatch.setattr(coalition_fit, "MOST_PLAYERS", 0)  # The fit's errors have a test of their own.
    result = feature_importance(model_of(layers), rows, baseline=baselines, method=method)
    deviations = abs(result.scores - truth) / result.errors
    assert 0.62 < np.mean(deviations < 1) < 0.74
    assert 0.92 < np.mean(deviations < 1.96) < 0.975


@pytest.mark.parametrize("most_fitted", [0, 200])
def test_sampled_shapley_values_do_not_depend_on_the_block_size(monkeypatch, most_fitted):
    monkeypatch.setattr(coalition_fit, "MOST_PLAYERS", most_fitted)
    layers, rows, baselines = encoder(4, inputs=16)
    expected = feature_importance(model_of(layers), rows, baseline=baselines[0], method="shapley", samples=9)
    for module in (blocks, against_baseline):
        monkeypatch.setattr(module, "BLOCK_VALUES", 150)
    result = feature_importance(model_of(layers), rows, baseline=baselines[0], method="shapley", samples=9)
    np.testing.assert_allclose([result.scores, result.errors], [expected.scores, expected.errors], atol=1e-12)
    assert result.passed.all()


@given(seeds)
def test_deeplift_is_the_rescale_rule(seed):
    layers, (x, *_), (baseline, *_) = encoder(seed)
    matrix, ends = np.diag(x - baseline), np.array([x, baseline])
    for weights, bias, activation in layers:
        sums = ends @ weights + (0 if bias is None else bias)
        ends = predict(model_of([(np.eye(sums.shape[1]), None, activation)]), sums)
        change = sums[0] - sums[1]
        matrix = matrix @ weights * (ends[0] - ends[1]) / np.where(change == 0, 1, change)
    np.testing.assert_allclose(scores(layers, x, baseline, method="deeplift", target="all"), matrix.T, atol=1e-9)


def test_deeplift_takes_the_slope_where_the_change_vanishes():
    layers = [([[1], [1], [-1]], None, "sigmoid"), ([[1]], None, "identity")]
    np.testing.assert_allclose(
        scores(layers, [0.1, 0.2, 0.3], None, method="deeplift", target=0), [[0.025, 0.05, -0.075]]
    )


def test_deeplift_averages_the_jacobian_of_softmax():
    layers = [(np.random.default_rng(0).normal(0, 6, (4, 3)), None, "softmax")]
    x = np.array([1.0, -2, 0.5, 3])
    expected = brute_force_integral(model_of(layers).network, x, np.eye(3)[1])
    np.testing.assert_allclose(
        scores(layers, x, None, method="deeplift", target=1, space="probability")[0], expected, atol=1e-8
    )


@given(seeds)
def test_the_reconstruction_error_and_its_gradient(seed):
    random = np.random.default_rng(seed)
    model, x = model_of(random_layers(random, STRAIGHT, [5, 4, 2, 5])), random.normal(size=5)

    def error(rows):
        return np.mean((predict(model, rows) - rows) ** 2, axis=1, keepdims=True)

    result = feature_importance(model, x, target="reconstruction-error", method="input-x-gradient")
    assert result.values[0] == pytest.approx(error(x[None])[0, 0])
    np.testing.assert_allclose(result.scores, x * numeric_jacobian(error, x), atol=1e-7)
    assert feature_importance(model, x, target="reconstruction-error", tolerance=1e-12).passed.all()


@pytest.mark.parametrize("last", ["sigmoid", "softmax", "log_softmax"])
def test_label_free_on_a_classifier_is_over_its_probabilities(last):
    weights = [[2.0]] if last == "sigmoid" else [[0.0, 2.0]]
    result, p = feature_importance(model_of([(weights, None, last)]), [1], target="label-free"), 1 / (1 + math.exp(-2))
    assert (result.values[0], result.bases[0]) == pytest.approx((p**2 + (1 - p) ** 2, 0.5))


def test_permutation_is_the_rise_in_error():
    random = np.random.default_rng(0)
    rows = random.normal(size=(4000, 3))
    model, labels = model_of([([[3], [1], [0.5]], None, "identity")]), rows @ [3, 1, 0]
    summary = feature_importance(model, rows, method="permutation", labels=labels).summary()
    assert [entry["mean"] for entry in summary] == pytest.approx([18, 2, 0], abs=0.1, rel=0.06)
    assert summary[2]["mean_abs"] < 0.05
    shift = feature_importance(model, rows, method="permutation").summary()
    assert [entry["mean"] for entry in shift] == pytest.approx(np.array([3, 1, 0.5]) * 2 / math.pi**0.5, rel=0.05)


TARGETS = [
    ("wine", []),
    ("wine", ["--layer", "hidden2"]),
    ("wine", ["--layer", "0", "--target", "3"]),
    ("wine", ["--target", "all", "--space", "probability"]),
    ("wine", ["--target", "predicted", "--versus", "class_0"]),
    ("wine", ["--label", "cultivar"]),
    ("diabetes", ["--target", "progression"]),
    ("digits", ["--target", "reconstruction-error"]),
]


@pytest.mark.parametrize(("name", "target"), TARGETS)
@pytest.mark.parametrize("method", METHODS)
def test_every_method_works_for_every_target(method, name, target):
    command = ["feature-importance", *sample(name), "--method", method, *target, "--rows", "0-1", "--baseline", "mean"]
    result = nexplain(*command, "--format", "json")
    complete = method in ("integrated-gradients", "deeplift", "shapley")
    assert (result.status, result.json["completeness"]["checked"]) == (0, complete)
    assert any(any(entry["scores"].values()) for entry in result.json["explanations"])
    assert max(map(len, nexplain(*command).out.splitlines())) <= 80


def test_the_mean_baseline_comes_before_rows_and_set(write, monkeypatch):
    monkeypatch.setattr(row_store, "MEMORY_BYTES", 0)
    model = write("m.yaml", "layers: [{weights: [[2]]}]")
    options = ["--baseline", "mean", "--rows", "0", "--set", "x=10", "--target", "y", "--format", "json"]
    (entry,) = nexplain("feature-importance", "--weights", model, "--input", "-", *options, stdin=b"x\n1\n5\n").json[
        "explanations"
    ]
    assert (entry["base"], entry["scores"]) == (6, {"x": 14})


def test_the_model_file_gives_the_default_baseline(write):
    write("in/typical.csv", "x\n4\n")
    model = write("in/m.yaml", "baseline: typical.csv\nlayers: [{weights: [[2]]}]")
    assert "typical.csv" in nexplain("feature-importance", "--weights", model, "--input", write("x.csv", "x\n5")).out
    assert feature_importance(load_model(model), [5], target=0).bases[0] == 8


def test_the_table_shows_the_label_free_check():
    out = nexplain("feature-importance", *sample("digits"), "--rows", "0").out
    figures = {line[:14].strip(): line.split()[-1] for line in out.splitlines() if line}
    assert figures["|f(x)|^2 - b0"] == figures["sum of scores"]
    assert out.startswith("Representation f(x) at layer code, label-free, compared with ")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--layer", "hidden9"], ["hidden1, hidden2, output"]),
        (["--target", "red"], ["label-free", "class_2"]),
        (["--target", "reconstruction-error"], ["as many outputs"]),
        (["--layer", "0", "--target", "predicted"], ["predicted"]),
        (["--layer", "0", "--space", "probability"], ["--space"]),
        (["--target", "label-free", "--versus", "0"], ["--versus"]),
        (["--baseline", SAMPLES / "diabetes/test.csv"], ["diabetes", "alcohol"]),
        (["--method", "gradient-shap", "--samples", "1000000000"], ["--samples"]),
    ],
)
def test_bad_requests(arguments, words):
    nexplain("feature-importance", *sample("wine"), *arguments).refused(*words)


def test_a_request_that_cannot_finish_is_refused(write):
    np.save("many.npy", np.ones((200_000, 64), np.uint8))  # weeks of work, so that no machine is quick enough
    arguments = ["--weights", SAMPLES / "digits/model.yaml", "--input", "many.npy", "--samples", "1000000"]
    nexplain("feature-importance", *arguments, "--method", "shapley").refused("hours", "deeplift")


@pytest.mark.slow
def test_deeplift_against_200_baselines_stays_under_300_megabytes(write):
    random = np.random.default_rng(0)
    np.savez(
        "m.npz", *(array for weights, *_ in random_layers(random, ["relu"], [31, 64, 32, 1]) for array in [weights])
    )
    for name, count in (("x.csv", 2400), ("b.csv", 200)):
        pd.DataFrame(random.normal(size=(count, 31))).to_csv(name, index=False)
    options = [
        "--weights",
        "m.npz",
        "--input",
        "x.csv",
        "--baseline",
        "b.csv",
        "--method",
        "deeplift",
        "--format",
        "csv",
    ]
    assert peak_megabytes("feature-importance", *options) < 300
