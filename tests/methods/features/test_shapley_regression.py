"""`shapley-regression`, against enumerated Shapley values."""

import numpy as np
import pytest
from networks import model_of, random_layers

import nexplain_cli as nx
from nexplain_cli.methods.features import coalition_fit, shapley

METHOD = {"method": "shapley-regression", "target": 0}


def network(count, rows=3, activation="tanh"):
    random = np.random.default_rng(count)
    return random_layers(random, [activation], [count, 8, 6, 2]), random.normal(size=(rows, count))


def enumerated(model, rows, **options):
    return nx.feature_importance(model, rows, method="shapley", target=0, **options).scores


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8, 11])
def test_it_is_exact_where_it_can_afford_every_coalition(count):
    layers, rows = network(count, rows=5)
    result = nx.feature_importance(model_of(layers), rows[:3], baseline=rows[3:], **METHOD)
    np.testing.assert_allclose(result.scores, enumerated(model_of(layers), rows[:3], baseline=rows[3:]), atol=1e-9)
    assert not result.errors.any()


def test_the_cubics_known_values_are_their_shapley_values():
    members, weights = shapley._coalitions(7, float)
    cubics, known = coalition_fit._cubics(2 * members[:, :-1] - 1, np.random.default_rng(0).normal(size=(4, 7)))
    np.testing.assert_allclose(known, cubics @ weights, atol=1e-9)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_it_beats_sampled_orders_and_its_errors_cover_the_truth(activation, monkeypatch):
    layers, rows = network(14, 10, activation)
    model = model_of(layers)
    truth = enumerated(model, rows)
    fits = [nx.feature_importance(model, rows, samples=20 * 14, seed=seed, **METHOD) for seed in range(8)]
    misses = np.array([fit.scores - truth for fit in fits])
    assert all(fit.passed.all() for fit in fits)
    assert 0.9 < np.mean(abs(misses) < 1.96 * np.array([fit.errors for fit in fits])) < 0.99
    monkeypatch.setattr(shapley, "MOST_ENUMERATED", 0)
    assert np.mean(misses**2) < 0.5 * np.mean((enumerated(model, rows, samples=20) - truth) ** 2)


def test_a_feature_that_moves_nothing_scores_nothing_and_rows_stand_alone():
    layers, rows = network(20)
    layers[0][0][4], rows[0, 7], rows[2] = 0, 0, 0
    scores = nx.feature_importance(model_of(layers), rows, samples=2, **METHOD).scores
    assert not scores[:, 4].any() and scores[0, 7] == 0 and scores[1, 7] != 0 and not scores[2].any()
    np.testing.assert_allclose(
        nx.feature_importance(model_of(layers), rows[1], samples=2, **METHOD).scores[0], scores[1]
    )


def test_a_black_box_is_given_exactly_the_rows_values_or_the_baselines():
    row, baseline = np.random.default_rng(0).normal(size=(2, 1, 20))

    def weigh_own(points):
        return (points == row) @ np.arange(20.0)

    result = nx.feature_importance(weigh_own, row, baseline=baseline, **METHOD)
    np.testing.assert_allclose(result.scores[0], np.arange(20), atol=1e-6)


@pytest.mark.parametrize(("count", "samples"), [(501, None), (100, 200_000)])
def test_its_limits(count, samples):
    layers, rows = network(count)
    with pytest.raises(nx.InputError, match="takes at most 500 features"):
        nx.feature_importance(model_of(layers), rows, samples=samples, **METHOD)
