"""Dask, in this process and on a real cluster of worker processes on loopback."""

import os

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES

import nexplain_cli as nx

MODEL, ROWS = nx.load_model(SAMPLES / "credit/model.yaml"), pd.read_csv(SAMPLES / "credit/holdout.csv")
pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture(scope="module", params=["here", pytest.param("cluster", marks=pytest.mark.slow)])
def client(request, tmp_path_factory):
    if request.param == "here":
        with dask.config.set(scheduler="sync"):
            yield None
        return
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=100,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def partitioned(rows, count=11):
    return dd.from_pandas(rows, npartitions=count)


def assert_same_scores(found, expected):
    assert found.passed.all() and found.target.tolist() == expected.targets.tolist()
    np.testing.assert_allclose(found[list(expected.features)], expected.scores, atol=1e-12)
    np.testing.assert_allclose(found.base, expected.bases, atol=1e-12)


@pytest.mark.parametrize(
    ("explain", "options"),
    [(nx.contrib, {"target": "all"}), (nx.feature_importance, {"target": "accept", "baseline": "mean"}),
     (nx.feature_importance, {"method": "deeplift", "baseline": ROWS[:3]})],
)  # fmt: skip
def test_partitions_explain_as_one_process_does(explain, options):
    frame = partitioned(ROWS)
    found = nx.explain_partitions(
        explain, MODEL, frame.map_partitions(lambda part: part[part.index >= 200]), **options
    ).compute()
    expected = explain(MODEL, ROWS[200:], **options)
    assert found.index.tolist() == (expected.rows + 200).tolist()
    assert_same_scores(found, expected)


@pytest.mark.parametrize("options", [{"neighbors": 7, "top": 3}, {"method": "tracin", "order": "harmful"}])
def test_the_best_of_each_partition_merge_into_the_best_of_all(options):
    train = pd.concat([ROWS[20:], ROWS[:300]], ignore_index=True)  # with ties across partitions
    frame = partitioned(train)
    found = nx.search_partitions(
        MODEL, ROWS[:30], frame.map_partitions(lambda part: part[part.index >= 200]), train_labels="decision", **options
    )
    expected = nx.example_importance(MODEL, ROWS[:30], train[200:], train_labels=train.decision[200:], **options)
    assert (found.examples == expected.examples).all() and found.settings == expected.settings
    assert (found.example_labels == expected.example_labels).all()
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["cluster"], indirect=True)
def test_a_lost_worker_changes_nothing(client, tmp_path):
    def losing_a_worker(marker):
        def die_once(part, partition_info=None):
            if partition_info and partition_info["number"] == 6 and not marker.exists():
                marker.write_text(str(os.getpid()))
                os._exit(1)
            return part

        return partitioned(ROWS).map_partitions(die_once, meta=ROWS[:0])

    explained = nx.explain_partitions(nx.contrib, MODEL, losing_a_worker(tmp_path / "first")).compute()
    assert_same_scores(explained, nx.contrib(MODEL, ROWS))
    found = nx.search_partitions(MODEL, ROWS[:9], losing_a_worker(tmp_path / "second"))
    assert (found.examples == nx.example_importance(MODEL, ROWS[:9], ROWS).examples).all()
    lost = {int((tmp_path / name).read_text()) for name in ("first", "second")}
    assert len(lost) == 2 and not lost & {os.getpid(), *client.run(os.getpid).values()}


def test_what_cannot_be_partitioned_is_refused():
    frame = partitioned(ROWS)
    with pytest.raises(nx.InputError, match="permutation"):
        nx.explain_partitions(nx.feature_importance, MODEL, frame, method="permutation")
    with pytest.raises(nx.InputError, match="unknown target"):
        nx.explain_partitions(nx.contrib, MODEL, frame, target="nothing")
    with pytest.raises(nx.InputError, match="knn, tracin"):
        nx.search_partitions(MODEL, ROWS, frame, method="influence")
    with pytest.raises(nx.InputError, match="cut windows short"):
        nx.search_partitions(MODEL, ROWS, frame, window=2)
    with pytest.raises(nx.InputError, match="Dask data frame"):
        nx.explain_partitions(nx.contrib, MODEL, ROWS)


def test_explain_takes_the_mean_of_the_whole_frame():
    assert_same_scores(
        nx.explain_partitions(nx.explain, MODEL, partitioned(ROWS, 3)).compute(), nx.explain(MODEL, ROWS)
    )


@pytest.mark.parametrize("name", ["reviews", "shapes"])
def test_a_column_of_texts_or_of_image_paths_has_a_line_per_part(name):
    if name == "reviews":
        rows, column = pd.read_csv(SAMPLES / "reviews/test.csv")[:9], {"text_column": "text"}
    else:
        rows = pd.DataFrame({"file": list(map(str, sorted((SAMPLES / "shapes/test").rglob("*.png"))[:6]))})
        column = {"image_column": "file"}
    model, frame = SAMPLES / name / "model.yaml", partitioned(rows, 3)
    expected = nx.contrib(model, rows, **column).to_frame()
    for data, options in ((frame, column), (frame[next(iter(column.values()))], {})):
        found = nx.explain_partitions(nx.contrib, model, data, **options).compute()
        assert found.passed.all() and found.index.equals(expected.index)
        pd.testing.assert_frame_equal(found[expected.columns], expected, check_dtype=False, atol=1e-5)
    nearest = nx.search_partitions(model, rows[:2], frame, neighbors=2, **column)
    assert (nearest.examples == nx.example_importance(model, rows[:2], rows, neighbors=2, **column).examples).all()


def test_reasons_and_counterfactuals_go_by_partition():
    rows = ROWS[:12]
    found = nx.explain_partitions(nx.contrib, MODEL, partitioned(rows, 3), reasons=2).compute()
    assert found.reason_1.tolist() == [each[0]["feature"] for each in nx.contrib(MODEL, rows, reasons=2).reasons]
    options = {"to": "accept", "train": ROWS, "proof_seconds": 0}
    found = nx.explain_partitions(nx.counterfactual, MODEL, partitioned(rows, 3), **options).compute()
    expected = nx.counterfactual(MODEL, rows, **options).to_frame()
    assert found.index.equals(expected.index) and found.feature.tolist() == expected.feature.fillna("").tolist()
    np.testing.assert_allclose(found.distance, expected.distance)
    with pytest.raises(nx.InputError, match="`train`"):
        nx.explain_partitions(nx.counterfactual, MODEL, partitioned(rows, 3))


def test_the_weights_stand_once_in_the_graph():
    def size(partitions):
        return len(cloudpickle.dumps(nx.explain_partitions(nx.contrib, model, partitioned(rows, partitions))))

    model, rows = nx.load_model(SAMPLES / "digits/model.yaml"), pd.read_csv(SAMPLES / "digits/test.csv")[:20]
    assert size(10) - size(1) < len(cloudpickle.dumps(model))


def test_a_black_box_knows_the_levels_of_every_partition():
    def price(rows):
        return rows["size"] * rows.kind.map({"flat": 1, "house": 2, "villa": 5}).astype(float)

    rows = pd.DataFrame({"size": np.arange(30.0), "kind": ["flat"] * 20 + ["house"] * 9 + ["villa"]})
    found = nx.explain_partitions(nx.explain, price, partitioned(rows, 3)).compute()
    assert_same_scores(found, nx.explain(price, rows))
