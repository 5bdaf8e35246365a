"""The report's measures, beside scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from nexplain_cli import load_model
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.performance import answers_of, performance_of
from nexplain_cli.methods.prediction import predictions

ENDINGS = {
    "softmax": "outputs: [no, yes]\nlayers: [{weights: [[0, 1]], activation: softmax}]",
    "log_softmax": "outputs: [no, yes]\nlayers: [{weights: [[0, 1]], activation: log_softmax}]",
    "logits": "outputs: [no, yes]\ntask: classifier\nlayers: [{weights: [[0, 1]]}]",
    "sigmoid": "layers: [{weights: [[1]], activation: sigmoid}]",
    "named sigmoid": "outputs: [no, yes]\nlayers: [{weights: [[1]], activation: sigmoid}]",
    "one logit": "task: classifier\nlayers: [{weights: [[1]]}]",
}


def model_of(folder, text):
    (folder / "m.yaml").write_text(text.replace("[no, yes]", "['no', 'yes']"))
    return load_model(folder / "m.yaml")


def measured(model, values, labels):
    texts = np.array(labels, str).astype(object).reshape(len(values), -1)
    rows = Rows(np.arange(len(values)), np.array(values, float).reshape(len(values), -1), labels=texts)
    return performance_of(model.head, answers_of(model, predictions(model, rows.split(7)), with_labels=True))


@pytest.mark.parametrize("ending", ENDINGS)
def test_two_classes_however_the_model_ends(tmp_path, ending):
    model = model_of(tmp_path, ENDINGS[ending])

    @settings(max_examples=15)
    @given(st.lists(st.tuples(st.integers(-4, 4), st.integers(0, 1)), max_size=30))
    def check(pairs):
        logits, labels = np.array([(-3, 0), (3, 1), *pairs]).T
        found, said = measured(model, logits + 0.5, labels), (logits >= 0).astype(int)
        assert found.overall["accuracy"] == pytest.approx(metrics.accuracy_score(labels, said))
        assert found.overall["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, said))
        assert found.overall["auc"] == pytest.approx(metrics.roc_auc_score(labels, logits))
        assert found.confusion.tolist() == metrics.confusion_matrix(labels, said).tolist()

    check()


def test_many_classes_and_rows_without_a_label(tmp_path):
    model = model_of(tmp_path, f"outputs: [a, b, c]\nlayers: [{{weights: {np.eye(3).tolist()}, activation: softmax}}]")
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(60, 3)) - [0, 0, 99], random.choice(["a", "b", "c", ""], 60)
    found, known = measured(model, values, labels), labels != ""
    said = np.array(["a", "b", "c"])[values.argmax(axis=1)]
    precision, recall, _, rows = metrics.precision_recall_fscore_support(labels[known], said[known], zero_division=0)
    assert found.rows == known.sum() < 60
    assert list(found.by_output.values()) == [
        {"rows": rows[n], "precision": None if n == 2 else precision[n], "recall": recall[n]} for n in range(3)
    ]
    assert found.overall["commonest_class"] == rows.max() / rows.sum()
    assert measured(model, values, [""] * 60) is None


def test_errors_are_in_the_labels_units(tmp_path):
    model = model_of(tmp_path, "output_scaler: {mean: [100], scale: [20]}\nlayers: [{weights: [[1]]}]")
    random = np.random.default_rng(0)
    values = random.normal(size=40)
    said, labels = 100 + 20 * values, 103 + 20 * values + random.normal(0, 5, 40)
    assert measured(model, values, labels).by_output["y"] == pytest.approx(
        {
            "mean_error": said.mean() - labels.mean(),
            "mae": metrics.mean_absolute_error(labels, said),
            "rmse": metrics.mean_squared_error(labels, said) ** 0.5,
            "r2": metrics.r2_score(labels, said),
        }
    )
    assert measured(model, values, [0.1] * 40).by_output["y"]["r2"] is None


def test_several_labels(tmp_path):
    model = model_of(tmp_path, "outputs: [p, q]\nlayers: [{weights: [[1, -1]], activation: sigmoid}]")
    random = np.random.default_rng(0)
    values, labels = random.normal(size=40), random.integers(0, 2, (40, 2))
    found = measured(model, values, labels).by_output["q"]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels[:, 1], -values))
    assert found["precision"] == pytest.approx(metrics.precision_score(labels[:, 1], values < 0))
