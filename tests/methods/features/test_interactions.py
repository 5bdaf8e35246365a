import itertools
import math

import numpy as np
import pytest
from helpers import nexplain
from hypothesis import given, settings
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.methods.features import coalition_fit, shapley
from nexplain_cli.render.plots.groups import pairs_figure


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
    monkeypatch.setattr(coalition_fit, "MOST_PLAYERS", 0)  # The scores alone then take the same orders.
    sampled = nx.feature_importance(model, row, interactions=True, **options)
    assert (abs(sampled.interactions - exact.interactions) <= 4 * sampled.interaction_errors + 1e-12).all()
    assert 0 < sampled.interaction_errors.max() < 0.1 * abs(exact.interactions).max()
    np.testing.assert_allclose(sampled.scores, nx.feature_importance(model, row, **options).scores)
    np.testing.assert_allclose(sampled.interactions.sum(axis=2), sampled.scores, atol=1e-12)


# relu(a + b) + 2c: at (3, -1, 1) the pair's index is 2 - 3 - 0 = -1, and at (1, 1, 0) it is 0.
BENT = "features: [a, b, c]\nlayers: [{weights: [[1, 0], [1, 0], [0, 1]], activation: relu}, {weights: [1, 2]}]"


@pytest.fixture
def command(write):
    files = ["--weights", write("m.yaml", BENT), "--input", write("rows.csv", "a,b,c,t\n3,-1,1,x\n1,1,0,y\n")]
    return ["feature-importance", *files, "--target", "y", "--method", "shapley", "--interactions"]


def test_csv_has_a_line_for_each_row_of_the_matrix(command):
    lines = nexplain(*command, "--rows", 0, "--format", "csv").csv
    assert [line["feature"] for line in lines] == ["a", "b", "c"]
    numbers = [[float(line[key]) for key in ("score", "a", "b", "c")] for line in lines]
    np.testing.assert_allclose(numbers, [[2.5, 3, -0.5, 0], [-0.5, -0.5, 0, 0], [2, 0, 0, 2]], atol=1e-12)


def test_a_summary_ranks_pairs(command):
    first, *others = nexplain(*command, "--summary", "--format", "json").json["pairs"]
    wanted = {"feature": "a", "other": "b", "target": "y", "mean_abs": 0.25, "mean": -0.25, "share": 1 / 8}
    assert first == pytest.approx(wanted)
    assert [each["share"] for each in others] == pytest.approx([0, 0])
    lines = nexplain(*command, "--summary", "--group-by", "t", "--format", "csv").csv
    assert [(line["group"], round(float(line["mean"]), 9)) for line in lines[::3]] == [("x", -0.5), ("y", 0)]


def test_the_table_and_the_plot(command):
    first, second = " ".join(nexplain(*command, "--plot", "p.svg").out.split()).split("Row 1")
    assert "a b -0.5 16.7%" in first
    assert "a c" not in first
    assert "No two features interact" in second
    result = nx.feature_importance("m.yaml", [3, -1, 1], target="y", method="shapley", interactions=True)
    drawn = pairs_figure(result.totals, 2, "").axes[0].images[0].get_array()
    np.testing.assert_allclose(drawn.filled(9), [[9, -0.5], [-0.5, 9]])
