"""Text columns that the network sees one-hot encoded."""

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain

import nexplain_cli as nx

LAYERS = """
scaler: {mean: [40, 0, 0, 0, 0], scale: [10, 1, 1, 1, 1]}
layers:
  - {weights: [[1, -1], [2, 1], [-1, 3], [0.5, 1], [4, -2]], bias: [0.1, 0.2], activation: tanh}
  - {weights: [1, 2]}
"""
RAW = "features: [age, region, plan]\ncategories: {region: [north, south, =east], plan: {levels: [1, 2], drop: 1}}"
DUMMIES = "features: [age, n, s, e, p]\ngroups: {region: [n, s, e], plan: [p]}"
TABLE = "Plan,age,region\n2,30,south\n1,55, North \n2.0,41,=east\n"
ENCODED = "age,n,s,e,p\n30,0,1,0,1\n55,1,0,0,0\n41,0,0,1,1\n"
METHODS = ["integrated-gradients", "deeplift", "shapley", "occlusion", "permutation", "gradient-shap"]


@pytest.fixture
def files(write):
    return ["--weights", write("raw.yaml", RAW + LAYERS), "--input", write("raw.csv", TABLE)]


@pytest.mark.parametrize(
    "command", [["contrib"], *(["feature-importance", "--baseline", "mean", "--method", method] for method in METHODS)]
)
def test_a_category_scores_as_the_group_of_its_dummies(write, files, command):
    by_hand = ["--weights", write("dummies.yaml", DUMMIES + LAYERS), "--input", write("dummies.csv", ENCODED)]
    assert nexplain(*command, *files, "--format", "csv").csv == nexplain(*command, *by_hand, "--format", "csv").csv


@pytest.mark.parametrize("name", ["region", "Region"])
def test_levels_are_reported_and_set_as_text(files, name):
    first = nexplain("contrib", *files, "--set", f"{name}==east", "--format", "json").json["explanations"][0]
    assert first["inputs"] == {"age": 30, "region": "=east", "plan": "2"}
    assert "south" in nexplain("contrib", *files).out
    assert "Levels of plan: 1, 2 (1 is dropped)" in nexplain("inspect", *files[:2]).out


@pytest.mark.parametrize("table", [TABLE.replace(",", ";"), TABLE.replace("south", '"south"'), "Title\n\n" + TABLE])
def test_other_dialects_read_the_same(write, files, table):
    assert nexplain("predict", *files[:2], "--input", write("other.csv", table)).out == nexplain("predict", *files).out


def test_data_frames_and_arrays_hold_levels_as_text(files):
    model, frame = nx.load_model("raw.yaml"), pd.read_csv("raw.csv")
    expected = [[float(row["y"])] for row in nexplain("predict", *files, "--format", "csv").csv]
    np.testing.assert_allclose(nx.predict(model, frame), expected)
    np.testing.assert_allclose(nx.predict(model, [30, "south", 2]), expected[:1])
    with pytest.raises(nx.InputError, match="column 'region': unknown level 'west'"):
        nx.predict(model, frame.assign(region="west"))


def test_an_unknown_level_is_an_error(write, files):
    nexplain("contrib", *files, "--set", "region=west").refused("unknown level 'west'", "north, south")
    write("raw.csv", TABLE.replace("=east", "sout"))
    nexplain("contrib", *files).refused("line 4, column 'region'", "Did you mean 'south'")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (", drop: 1", "", ["6 inputs", "has 5"]),
        ("drop: 1", "drop: 3", ["level to drop '3'"]),
        ("{region:", "{regoin:", ["Did you mean 'region'"]),
        ("south,", "north,", ["'north' appears twice"]),
        ("features: [age, region, plan]", "", ["needs 'features'"]),
    ],
)
def test_bad_declarations(write, old, new, words):
    nexplain("inspect", "--weights", write("m.yaml", RAW.replace(old, new) + LAYERS)).refused(*words)


def test_levels_that_are_numbers_or_missing(write):
    model = write(
        "m.yaml", f"features: [a, b]\ncategories: {{a: [0, 1, {2**53}, None]}}\nlayers: [{{weights: [1, 2, 3, 4, 0]}}]"
    )
    rows = nexplain("predict", "--weights", model, "--input", write("x.csv", "a;b\nTrue;0\n0,0;0\n"), "--format", "csv")
    assert [row["y"] for row in rows.csv] == ["2.0", "1.0"]
    with pytest.raises(nx.InputError, match="unknown level"):
        nx.predict(nx.load_model(model), {"a": [2**53 + 1], "b": [0]})
    assert nx.predict(nx.load_model(model), {"a": [None, pd.NA], "b": [0, 0]}).tolist() == [[4], [4]]
