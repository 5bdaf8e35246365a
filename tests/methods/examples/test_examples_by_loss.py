import mpmath
import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import model_of, random_layers, seeds
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from sklearn.datasets import load_digits

from nexplain_cli import example_importance, load_model, predict
from nexplain_cli.methods.examples.loss import finder, leave_one_out, objective
from nexplain_cli.methods.examples.loss import solver as solvers

WINE = [*sample("wine"), "--train", SAMPLES / "wine/train.csv", "--label", "cultivar"]
heads = st.sampled_from(["softmax", "sigmoid", "identity"])


class Slow:
    """The definitions, on explicit Jacobians taken by finite differences."""

    def __init__(self, seed, head, count=12, widths=(3, 4)):
        random = np.random.default_rng(seed)
        self.head, outputs = head, 1 if head == "sigmoid" else 3
        self.layers = random_layers(random, ["tanh", "softplus"], [*widths, outputs])
        self.model = model_of(
            [*self.layers[:-1], (*self.layers[-1][:2], head)],
            declared_task="regression" if head == "identity" else None,
        )
        self.theta = np.concatenate([part.ravel() for layer in self.layers for part in layer[:2] if part is not None])
        self.rows = random.normal(size=(count + 2, widths[0]))
        self.labels = (
            random.normal(size=(count + 2, 3)) if head == "identity" else random.integers(0, max(2, outputs), count + 2)
        )
        self.targets = np.eye(3)[self.labels] if head == "softmax" else self.labels.reshape(count + 2, -1)
        self.outputs = self.outputs_at(self.theta)
        moves = 1e-5 * np.eye(len(self.theta))
        self.jacobians = (
            np.stack([self.outputs_at(self.theta + m) - self.outputs_at(self.theta - m) for m in moves], axis=2) / 2e-5
        )
        self.gradients = np.einsum("no,nop->np", self.slopes(self.outputs), self.jacobians)

    def outputs_at(self, theta):
        layers = []
        for weights, bias, activation in self.layers:
            new, new_bias, theta = np.split(theta, np.cumsum([weights.size, 0 if bias is None else len(bias)]))
            layers.append((new.reshape(weights.shape), None if bias is None else new_bias, activation))
        return predict(model_of(layers), self.rows)

    def losses(self, outputs):
        if self.head == "identity":
            return np.mean((outputs - self.targets) ** 2, axis=1)
        normaliser = logsumexp(outputs, axis=1) if self.head == "softmax" else np.logaddexp(0, outputs[:, 0])
        return normaliser - (outputs * self.targets).sum(axis=1)

    def slopes(self, outputs):
        if self.head == "identity":
            return 2 / 3 * (outputs - self.targets)
        return (softmax(outputs, axis=1) if self.head == "softmax" else expit(outputs)) - self.targets

    def hessians(self):
        """JᵀSJ / N for each training row."""
        moves = 1e-5 * np.eye(self.outputs.shape[1])
        curvature = (
            np.stack([self.slopes(self.outputs + m) - self.slopes(self.outputs - m) for m in moves], axis=2) / 2e-5
        )
        return (self.jacobians.swapaxes(1, 2) @ curvature @ self.jacobians)[2:] / (len(self.rows) - 2)

    def refit(self, row, damping):
        count, first = len(self.rows) - 2, self.slopes(self.outputs)

        def value_and_gradient(change):
            moves = self.jacobians @ change
            losses, slopes = self.losses(self.outputs + moves), self.slopes(self.outputs + moves)
            value = (losses - (first * moves).sum(axis=1))[2:].sum() - losses[row]
            gradient = (
                np.einsum("no,nop->p", (slopes - first)[2:], self.jacobians[2:]) - slopes[row] @ self.jacobians[row]
            )
            return value / count + damping / 2 * change @ change, gradient / count + damping * change

        return minimize(value_and_gradient, 0 * self.theta, jac=True, options={"gtol": 1e-10}).x

    def loss_changes(self, changes):
        return np.array(
            [self.losses(self.outputs_at(self.theta + change)) - self.losses(self.outputs) for change in changes]
        ).T

    def assert_gives(self, expected, tolerance=1e-6, **options):
        """`expected` is (all rows, training rows); the first two rows are the queries."""
        options |= {"train_labels": self.labels[2:], "top": "all"}
        result = example_importance(self.model, self.rows[:2], self.rows[2:], labels=self.labels[:2], **options)
        np.testing.assert_allclose(matrix(result), expected[:2], atol=tolerance * abs(expected[:2]).max())
        own = example_importance(self.model, None, self.rows[2:], **options)
        np.testing.assert_allclose(
            own.scores[:, 0], expected[2:].diagonal()[own.rows], atol=tolerance * abs(expected).max()
        )
        np.testing.assert_allclose(own.losses, self.losses(self.outputs)[2:][own.rows])
        assert (result.converged, own.converged) == (True, True)


