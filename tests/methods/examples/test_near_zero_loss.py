"""Where a row's loss, or the training rows' loss, is near 0, the scores still agree with real refits."""

import numpy as np
import pytest
from networks import model_of
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, QuantileRegressor
from test_examples_by_loss import matrix

import nexplain_cli as nx
from nexplain_cli.methods.examples.loss import finder


def linear(weights, bias=None):
    return model_of([(weights, bias, "identity")], declared_task="regression")


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("damping", [None, 0.01])
def test_a_row_that_is_predicted_perfectly(monkeypatch, outputs, damping):
    monkeypatch.setattr(finder, "MOST_PAIRS_HELD", 10)
    random = np.random.default_rng(0)
    train, rows = random.normal(size=(60, 4)), random.normal(size=(2100, 4))
    labels = train @ random.normal(size=(4, outputs)) + random.normal(size=(60, outputs))

    def fit(kept):
        return np.linalg.solve(train[kept].T @ train[kept] + 0.3 * outputs * np.eye(4), train[kept].T @ labels[kept])

    misses, small = np.full((len(rows), 1), 2.0), [3, 4, 2099]  # in two blocks
    misses[small, 0] = 0, 1e-4, -1e-3
    truths, model = rows @ fit(slice(None)) + misses, linear(fit(slice(None)))
    refits = np.array([((rows @ fit(np.arange(60) != n) - truths) ** 2 - misses**2).mean(axis=1) for n in range(60)]).T
    options = {"method": "influence", "labels": truths, "train_labels": labels, "damping": damping}
    found = nx.example_importance(model, rows, train, top="all", **options)
    assert not found.warnings
    for row in [0, 1, 2, *small]:
        real = refits[row, found.examples[row]]
        assert np.corrcoef(found.scores[row], real)[0, 1] > 0.97
        np.testing.assert_allclose(found.scores[row, :5], real[:5], rtol=0.45)
    harmful = nx.example_importance(model, rows, train, top=2, order="harmful", checkpoints=[model, model], **options)
    np.testing.assert_allclose(harmful.scores, np.sort(found.scores)[:, :2], atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"method": "influence"}, {"method": "influence", "solver": "ekfac"}, {"method": "leave-one-out"}]
)
def test_a_regressor_that_has_learnt_its_rows_by_heart(options):
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(50, 100)), random.normal(size=50)

    def fit(without):
        return LinearRegression().fit(np.delete(rows[:40], without, axis=0), np.delete(labels[:40], without))

    whole = fit([])
    losses = np.array([(each.predict(rows[40:]) - labels[40:]) ** 2 for each in (whole, *map(fit, range(40)))])
    model = linear(whole.coef_[:, None], [whole.intercept_])
    found = nx.example_importance(model, rows[40:], rows[:40], labels=labels[40:], train_labels=labels[:40], **options)
    real = np.take_along_axis((losses[1:] - losses[0]).T, found.examples, axis=1)
    assert np.mean(found.scores * real > 0) >= 0.9


@pytest.mark.parametrize("method", ["margin", "influence", "leave-one-out"])
@pytest.mark.parametrize("classes", [2, 3])
def test_rows_that_back_each_other_up_are_found(classes, method):
    """Each class has drawn together. Four rows of class 0 share a faint topic with the query, and lead by the most."""
    random = np.random.default_rng(0)
    labels = np.r_[0, 0, 0, 0, np.arange(48) % classes]
    rows = np.hstack([np.eye(classes)[labels], np.zeros((52, 1)), random.normal(size=(52, 20)) / 100])
    rows[:4, [0, classes]] = 1, 0.3
    query = np.zeros((1, rows.shape[1]))
    query[0, [0, 1, classes]] = 0.4, 0.6, 0.4

    def fit(kept):
        """By the signs of the gradients, as Adam's first steps are."""
        weights = np.zeros((rows.shape[1], classes))
        for _ in range(8):
            weights -= np.sign(rows[kept].T @ (softmax(rows[kept] @ weights, axis=1) - np.eye(classes)[labels[kept]]))
        return weights

    assert ((query @ fit(slice(None))).argmax(), (query @ fit(slice(4, None))).argmax()) == (0, 1)
    whole = model_of([(fit(slice(None)), None, "softmax")])
    found = nx.example_importance(whole, query, rows, labels=[1], train_labels=labels, method=method, top=4)
    assert (set(found.examples[0]), (found.scores < 0).all()) == ({0, 1, 2, 3}, True)


def test_the_absolute_error_scores_in_the_units_of_the_labels():
    random = np.random.default_rng(0)
    rows = random.normal(size=(220, 3))
    labels = 1000 * (rows.sum(axis=1) + random.laplace(size=220))
    halves = np.array([random.permutation(200) < 100 for _ in range(20)])

    def fit(kept):
        return QuantileRegressor(alpha=0).fit(rows[20:][kept], labels[20:][kept])

    real, whole = np.array([abs(fit(half).predict(rows[:20]) - labels[:20]) for half in halves]), fit(slice(None))
    options = {"labels": labels[:20], "train_labels": labels[20:], "loss": "mae", "damping": 1e-9, "top": "all"}
    found = nx.example_importance(whole, rows[:20], rows[20:], method="influence", **options)
    predicted = 2 * ~halves @ matrix(found).T  # each row weighs twice as much in a half
    assert np.median(predicted.std(axis=0) / real.std(axis=0)) == pytest.approx(1, rel=0.5)
