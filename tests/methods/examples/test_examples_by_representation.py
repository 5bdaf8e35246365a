import numpy as np
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample
from hypothesis import given
from hypothesis import strategies as st
from networks import model_of, seeds
from scipy.optimize import nnls

from nexplain_cli import example_importance
from nexplain_cli.core import row_store
from nexplain_cli.methods.examples import backbone
from nexplain_cli.methods.examples.representation import simplex

WINE = [*sample("wine"), "--train", SAMPLES / "wine/train.csv", "--label", "cultivar"]


def found(queries, train, **options):
    """With the rows themselves as the representation."""
    identity = model_of([(np.eye(np.shape(train)[1]), None, "identity")])
    return example_importance(identity, queries, train, **options)


def awkward_rows(seed, kind):
    random = np.random.default_rng(seed)
    size, count = random.integers(2, 12), random.choice([3, 40, 700])
    rows = random.normal(size=(count + 8, size))
    rows[:4] *= 3
    if kind == "ties":
        rows = rows.round()
    if kind == "scales":
        rows *= np.logspace(-4, 6, size)
    if kind == "far":
        rows += 1e6 * random.integers(1, 3, (len(rows), 1))
    if kind == "flat":
        rows = np.maximum(rows[:, :2] @ random.normal(size=(2, size)) - 1, 0)
    return rows[:8], rows[8:]


kinds = st.sampled_from(["plain", "ties", "scales", "far", "flat"])


@given(seeds, kinds, st.sampled_from([16, 4096]))
def test_the_search_is_exact_and_ties_go_to_the_lower_row(seed, kind, block):
    queries, train = awkward_rows(seed, kind)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone, "ROWS_AT_ONCE", block)
        result = found(queries, train, neighbors=7, top=7)
    distances = np.linalg.norm(queries[:, None] - train, axis=2)
    np.testing.assert_array_equal(result.examples, np.argsort(distances, axis=1, kind="stable")[:, :7])
    np.testing.assert_allclose(result.distances, np.sort(distances, axis=1)[:, :7], rtol=1e-12)


@pytest.mark.parametrize(
    ("options", "kernels"),
    [
        ({}, [1, 1 / 4, 1 / 9]),
        ({"kernel": "rbf"}, np.exp(-np.array([1, 4, 9]) / 18)),
        ({"kernel": "rbf", "bandwidth": 2}, np.exp(-np.array([1, 4, 9]) / 8)),
        ({"kernel": "cosine"}, [1, 5**-0.5, 0]),
    ],
)
def test_kernels(options, kernels):
    train = np.array([[2, 0], [1, 2], [-2, 0], [9, 9]])
    result, weights = found([1, 0], train, neighbors=3, **options), np.array(kernels) / sum(kernels)
    np.testing.assert_allclose([result.kernels[0], result.scores[0]], [kernels, weights])
    assert result.relative_errors[0] == pytest.approx(np.linalg.norm(weights @ train[:3] - [1, 0]))


@pytest.mark.parametrize("kernel", ["inverse-square", "rbf", "cosine"])
def test_duplicates_share_the_weight_and_nothing_is_infinite(kernel):
    result = found([[0, 0], [1, 1]], [[1, 1], [0, 0], [1, 1], [2, 2]], kernel=kernel)
    assert result.scores.tolist() == [[1, 0, 0, 0], [0.5, 0.5, 0, 0]]
    assert np.isfinite([result.kernels, result.distances]).all()
    assert result.relative_errors.tolist() == [0, 0]


def test_a_zero_total_gives_equal_weights():
    assert found([1, 0], [[-1, 0], [-2, 0]], kernel="cosine").scores.tolist() == [[0.5, 0.5]]