def matrix(result):
    return np.take_along_axis(result.scores, np.argsort(result.examples, axis=1), axis=1)


@settings(max_examples=15)
@given(seeds, heads)
def test_factored_products_are_those_of_explicit_gradients(seed, head):
    slow = Slow(seed, head)
    slow.assert_gives(0.5 * slow.gradients @ slow.gradients[2:].T, method="tracin", learning_rates=[0.5])


@pytest.mark.parametrize("solver", ["exact", "cg"])
@settings(max_examples=12)
@given(seeds, heads, st.sampled_from([4, 40]), st.sampled_from([40, 2**19]))
def test_influence_is_its_definition_with_few_rows_or_many(solver, seed, head, count, block):
    slow = Slow(seed, head, count)
    hessian = slow.hessians().sum(axis=0) + 0.02 * np.eye(len(slow.theta))
    expected = slow.gradients @ np.linalg.solve(hessian, slow.gradients[2:].T) / count
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objective, "BLOCK_VALUES", block)
        patch.setattr(finder, "SCORE_TO_LOSS", np.inf)  # the formula itself, which a loss near 0 goes beyond
        slow.assert_gives(expected, method="influence", solver=solver, damping=0.02)


@pytest.mark.parametrize("head", ["identity", "softmax"])
def test_ekfac_is_the_diagonal_of_h_in_the_kronecker_basis(head):
    slow = Slow(5, head, count=30, widths=(4,))
    inputs = np.column_stack([slow.rows, np.ones(32)])[2:, : len(slow.theta) // 3]
    p = softmax(slow.outputs[2:], axis=1)
    outputs = np.diag(p.sum(axis=0)) - p.T @ p if head == "softmax" else np.eye(3)
    basis = np.kron(np.linalg.eigh(inputs.T @ inputs)[1], np.linalg.eigh(outputs)[1])
    eigenvalues = np.diag(basis.T @ slow.hessians().sum(axis=0) @ basis) + 0.02
    rotated = slow.gradients @ basis
    slow.assert_gives(rotated / eigenvalues @ rotated[2:].T / 30, method="influence", solver="ekfac", damping=0.02)


@pytest.mark.parametrize("solver", ["exact", "cg"])
@settings(max_examples=6)
@given(seeds, heads)
def test_leave_one_out_is_the_refit_of_the_linearised_network(solver, seed, head):
    slow = Slow(seed, head, count=8)
    expected = slow.loss_changes([slow.refit(row, 0.05) for row in range(2, 10)])
    slow.assert_gives(expected, 2e-5, method="leave-one-out", solver=solver, damping=0.05)


def test_one_refit_step_is_one_newton_step():
    slow = Slow(1, "softmax", count=40)
    hessians = slow.hessians()
    whole = hessians.sum(axis=0) + 0.2 * np.eye(len(slow.theta))
    steps = [
        np.linalg.solve(whole - own, gradient / 40) for own, gradient in zip(hessians, slow.gradients[2:], strict=True)
    ]
    slow.assert_gives(slow.loss_changes(steps), method="leave-one-out", damping=0.2, refit_steps=1)


@pytest.mark.slow
def test_against_true_refits_of_a_digits_logistic_model():
    digits, count, decay = load_digits(), 300, 0.005
    inputs, targets = np.column_stack([digits.data / 16, np.ones(1797)]), np.eye(10)[digits.target]

    def losses(theta, rows):
        logits = inputs[rows] @ theta.reshape(65, 10)
        return logsumexp(logits, axis=1) - (logits * targets[rows]).sum(axis=1)

    def fit(start, rows):
        def value_and_gradient(theta):
            gradient = inputs[rows].T @ (softmax(inputs[rows] @ theta.reshape(65, 10), axis=1) - targets[rows])
            return losses(
                theta, rows
            ).sum() / count + decay / 2 * theta @ theta, gradient.ravel() / count + decay * theta

        return minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-9}).x

    train, queries, left_out = np.arange(count), np.arange(1000, 1020), np.arange(0, count, 8)
    theta = fit(np.zeros(650), train)
    truth = np.array(
        [losses(fit(theta, np.delete(train, row)), queries) - losses(theta, queries) for row in left_out]
    ).T
    model = model_of([(theta.reshape(65, 10)[:64], theta[640:], "softmax")])
    options = {"labels": digits.target[queries], "train_labels": digits.target[train], "damping": decay, "top": "all"}
    one_step, converged = (
        matrix(
            example_importance(
                model, inputs[queries, :64], inputs[train, :64], method="leave-one-out", refit_steps=steps, **options
            )
        )[:, left_out]
        for steps in (1, None)
    )
    assert np.corrcoef(one_step.ravel(), truth.ravel())[0, 1] >= 0.98
    np.testing.assert_allclose(converged, truth, atol=1e-4 * abs(truth).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label", "rows"), [("wine", "cultivar", 142), ("diabetes", "progression", 354), ("digits", "digit", 40)]
)
def test_leave_one_out_converges_on_the_sample_networks(name, label, rows):
    train = "".join((SAMPLES / name / "train.csv").read_text().splitlines(keepends=True)[: rows + 1]).encode()
    options = ["--train", "-", "--label", label, "--method", "leave-one-out", "--rows", "0-2", "--format", "json"]
    result = nexplain("example-importance", *sample(name), *options, stdin=train)
    assert result.status == 0, result.err
    assert (result.json["settings"]["residual"] < 1e-6, result.json["settings"]["estimate"]) == (True, True)


