"""`mae`, `elbo` and `contrastive` against their definitions, with every derivative taken by finite differences."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import nexplain_cli as nx
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.engine.walks import forward
from nexplain_cli.media.table import table_model
from nexplain_cli.methods.examples.loss import contrast

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.uniform(size=(8, 6))  # the first two are the queries
VIEWS = ROWS + RANDOM.normal(0, 0.2, ROWS.shape)
COUNT, BETA, TEMPERATURE, DAMPING = 6, 2.5, 0.3, 0.1


def lstm(builder, new):
    builder.add("lstm", [builder.reshaped(0, (3, 2))], weights=new(2, 8), recurrent=new(2, 8), bias=new(8))


def attention(builder, new):
    matrices = {name: new(2, 2) for name in ("query", "key", "value", "output")}
    builder.add("attention", [builder.reshaped(0, (3, 2))], heads=1, **matrices)


def tied(builder, new):
    builder.activate("tanh", builder.add("dense", [0], weights=(matrix := new(6, 3)), bias=new(3)))
    builder.add("dense", [builder.last], weights=matrix, layout="out-in")


def model_of(front, loss, theta):
    """And how many weights it took from θ."""
    builder, used = GraphBuilder((6,)), [0]

    def new(*shape):
        used.append(used[-1] + np.prod(shape))
        return Parameter(theta[used[-2] : used[-1]].reshape(shape))

    front(builder, new)
    hidden = builder.reshaped(builder.last, (6,))
    if loss == "contrastive":
        builder.add("dense", [hidden], weights=new(6, 3))
        return table_model(builder.build()), used[-1]
    spread, mean = (builder.add("dense", [hidden], weights=new(6, 1)) for _ in range(2))
    end = builder.add("dense", [mean], weights=new(1, 6))
    end = builder.activate("sigmoid", end) if loss == "binary elbo" else end
    if loss == "mae":
        return table_model(builder.build()).with_head(declared_task="autoencoder"), used[-1]
    model = table_model(builder.build({"rebuilt": end, "mean": mean, "spread": spread}))
    return model.with_head(declared_task="autoencoder", latent=("mean", "spread")), used[-1]


def slopes(function, at, step=1e-5):
    """Along a new last axis, for each place along the last axis of `at`."""
    moves = step * np.eye(at.shape[-1])
    return np.stack([function(at + move) - function(at - move) for move in moves], axis=-1) / (2 * step)


def unit(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@cache
class Slow:
    def __init__(self, front, loss):
        self.front, self.loss, theta = front, loss, np.random.default_rng(1).normal(0, 0.7, 200)
        self.model, size = model_of(front, loss, theta)
        self.theta, self.bank = theta[:size], unit(nx.predict(self.model, ROWS[2:]))
        self.heads, self.jacobians = self.heads_at(self.theta), slopes(self.heads_at, self.theta)
        self.slopes = slopes(self.losses, self.heads)
        self.gradients = np.einsum("no,nop->np", self.slopes, self.jacobians)
        curvature = slopes(lambda heads: slopes(self.curved, heads, 1e-4), self.heads, 1e-4)
        self.hessian = (self.jacobians.mT @ curvature @ self.jacobians)[2:].mean(axis=0) + DAMPING * np.eye(size)

    def heads_at(self, theta):
        """What the Gauss-Newton curvature is taken in."""
        model = model_of(self.front, self.loss, theta)[0]
        outputs, views = (
            np.hstack([forward(head.logit_network, rows).output for head in model.heads]) for rows in (ROWS, VIEWS)
        )
        if self.loss != "contrastive":
            return outputs
        return np.column_stack([np.vecdot(unit(outputs), unit(views)), unit(outputs) @ self.bank.T]) / TEMPERATURE

    def losses(self, heads):
        if self.loss == "mae":
            return abs(heads - ROWS).mean(axis=1)
        if self.loss == "contrastive":
            counted = np.column_stack([np.ones(len(ROWS)), 1 - np.eye(len(ROWS))[:, 2:]])
            return logsumexp(heads, axis=1, b=counted) - heads[:, 0]
        rebuilt, mean, spread = heads[:, :6], heads[:, 6], heads[:, 7]
        error = (rebuilt - ROWS) ** 2 if self.loss == "elbo" else np.logaddexp(0, rebuilt) - ROWS * rebuilt
        return error.sum(axis=1) + BETA / 2 * (mean**2 + np.exp(spread) - 1 - spread)

    def curved(self, heads):
        if self.loss == "mae":
            return ((heads - ROWS) ** 2).mean(axis=1) / (2 * self.losses(self.heads)[2:].mean())
        return self.losses(heads)

    def refit(self, row):
        """The linearised network's, with the row's loss taken out and the others held near their outputs."""
        others, first = np.setdiff1d(np.arange(2, len(ROWS)), row), slopes(self.curved, self.heads)

        def objective(change):
            moves = self.jacobians @ change
            divergences = self.curved(self.heads + moves) - np.vecdot(first, moves)
            pulls = np.einsum("no,nop->np", slopes(self.curved, self.heads + moves) - first, self.jacobians)
            value, gradient = divergences[others].sum(), pulls[others].sum(axis=0)
            value, gradient = value - self.gradients[row] @ change, gradient - self.gradients[row]
            return value / COUNT + DAMPING / 2 * change @ change, gradient / COUNT + DAMPING * change

        return minimize(objective, 0 * self.theta, jac=True, options={"gtol": 1e-8}).x

    def results(self, **options):
        """For all rows, and for the training rows against themselves."""
        options |= {"loss": self.loss.split()[-1], "parameters": "all", "top": "all"}
        options |= {"beta": BETA} if "elbo" in self.loss else {}
        pairs = {"views": VIEWS} if self.loss == "contrastive" else {}
        options |= {"train_views": VIEWS[2:], "temperature": TEMPERATURE} if pairs else {}
        found = nx.example_importance(self.model, ROWS, ROWS[2:], **pairs, **options)
        return found, nx.example_importance(self.model, None, ROWS[2:], **options)

    def assert_gives(self, expected, tolerance=1e-5, **options):
        found, own = self.results(**options)
        allowed = tolerance * abs(expected).max()
        np.testing.assert_allclose(matrix(found), expected, atol=allowed, rtol=0)
        np.testing.assert_allclose(own.scores[:, 0], expected[2:].diagonal()[own.rows], atol=allowed, rtol=0)
        np.testing.assert_allclose(found.losses, self.losses(self.heads), rtol=tolerance)
        assert (found.converged, own.converged) == (True, True)


def matrix(found):
    return np.take_along_axis(found.scores, np.argsort(found.examples), axis=1)


fronts = pytest.mark.parametrize("front", [lstm, attention, tied])
REFITTED = ["mae", "elbo", "binary elbo"]


@fronts
@pytest.mark.parametrize("loss", [*REFITTED, "contrastive"])
def test_tracin_and_influence_with_every_solver(front, loss):
    slow = Slow(front, loss)
    products = slow.gradients @ slow.gradients[2:].T
    slow.assert_gives(products, method="tracin")
    slow.assert_gives(products, 1e-4, method="tracin", dtype="float32")
    influence = slow.gradients @ np.linalg.solve(slow.hessian, slow.gradients[2:].T) / COUNT
    for solver in ("exact", "cg"):
        slow.assert_gives(influence, method="influence", solver=solver, damping=DAMPING)
    slow.assert_gives(products / COUNT / 1e9, method="influence", solver="ekfac", damping=1e9)
    approximate = matrix(slow.results(method="influence", solver="ekfac", damping=DAMPING)[0])
    assert np.corrcoef(approximate.ravel(), influence.ravel())[0, 1] > 0.75


@fronts
@pytest.mark.parametrize("loss", REFITTED)
def test_leave_one_out_is_the_refit(front, loss):
    slow = Slow(front, loss)
    after = [slow.losses(slow.heads_at(slow.theta + slow.refit(row))) for row in range(2, len(ROWS))]
    for solver in ("exact", "cg"):
        changes = (after - slow.losses(slow.heads)).T
        slow.assert_gives(changes, 1e-4, method="leave-one-out", solver=solver, damping=DAMPING)


def test_a_checkpoint_has_its_own_bank():
    first, second = (model_of(tied, "contrastive", RANDOM.normal(size=200))[0] for _ in range(2))

    def scores(model, **options):
        pairs = {"views": VIEWS, "train_views": VIEWS}
        return matrix(nx.example_importance(model, ROWS, ROWS, method="tracin", top="all", **pairs, **options))

    both = scores(first, checkpoints=[first, second], learning_rates=[2, 3])
    np.testing.assert_allclose(both, 2 * scores(first) + 3 * scores(second))


def test_the_bank_is_seeded_and_the_same_for_every_row(monkeypatch):
    monkeypatch.setattr(contrast, "BANK_ROWS", 3)
    slow = Slow(tied, "contrastive")

    def losses(**options):
        found = nx.example_importance(
            slow.model, ROWS[:2], ROWS[2:], method="tracin", views=VIEWS[:2], train_views=VIEWS[2:], **options
        )
        assert found.settings["bank_rows"] == 3
        return found.losses.tolist()

    assert losses(seed=0) == losses(seed=0) != losses(seed=1)
    assert losses(rows=1) == pytest.approx(losses()[1:])


def test_a_head_scores_as_the_same_weights_do_in_the_whole_model():
    model, options = Slow(lstm, "contrastive").model, {"views": VIEWS, "train_views": VIEWS, "method": "influence"}
    model = replace(model, representation=model.graph.stages[-2].name)
    head, last = (nx.example_importance(model, ROWS, ROWS, parameters=each, **options) for each in ("head", "last"))
    np.testing.assert_allclose(head.scores, last.scores)
