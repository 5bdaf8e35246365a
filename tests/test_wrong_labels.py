import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from networks import model_of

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
