import numpy as np
import pandas as pd
import pytest
from helpers import DATA, SAMPLES, nexplain, sample
from hypothesis import given
from networks import seeds

import nexplain_cli as nx
from nexplain_cli.checks.correlation import Correlation
from nexplain_cli.checks.masking import reinitialised

DIGITS = SAMPLES / "digits"
TEST, TRAIN = pd.read_csv(DIGITS / "test.csv")[:12], pd.read_csv(DIGITS / "train.csv")


def results(*arguments):
    document = nexplain("evaluate", *arguments, "--format", "json").json
    return {result["method"]: result for result in document["results"]}


def test_masking_worked_by_hand(write):
    """y = 3a - 2b + c at ones: 5 to 20% mask one feature, 50% two, and 80% all."""
    files = ["--weights", write("m.yaml", "layers: [{weights: [3, -2, 1]}]"), "--input", write("x.csv", "1,1,1\n")]
    assert results(*files, "--target", "y")["deeplift"]["shifts"] == [3, 3, 3, 1, 2, 2]
    two = results(*files, "--target", "y", "--baseline", write("b.csv", "0,0,0\n0,1,1\n"))
    assert two["deeplift"]["shifts"] == [3, 3, 3, 2, 2.5, 2.5]


def test_masking_is_the_literal_loop_and_ranks_methods_above_chance(monkeypatch):
    monkeypatch.setattr("nexplain_cli.methods.explainer.Explainer.block_size", lambda self: 5)
    found = results(*sample("digits"), "--rows", "0-11", "--layer", "output")
    model = nx.load_model(DIGITS / "model.yaml")
    rows, scores = TEST[list(model.features)].to_numpy(float), nx.feature_importance(model, TEST, layer="output").scores
    expected = np.zeros((12, 6))
    for n, level in np.ndindex(expected.shape):
        masked = rows[n].copy()
        masked[np.argsort(-abs(scores[n]), kind="stable")[: [4, 7, 13, 32, 52, 64][level]]] = 0
        expected[n, level] = np.linalg.norm(nx.predict(model, masked) - nx.predict(model, rows[n]))
    ours = found["integrated-gradients"]
    assert ours["shifts"] == pytest.approx(expected.mean(axis=0))
    assert ours["error"] == pytest.approx(expected.mean(axis=1).std(ddof=1) / 12**0.5)
    untrained = nx.feature_importance(reinitialised(model, 0), TEST, layer="output").scores
    assert ours["random_weights"] == pytest.approx(np.corrcoef(scores.ravel(), untrained.ravel())[0, 1])
    assert list(found)[-1] == "random" and len(found) == 8


def test_the_untrained_twin_has_the_same_layers_and_other_weights():
    model = nx.load_model(DATA / "captum_convolution/model.yaml")
    rows, twin = np.random.default_rng(0).random((50, 64)), reinitialised(model, 0)
    assert twin.network.stages == model.network.stages
    assert abs(nx.predict(twin, rows) - nx.predict(model, rows)).max() > 0.3


@pytest.mark.parametrize("method", ["knn", "tracin"])
def test_similarity_rates_count_the_reported_examples(method):
    options = ["--train", DIGITS / "train.csv", "--label", "digit", "--rows", "0-11", "--top", 7, "--method", method]
    found, model = results(*sample("digits"), *options)[method], nx.load_model(DIGITS / "model.yaml")

    def rate(**options):
        examples = nx.example_importance(model, TEST, TRAIN, method=method, top=7, **options).examples
        return (TRAIN.digit.to_numpy()[examples] == TEST.digit.to_numpy()[:, None]).mean()

    assert found["chance"] == pytest.approx((TRAIN.digit.to_numpy() == TEST.digit.to_numpy()[:, None]).mean())
    if method == "knn":
        assert found["most"] == pytest.approx(rate(neighbors=7))
        assert found["least"] == pytest.approx((1000 * found["chance"] - 7 * found["most"]) / 993)
    else:
        assert [found["most"], found["least"]] == pytest.approx([rate(order="helpful"), rate(order="harmful")])


def test_agreement_is_pearsons_correlation():
    options = [*sample("digits"), "--rows", "0-11", "--train", DIGITS / "train.csv", "--compare"]
    found = results(*options, DIGITS / "epoch10.yaml")
    models = [nx.load_model(DIGITS / name) for name in ("model.yaml", "epoch10.yaml")]
    features, examples = (
        [nx.feature_importance(model, TEST).scores.ravel() for model in models],
        np.zeros((2, 12, 1000)),
    )
    for model, weights in zip(models, examples, strict=True):
        neighbours = nx.example_importance(model, TEST, TRAIN)
        np.put_along_axis(weights, neighbours.examples, neighbours.scores, axis=1)
    assert found["integrated-gradients"]["correlation"] == pytest.approx(np.corrcoef(features)[0, 1])
    assert found["knn"]["correlation"] == pytest.approx(np.corrcoef(examples.reshape(2, -1))[0, 1])
    assert [each["correlation"] for each in results(*options, DIGITS / "model.yaml").values()] == pytest.approx([1, 1])


@given(seeds)
def test_correlation_in_blocks(seed):
    random, correlation = np.random.default_rng(seed), Correlation()
    pairs = random.normal(1e6, 1, (2, 30))
    for part in np.array_split(pairs, random.integers(1, 30), axis=1):
        correlation.add(*part)
    assert correlation.value == pytest.approx(np.corrcoef(pairs)[0, 1], abs=1e-8)


def test_an_encoder_has_no_loss_so_those_methods_are_left_out_and_named():
    arguments = [
        "evaluate",
        *sample("digits"),
        "--task",
        "encoder",
        "--train",
        DIGITS / "train.csv",
        "--label",
        "digit",
    ]
    assert list(nexplain(*arguments, "--rows", "0", "--format", "json").json["skipped"]) == ["influence", "tracin"]
    nexplain(*arguments, "--method", "tracin").refused("label")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "knn"], ["--train"]),
        (["--train", DIGITS / "train.csv"], ["train.csv", "--label"]),
        (["--compare", SAMPLES / "wine/model.yaml"], ["same features"]),
        (["--target", "nothing"], ["unknown target"]),
    ],
)
def test_bad_requests(options, words):
    nexplain("evaluate", *sample("digits"), *options).refused(*words)


def test_csv_has_a_column_per_percentage():
    rows = nexplain("evaluate", *sample("wine"), "--target", "predicted", "--method", "deeplift", "--format", "csv").csv
    assert [row["method"] for row in rows] == ["deeplift", "random"]
    assert rows[0]["shift_100"] == rows[1]["shift_100"] != rows[1]["shift_5"]


def test_contrib_is_ranked_where_there_is_an_output_to_explain():
    """On ReLUs it is input times gradient."""
    found = results(*sample("wine"), "--target", "predicted", "--rows", "0-3")
    assert found["contrib"]["shifts"] == found["input-x-gradient"]["shifts"]
    usual = results(*sample("wine"), "--method", "contrib", "--rows", "0-3")
    assert usual == results(*sample("wine"), "--method", "contrib", "--rows", "0-3", "--versus", "mean")
    nexplain("evaluate", *sample("digits"), "--method", "contrib").refused("--target")
