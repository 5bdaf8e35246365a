import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from networks import model_of
from sklearn.neural_network import MLPClassifier, MLPRegressor

import nexplain_cli as nx

MISLABELLED = ["--weights", SAMPLES / "mislabelled/model.yaml", "--train", SAMPLES / "mislabelled/train.csv"]
SELF = ["example-importance", *MISLABELLED, "--self", "--label", "cultivar", "--id", "truth"]


def test_each_suspect_shows_its_label_and_the_prediction():
    model, train = nx.load_model(SAMPLES / "mislabelled/model.yaml"), pd.read_csv(SAMPLES / "mislabelled/train.csv")
    classes = np.array(model.outputs)[nx.predict(model, train).argmax(axis=1)]
    suspects = nexplain(*SELF, "--top", "all", "--format", "json").json["examples"]
    assert [(each["label"], each["prediction"]) for each in suspects] == [
        (train.cultivar[each["row"]], classes[each["row"]]) for each in suspects
    ]
    assert nexplain(*SELF, "--format", "csv").out.startswith("row,id,label,score,loss,prediction\n89,")
    assert "89  class_1  class_0  class_1" in nexplain(*SELF).out


@pytest.mark.parametrize("loss", ["cross-entropy", "mse"])
@pytest.mark.parametrize(("weights", "head"), [([[1]], "sigmoid"), ([[-1, 1]], "softmax")])
def test_a_prediction_is_named_as_the_labels_are(weights, head, loss):
    rows, labels = [[-2], [-0.1], [0.1], [3]], [0, 1, 0, 1]
    found = nx.example_importance(model_of([(weights, None, head)]), None, rows, train_labels=labels, loss=loss)
    assert found.predictions[np.argsort(found.rows)].tolist() == ["0", "0", "1", "1"]


def test_a_regression_predicts_in_the_units_of_its_labels():
    model, train = nx.load_model(SAMPLES / "diabetes/model.yaml"), pd.read_csv(SAMPLES / "diabetes/train.csv")
    found = nx.example_importance(model, None, train, train_labels=train.progression, method="tracin")
    np.testing.assert_allclose(found.predictions.astype(float), nx.predict(model, train)[found.rows, 0], rtol=1e-5)


def test_the_default_is_margin_wherever_there_are_margins():
    assert nexplain(*SELF, "--format", "json").json["method"] == "margin"
    assert nexplain(*SELF, "--loss", "mse", "--format", "json").json["method"] == "influence"
    bare, rows, labels = model_of([([[1]], None, "identity")]), [[-2], [1], [3]], [0, 1, 1]
    assert nx.example_importance(bare, None, rows, train_labels=labels, loss="cross-entropy").method == "margin"


def test_classes_may_come_as_a_column_each():
    model, train = nx.load_model(SAMPLES / "mislabelled/model.yaml"), pd.read_csv(SAMPLES / "mislabelled/train.csv")
    smoothed = 0.9 * pd.get_dummies(train.cultivar).to_numpy() + 0.1 / 3
    named, spread = (
        nx.example_importance(model, None, train, train_labels=each) for each in (train.cultivar, smoothed)
    )
    np.testing.assert_allclose(spread.scores, named.scores)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("task", ["classifier", "multilabel", "regression"])
def test_the_default_finds_wrong_labels_that_were_learnt_by_heart(task):
    random = np.random.default_rng(0)
    rows = random.normal(size=(200, 10))
    sums = rows @ random.normal(size=(10, 3)) / 3
    labels = {"classifier": sums[:, 0] > 0, "multilabel": sums > 0, "regression": sums[:, 0]}[task] * 1
    wrong = np.argsort(-abs(sums[:, 0]))[5:105:10]
    first = labels.reshape(200, -1)[:, 0]
    first[wrong] = -first[wrong] if task == "regression" else 1 - first[wrong]
    kind = MLPRegressor if task == "regression" else MLPClassifier
    fit = kind(hidden_layer_sizes=48, solver="lbfgs", alpha=0, max_iter=1000, tol=1e-7, random_state=0).fit(
        rows, labels
    )
    assert fit.score(rows, labels) > 0.9999
    found = nx.example_importance(fit, None, rows, train_labels=labels, top="all")
    by_default, by_loss = (
        np.isin(order[:10], wrong).sum() for order in (found.rows, found.rows[np.argsort(-found.losses)])
    )
    assert by_default >= max(7, by_loss + 3)
