import numpy as np
import pandas as pd
import pytest
from helpers import nexplain, sample
from hypothesis import given
from networks import model_of, random_layers, seeds

import nexplain_cli as nx

MODEL = """
features: [debt, plan, a, b, age]
categories: {plan: [basic, plus]}
fill: {age: 40}
groups: {both: [a, b]}
wording: {Debt: "=Debt is high, sadly", both: Two things}
layers: [{weights: [2, -1, 3, 1, 1, 0.1]}]
"""
ROWS = "who,debt,plan,a,b,age\nann,2.5,plus,1,1,\nbob,-1,basic,0,0,0\n"
FILES = ["--weights", "m.yaml", "--input", "rows.csv", "--id", "who"]


@pytest.fixture
def files(write):
    write("m.yaml", MODEL), write("rows.csv", ROWS)


@given(seeds)
def test_they_are_the_largest_positive_scores(seed):
    random, most = np.random.default_rng(seed), 1 + seed % 7
    model, rows = model_of(random_layers(random, ["tanh"], [5, 4, 2])), random.normal(size=(4, 5))
    result = nx.contrib(model, rows, reasons=most)
    for reasons, scores, row in zip(result.reasons, result.scores, rows.repeat(2, axis=0), strict=True):
        ranked = sorted(zip(scores, result.features, row, strict=True), reverse=True)
        assert [(each["score"], each["feature"], each["input"]) for each in reasons] == [
            each for each in ranked[:most] if each[0] > 0
        ]


def test_levels_gaps_groups_and_wording(files):
    result = nexplain("contrib", *FILES, "--reasons", 9, "--format", "json")
    assert [each["reasons"] for each in result.json["explanations"]] == [
        [
            {"feature": "debt", "score": 5, "input": 2.5, "text": "=Debt is high, sadly"},
            {"feature": "age", "score": 4, "input": None, "text": None},
            {"feature": "plan", "score": 3, "input": "plus", "text": None},
            {"feature": "both", "score": 2, "input": None, "text": "Two things"},
        ],
        [],
    ]
    table = " ".join(nexplain("contrib", *FILES, "--reasons", 2).out.split())
    assert "1 debt 2.5 +5 =Debt is high, sadly 2 age missing +4 Row 1 (id bob) Nothing raises the output y" in table


def test_flat_files(files):
    assert nexplain("contrib", *FILES, "--reasons", 2, "--format", "csv").out.splitlines() == [
        "row,id,target,prediction,reason_1,input_1,score_1,text_1,reason_2,input_2,score_2,text_2",
        '0,ann,y,14.0,debt,2.5,5.0,"\'=Debt is high, sadly",age,,4.0,',
        "1,bob,y,-3.0,,,,,,,,",
    ]
    assert nexplain("contrib", *FILES, "--reasons", 1, "--output", "out.parquet").status == 0
    assert pd.read_parquet("out.parquet").score_1.fillna(-1).tolist() == [5, -1]


def test_a_classifiers_columns():
    command = ["contrib", *sample("wine"), "--rows", 0, "--reasons", 1, "--format", "csv"]
    assert nexplain(*command).out.startswith("row,target,prediction,probability,reason_1,input_1,score_1\n")
    assert len({line["target"] for line in nexplain(*command, "--target", "all").csv}) == 3


def test_wording_survives_convert_and_renaming(files, write):
    nx.convert("m.yaml", "copy.yaml")
    write("wrapped.yaml", "from: copy.yaml\nfeatures: [owed, plan, a, b, age]\nwording: {age: Old}")
    (reasons,) = nx.contrib("wrapped.yaml", [[2.5, "basic", 1, 1, 40]], reasons=3).reasons
    assert [each["text"] for each in reasons] == ["=Debt is high, sadly", "Old", "Two things"]


def test_a_single_logit_gives_the_reasons_for_the_rows_own_class(write):
    model = write("m.yaml", "outputs: [no, yes]\nlayers: [{weights: [1, -3], activation: sigmoid}]")
    assert nx.contrib(model, [1, 1], reasons=1).reasons[0][0]["feature"] == "x2"
    assert nx.contrib(model, [1, 1], reasons=1, target="yes").reasons[0][0]["feature"] == "x1"


def test_words_are_reasons_too():
    result = nx.contrib(sample("reviews")[1], ["a wonderful film"], reasons=1)
    assert result.reasons[0][0]["feature"] == max(result.parts[0], key=lambda part: part["score"])["text"]


def test_refusals(files, write):
    nexplain("contrib", *FILES, "--reasons", 1, "--summary").refused("--summary")
    nexplain("feature-importance", *FILES, "--reasons", 1, "--method", "shapley", "--interactions").refused("JSON")
    permuted = ["feature-importance", *sample("wine"), "--method", "permutation", "--label", "cultivar"]
    nexplain(*permuted, "--reasons", 1).refused("no single row")
    with pytest.raises(nx.InputError, match="above 0"):
        nx.contrib("m.yaml", "rows.csv", reasons=0)
    for name, words in (("dept", "Did you mean 'debt'"), ("a", "group 'both'")):
        nexplain("inspect", "--weights", write("bad.yaml", MODEL.replace("Debt:", f"{name}:"))).refused(words)
