import numpy as np
import pytest
from helpers import SAMPLES, nexplain, sample
from networks import model_of
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, ndtr, softmax
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from test_examples_by_loss import WINE, matrix

import nexplain_cli as nx
from nexplain_cli.methods.examples.loss import objective, softened

CURVES = {"relu": lambda sums: np.maximum(sums, 0), "tanh": np.tanh, "gelu": lambda sums: sums * ndtr(sums)}


class ByHand:
    """The definitions, for one hidden layer. The first two rows are queries, and the model is sure of most rows."""

    def __init__(self, activation, classes, count):
        random, curve = np.random.default_rng(count), CURVES[activation]
        self.rows = random.normal(size=(count + 2, 4))
        first, second = random.normal(size=(5, 6)), 300 * random.normal(size=(7, classes))
        head = "softmax" if classes > 1 else "sigmoid"
        self.model = model_of([(first[:-1], first[-1], activation), (second[:-1], second[-1], head)])
        inputs = np.column_stack([self.rows, np.ones(count + 2)])
        sums = inputs @ first
        hidden = np.column_stack([curve(sums), np.ones(count + 2)])
        logits = np.pad(hidden @ second, [(0, 0), (classes == 1, 0)])
        self.labels = (logits.argmax(axis=1) + (np.arange(count + 2) % 9 == 0)) % logits.shape[1]
        own = np.eye(logits.shape[1])[self.labels]
        rivals = logits - 1e9 * own
        margins = (logits * own).sum(axis=1) - logsumexp(rivals, axis=1)
        self.temperature = brentq(lambda each: expit(-abs(margins[2:]) / each).mean() - 0.025, 1, 1e5)
        reach = 1.75 * sums[2:].std(axis=0)
        slopes = (curve(sums + reach) - curve(sums - reach)) / (2 * reach)

        def gradients(seeds):
            seeds = np.broadcast_to(seeds, logits.shape)[:, -classes:]
            parts = [
                inputs[:, :, None] * (seeds @ second[:-1].T * slopes)[:, None],
                hidden[:, :, None] * seeds[:, None],
            ]
            return np.hstack([part.reshape(count + 2, -1) for part in parts])

        self.gradients = gradients(own - softmax(rivals / self.temperature, axis=1))
        self.jacobians = np.stack([gradients(unit)[2:] for unit in np.eye(logits.shape[1])], axis=1) / self.temperature
        self.own, self.leads = own[2:], ((logits * own).sum(axis=1, keepdims=True) - logits)[2:]
        self.doubts = expit(-margins[2:] / self.temperature)
        self.margins, self.cap = margins, np.quantile(margins[2:], 2 / 3)

    def found(self, itself=False, **options):
        queries = {"data": None} if itself else {"data": self.rows[:2], "labels": self.labels[:2]}
        options = {"method": "margin", "train": self.rows[2:], "train_labels": self.labels[2:], "top": "all"} | options
        return nx.example_importance(self.model, **queries, **options)


@pytest.mark.parametrize(("solver", "count"), [("exact", 20), ("exact", 90), ("cg", 40)])
@pytest.mark.parametrize(
    ("activation", "classes", "each_rival"),
    [("relu", 3, True), ("tanh", 3, False), ("relu", 1, False), ("gelu", 3, True)],
)
def test_margin_is_its_definition(monkeypatch, activation, classes, each_rival, solver, count):
    monkeypatch.setattr(softened, "is_affordable", lambda curvature: each_rival)
    monkeypatch.setattr(objective, "BLOCK_VALUES", 200)
    slow = ByHand(activation, classes, count)
    train, identity = slow.gradients[2:] / slow.temperature, np.eye(slow.gradients.shape[1])

    if each_rival:
        chances = softmax(-np.minimum(slow.leads, slow.cap) / slow.temperature, axis=1)
        hessians = chances[:, None] * (np.eye(classes) - chances[:, :, None])
        curvature = (slow.jacobians.mT @ hessians @ slow.jacobians).mean(axis=0)
        pulls = np.einsum("no,nop->pn", slow.own - chances, slow.jacobians)
    else:
        doubts = expit(-np.minimum(slow.margins[2:], slow.cap) / slow.temperature)
        curvature, pulls = train.T * doubts * (1 - doubts) @ train / count, train.T * doubts
    found, rest = slow.found(solver=solver), np.linalg.eigvalsh(curvature)[:-1].sum()
    assert found.settings["margin_temperature"] == pytest.approx(slow.temperature)
    assert found.settings["damping"] == pytest.approx(0.35 * rest / count ** (5 / 6), rel=0.1)
    expected = slow.gradients[:2] @ np.linalg.solve(curvature + found.settings["damping"] * identity, pulls) / count
    np.testing.assert_allclose(matrix(found), expected, atol=1e-6 * abs(expected).max())
    of_loss = matrix(slow.found(solver=solver, method="influence"))
    np.testing.assert_allclose(of_loss, expit(-slow.margins[:2, None]) * matrix(found), rtol=1e-6, atol=1e-300)

    own = slow.found(itself=True, solver=solver, damping=0.03)
    step = np.linalg.solve(2 * train.T @ train / count + 0.03 * identity, 2 * train.mean(axis=0))
    np.testing.assert_allclose(own.scores[:, 0], (np.maximum(1 - train @ step, 0) + slow.doubts)[own.rows], atol=1e-5)
    assert (found.converged, own.converged) == (True, True)


