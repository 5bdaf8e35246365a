"""The report's measures, beside scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from nexplain_cli import load_model
from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.performance import answers_of, never_predicted, performance_of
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


def answered(model, values, labels):
    texts = np.array(labels, str).astype(object).reshape(len(values), -1)
    rows = Rows(np.arange(len(values)), np.array(values, float).reshape(len(values), -1), labels=texts)
    return answers_of(model, predictions(model, rows.split(max(7, len(rows) // 3))), with_labels=True)


def measured(model, values, labels):
    return performance_of(model.head, answered(model, values, labels))


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("threshold", [None, 0.1])
def test_two_classes_however_the_model_ends(tmp_path, ending, threshold):
    model = model_of(tmp_path, ENDINGS[ending] + f"\nthreshold: {threshold}" * bool(threshold))

    @settings(max_examples=8)
    @given(st.lists(st.tuples(st.integers(-4, 4), st.integers(0, 1)), max_size=30))
    def check(pairs):
        logits, labels = np.array([(-3, 0), (3, 1), *pairs]).T
        found, chances = measured(model, logits + 0.5, labels), expit(logits + 0.5)
        said, second = (chances >= (threshold or 0.5)).astype(int), found.by_output[model.head.classes[1]]
        assert found.overall["accuracy"] == pytest.approx(metrics.accuracy_score(labels, said))
        assert found.overall["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, said))
        assert found.overall["brier"] == pytest.approx(metrics.brier_score_loss(labels, chances))
        assert second["auc"] == pytest.approx(metrics.roc_auc_score(labels, logits))
        assert second["average_precision"] == pytest.approx(metrics.average_precision_score(labels, logits))
        assert second["precision"] == pytest.approx(metrics.precision_score(labels, said))
        assert second["recall"] == pytest.approx(metrics.recall_score(labels, said))
        assert found.confusion.tolist() == metrics.confusion_matrix(labels, said).tolist()

    check()


def test_many_classes_and_rows_without_a_label(tmp_path):
    model = model_of(tmp_path, f"outputs: [a, b, c]\nlayers: [{{weights: {np.eye(3).tolist()}, activation: softmax}}]")
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(300, 3)) - [0, 0, 99], random.choice(["a", "b", "c", ""], 300)
    found, known = measured(model, values, labels), labels != ""
    said = np.array(["a", "b", "c"])[values.argmax(axis=1)]
    precision, recall, _, rows = metrics.precision_recall_fscore_support(labels[known], said[known], zero_division=0)
    assert found.rows == known.sum() < 300
    chances = softmax(values[known], axis=1)
    for n, (name, own) in enumerate(found.by_output.items()):
        assert [own["rows"], own["precision"], own["recall"]] == [rows[n], None if n == 2 else precision[n], recall[n]]
        assert own["auc"] == pytest.approx(metrics.roc_auc_score(labels[known] == name, chances[:, n]))
    (bands,) = found.calibration.values()
    right = said[known] == labels[known]
    expected = calibration_curve(right, chances.max(axis=1), n_bins=known.sum() // 50, strategy="quantile")
    np.testing.assert_allclose([bands.observed, bands.predicted], expected)
    assert found.overall["brier"] == pytest.approx(metrics.brier_score_loss(labels[known], chances))
    assert found.overall["commonest_class"] == rows.max() / rows.sum()
    assert measured(model, values, [""] * 300) is None


def test_errors_are_in_the_labels_units(tmp_path):
    model = model_of(tmp_path, "output_scaler: {mean: [100], scale: [20]}\nlayers: [{weights: [[1]]}]")
    random = np.random.default_rng(0)
    values = random.normal(size=40)
    said, labels = 100 + 20 * values, 103 + 20 * values + random.normal(0, 5, 40)
    assert measured(model, values, labels).by_output["y"] == pytest.approx(
        {
            "mean_error": said.mean() - labels.mean(),
            "mae": metrics.mean_absolute_error(labels, said),
            "constant_mae": metrics.mean_absolute_error(labels, [np.median(labels)] * 40),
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
    low = model_of(tmp_path, (tmp_path / "m.yaml").read_text() + "\nthreshold: 0.3")
    assert measured(low, values, labels).by_output["q"]["predicted"] == (expit(-values) >= 0.3).sum()


@pytest.mark.parametrize("decimals", [0, 1, 9], ids=["few values", "many ties", "no ties"])
@pytest.mark.parametrize("rare", ["no", "yes"])
def test_the_curves_are_those_of_the_rarer_class(tmp_path, rare, decimals):
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1, 600).round(decimals)
    chances = expit(logits)
    true, sign = random.random(600) < chances, 1 if rare == "yes" else -1
    found = measured(model_of(tmp_path, ENDINGS["softmax"]), sign * logits, (true == (rare == "yes")).astype(int))
    assert list(found.curves) == list(found.calibration) == [rare]
    curve, bands = found.curves[rare], found.calibration[rare]
    precision, recall, _ = metrics.precision_recall_curve(true, chances)
    np.testing.assert_allclose([curve.precision, curve.recall], [precision[-2::-1], recall[-2::-1]])
    np.testing.assert_allclose(curve.false_positive, metrics.roc_curve(true, chances, drop_intermediate=False)[0][1:])
    observed, predicted = calibration_curve(true, chances, n_bins=10, strategy="quantile")
    np.testing.assert_allclose([bands.observed, bands.predicted], [observed, predicted])
    assert bands.error == pytest.approx(np.average(abs(observed - predicted), weights=bands.rows))
    assert found.overall["constant_brier"] == pytest.approx(metrics.brier_score_loss(true, [true.mean()] * 600))


def test_the_noise_is_the_error_of_probabilities_that_are_right(tmp_path):
    model, random = model_of(tmp_path, ENDINGS["named sigmoid"]), np.random.default_rng(0)
    logits = random.normal(-2, 1, 500)
    draws = (random.random((60, 500)) < expit(logits)).astype(int)
    found = [measured(model, logits, labels).calibration["yes"] for labels in draws]
    assert found[0].noise == pytest.approx(np.mean([each.error for each in found]), rel=0.1)


def test_a_class_that_is_never_predicted(tmp_path):
    model = model_of(tmp_path, "outputs: [a, b, c]\nlayers: [{weights: [[1, -1, 0]], activation: softmax}]")

    def said(values, labels):
        return [each.message for each in never_predicted(model.head, answered(model, values, labels))]

    highest = f"Its highest probability is {softmax([1, -1, 0])[2]:.3g}."
    assert said([1, -1] * 15, [""] * 30) == [f"The model never predicts 'c' in 30 rows. {highest}"]
    assert "'c' in 2 rows, though it should in 1 by the labels" in said([1, -1], ["a", "c"])[0]
    assert "never predicts 'b', 'c' in" in said([1] * 30, ["a"] * 30)[0]
    assert said([1, -1], ["a", "b"]) == said([1, -1], ["", ""]) == []
