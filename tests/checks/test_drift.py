"""`drift`, and what a summary stores for it."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, SAMPLES, nexplain
from media.test_gaps import INDEXED

import nexplain_cli as nx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(RANDOM.normal(size=(400, 3)).round(4), columns=["a", "b", "c"])
FRAME -= FRAME.mean()
WEIGHTS = np.array([1, -0.8, 0.5])
SHARES = (FRAME * WEIGHTS).abs().mean() / (FRAME * WEIGHTS).abs().mean().sum()


def dense(weights, activation="identity", **keys):
    layers = [{"weights": np.asarray(weights).tolist(), "activation": activation}]
    Path("m.yaml").write_text(json.dumps({"layers": layers, **keys}))
    return nx.load_model("m.yaml")


def approve(model, data, **options):
    nx.explain(model, data, **options).save("old.json", summary=True)
    return json.loads(Path("old.json").read_text())


def drift(model, data, explain=None, against="old.json", **options):
    rule = {"drift": {"against": str(against), "max_share_change": 0.07, "explain": explain}}
    Path("gate.yaml").write_text(json.dumps({"checks": [rule]}))
    return nx.check("gate.yaml", model, data, **options).outcomes[0].verdict


@pytest.fixture(autouse=True)
def folder(write):
    pass


@pytest.mark.parametrize("activation", ["sigmoid", "identity"])
def test_a_reversal_and_a_shift_have_their_exact_sizes(activation):
    approve(dense(WEIGHTS, activation), FRAME)
    assert drift(dense(WEIGHTS * [1.02, 0.98, 1], activation), FRAME).passed
    verdict = drift(dense(WEIGHTS * [1, -1, 1], activation), FRAME)
    assert (verdict.measured, verdict.features) == (pytest.approx(2 * SHARES.b), ["b"])
    assert "signed share of b went from -" in verdict.message
    verdict = drift(dense(WEIGHTS, activation), FRAME - 0.4 * np.sign(WEIGHTS))
    assert verdict.measured == pytest.approx(0.4 * 2.3 / (FRAME * WEIGHTS).abs().mean().sum())
    assert verdict.message.startswith("the mean of y went from")
    assert f"({verdict.measured:.1%} of the scores)" in verdict.message


def test_signed_shares_against_pandas():
    rows = pd.read_csv(SAMPLES / "rents/test.csv")
    (stored,) = approve(SAMPLES / "rents/model.yaml", rows)["directions"]
    result = nx.explain(SAMPLES / "rents/model.yaml", rows)
    scores = result.to_frame()
    shares = scores.abs().mean() / scores.abs().mean().sum()
    assert stored["mean"] == pytest.approx(result.values.mean())
    for name in ("area", "age", "floor"):
        assert stored["signed_shares"][name] == pytest.approx(shares[name] * scores[name].corr(rows[name]))
    for name in ("district", "heating"):
        common = rows[name].value_counts().loc[lambda counts: counts >= 10].index
        expected = {level: shares[name] * scores[name].corr(rows[name] == level) for level in common}
        assert stored["signed_shares"][name] == pytest.approx(expected)


def test_three_classes_are_judged_each_on_its_own_rows():
    weights = np.array([[2, -1, -1], [-1, 2, -1], [0.3, 0.2, 1]])
    old = approve(dense(weights, "softmax"), FRAME)
    assert drift(dense(weights * 1.02, "softmax"), FRAME).passed
    assert approve(dense(weights[:, [1, 0, 2]], "softmax"), FRAME)["summary"][0] == pytest.approx(old["summary"][0])
    assert drift(dense(weights, "softmax"), FRAME).measured > 0.5  # although the shares are the same
    approve(model := dense(weights, "softmax"), FRAME)
    firsts = (FRAME.to_numpy() @ weights).argmax(axis=1) == 0
    changes = drift(model, FRAME[firsts]).details["changes"]
    assert {"kind": "rate", "feature": None, "before": firsts.mean(), "after": 1} in changes


def test_many_small_shares_do_not_hide_a_reversal():
    rows = RANDOM.normal(size=(100, 60))
    approve(dense(np.ones(60)), rows := rows - rows.mean(axis=0))
    assert drift(dense(-np.ones(60)), rows).measured == pytest.approx(1)
    assert drift(dense(np.where(np.arange(60), 1, -1)), rows).passed


@pytest.mark.parametrize(
    ("name", "last", "cut", "parts"),
    [
        ("reviews", ["W1", "b1"], {"rows": "0-99"}, None),
        ("pump", ["W0", "b0"], {"sequence": "run", "rows": "0-11"}, None),
        ("pump", ["W0", "b0"], {"sequence": "run", "rows": "0-11"}, "variable"),
        ("pump", ["W0", "b0"], {"sequence": "run", "window": 12, "stride": 12}, "step"),
    ],
)
def test_texts_and_series(write, name, last, cut, parts):
    for file in (SAMPLES / name).iterdir():
        write(file.name, file.read_bytes())
    old = approve("model.yaml", "test.csv", method="deeplift", parts=parts, **cut)
    assert drift("model.yaml", "test.csv", **cut).measured == 0
    assert name == "reviews" or old["settings"]["baseline_values"]
    arrays = {key: -array if key in last else array for key, array in np.load("model.npz").items()}
    np.savez("model.npz", **arrays)
    assert drift("model.yaml", "test.csv", **cut).measured > 0.2


@pytest.mark.parametrize("name", ["mean", "rows"])
def test_a_summary_of_the_release_is_judged_on_its_shares(name):
    """0c94226 wrote these, with `--baseline mean` and with the first three rows as a file."""
    files = SAMPLES / "rents/model.yaml", SAMPLES / "rents/test.csv"
    verdict = drift(*files, against=DATA / f"saved/summaries/{name}.json")
    assert verdict.measured == 0 and "only shares" in verdict.message
    assert not drift(*files, against=DATA / f"saved/summaries/{name}.json", rows="0-1").passed


def test_python_saves_what_the_command_writes(write):
    dense(WEIGHTS), FRAME.to_csv("x.csv", index=False)
    printed = nexplain("feature-importance", "--weights", "m.yaml", "--input", "x.csv", "--summary", "--format", "json")
    assert approve("m.yaml", "x.csv")["settings"] == printed.json["settings"]
    assert printed.json["settings"]["baseline_values"] == [pytest.approx({"a": 0, "b": 0, "c": 0})]


def numbers_in(value):
    if isinstance(value, dict | list):
        return {n for each in (value.values() if isinstance(value, dict) else value) for n in numbers_in(each)}
    return {value} if isinstance(value, float) else set()


@pytest.mark.parametrize(("option", "count"), [("baseline", 1), ("baseline", 50), ("train", 1), ("train", 9)])
def test_rows_are_stored_as_a_name_and_a_hash(write, option, count):
    model, people = dense(WEIGHTS, features=list(FRAME)), (FRAME[:count] + 7).round(4)
    path = Path(write("private/people.csv", people.to_csv(index=False)))
    old = approve(model, FRAME, **{option: path})
    assert old["settings"]["baseline_values"] is None and numbers_in(old).isdisjoint(people.to_numpy().flat)
    assert old["settings"]["baseline_source"]["file_sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()

    def judged(path):
        given = {"explain": {"baseline": str(path)}} if option == "baseline" else {"train": path}
        return drift(model, FRAME, **given).measured

    assert judged(path) == judged(write("copy.csv", people[["c", "a", "b"]].to_csv(index=False, sep=";"))) == 0
    for attempt in (lambda: drift(model, FRAME), lambda: judged(write("other.csv", (people + 1).to_csv(index=False)))):
        with pytest.raises(nx.InputError, match=rf"people\.csv.*{option}"):
            attempt()
    write("people.csv", path.read_bytes())
    assert drift(model, FRAME).measured == 0  # it lies beside the summary


def test_a_black_boxs_background_is_not_stored_either():
    def risk(rows):
        return rows.a * rows.b + rows.c

    old = approve(risk, FRAME, seed=3, rows="0-19")
    assert old["settings"]["baseline_values"] is None and numbers_in(old).isdisjoint(FRAME.to_numpy().flat)
    assert drift(risk, FRAME, rows="0-19").measured == 0
    with pytest.raises(nx.InputError, match="train"):
        drift(risk, FRAME + 2, rows="0-19")
    assert not drift(risk, FRAME + 2, train=FRAME, rows="0-19").passed


LOGGED = INDEXED.replace(
    "  - {type: concatenate, inputs: [vector, age]}",
    "  - {name: log, type: activation, inputs: age, activation: log}\n  - {type: concatenate, inputs: [vector, log]}",
)


@pytest.mark.parametrize("count", [12, 40, 500])
def test_a_transformed_column_holds_no_ones_own_value(write, count):
    rows = pd.DataFrame({"shop": [2] + [1] * (count - 1), "age": RANDOM.lognormal(3, 1, count)})
    model = nx.load_model(write("m.yaml", LOGGED))
    (stored,) = approve(model, rows, baseline="mean")["settings"]["baseline_values"]
    values, weights = np.array(stored["age"]).T
    assert not np.isin(values, rows.age).any() and weights.min() * count > 9.99
    assert values @ weights == pytest.approx(rows.age.mean())
    assert dict(stored["shop"]) == pytest.approx({1: 1 - 1 / count, "(rare levels)": 1 / count})
    assert drift(model, rows).measured == 0  # with the same rows at hand


@pytest.mark.parametrize("ages", [[30] * 20, [30] * 20 + [31, 99], [np.nan] * 20 + [99]])
def test_common_values_stay_exact_and_too_few_rare_ones_are_left_out(write, ages):
    model = nx.load_model(write("m.yaml", LOGGED + "fill: {age: 1}"))
    (stored,) = approve(model, pd.DataFrame({"shop": 1, "age": ages}), baseline="mean")["settings"]["baseline_values"]
    assert stored["age"] == [[30 if ages[0] == 30 else None, 1]]


def test_a_rare_level_is_not_named():
    model = dense([1, 0, 1, 2, 3], features=["a", "town"], categories={"town": ["Arden", "Belmore", "Corvin", "Dun"]})
    approve(model, rows := FRAME[["a"]].assign(town=["Corvin"] + ["Arden"] * 199 + ["Belmore"] * 200))
    assert "Corvin" not in Path("old.json").read_text() and "Dun" not in Path("old.json").read_text()
    assert 0 < drift(model, rows[::-1]).measured < 0.01


def test_a_model_file_holds_no_lone_training_row():
    dense(WEIGHTS)
    with pytest.raises(nx.InputError, match="one training row"):
        nx.load_model("m.yaml", train=FRAME[:1]).save("out.yaml")
    assert "baseline_values" not in approve(nx.load_model("m.yaml", train=FRAME[:2]), FRAME)["settings"]


@pytest.mark.parametrize(
    "damage",
    [{"directions": 3}, {"directions": [{"target": "y"}]}, {"baseline_source": []}, {"method": "lime"}, {"seed": -1}],
)
def test_a_damaged_summary_is_refused(damage):
    old = approve(model := dense(WEIGHTS), FRAME)
    (old if "directions" in damage else old["settings"]).update(damage)
    Path("old.json").write_text(json.dumps(old))
    with pytest.raises(nx.InputError, match=r"old\.json"):
        drift(model, FRAME)