@pytest.mark.parametrize("solver", ["exact", "cg"])
@pytest.mark.parametrize("count", [3, 30])
def test_duplicates_dead_units_and_badly_scaled_columns(solver, count):
    """One live ReLU unit under a fixed output weight is a linear model, solved here at high precision."""
    random, scales = np.random.default_rng(0), np.array([1e7, 1, 1e-4, 1e3])
    rows, labels = random.uniform(1, 2, (count, 4)) * scales, random.normal(size=count)
    rows[1], labels[1] = rows[0], labels[0]
    model = model_of([(np.column_stack([1 / scales, -1 / scales]), None, "relu"), ([[1], [1]], None, "identity")])
    result = example_importance(
        model,
        rows[:2],
        rows,
        labels=labels[:2],
        train_labels=labels,
        method="influence",
        solver=solver,
        parameters="encoder",
        top="all",
    )
    with mpmath.workdps(60):
        x = mpmath.matrix(rows.tolist())
        kernel = np.array((x * (2 * x.T * x / count + mpmath.eye(4) / 100) ** -1 * x.T).tolist(), float)
    slopes = 2 * (rows @ (1 / scales) - labels)
    expected = slopes[:2, None] * kernel[:2] * slopes / count
    np.testing.assert_allclose(matrix(result), expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("module", "limit", "options"),
    [(solvers, "MOST_STEPS", ["influence", "--solver", "cg"]), (leave_one_out, "MOST_NEWTON_STEPS", ["leave-one-out"])],
)
def test_a_solver_that_does_not_converge_says_so(monkeypatch, module, limit, options):
    monkeypatch.setattr(module, limit, 1)
    result = nexplain("example-importance", *WINE, "--method", *options, "--format", "json")
    assert (result.status, result.json["converged"]) == (1, False)
    assert "did not converge" in result.err
    assert result.json["settings"]["residual"] > 1e-6


