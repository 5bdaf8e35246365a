import itertools
import math

import numpy as np
from hypothesis import given, settings
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.methods.features import shapley


def by_definition(model, row, baseline):
    count = len(row)
    masks = np.array(list(itertools.product([0, 1], repeat=count)))
    worth = dict(zip(map(tuple, masks), nx.predict(model, np.where(masks, row, baseline))[:, 0], strict=True))
    pairs = np.zeros((count, count))
    for (i, j), mask in itertools.product(itertools.permutations(range(count), 2), masks):
        if not mask[i] and not mask[j]:
            a, b = np.eye(count, dtype=int)[[i, j]]
            change = worth[*(mask + a + b)] - worth[*(mask + a)] - worth[*(mask + b)] + worth[*mask]
            pairs[i, j] += math.factorial(mask.sum()) * math.factorial(count - mask.sum() - 2) * change
    return pairs / (2 * math.factorial(count - 1))


def case(seed, count):
    random = np.random.default_rng(seed)
    model, (row, baseline) = model_of(random_layers(random, ["tanh"], [count, 6, 1])), random.normal(size=(2, count))
    row[0] = baseline[0]
    return model, row, baseline


@given(seeds)
@settings(max_examples=10)
def test_exact_interactions_follow_the_definition(seed):
    model, row, baseline = case(seed, 1 + seed % 5)
    result = nx.feature_importance(model, [row], method="shapley", target=0, baseline=[baseline], interactions=True)
    (matrix,) = result.interactions
    np.testing.assert_allclose(matrix - np.diag(matrix.diagonal()), by_definition(model, row, baseline), atol=1e-12)
    np.testing.assert_allclose(matrix.sum(axis=1), result.scores[0], atol=1e-12)
    assert not matrix[0].any()


def test_sampled_ones_lie_within_their_errors_and_leave_the_scores_alone(monkeypatch):
    model, row, baseline = case(0, 7)
    options = {"method": "shapley", "target": 0, "baseline": baseline}
    exact = nx.feature_importance(model, row, interactions=True, **options)
    monkeypatch.setattr(shapley, "MOST_ENUMERATED", 3)
    sampled = nx.feature_importance(model, row, interactions=True, **options)
    assert (abs(sampled.interactions - exact.interactions) <= 4 * sampled.interaction_errors + 1e-12).all()
    assert 0 < sampled.interaction_errors.max() < 0.1 * abs(exact.interactions).max()
    np.testing.assert_allclose(sampled.scores, nx.feature_importance(model, row, **options).scores)
    np.testing.assert_allclose(sampled.interactions.sum(axis=2), sampled.scores, atol=1e-12)
