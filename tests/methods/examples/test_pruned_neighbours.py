"""Neighbours found cell by cell, against every distance measured."""

import numpy as np
import pytest

from nexplain_cli.core.rows import Rows
from nexplain_cli.methods.examples.representation import neighbours


def clusters(random, count):
    return random.normal(size=(count, 4)) + 20 * random.integers(0, 2, (count, 4))


def grid(random, count):
    """With many equal rows, and many equal distances."""
    return random.integers(0, 5, (count, 3)).astype(float)


def searched(queries, train, count):
    return neighbours.nearest(queries, Rows(np.arange(len(train)), train).split(50), count)


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(neighbours, "FEWEST_PRUNED", 1)
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 50)


@pytest.mark.parametrize("count", [1, 7, 80])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1.7e9), (2.0**-700, 0), (2.0**700, 0)])
@pytest.mark.parametrize("draw", [clusters, grid, lambda random, count: np.ones((count, 2))])
def test_they_are_the_nearest_and_ties_go_to_the_lower_row(draw, scale, offset, count, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_VISITED", 2)
    random = np.random.default_rng(count)
    queries, train = draw(random, 30) + offset, draw(random, 900) + offset
    train = train[np.argsort(train[:, 0])] if count == 7 else train
    distances = np.linalg.norm(queries[:, None] - train, axis=2)
    with np.errstate(all="ignore"):
        rows, found = searched(queries * scale, train * scale, count)
    assert rows.tolist() == np.argsort(distances, axis=1, kind="stable")[:, :count].tolist()
    np.testing.assert_allclose(found / scale, np.sort(distances, axis=1)[:, :count], rtol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_tight_clusters_outliers_and_odd_columns_hide_no_neighbour(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(neighbours, "MOST_VISITED", 2)
    monkeypatch.setattr(neighbours, "BATCH_BYTES", random.choice([4000, 1 << 20]))
    width, count = random.choice([1, 2, 5, 40]), random.choice([1, 4, 30])
    centres = random.normal(size=(random.choice([1, 3, 60]), width))
    points = random.choice(centres, 730) + random.normal(size=(730, width)) * 10.0 ** random.integers(-9, 1)
    points *= 10.0 ** (random.integers(-8, 9, width) * random.integers(2))
    points[random.integers(730, size=random.integers(3))] *= 10.0 ** random.choice([3, 8, 25, 120])
    queries, train = np.split(points, [30])
    distances = np.linalg.norm(queries[:, None] - train, axis=2)
    with np.errstate(all="ignore"):
        rows, found = searched(queries, train, count)
    duplicate = 1e-12 * np.linalg.norm(queries, axis=1, keepdims=True) * (found == 0)
    for expected in (np.sort(distances, axis=1)[:, :count], np.take_along_axis(distances, rows, axis=1)):
        assert (abs(found - expected) <= 1e-10 * expected + duplicate).all()
    assert all(len(set(own)) == count for own in rows.tolist())


def test_rows_without_clusters_are_all_scanned():
    queries, train = np.split(np.random.default_rng(0).normal(size=(930, 60)), [30])
    expected = np.argsort(np.linalg.norm(queries[:, None] - train, axis=2), axis=1)[:, :3]
    assert searched(queries, train, 3)[0].tolist() == expected.tolist()


def test_most_pairs_of_clustered_rows_are_never_looked_at(monkeypatch):
    pairs, candidates = [], neighbours.DistanceBounds.candidates

    def counted(self, values, some, *rest):
        pairs.append(len(values) * len(some))
        return candidates(self, values, some, *rest)

    monkeypatch.setattr(neighbours.DistanceBounds, "candidates", counted)
    random = np.random.default_rng(0)
    searched(clusters(random, 30), clusters(random, 3000), 1)
    assert sum(pairs) < 0.25 * 30 * 3000
