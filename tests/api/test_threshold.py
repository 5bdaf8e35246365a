"""The decision threshold, against probabilities worked out by hand and against scikit-learn's own decisions."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import nexplain
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.model_selection import GridSearchCV
from sklearn.model_selection import TunedThresholdClassifierCV as Tuned
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nexplain_cli as nx

ROWS = pd.DataFrame({"a": np.linspace(-3, 3, 60), "b": np.tile([0.0, 0.5], 30)})
CHANCES = 1 / (1 + np.exp(-(ROWS.a + ROWS.b).to_numpy()))
LAYERS = {
    "sigmoid": {"weights": [[1], [1]], "activation": "sigmoid"},
    "logit": {"weights": [[1], [1]]},
    "softmax": {"weights": [[2, 3], [-1, 0]], "activation": "softmax"},
    "log_softmax": {"weights": [[2, 3], [-1, 0]], "activation": "log_softmax"},
    "logits": {"weights": [[2, 3], [-1, 0]]},
}
FILES = ["--weights", "m.yaml", "--input", "x.csv"]


@pytest.fixture
def model(write):
    def model(layer=LAYERS["softmax"], **keys):
        write("x.csv", ROWS.to_csv(index=False))
        usual = {"task": "classifier", "features": ["a", "b"], "outputs": ["no", "yes"], "threshold": 0.8}
        return write("m.yaml", yaml.safe_dump({**usual, "layers": [layer], **keys}))

    return model


def decided(threshold):
    return np.where(threshold <= CHANCES, "yes", "no").tolist()


@pytest.mark.parametrize("ending", LAYERS)
def test_every_kind_of_two_class_head_follows_it(model, ending):
    path = model(LAYERS[ending])
    predicted = nexplain("predict", *FILES, "--format", "json").json
    assert [row["prediction"] for row in predicted["predictions"]] == decided(0.8)
    assert predicted["settings"]["threshold"] == 0.8
    for space in ("logit", "probability"):
        result = nx.explain(path, ROWS, target="predicted", space=space, threshold=0.3)
        assert list(result.targets) == list(result.predictions) == decided(0.3)
    assert nx.contrib(path, ROWS).values == pytest.approx(ROWS.a + ROWS.b)


@pytest.mark.parametrize(("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_a_flat_table_ends_with_the_decision_only_at_a_threshold(model, name, read):
    model(threshold=None)
    assert nexplain("predict", *FILES, "--output", name).status == 0
    assert list(read(name)) == ["row", "no", "yes"]
    assert nexplain("predict", *FILES, "--threshold", "0.8", "--output", name).status == 0
    assert list(read(name)) == ["row", "no", "yes", "prediction"]
    assert read(name).prediction.tolist() == decided(0.8)


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.7, 0.99])
def test_a_probability_that_equals_it_reaches_it(threshold):
    rows = np.array([[threshold - 1e-9], [threshold], [threshold + 1e-9]])
    result = nx.explain(lambda x: x[:, 0], rows, task="classifier", threshold=threshold, baseline=rows)
    assert list(result.predictions) == ["0", "1", "1"]


@pytest.mark.parametrize("ending", ["sigmoid", "softmax"])
def test_gates_judge_the_decisions_at_it(model, write, ending):
    model(LAYERS[ending], threshold=0.2)
    write("x.csv", ROWS.assign(team=["p"] * 40 + ["q"] * 20).to_csv(index=False))
    rules = [
        {"swap": {"feature": "b", "max_changed": 0}},
        {"outcome_gap": {"by": "team", "class": "yes", "max_difference": 0.1}},
    ]
    swap, gap = nexplain(
        "check", write("gate.yaml", json.dumps({"threshold": 0.8, "checks": rules})), *FILES, "--format", "json"
    ).json["checks"]
    assert swap["measured"] == ROWS.a.between(np.log(4) - 0.5, np.log(4)).mean() and "threshold 0.8" in swap["message"]
    assert gap["measured"] == pytest.approx((CHANCES[40:] >= 0.8).mean() - (CHANCES[:40] >= 0.8).mean())


@pytest.mark.parametrize("activation", ["sigmoid", "identity"])
def test_each_label_of_a_multilabel_model_follows_it(model, write, activation):
    model({"weights": [[-1, 1], [0, 1]], "activation": activation}, task="multilabel")
    write("x.csv", ROWS.assign(team=["p", "q"] * 30).to_csv(index=False))
    rules = {"checks": [{"outcome_gap": {"by": "team", "class": "yes", "max_difference": 0.1}}]}
    [gap] = nexplain("check", write("gate.yaml", json.dumps(rules)), *FILES, "--format", "json").json["checks"]
    rates = {each["group"]: each["rate"] for each in gap["groups"]}
    assert rates == {"p": (CHANCES[::2] >= 0.8).mean(), "q": (CHANCES[1::2] >= 0.8).mean()}


@pytest.mark.parametrize("ending", ["sigmoid", "softmax", "logits"])
def test_each_step_follows_it(write, ending):
    keys = {"input_shape": [60, 2], "task": "segmentation", "outputs": ["no", "yes"], "layers": [LAYERS[ending]]}
    path, steps = write("m.yaml", yaml.safe_dump({**keys, "threshold": 0.8})), ROWS.to_numpy()[None]
    np.save("x.npy", steps[:, ::-1])
    shown, wins = nexplain("predict", "--weights", path, "--input", "x.npy").out, CHANCES >= 0.8
    assert "threshold: 0.8" in shown and re.findall(r"\d +(yes|no) ", shown) == decided(0.8)[::-1][:20]
    result = nx.contrib(path, steps, target="yes", versus=None if ending == "sigmoid" else "no")
    assert result.values == pytest.approx([(ROWS.a + ROWS.b)[wins].mean()])


def test_suspect_labels_are_shown_beside_its_decision(model, write):
    model()
    write("t.csv", ROWS.assign(y=decided(0.5)).to_csv(index=False))
    arguments = ["--weights", "m.yaml", "--train", "t.csv", "--label", "y", "--self", "--top", "all", "--format", "csv"]
    lines = nexplain("example-importance", *arguments).csv
    assert [line["prediction"] for line in sorted(lines, key=lambda line: int(line["row"]))] == decided(0.8)


def test_a_rejected_row_with_positive_log_odds_gets_reasons_to_reject(model):
    model()
    shown = nexplain("feature-importance", *FILES, "--reasons", 2, "--rows", 30)
    assert "yes is predicted from a probability of 0.8" in shown.out and "Row 30: predicted no" in shown.out
    assert f"log-odds of no (probability {1 - CHANCES[30]:.4g})" in shown.out and CHANCES[30] > 0.5
    assert "the baseline itself is predicted 'no'" in shown.err
    assert "baseline itself" not in nexplain("feature-importance", *FILES, "--reasons", 2, "--threshold", 0.2).err


@pytest.mark.parametrize("target, cut", [("yes", np.log(4)), ("no", -np.log(4))])
def test_a_waterfall_marks_it_in_the_targets_units(model, target, cut):
    [axes] = nx.explain(model(LAYERS["sigmoid"]), ROWS[30:31], target=target, baseline="zero").plot().axes[:1]
    assert [line.get_xdata()[0] for line in axes.lines] == pytest.approx([cut])


def test_it_is_saved_and_described(model):
    nx.load_model(model(), threshold=0.35).save("saved.yaml")
    assert nx.load_model("saved.yaml").threshold == nx.inspect("saved.yaml")["threshold"] == 0.35
    assert "yes is predicted from a probability of 0.35" in nexplain("inspect", "--weights", "saved.yaml").out
    assert nx.load_model("saved.yaml", task="encoder").threshold is None
    nx.explain("saved.yaml", ROWS).save("result.json")
    assert nx.load_result("result.json").settings["threshold"] == 0.35


def test_drift_compares_scores_at_another(model, write):
    nexplain("contrib", *FILES[2:], "--weights", model(), "--summary", "--output", "approved.json")
    gate = write("gate.yaml", "checks: [{drift: {against: approved.json, max_share_change: 0}}]")
    assert nexplain("check", gate, *FILES, "--threshold", 0.3, "--format", "json").json["checks"][0]["measured"] == 0


def test_each_head_has_its_own(write):
    layers = [{"name": name, "inputs": "input", **LAYERS["sigmoid"]} for name in "pq"]
    keys = {"features": ["a", "b"], "layers": layers, "heads": {"p": {"threshold": 0.8}, "q": {}}}
    nx.load_model(write("m.yaml", yaml.safe_dump(keys))).save("saved.yaml")
    loaded = nx.load_model("saved.yaml")
    assert (nx.contrib(loaded, ROWS, head="p").predictions == "p").tolist() == (CHANCES >= 0.8).tolist()
    other = nx.contrib(loaded, ROWS, head="q")
    assert (other.predictions == "q").tolist() == (CHANCES > 0.5).tolist() and "threshold" not in other.settings


@pytest.mark.parametrize(
    "keys, words",
    [
        *(({"threshold": value}, "above 0 and below 1") for value in (0, 1, -0.2, 80)),
        ({"threshold": "nan"}, "finite number"),
        ({"task": "regression"}, "needs a classifier"),
        ({"layer": {"weights": [[1, 2, 3], [0, 1, 0]]}, "outputs": list("pqr")}, "this model has 3"),
        ({"layer": {**LAYERS["logits"], "activation": "sigmoid"}}, "a sigmoid for each class"),
    ],
)
def test_an_impossible_one_is_refused(model, keys, words):
    nexplain("inspect", "--weights", model(**keys)).refused("m.yaml", words)


@pytest.mark.parametrize("value", [0, 1, "nan", "inf"])
def test_an_impossible_option_is_refused(model, value):
    nexplain("inspect", "--weights", model(), "--threshold", value).refused("--threshold", "above 0 and below 1")


def scaled(last):
    return make_pipeline(StandardScaler(), last)


def on_margin(inner, threshold, **more):
    return Fixed(inner, threshold=threshold, response_method="decision_function", **more)


LABELS = np.where(np.random.default_rng(0).random(60) < CHANCES, "yes", "no")
LINEAR, VOTES = LogisticRegression(), KNeighborsClassifier(5)
WRAPPED = {
    "around": (Fixed(scaled(LINEAR), threshold=0.2), None),
    "inside": (scaled(Fixed(LINEAR, threshold=0.2)), None),
    "twice": (Fixed(scaled(Fixed(LINEAR, threshold=0.9)), threshold=0.2), None),
    "first class": (Fixed(LINEAR, threshold=0.2, pos_label="no"), None),
    "auto": (Fixed(LINEAR), None),
    "frozen": (Fixed(FrozenEstimator(scaled(LogisticRegression()).fit(ROWS, LABELS)), threshold=0.2), None),
    "searched": (GridSearchCV(Fixed(LINEAR), {"threshold": [0.7, 0.8]}, cv=2), None),
    "calibrated": (Fixed(CalibratedClassifierCV(LINEAR, cv=2), threshold=0.3), None),
    "margin": (on_margin(LINEAR, -1), None),
    "only a margin": (Fixed(RidgeClassifier(), threshold=0.4, pos_label="no"), None),
    "tuned": (Tuned(LINEAR, cv=2, thresholds=[0.7, 0.8]), None),
    "tied votes": (Fixed(VOTES, threshold=0.2), True),
    "tied votes for the first class": (Fixed(VOTES, threshold=0.2, pos_label="no"), True),
    "a margin that is no logit": (on_margin(AdaBoostClassifier(n_estimators=5), 1), True),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_scikit_learns_wrappers_bring_their_own(name):
    estimator, black_box = WRAPPED[name]
    expected = estimator.fit(ROWS, LABELS).predict(ROWS).tolist()
    result = nx.explain(estimator, ROWS, black_box=black_box, baseline=ROWS[:2])
    assert list(result.predictions) == expected == estimator.predict(ROWS).tolist() and len(set(expected)) == 2


def test_a_wrappers_method_brings_it_too_and_the_keyword_wins():
    wrapper = Fixed(LINEAR, threshold=0.2).fit(ROWS, LABELS)
    assert nx.load_model(wrapper.predict_proba, example=ROWS).threshold == 0.2
    assert nx.load_model(wrapper, threshold=0.6).threshold == 0.6
    with pytest.raises(nx.InputError, match=r"threshold of 1\.5 stands for no probability"):
        nx.load_model(wrapper.set_params(threshold=1.5))
    with pytest.raises(nx.InputError, match="has not been fitted"):
        nx.load_model(Tuned(LINEAR))
