"""Every command on a model with an embedding, and on rows with gaps and unseen levels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from test_gaps import INDEXED

import nexplain_cli as nx
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.methods.features.baselines import Baselines
from nexplain_cli.methods.features.population import Population
from nexplain_cli.methods.features.stored_baseline import recorded, restored
from nexplain_cli.readers.tables.in_memory import rows_from

RENTS = SAMPLES / "rents"
MODEL = ["--weights", RENTS / "model.yaml"]
FILES = [*MODEL, "--input", RENTS / "test.csv"]
TEST = pd.read_csv(RENTS / "test.csv")
FILLED = TEST.fillna({"age": 40, "floor": 2, "heating": "gas"})
HELD = "inputs: {a: [1], b: [1]}\nheld: [b]\nlayers: [{type: multiply, inputs: [a, b]}]"


def check(write, files, *rules):
    gate = write("gate.yaml", "explain: {baseline: mean}\nchecks:\n" + "".join(f"  - {rule}\n" for rule in rules))
    return nexplain("check", gate, *files, "--format", "json")


def test_the_sample_by_hand():
    arrays, levels = np.load(RENTS / "model.npz"), nx.load_model(MODEL[1]).schema.categories[0].levels
    vectors = arrays["E"][[levels.index(name) if name in levels else 8 for name in FILLED.district]]
    numbers = [np.log(FILLED.area) * 2.5 - 10.5, (FILLED.age - 40) / 25, (FILLED.floor - 2) / 2]
    kinds = [FILLED.heating == kind for kind in ("gas", "electric", "heat pump")]
    hidden = np.maximum(np.column_stack([vectors, *numbers, *kinds]) @ arrays["W0"] + arrays["b0"], 0)
    found = [float(row["rent"]) for row in nexplain("predict", *FILES, "--format", "csv").csv]
    assert found == pytest.approx((hidden @ arrays["W1"] + arrays["b1"])[:, 0] * 416.1 + 999.48)


@pytest.mark.parametrize("method", ["integrated-gradients", "deeplift", "shapley", "occlusion", "permutation"])
def test_a_gap_scores_as_its_fill(method):
    model = nx.load_model(MODEL[1])
    options = {"method": method} | ({} if method == "permutation" else {"baseline": "mean"})
    raw, filled = (nx.feature_importance(model, frame, **options) for frame in (TEST, FILLED))
    np.testing.assert_allclose(raw.scores, filled.scores, atol=1e-9)
    assert raw.warnings[0].rows == tuple(np.flatnonzero(TEST.district == "new quay"))


@pytest.mark.parametrize("method", ["knn", "simplex", "influence"])
def test_examples_see_a_gap_as_its_fill(method):
    model = nx.load_model(MODEL[1])
    labels = {"labels": TEST.rent[:12], "train_labels": TEST.rent[12:]} if method == "influence" else {}
    raw, filled = (
        nx.example_importance(model, each[:12], each[12:], method=method, **labels) for each in (TEST, FILLED)
    )
    np.testing.assert_allclose(raw.scores, filled.scores)
    assert ("unseen-level", (9,)) in [(warning.code, warning.rows) for warning in raw.warnings]


def test_partitions_and_evaluate(write):
    parts = pytest.importorskip("dask.dataframe").from_pandas(TEST, npartitions=3)
    model = nx.load_model(MODEL[1])
    found = nx.explain_partitions(nx.feature_importance, model, parts, baseline="mean").compute()
    expected = nx.feature_importance(model, FILLED, baseline="mean").scores
    np.testing.assert_allclose(found[list(model.features)], expected, atol=1e-6)
    assert found.warning[9] == "unseen-level"
    near = nx.search_partitions(model, TEST[:12], parts).scores
    np.testing.assert_allclose(near, nx.example_importance(model, FILLED[:12], FILLED).scores)
    options = ["--method", "deeplift", "--baseline", "mean", "--format", "json"]
    raw, filled = (
        nexplain("evaluate", *MODEL, "--input", path, *options).json["results"][0]
        for path in (RENTS / "test.csv", write("f.csv", FILLED.to_csv(index=False)))
    )
    assert raw == filled


def test_tables_and_plots_name_gaps_and_levels(write):
    table = nexplain("contrib", *FILES, "--rows", "8-9", "--plot", "rows.svg").out
    assert all("missing" in text and "new quay" in text for text in (table, Path("rows.svg").read_text()))
    nexplain("contrib", *FILES, "--plot", "swarm.svg")
    assert all(f">{word}<" in Path("swarm.svg").read_text() for word in ("centre", "airport", "heat pump", "missing"))
    nexplain("example-importance", *FILES, "--train", RENTS / "train.csv", "--rows", "8", "--plot", "near.svg")
    assert ">missing<" in Path("near.svg").read_text()
    described = " ".join(nexplain("inspect", *MODEL).out.split())
    assert all(words in described for words in ("age as 40", "others as index 8", "embedding, log"))


def test_trials_leave_gaps_out_of_the_order(write):
    rising, falling = (f"monotonic: {{feature: age, direction: {way}}}" for way in ("increasing", "decreasing"))
    model = write("m.yaml", "features: [age, b]\nfill: {age: 0, b: 0}\nlayers: [{weights: [1, 1]}]")
    files = ["--weights", model, "--input", write("x.csv", "age,b\n1,\nNA,\n2,\n")]
    assert [each["passed"] for each in check(write, files, rising, falling).json["checks"]] == [True, False]
    check(write, files, "max_share: {feature: b, share: 0.5}").refused("'b'")


def test_swap_tries_a_groups_combinations_with_gaps(write):
    model = "features: [a, b]\nfill: {a: 9}\ngroups: {g: [a, b]}\n"
    model += "layers: [{weights: [1, 1], bias: -5, activation: sigmoid}]"
    files = ["--weights", write("m.yaml", model), "--input", write("x.csv", "a,b\n1,1\n,1\n,1\n")]
    (result,) = check(write, files, "swap: {feature: g, max_changed: 0}").json["checks"]
    assert result["measured"] == 1


def test_a_held_column_has_an_input_and_no_score(write):
    files = ["--weights", write("m.yaml", HELD), "--input", write("x.csv", "a,b\n3,4\n1,2\n")]
    first = nexplain("contrib", *files, "--format", "json", "--plot", "p.svg").json["explanations"][0]
    assert (first["scores"], first["inputs"]) == ({"a": 12}, {"a": 3, "b": 4})
    assert "Held, with no score: b" in nexplain("inspect", *files[:2]).out
    check(write, files, "max_share: {feature: b, share: 0.5}").refused("'b' is held")


def test_drift_keeps_the_approved_mean(write):
    nexplain("feature-importance", *FILES, "--baseline", "mean", "--summary", "--output", "old.json")
    drift = "drift: {against: old.json, max_share_change: 0.1}"
    assert check(write, FILES, drift).json["checks"][0]["measured"] < 1e-9
    larger = write("larger.csv", TEST.assign(area=TEST.area * 3).to_csv(index=False))
    assert check(write, [*MODEL, "--input", larger], drift).status == 1


def mean_of(model, frame):
    return Baselines.mean_of(model, Population(model, lambda: RowStore(rows_from(frame, model.schema).split(7000))))


@pytest.mark.parametrize(("count", "tolerance"), [(500, 2e-2), (50_000, 1e-3)])
def test_a_stored_mean_serves_a_retrained_model(write, count, tolerance):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.integers(0, 3, count), "age": random.lognormal(0, 2, count)})
    frame.loc[random.random(count) < 0.1, "age"] = np.nan
    logged = "  - {name: log, type: activation, inputs: age, activation: log}\n"
    logged += "  - {type: concatenate, inputs: [vector, log]}"
    text = INDEXED.replace("  - {type: concatenate, inputs: [vector, age]}", logged)
    old = nx.load_model(write("old.yaml", text + "fill: {age: 1}"))
    text = text.replace("[[1], [3], [5]]", "[[2, 0], [0, 1], [7, 7]]").replace("[10, 1]", "[1, 1, 1]")
    new = nx.load_model(write("new.yaml", text + "fill: {age: 5}"))
    records = json.loads(json.dumps(recorded(mean_of(old, frame), old.schema)[0]))
    assert len(records[0]["age"]) <= 2001
    expected = [*np.array([[2, 0], [0, 1], [7, 7]])[frame.shop].mean(axis=0), np.log(frame.age.fillna(5)).mean()]
    np.testing.assert_allclose(restored("mean", new, records).raw, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("name", "value"), [("heating", ""), ("age", ""), ("district", "moon")])
def test_setting_a_gap_or_a_new_level_equals_having_it_in_the_file(write, name, value):
    changed = nexplain("contrib", *FILES, "--rows", 0, "--set", f"{name}={value}", "--format", "json").json
    rows = write("x.csv", TEST[:1].assign(**{name: value}).to_csv(index=False))
    assert (
        changed["explanations"] == nexplain("contrib", *MODEL, "--input", rows, "--format", "json").json["explanations"]
    )
    assert changed["settings"]["set"] == [f"{name}={value}"]
