import json

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain

import nexplain_cli as nx

MODEL = "{features: [a], layers: [{weights: [1]}]}"


def sizes(*flags):
    found = nexplain("contrib", "--weights", "m.yaml", "--input", "x.csv", "--summary", "--format", "json", *flags)
    return [(entry["group"], entry["rows"]) for entry in found.json["summary"]]


def groups(values, by="n", **options):
    return nx.contrib("m.yaml", pd.DataFrame({"a": 1.0, "n": values}), group_by=by, **options).groups


@pytest.fixture(autouse=True)
def model(write):
    write("m.yaml", MODEL)


@pytest.mark.parametrize("column", ["a", "n"])
def test_bands_hold_their_lower_edge_and_come_in_numeric_order(write, column):
    values = [100, 99.5, 20, 9, 8.99, -2.5, -3]
    write("x.csv", pd.DataFrame({"a": values, "n": values}).to_csv(index=False))
    assert sizes("--group-by", f"{column}:-2.5,9,100,500") == [
        ("under -2.5", 1),
        ("-2.5 to under 9", 2),
        ("9 to under 100", 3),
        ("100 to under 500", 1),
    ]


def test_quartiles_are_those_of_the_whole_table(write):
    values = np.sort(np.random.default_rng(0).lognormal(size=40_000))
    write("x.csv", pd.DataFrame({"a": values, "n": values}).to_csv(index=False))
    found = sizes("--group-by", "n")
    assert [count for _, count in found] == [10_000] * 4 and found == sizes("--group-by", "a")
    assert float(found[0][0].split()[1]) == pytest.approx(np.quantile(values, 0.25), abs=1e-3)
    assert sizes("--group-by", "n", "--rows", "0-99") == [(found[0][0], 100)]


def test_quartiles_agree_with_pandas_and_gaps_stand_apart():
    values = pd.Series(np.random.default_rng(1).normal(size=203)).mask(lambda each: each.index < 3)
    for found in (groups(values), groups([0] * 203, by=values), groups([0] * 203, by=values.to_numpy())):
        assert list(found[:3]) == ["missing"] * 3
        assert pd.factorize(found[3:])[0].tolist() == pd.factorize(pd.qcut(values[3:], 4))[0].tolist()


def test_ties_give_fewer_bands_and_few_values_give_none():
    assert groups([0] * 80 + list(range(1, 21))).tolist() == ["under 1"] * 80 + ["1 and over"] * 20
    assert len(set(groups([*range(10), None]))) == 11 and len(set(groups(range(11)))) == 4
    assert len(set(groups(range(11), "n:each"))) == 11 and len(set(groups([*range(11), "unknown"]))) == 12


def test_a_column_of_words_has_no_bands():
    with pytest.raises(nx.InputError, match="holds levels, such as 'rent', so it has no bands"):
        groups([None, "rent", "own"], "n:1,2")


def test_decimal_commas_and_a_colon_in_the_name(write):
    write("x.csv", "a;pay:net;pay\n" + "".join(f"0,5;{n}.000;{n},5\n" for n in range(1, 13)) + "1;NA;\n")
    assert sizes("--group-by", "pay:net:4000") == [("under 4000", 3), ("4000 and over", 9), ("missing", 1)]
    assert sizes("--group-by", "pay:2.5") == [("under 2.5", 1), ("2.5 and over", 11), ("missing", 1)]
    assert sizes("--group-by", "pay:net")[1] == ("4000 to under 7000", 3)


def test_curves_and_bare_arrays_take_bands():
    rows = np.arange(-10.0, 110, 10)[::-1, None]
    curves = nx.dependence("m.yaml", rows, group_by="a:5,20,100").curves
    assert [curve.group for curve in curves] == ["under 5", "5 to under 20", "20 to under 100", "100 and over"]


def test_a_gate_takes_bands_and_never_cuts_its_labels(write):
    weights = np.vstack([np.arange(12), np.zeros(12)]).tolist()
    layer = {"weights": weights, "bias": (-(np.arange(12) ** 2) / 2).tolist(), "activation": "softmax"}
    write("c.yaml", json.dumps({"features": ["a", "age"], "layers": [layer]}))
    rows = pd.DataFrame({"a": np.arange(480) % 12, "age": np.arange(480) // 40 + 20}).assign(y=lambda each: each.a)
    rows.loc[(rows.age >= 26) & (rows.index % 24 == 3), "a"] = 4

    def rates(by, **rule):
        rule = {"by": by, "class": 3, "max_difference": 1, **rule}
        (outcome,) = nx.check(write("g.yaml", json.dumps({"checks": [{"outcome_gap": rule}]})), "c.yaml", rows).outcomes
        return {each["group"]: each["rate"] for each in outcome.verdict.details["groups"]}

    assert rates("age:26", measure="true_positive", label="y") == {"under 26": 1, "26 and over": 0.5}
    assert len(rates("age")) == 4 and len(rates("age:each")) == 12


@pytest.mark.parametrize(
    ("by", "words"),
    [("n:50,30", "rising"), ("n:1,000", "rising"), ("n:", "rising"), ("n:nan", "rising"), ("m:3", "no column 'm'"),
     ("n:3", "found 'x'"), ([1, 2, 3], "has 3 values, but there are 2 rows"),
     pytest.param(f"n:{','.join(map(str, range(250)))}", "over 250 bands", id="many")],
)  # fmt: skip
def test_refusals(by, words):
    with pytest.raises(nx.InputError, match=words):
        groups([1, "x"], by)
