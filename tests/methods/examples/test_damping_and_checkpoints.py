import numpy as np
import pytest
from helpers import SAMPLES, nexplain
from networks import model_of
from test_examples_by_loss import WINE, Slow, matrix

import nexplain_cli as nx


def found(slow, model=None, itself=False, **options):
    queries = {"data": None} if itself else {"data": slow.rows[:2], "labels": slow.labels[:2]}
    options = {"method": "influence", "train": slow.rows[2:], "train_labels": slow.labels[2:], "top": "all", **options}
    return nx.example_importance(model or slow.model, **queries, **options)


@pytest.mark.parametrize("head", ["softmax", "sigmoid", "identity"])
def test_auto_damping_follows_the_largest_eigenvalue(head):
    slow = Slow(3, head)
    damping = found(slow, damping="auto").settings["damping"]
    assert damping == pytest.approx(20 * np.linalg.norm(slow.hessians().sum(axis=0), 2) / 12, rel=0.05)
    hessian = slow.hessians().sum(axis=0) + damping * np.eye(len(slow.theta))
    expected = slow.gradients @ np.linalg.solve(hessian, slow.gradients[2:].T) / 12
    slow.assert_gives(expected, method="influence", damping="auto")
    assert found(slow, damping="auto", solver="ekfac").settings["damping"] == pytest.approx(damping / 10)
    refits = {"method": "leave-one-out", "solver": "ekfac"}  # which stands for cg
    assert found(slow, damping="auto", **refits).settings["damping"] == pytest.approx(damping)


def test_auto_damping_does_not_depend_on_the_units_of_a_linear_model():
    random = np.random.default_rng(0)
    rows, weights, labels = random.normal(size=(20, 4)), random.normal(size=(4, 1)), random.normal(size=20)

    def scores(unit):
        model, options = model_of([(weights / unit, None, "identity")]), {"labels": labels, "train_labels": labels}
        return nx.example_importance(model, rows * unit, rows * unit, method="influence", damping="auto", **options)

    np.testing.assert_allclose(scores(1e-6).scores, scores(1e4).scores, rtol=1e-8)


def test_auto_damping_of_a_model_without_curvature_is_the_default():
    model = model_of([([[-1e4, 1e4]], None, "softmax")])
    result = nx.example_importance(model, None, [[1], [-1]], train_labels=[1, 1], method="influence", damping="auto")
    assert (result.settings["damping"], result.rows[0]) == (0.01, 1)


def test_damping_is_a_number_or_auto(write):
    command = ["example-importance", *WINE, "--method", "influence", "--rows", "0", "--format", "json"]
    chosen = nexplain(*command, "--damping", "AUTO").json
    assert chosen == nexplain(*command, "--damping", chosen["settings"]["damping"]).json
    assert chosen == nexplain(*command, "--config", write("c.yaml", "damping: auto")).json
    assert nexplain(*command, "--config", write("c.yaml", "damping: 0.5")).json["settings"]["damping"] == 0.5
    nexplain(*command, "--damping", "much").refused("--damping", "auto")
    nexplain(*command, "--damping", "nan").refused("--damping")
    with pytest.raises(nx.InputError, match="a number or 'auto'"):
        found(Slow(0, "softmax"), damping="much")


@pytest.mark.parametrize("options", [{"damping": "auto"}, {"solver": "ekfac"}])
def test_checkpoints_are_averaged_each_with_its_own_curvature(options):
    slow = Slow(1, "softmax")
    layers = [(1.3 * weights[::-1], bias, activation) for weights, bias, activation in slow.layers]
    models = [slow.model, model_of([*layers[:-1], (*layers[-1][:2], "softmax")])]
    alone, both = [found(slow, model, **options) for model in models], found(slow, checkpoints=models, **options)
    np.testing.assert_allclose(matrix(both), np.mean(list(map(matrix, alone)), axis=0))
    np.testing.assert_array_equal(both.losses, alone[0].losses)
    assert both.settings["residual"] == max(each.settings["residual"] for each in alone)
    np.testing.assert_allclose(both.settings["damping"], [each.settings["damping"] for each in alone])

    def own(model, **more):
        result = found(slow, model, itself=True, **options, **more)
        return result.scores[np.argsort(result.rows), 0]

    np.testing.assert_allclose(own(slow.model, checkpoints=models), np.mean(list(map(own, models)), axis=0))


def test_an_averaged_checkpoint_must_be_of_the_same_model():
    other = ["--checkpoint", SAMPLES / "diabetes/model.yaml"]
    nexplain("example-importance", *WINE, "--method", "influence", *other).refused("diabetes", "another shape")