def test_order_and_the_predicted_label():
    model, train, test = (
        load_model(SAMPLES / "wine/model.yaml"),
        *(pd.read_csv(SAMPLES / f"wine/{name}.csv") for name in ("train", "test")),
    )
    options = {"method": "tracin", "train_labels": train.cultivar}
    everything = example_importance(model, test, train, top="all", **options)
    assert everything.labels.tolist() == [model.outputs[n] for n in predict(model, test).argmax(axis=1)]
    for order, key in (
        ("helpful", -matrix(everything)),
        ("harmful", matrix(everything)),
        ("magnitude", -abs(matrix(everything))),
    ):
        np.testing.assert_array_equal(
            example_importance(model, test, train, order=order, **options).examples, np.argsort(key)[:, :5]
        )


def test_cross_entropy_with_one_label_column_makes_a_classifier():
    slow = Slow(0, "softmax")
    slow.model = model_of(slow.layers)
    slow.assert_gives(slow.gradients @ slow.gradients[2:].T, method="tracin", loss="cross-entropy")


def test_a_checkpoint_may_be_bare_weights():
    command = [
        "example-importance",
        *sample("digits"),
        "--train",
        SAMPLES / "digits/train.csv",
        "--method",
        "tracin",
        "--format",
        "csv",
    ]
    described, bare, none = (
        nexplain(*command, "--checkpoint", SAMPLES / "digits" / name)
        for name in ("epoch10.yaml", "epoch10.npz", "model.yaml")
    )
    assert described.csv == bare.csv != none.csv


def test_the_table_says_in_words_who_helps():
    lines = nexplain(
        "example-importance", *WINE, "--method", "influence", "--top", "all", "--rows", "0"
    ).out.splitlines()
    effects = {
        (line.split()[2][0], line.split()[3]) for line in lines if "class_" in line and line.split()[0].isdigit()
    }
    assert effects == {("+", "helps"), ("-", "harms")}
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--train", SAMPLES / "diabetes/train.csv"], ["diabetes", "alcohol"]),
        (["--method", "tracin", "--checkpoint", SAMPLES / "diabetes/model.yaml"], ["diabetes", "another shape"]),
        (["--method", "tracin", "--learning-rate", "1", "--learning-rate", "2"], ["2 learning rates", "1 checkpoint"]),
        (["--method", "influence", "--damping", "0"], ["--damping"]),
        (["--method", "influence", "--task", "regression"], ["label column"]),
        (["--self", "--method", "knn"], ["--self"]),
    ],
)
def test_bad_requests(arguments, words):
    nexplain("example-importance", *WINE, *arguments).refused(*words)


def test_unknown_labels_and_models_without_a_loss(write):
    train = write("t.csv", (SAMPLES / "wine/train.csv").read_text().replace("class_1", "merlot"))
    nexplain("example-importance", *WINE, "--train", train, "--method", "tracin").refused("t.csv", "merlot", "class_2")
    files = [
        "--weights",
        write("m.yaml", "layers: [{weights: [[1, 2]]}]"),
        "--input",
        write("x.csv", "x\n1"),
        "--train",
        "x.csv",
    ]
    nexplain("example-importance", *files, "--method", "influence").refused("no loss", "knn or simplex")


@pytest.mark.slow
def test_a_large_network_fits_a_gigabyte_and_costlier_work_is_refused(write):
    random = np.random.default_rng(0)
    layers = random_layers(random, ["relu"], [784, 128, 64, 10])
    np.savez("m.npz", *(part for weights, *_ in layers for part in (weights / 9, np.zeros(weights.shape[1]))))
    table = pd.DataFrame(random.integers(0, 10, (4500, 785))).add_prefix("c")
    table.to_csv("t.csv", index=False)
    command = ["example-importance", "--weights", "m.npz", "--output-activation", "softmax", "--label", "c784"]
    command += ["--train", "t.csv", "--input", "t.csv", "--rows", "0-99"]
    assert peak_megabytes(*command, "--method", "influence") < 1000
    nexplain(*command, "--method", "influence", "--solver", "exact").refused("ekfac")
    nexplain(*command, "--method", "leave-one-out").refused("hours", "--method influence")