@pytest.mark.parametrize(("width", "is_raised"), [(2, False), (2000, True)])
def test_the_damping_rises_where_the_step_can_fit_any_labels(width, is_raised):
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(200, width)), random.integers(0, 2, 200)
    weights = np.linalg.lstsq(rows, 6.0 * labels[:, None] - 3)[0]
    model = model_of([(weights, [0], "sigmoid")])
    found = nx.example_importance(model, None, rows, train_labels=labels, method="margin", top="all")
    signed = np.column_stack([rows, np.ones(200)]) * (2 * labels[:, None] - 1)
    gram = signed @ signed.T / 100
    first = 20 * np.linalg.norm(gram, 2) / 200
    assert (found.settings["damping"] > 2 * first) == is_raised
    fitted = np.linalg.solve(gram + found.settings["damping"] * np.eye(200), gram.sum(axis=1))
    expected = np.maximum(1 - fitted, 0) + expit(-signed[:, :-1] @ weights[:, 0])
    np.testing.assert_allclose(found.scores[:, 0], expected[found.rows], atol=1e-6)


def test_against_itself_ekfac_only_preconditions():
    slow = ByHand("relu", 3, 40)
    exact, other = (slow.found(itself=True, solver=solver) for solver in ("exact", "ekfac"))
    assert other.settings["solver"] == "cg"
    np.testing.assert_allclose(other.scores, exact.scores, atol=1e-5)


def test_margin_predicts_refits_on_halves():
    digits, random = load_digits(), np.random.default_rng(0)
    some = random.permutation(np.flatnonzero(np.isin(digits.target, [3, 8])))[:220]
    rows, labels = digits.data[some] / 16, (digits.target[some] == 8).astype(int)
    halves = np.array([random.permutation(200) < 100 for _ in range(30)])

    def fit(kept):
        return LogisticRegression().fit(rows[20:][kept], labels[20:][kept])

    margins = np.array([fit(half).decision_function(rows[:20]) * (2 * labels[:20] - 1) for half in halves])
    whole = fit(slice(None))
    model, options = model_of([(whole.coef_.T, whole.intercept_, "sigmoid")]), {"method": "margin", "top": "all"}
    found = nx.example_importance(model, rows[:20], rows[20:], labels=labels[:20], train_labels=labels[20:], **options)
    pairs = zip(matrix(found) @ halves.T, margins.T, strict=True)
    assert np.mean([spearmanr(*pair).statistic for pair in pairs]) > 0.7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_labels_that_the_network_has_learnt_by_heart_are_still_found():
    digits = load_digits()
    rows, labels = digits.data[:300] / 16, digits.target[:300].copy()
    labels[:20] = (labels[:20] + np.random.default_rng(0).integers(1, 10, 20)) % 10
    fit = MLPClassifier(40, learning_rate_init=0.02, max_iter=300, tol=0, random_state=0).fit(rows, labels)
    assert fit.score(rows, labels) == 1
    model = model_of(list(zip(fit.coefs_, fit.intercepts_, ["relu", "softmax"], strict=True)))
    found = nx.example_importance(model, None, rows, train_labels=labels, top="all")
    by_margin, by_loss = ((order[:20] < 20).sum() for order in (found.rows, found.rows[np.argsort(-found.losses)]))
    assert by_margin >= max(17, by_loss + 3)


@pytest.mark.parametrize("weight", [0, 1e4])
def test_a_model_that_is_blank_or_certain_has_finite_scores(weight):
    model = model_of([([[1, 0]], None, "relu"), ([[-weight, weight], [1, 1]], [weight, 0], "softmax")])
    rows, labels = [[-1], [0], [2], [3], [4]], [0, 0, 1, 1, 0]
    for queries in (None, rows):
        found = nx.example_importance(model, queries, rows, train_labels=labels, method="margin")
        assert np.isfinite(found.scores).all()
        assert found.converged


def test_against_itself_the_labels_are_the_training_rows():
    with pytest.raises(nx.InputError, match="give the labels as `train_labels`"):
        nx.example_importance(SAMPLES / "wine/model.yaml", None, np.zeros((2, 13)), labels=[0, 1])


def test_margin_needs_classes_and_cross_entropy():
    diabetes = [*sample("diabetes"), "--train", SAMPLES / "diabetes/train.csv", "--label", "progression"]
    for arguments in (diabetes, [*WINE, "--loss", "mse"]):
        nexplain("example-importance", *arguments, "--method", "margin").refused("classifier", "--method influence")


def test_the_table_says_what_the_scores_mean():
    command = ["example-importance", *WINE, "--method", "margin", "--checkpoint", SAMPLES / "wine/model.yaml"]
    assert "lead by less" in " ".join(nexplain(*command).out.split())
    assert "speak against" in nexplain(*command, "--self").out
