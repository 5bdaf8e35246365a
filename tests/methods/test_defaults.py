"""With no options, every way in asks the same question, and it is the one that its user meant."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import nexplain_cli as nx

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(8, 3)).round(2), columns=list("abc"))
PEOPLE = pd.DataFrame(
    {
        "age": RANDOM.uniform(20, 70, 300).round(),
        "debt": RANDOM.exponential(5, 300).round(1),
        "plan": RANDOM.choice(["basic", "plus", "gold"], 300, p=[0.6, 0.3, 0.1]),
    }
)
LEAVES = (PEOPLE.age / 10 - PEOPLE.debt / 3 + 2 * (PEOPLE.plan == "basic") + RANDOM.logistic(size=300) > 4) * 1


def dense(write, weights, activation="identity", **keys):
    layers = [{"weights": np.asarray(weights).tolist(), "activation": activation}]
    return write("m.yaml", json.dumps({"features": list("abc"), "layers": layers, **keys}))


def fitted(scaler):
    steps = make_column_transformer((scaler, ["age", "debt"]), (OneHotEncoder(drop="first"), ["plan"]))
    return make_pipeline(steps, LogisticRegression()).fit(PEOPLE, LEAVES)


@pytest.mark.parametrize("explain", [nx.contrib, nx.feature_importance])
class TestTargets:
    def test_a_regressor_explains_its_output(self, explain, write):
        np.testing.assert_allclose(explain(dense(write, [2, 1, -3]), ROWS).scores, ROWS * [2, 1, -3])

    def test_named_outputs_are_no_representation(self, explain, write):
        found = explain(dense(write, np.eye(3)[:, :2], outputs=["low", "high"]), ROWS[:1])
        assert found.targets.tolist() == ["low", "high"]

    def test_two_classes_explain_the_log_odds_of_the_second(self, explain, write):
        found = explain(dense(write, [[1, 2], [0, -3], [5, 5]], "softmax", outputs=["no", "yes"]), ROWS)
        assert set(found.targets) == {"yes"}
        np.testing.assert_allclose(found.scores, ROWS * [1, -3, 0])

    def test_more_classes_explain_the_predicted_one_against_the_mean(self, explain, write):
        weights = np.array([[1, 2, 0], [0, -3, 1], [5, 5, -1]])
        expected = ROWS * (weights.T[(ROWS @ weights).to_numpy().argmax(axis=1)] - weights.mean(axis=1))
        np.testing.assert_allclose(explain(dense(write, weights, "softmax"), ROWS).scores, expected)

    @pytest.mark.parametrize("outputs, names", [(["no", "yes"], ["no", "yes"]), (["bad"], ["not bad", "bad"])])
    @pytest.mark.parametrize("option", [{"target": "predicted"}, {"reasons": 1}])
    def test_a_single_logit_has_a_predicted_class(self, explain, write, outputs, names, option):
        found = explain(dense(write, [1, 1, 1], "sigmoid", outputs=outputs), ROWS, **option)
        signs = np.sign(ROWS.sum(axis=1)).to_numpy()
        assert found.targets.tolist() == [names[int(sign > 0)] for sign in signs]
        np.testing.assert_allclose(found.scores, ROWS * signs[:, None])
        assert (found.probabilities > 0.5).all()

    def test_a_rival_alone_keeps_the_second_class_of_a_single_logit(self, explain, write):
        found = explain(dense(write, [1, 1, 1], "sigmoid", outputs=["no", "yes"]), ROWS, versus="no")
        np.testing.assert_allclose(found.scores, ROWS)

    def test_wording_serves_its_own_class(self, explain, write):
        rows = pd.DataFrame([[-3, 1, 0], [3, 1, 0]], columns=list("abc"))

        def texts(wording, **options):
            model = dense(write, [1, 1, 1], "sigmoid", outputs=["no", "yes"], wording=wording)
            nx.convert(model, "saved.yaml")
            return [own[0].get("text") for own in explain("saved.yaml", rows, reasons=1, **options).reasons]

        assert texts({"NO": {"a": "Too low"}}) == ["Too low", None]
        assert texts({"a": "Too low"}) == [None, None]
        assert texts({"a": "High"}, target="yes") == [None, "High"]


def test_the_label_free_target_keeps_the_zero_baseline(write):
    found = nx.explain(dense(write, np.eye(3), "softmax"), pd.concat([ROWS] * 5), target="label-free")
    np.testing.assert_allclose(found.bases, 1 / 3)


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), MinMaxScaler((-1, 1)), "passthrough"])
def test_a_sample_of_the_training_rows_is_its_own_baseline(scaler):
    model = fitted(scaler)
    found = nx.explain(model, PEOPLE)
    np.testing.assert_allclose(found.bases, model.decision_function(PEOPLE).mean())
    assert found.settings["compared_with"] == "the mean of these 300 rows" and not found.notices


@pytest.mark.parametrize(
    "scaler, centre",
    [
        (StandardScaler(), PEOPLE[["age", "debt"]].mean()),
        (MinMaxScaler(), PEOPLE[["age", "debt"]].agg(["min", "max"]).mean()),
        (MinMaxScaler((-1, 3)), PEOPLE[["age", "debt"]].agg(["min", "max"]).mean()),
        ("passthrough", {"age": 0, "debt": 0}),
    ],
)
def test_few_rows_meet_the_models_centre_with_levels_alike(scaler, centre, write):
    model = fitted(scaler)
    typical = pd.DataFrame({**centre, "plan": ["basic", "plus", "gold"]})
    nx.convert(model, "m.yaml")
    for each in (model, "m.yaml"):
        found = nx.explain(each, PEOPLE[:3])
        np.testing.assert_allclose(found.bases, model.decision_function(typical).mean())
        assert "`train`" in found.notices[-1]


@pytest.mark.frameworks
def test_an_exported_min_max_scaler_is_no_centre(write):
    from skl2onnx import to_onnx

    numbers = PEOPLE[["age", "debt"]].to_numpy()
    model = make_pipeline(MinMaxScaler(), LinearRegression()).fit(numbers, LEAVES)
    write("m.onnx", to_onnx(model, numbers[:1]).SerializeToString())
    middle = (numbers.min(axis=0) + numbers.max(axis=0)) / 2
    np.testing.assert_allclose(nx.explain("m.onnx", numbers[:2]).bases, model.predict([middle])[0], 1e-5)
    np.testing.assert_allclose(nx.explain("m.onnx", numbers).bases, model.predict(numbers).mean(), 1e-5)


def test_a_leading_batch_norm_gives_the_centre(write):
    norm = {"type": "batch_norm", "mean": [3, -2, 7], "variance": [1, 1, 1], "epsilon": 0}
    write("m.yaml", json.dumps({"features": list("abc"), "layers": [norm, {"weights": [1, 1, 1]}]}))
    np.testing.assert_allclose(nx.explain("m.yaml", ROWS).scores, ROWS - [3, -2, 7])


@pytest.mark.parametrize("chosen", [PEOPLE.age > 55, PEOPLE.plan == "plus"])
def test_rows_that_are_no_sample_get_the_scores_that_they_have_alone(chosen):
    model = fitted(StandardScaler())
    np.testing.assert_allclose(
        nx.explain(model, PEOPLE[chosen]).scores[0], nx.explain(model, PEOPLE[chosen][:1]).scores[0]
    )


def test_training_rows_are_the_baseline_wherever_they_are_given(write):
    model = fitted(StandardScaler())
    expected = nx.explain(model, PEOPLE).scores[:3]
    PEOPLE.assign(left=LEAVES).to_csv("train.csv", index=False)
    PEOPLE[:3].to_csv("x.csv", index=False)
    nx.convert(model, "bare.yaml")
    assert nexplain("convert", "--weights", "bare.yaml", "--train", "train.csv", "--output", "m.yaml").status == 0
    for found in (
        nx.explain(model, PEOPLE[:3], train=PEOPLE),
        nx.explain(nx.load_model(model, train=PEOPLE), PEOPLE[:3]),
        nx.explain("m.yaml", "x.csv"),
    ):
        np.testing.assert_allclose(found.scores, expected)
        assert found.settings["compared_with"] == "the mean of 300 training rows"
    np.testing.assert_allclose(
        nx.report("bare.yaml", "x.csv", train="train.csv").cases[0].explanation.scores[0], expected[0]
    )
    write(
        "gate.yaml", "weights: bare.yaml\ninput: x.csv\ntrain: train.csv\nchecks: [max_share: {feature: age, share: 1}]"
    )
    shares = abs(expected).sum(axis=0) / abs(expected).sum()
    assert nx.check("gate.yaml").outcomes[0].verdict.measured == pytest.approx(shares[0])


def test_partitions_share_the_default_baseline():
    import dask.dataframe

    model, frame = fitted(StandardScaler()), dask.dataframe.from_pandas(PEOPLE.sort_values("age"), 3, sort=False)
    for each in (model, lambda rows: np.where(rows.plan == "basic", rows.age, 0)):
        found = nx.explain_partitions(nx.explain, each, frame).compute(scheduler="sync")
        np.testing.assert_allclose(found[list(PEOPLE)], nx.explain(each, PEOPLE.sort_values("age")).to_frame())


def test_a_black_box_only_ever_sees_values_that_occur():
    def function(rows):
        assert rows.age.isin(PEOPLE.age).all()
        return (5.0 * (rows.plan == "basic") + rows.age).to_numpy()

    rows = PEOPLE[:40]
    for options in ({}, {"baseline": "mean"}):
        found = nx.explain(function, rows, **options).to_frame()
        np.testing.assert_allclose(found.plan, 5 * ((rows.plan == "basic") - (rows.plan == "basic").mean()))
    assert nx.explain(function, PEOPLE[:1], train=PEOPLE).settings["baseline_rows"] == 100
    with pytest.raises(nx.InputError, match="`train` or `baseline`"):
        nx.explain(function, PEOPLE[:29])


def test_drift_asks_what_its_summary_asked(write):
    source = ["--weights", dense(write, [1, -2, 3]), "--input", "x.csv"]
    ROWS.to_csv("x.csv", index=False)
    write("gate.yaml", "checks: [drift: {against: old.json, max_share_change: 1e-9}]")
    for words in (
        "contrib",
        "feature-importance --target label-free",
        "feature-importance --method occlusion --baseline mean",
    ):
        nexplain(*words.split(), *source, "--summary", "--output", "old.json")
        assert nexplain("check", "gate.yaml", *source).status == 0


@pytest.mark.parametrize("labels", [(1, 0), ("Yes", "no")])
def test_a_bare_logit_with_labels_of_0_and_1_needs_its_task(write, labels):
    ROWS.assign(bad=np.where(ROWS.a > 0, *labels)).to_csv("x.csv", index=False)
    source = ["--weights", dense(write, [4, 0, 0]), "--input", "x.csv", "--label", "bad"]
    write("gate.yaml", "checks: [completeness]")
    nexplain("check", "gate.yaml", *source).refused("--task")
    nexplain("feature-importance", "--method", "permutation", *source).refused("--task")
    nexplain("example-importance", "--method", "influence", "--train", "x.csv", *source).refused("--task")
    nexplain("report", *source, "--output", "r.html").refused("--task")
    assert nexplain("report", *source, "--output", "r.html", "--task", "classifier").status == 0
    assert "Accuracy" in Path("r.html").read_text()
