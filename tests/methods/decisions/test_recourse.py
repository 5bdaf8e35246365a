"""Constraints as a user declares them, and the places that they travel to."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain
from reports import page
from sklearn.ensemble import HistGradientBoostingClassifier

import nexplain_cli as nx

JOBS = ["clerk", "0<=X<5", "sales, retail", "1", "2", "3"]
RULES = {
    "freeze": ["age"],
    "only_up": ["income"],
    "range": {"debt": "-1.5:", "job": JOBS[:3]},
    "cost": {"income": 10.0},
}


@pytest.fixture
def files(write):
    """Row 0 needs 0.5 more, which any one feature can give."""

    def made(recourse=None, **more):
        random = np.random.default_rng(0)
        frame = pd.DataFrame(random.normal(size=(120, 3)).round(2), columns=["age", "income", "debt"])
        frame.iloc[0] = 0
        frame.assign(job=np.resize(JOBS, 120)).to_csv("x.csv", index=False)
        layer = {"weights": [9, 2, -1, 0, 1, 2, 3, 4, 5], "bias": [-0.5], "activation": "sigmoid"}
        model = {"features": [*frame, "job"], "categories": {"job": JOBS}, "outputs": ["no", "yes"], "layers": [layer]}
        return ["--weights", write("m.yaml", json.dumps(model | {"recourse": recourse} | more)), "--input", "x.csv"]

    return made


def changes(model="m.yaml", data="x.csv", **options):
    [row] = nx.counterfactual(model, data, rows=[0], **options)
    return {name: change.after for name, change in row.counterfactuals[0].changes.items()} if row.found else None


def test_options_add_to_the_models_constraints(files):
    files(RULES)
    assert changes() == {"debt": pytest.approx(-0.5, abs=1e-3)}
    assert list(changes(cost={"income": 1})) == ["income"]
    assert changes(freeze=["debt", "income"], range={"job": JOBS[:1] + JOBS[2:]}) == {"job": "sales, retail"}
    assert changes(freeze=["job", "income"], range={"debt": (-9, 9)}, to=">=0.8") is None
    assert list(changes(nx.load_model("m.yaml", recourse={}))) == ["age"]


@pytest.mark.parametrize(
    ("terms", "allowed", "advised"),
    [
        ([36, 60], {}, 36),
        ([12, 24, 36, 60], {}, 36),
        ([12, 24, 60], {"term": "20:"}, 24),
        ([36, 60], {"term": "6:"}, 47),
    ],
)
def test_a_number_with_a_few_values_takes_none_between_them(terms, allowed, advised, write):
    layer = {"weights": [-1], "bias": [47.5], "activation": "sigmoid"}
    write("m.yaml", json.dumps({"features": ["term"], "outputs": ["no", "yes"], "layers": [layer]}))
    frame = pd.DataFrame({"term": np.resize(terms[::-1], 40)})
    assert changes(data=frame, range=allowed) == {"term": advised}
    assert changes(data=frame, range=allowed, proof_seconds=0) == {"term": advised}


def test_they_are_saved_converted_and_shown(files, write):
    files()
    nx.load_model("m.yaml", recourse=RULES | {"range": {"debt": (-1.5, None), "job": set(JOBS[:3])}}).save("saved.yaml")
    assert nexplain("convert", "--weights", write("w.yaml", "from: saved.yaml"), "--output", "again.yaml").status == 0
    assert nx.inspect("again.yaml")["recourse"] == RULES
    assert "Recourse: frozen: age; only up: income" in nexplain("inspect", "--weights", "again.yaml").out
    assert nx.counterfactual("again.yaml", "x.csv", rows=[0]).settings["recourse"] == RULES


def test_the_report_follows_them_and_takes_a_band(files):
    [found] = page(*files(RULES), "--explain", 0, "--to", "0.6:0.7", "--cost", "job=9").all(".counterfactual")
    assert "0.6 <= yes <= 0.7" in found.text and "debt" in found.text and "age" not in found.text
    assert "frozen: age; only up: income" in Path("report.html").read_text()


def test_with_no_constraints_a_table_offers_others_and_says_how_to_freeze(files):
    table = " ".join(nexplain("counterfactual", *files(), "--rows", 0).out.split())
    assert "1 age" in table and "2 income" in table and "3 debt" in table and "add --freeze age," in table
    table = nexplain("counterfactual", *files(RULES), "--rows", 0).out
    assert "\n2 " not in table and "--freeze" not in table and "Constraints: frozen: age" in table


@pytest.mark.parametrize(
    ("written", "level"),
    [("job=0<=X<5", "0<=X<5"), ("job=sales, retail", JOBS[2]), ('job=clerk,"sales, retail"', JOBS[2])],
)
def test_a_level_may_hold_a_sign_or_a_comma(files, written, level):
    files({"freeze": ["age", "income", "debt"]})
    assert changes(range=written) == {"job": level}


def test_a_list_of_two_numbers_is_two_levels_of_a_category(files):
    files({"range": {"job": [1, 3], "debt": [None, 2]}})
    assert nx.inspect("m.yaml")["recourse"]["range"] == {"job": ["1", "3"], "debt": ":2"}


@pytest.mark.parametrize(
    ("recourse", "words"),
    [
        (["age"], "expected keys"),
        ({"frozen": ["age"]}, "unknown key"),
        ({"freeze": ["agee"]}, "Did you mean 'age'"),
        ({"freeze": "age", "only_up": "age"}, "contradict"),
        ({"only_up": "job"}, "holds levels"),
        ({"range": {"job": ["clerc"]}}, "Did you mean 'clerk'"),
        ({"range": {"job": []}}, "no value"),
        ({"range": {"debt": [5, 1]}}, "no value"),
        ({"range": {"debt": [1, 2, 3]}}, "LOW:HIGH"),
        ({"range": {"debt": "-inf:inf"}}, "LOW:HIGH"),
        ({"range": {"debt": ["a", "b"]}}, "number"),
        ({"range": {"debt": None}}, "empty"),
        ({"cost": {"debt": 0}}, "from 0.001"),
        ({"cost": {"debt": "high"}}, "number"),
        ({"cost": {"debt": [1, 2]}}, "single value"),
        ({"cost": 3}, "NAME=MULTIPLIER"),
        ({"cost": {"dept": 2}}, "Did you mean 'debt'"),
    ],
)
def test_a_bad_declaration_is_refused_on_loading(files, recourse, words):
    nexplain("predict", *files(recourse)).refused("m.yaml", "recourse", words)
    files()
    with pytest.raises(nx.InputError, match="recourse"):
        nx.load_model("m.yaml", recourse=recourse)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--only-down income", "'only_up' under 'recourse' and --only-down contradict"),
        ("--range age=0:1", "'freeze' under 'recourse' and --range contradict"),
        ("--range job=3", "no value"),
        ("--range debt=:-2", "no value"),
        ("--cost debt=-1", "--cost"),
        ("--to 0.4:0.2", "low end"),
        ("--to 0.2:1.4", "between 0 and 1"),
        ("--to 0:1", "between 0 and 1"),
        ("--to 0.2:x", "expected a number"),
    ],
)
def test_a_bad_option_is_refused(files, arguments, words):
    nexplain("counterfactual", *files(RULES), *arguments.split()).refused(words)


def test_they_follow_features_that_a_table_names(files, write):
    files()
    recourse = {"freeze": ["x1"], "only_up": ["x3"], "range": {"x2": "0.75:2"}, "cost": {"x2": 2}}
    layer = {"weights": [9, 2, -1], "bias": [-0.5], "activation": "sigmoid"}
    write("m.yaml", json.dumps({"layers": [layer], "recourse": recourse}))
    assert changes(ignore=["job"]) == {"income": 0.75}


def test_a_model_of_text_takes_none():
    with pytest.raises(nx.InputError, match="for tables"):
        nx.load_model(SAMPLES / "reviews/model.yaml", recourse={"freeze": "text"})


@pytest.mark.parametrize(
    ("weights", "activation", "task", "to"),
    [
        ([1], "sigmoid", "classifier", None),
        ([[0, 1]], "softmax", "classifier", None),
        ([[5, 1]], "sigmoid", "multilabel", "yes"),
    ],
)
def test_a_goal_follows_the_threshold(write, weights, activation, task, to):
    layers = [{"weights": weights, "activation": activation}]
    model = write("m.yaml", json.dumps({"outputs": ["no", "yes"], "task": task, "threshold": 0.2, "layers": layers}))
    low, high = nx.counterfactual(model, {"x": [-3, -1, *np.linspace(-4, 4, 40)]}, rows="0-1", to=to)
    assert high.now.prediction == low.counterfactuals[0].prediction == "yes" and low.optimal and high.optimal
    assert 0 <= low.counterfactuals[0].changes["x"].after - np.log(1 / 4) < 1e-4
    assert high.already_met if to else 0 < np.log(1 / 4) - high.counterfactuals[0].changes["x"].after < 1e-4


@pytest.mark.parametrize("seconds", [0, 5])
def test_a_supplied_number_takes_its_own_column_of_indicators_along(write, seconds):
    model = write("m.yaml", "features: [pay, absent]\nfill: {pay: 0}\nlayers: [{weights: [1, -1]}]")
    pay = np.resize([np.nan, 1.5, 2.5, 3.5], 120)
    rows = {"pay": pay, "absent": np.isnan(pay) * 1}
    assert changes(model, rows, to=">=-0.5", proof_seconds=seconds) == {"pay": 2.5, "absent": 0}
    assert changes(model, rows, to=">=-0.5", proof_seconds=seconds, freeze="pay") is None


def test_a_column_with_no_values_is_supplied_only_within_a_range(write):
    model = write("m.yaml", "features: [pay, debt]\nfill: {pay: 0}\nlayers: [{weights: [1, 0]}]")
    rows = {"pay": [np.nan] * 2, "debt": [1, 2]}
    assert changes(model, rows, to=">=7") is None
    assert changes(model, rows, to=">=7", range={"pay": (0, 1e12)}) == {"pay": 5e11}


@pytest.mark.parametrize(("count", "is_tied"), [(40, True), (38, False)])
def test_a_pair_is_barred_once_chance_would_give_ten(write, count, is_tied):
    model = write("m.yaml", "features: [a, b]\nlayers: [{weights: [1, 0]}]")
    flags = np.resize([0, 1], count)
    assert changes(model, {"a": flags, "b": flags}, to=">=1") == ({"a": 1, "b": 1} if is_tied else {"a": 1})


def test_a_pair_that_the_row_has_already_may_stay(write):
    model = write("m.yaml", "features: [a, b, c]\nlayers: [{weights: [0, 0, 1]}]")
    train = {"a": np.resize([0, 1], 80), "b": np.resize([0, 1], 80), "c": np.resize([0, 0, 1, 1], 80)}
    assert changes(model, {"a": [0], "b": [1], "c": [0]}, train=train, to=">=1") == {"c": 1}


def test_trees_keep_the_same_constraints():
    random = np.random.default_rng(0)
    line = random.choice(["none", "dsl"], 400)
    backup = np.where(line == "none", "no line", random.choice(["on", "off"], 400))
    frame = pd.DataFrame({"line": line, "backup": backup}, dtype="category").assign(age=random.normal(size=400))
    trees = HistGradientBoostingClassifier(max_iter=15).fit(frame, (backup == "on") | (frame.age > 1))
    frame = frame.sort_values(["line", "age"], ascending=[False, True])
    model = nx.load_model(trees, example=frame, recourse={"cost": {"age": 50}})
    assert changes(model, frame) == {"line": "dsl", "backup": "on"}
    assert list(changes(model, frame, range={"backup": ["no line", "off"]})) == ["age"]