@given(seeds, kinds)
def test_simplex_meets_its_optimality_conditions(seed, kind):
    queries, train = awkward_rows(seed, kind)
    result = found(queries, train, method="simplex", top="all")
    assert result.converged
    for query, examples, weights, error in zip(
        queries, result.examples, result.scores, result.relative_errors, strict=True
    ):
        assert (weights.min() >= 0, weights.sum()) == (True, pytest.approx(1))
        assert len(set(examples[weights > 0])) == (weights > 0).sum()
        gaps = train - query
        miss, size = weights @ gaps[examples], abs(gaps).max()
        assert error * (np.linalg.norm(query) or 1) == pytest.approx(np.linalg.norm(miss), abs=1e-13 * size)
        # No row leans further towards the query than the mixture does.
        assert (gaps @ miss).min() >= miss @ miss - 1e-12 * size**2


@given(seeds, kinds)
def test_simplex_is_no_worse_than_non_negative_least_squares(seed, kind):
    queries, train = awkward_rows(seed, kind)
    errors = found(queries, train, method="simplex").relative_errors * np.linalg.norm(queries, axis=1)
    for query, error in zip(queries, errors, strict=True):
        gaps = (train - query).T
        size = abs(gaps).max() or 1
        weights = nnls(np.vstack([gaps, np.full(len(train), size)]), np.append(0 * query, size), maxiter=10**5)[0]
        assert error <= np.linalg.norm(gaps @ weights / weights.sum()) * (1 + 1e-7) + 1e-12 * size


def test_inside_the_hull_simplex_prefers_nearby_rows():
    random = np.random.default_rng(0)
    train, queries = random.uniform(-1, 1, (3000, 3)), random.uniform(-0.5, 0.5, (50, 3))
    result = found(queries, train, method="simplex")
    assert result.relative_errors.max() < 1e-12
    assert (result.distances * result.scores).sum(axis=1).max() < 0.2


def test_simplex_says_when_it_stops_short(monkeypatch):
    monkeypatch.setattr(simplex, "MOST_PASSES", 0)
    result = nexplain("example-importance", *WINE, "--method", "simplex", "--format", "json")
    assert (result.status, result.json["converged"]) == (1, False)


def test_examples_carry_their_id_and_label(write, monkeypatch):
    monkeypatch.setattr(row_store, "MEMORY_BYTES", 0)
    files = [
        "--weights",
        write("m.yaml", "features: [a, b]\nlayers: [{weights: [[1, 0], [0, 1]]}]"),
        "--input",
        write("x.csv", "a,b\n0,3\n"),
    ]
    files += ["--train", write("t.csv", "name,b,a,kind\nfar,9,9,x\n=near,2,0,y\n"), "--id", "name", "--label", "kind"]
    best = nexplain("example-importance", *files, "--format", "json").json["explanations"][0]["examples"][0]
    assert (best["row"], best["id"], best["label"], best["distance"]) == (1, "=near", "y", 1)
    line = nexplain("example-importance", *files, "--format", "csv").csv[0]
    assert (line["row"], line["example"], line["example_id"], line["example_label"]) == ("0", "1", "'=near", "y")


@pytest.mark.parametrize(("name", "layer"), [("wine", "hidden2"), ("diabetes", "hidden2"), ("digits", "code")])
def test_the_default_layer(name, layer):
    result = nexplain("example-importance", *sample(name), "--train", SAMPLES / name / "train.csv", "--format", "json")
    assert result.json["settings"]["layer"] == layer


def test_an_option_that_the_method_ignores_is_a_warning():
    result = nexplain("example-importance", *WINE, "--damping", "1", "--strict")
    assert result.status == 1
    assert "knn has no use for: --damping" in result.err


@pytest.mark.slow
def test_a_million_training_rows_stay_under_a_gigabyte(write):
    random = np.random.default_rng(0)
    np.savez("m.npz", W0=random.normal(size=(4, 32)))
    lines = "".join(",".join(f"{value:.4f}" for value in row) + "\n" for row in random.normal(size=(50_000, 4)))
    options = [
        "--weights",
        "m.npz",
        "--input",
        write("x.csv", lines[: lines.index("\n", 3000)]),
        "--train",
        write("t.csv", lines * 20),
    ]
    assert peak_megabytes("example-importance", *options) < 1000
