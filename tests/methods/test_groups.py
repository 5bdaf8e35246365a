from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample
from hypothesis import given, settings
from networks import model_of, random_layers, seeds

import nexplain_cli as nx
from nexplain_cli.render.plots.groups import groups_figure

CREDIT = sample("credit", "holdout.csv")
SUM = "layers: [{weights: [1, 10]}]"
TEAMS = pd.DataFrame({"a": [1.0, 3, 5, 7, 9], "team": ["x", "x", "x", "y", None], "b": [0.0, 0, 0, 1, 2]})


def summary(*arguments):
    return nexplain("contrib", *arguments, "--summary", "--format", "json")


@given(seeds)
@settings(max_examples=12)
def test_rankings_and_gaps_against_pandas(seed):
    random = np.random.default_rng(seed)
    model = model_of(random_layers(random, ["relu"], [3, 5, 2]))
    rows = pd.DataFrame(random.normal(size=(30, 3)), columns=["a", "b", "c"])
    team = pd.Series(random.permutation(list("x" * 8 + "y" * 15 + "z" * 7)))
    explain, options = [(nx.contrib, {}), (nx.feature_importance, {"baseline": "mean"})][seed % 2]
    grouped = explain(model, rows.assign(team=team), target="all", group_by="team", **options)
    scores = explain(model, rows, target="all", **options).scores.reshape(30, 2, 3)
    outputs = pd.DataFrame(nx.predict(model, rows), columns=model.outputs).groupby(team).mean()
    by_target = {name: pd.DataFrame(scores[:, n], columns=rows.columns) for n, name in enumerate(model.outputs)}
    assert (len(grouped.summary()), len(grouped.gaps())) == (18, 4)
    for entry in grouped.summary():
        own = by_target[entry["target"]][entry["feature"]]
        assert entry["mean_abs"] == pytest.approx(own[team == entry["group"]].abs().mean())
        gap = own[team == entry["group"]].mean() - own[team == "y"].mean()
        assert entry["gap"] == (None if entry["group"] == "y" else pytest.approx(gap))
    for gap in grouped.gaps():
        wanted = outputs[gap["target"]][gap["group"]] - outputs[gap["target"]]["y"]
        assert gap["passed"]
        assert (gap["gap"], gap["base"] + sum(gap["scores"].values())) == pytest.approx((wanted, wanted))


def test_the_check_of_a_gap_can_fail(write):
    result = nx.contrib(write("m.yaml", SUM), TEAMS, group_by="team")
    assert [gap["passed"] for gap in replace(result, scores=result.scores * 1.01).gaps()] == [False, False]


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_column_that_is_no_feature_in_each_format(write, form):
    getattr(TEAMS, f"to_{form}")(f"rows.{form}", index=False)
    found = summary("--weights", write("m.yaml", SUM), "--input", f"rows.{form}", "--group-by", "Team").json
    gaps = {gap["group"]: (gap["versus"], gap["scores"]) for gap in found["gaps"]}
    assert gaps == {"missing": ("x", {"b": 20, "a": 6}), "y": ("x", {"b": 10, "a": 4})}
    assert found["summary"] == nx.contrib("m.yaml", TEAMS, group_by="team").summary()


def test_a_feature_groups_as_the_model_reads_it_and_before_any_change(write):
    model = write("m.yaml", "features: [sex, n]\ncategories: {sex: [female, male]}\nlayers: [{weights: [0, 1, 1]}]")
    rows = {"sex": ["male", "Male ", "female"], "n": [10, 2, 2.5]}
    assert nx.contrib(model, rows, group_by="sex", set={"sex": "male"}).groups.tolist() == ["male", "male", "female"]
    assert [each["group"] for each in nx.contrib(model, rows, group_by="n").summary()[::2]] == ["2", "2.5", "10"]
    unnamed = write("sum.yaml", SUM)
    assert nx.contrib(unnamed, TEAMS[["a", "b"]], group_by="b").groups.tolist() == list("00012")
    assert nx.contrib(unnamed, [[1, 2], [3, 4]], group_by="x2").groups.tolist() == ["2", "4"]
    np.save("rows.npy", [[1, 2, 7], [3, 4, 8]])
    assert nx.contrib(unnamed, "rows.npy", group_by=2).groups.tolist() == ["7", "8"]


def test_spellings_of_another_column(write):
    table = write("rows.csv", "a,b,team\n1,1,1\n1,1,1.0\n1,1, Red\n1,1,red\n")
    result = summary("--weights", write("m.yaml", SUM), "--input", table, "--group-by", "team")
    assert {each["group"]: each["rows"] for each in result.json["summary"]} == {"1": 2, "Red": 1, "red": 1}
    assert "'Red' and 'red' are two groups" in result.err


def test_blocks_do_not_matter(write):
    rows = pd.DataFrame({"a": np.arange(60_000) % 7, "b": 1, "team": np.where(np.arange(60_000) < 50_000, "x", "y")})
    rows.to_csv(table := write("rows.csv", ""), index=False)
    (gap,) = summary("--weights", write("m.yaml", SUM), "--input", table, "--group-by", "team").json["gaps"]
    assert gap["scores"] == pytest.approx({"a": rows.a[50_000:].mean() - rows.a[:50_000].mean(), "b": 0})


def test_rows_that_differ_in_target_have_no_gap():
    result = summary(*CREDIT, "--group-by", "decision", "--target", "predicted")
    assert result.json["gaps"] == []
    assert {each["target"] for each in result.json["summary"]} == {"predicted"}
    assert "Name a class with --target" in result.err


def test_the_table_and_the_plot(write):
    TEAMS[:4].to_csv(table := write("rows.csv", ""), index=False)
    files = ["--weights", write("m.yaml", SUM), "--input", table]
    shown = " ".join(nexplain("contrib", *files, "--summary", "--group-by", "team", "--plot", "p.svg").out.split())
    assert all(words in shown for words in ("rows 3 1", "y minus x", "b +10 71.4%", "gap +14", "parts add up"))
    ranking, gap = groups_figure(nx.contrib("m.yaml", table, group_by="team").totals, 15, "").axes
    assert [bar.get_width() for bar in ranking.patches] == [3, 0, 7, 10]
    assert [bar.get_width() for bar in gap.patches] == [10, 4]


def test_words_by_group():
    texts = {"text": ["a good film", "a dull film", "good"], "site": ["x", "x", "y"]}
    (gap,) = nx.contrib(SAMPLES / "reviews/model.yaml", texts, target=1, group_by="site").gaps()
    assert gap["passed"]
    assert set(gap["scores"]) == {"a", "good", "dull", "film"}


def test_a_series_takes_the_group_of_its_last_line():
    lines = pd.read_csv(SAMPLES / "pump/test.csv")[:20].assign(shift=list("dn" * 10))
    result = nx.contrib(SAMPLES / "pump/model.yaml", lines, window=12, stride=3, group_by="shift")
    assert result.groups.tolist() == ["n", "d", "n"]


@pytest.mark.parametrize("method", ["pdp", "ale"])
def test_a_groups_curve_is_that_of_its_rows_alone(method):
    rows, options = pd.read_csv(CREDIT[3]), {"feature": "age", "grid": [21, 40, 65], "method": method}
    curves = nx.dependence(CREDIT[1], rows, group_by="decision", **options).curves
    assert [curve.group for curve in curves] == ["accept", "reject"]
    for curve in curves:
        (alone,) = nx.dependence(CREDIT[1], rows[rows.decision == curve.group], **options).curves
        np.testing.assert_allclose(curve.mean, alone.mean)


def test_refusals(write):
    summary(*CREDIT, "--group-by", "sexx").refused("no column 'sexx'", "Did you mean 'sex'")
    nexplain("dependence", *CREDIT, "--group-by", "team").refused("no column 'team'")
    summary(*CREDIT, "--group-by", "income:each").refused("over 250 values")
    nexplain("contrib", *CREDIT, "--group-by", "sex").refused("--summary")
    write("approved.json", summary(*CREDIT, "--group-by", "sex").out)
    gate = write("gate.yaml", "checks: [{drift: {against: approved.json, max_share_change: 1}}]")
    nexplain("check", gate, *CREDIT).refused("without --group-by")


def test_a_tiny_groups_gap_comes_last_and_is_called_no_evidence(write):
    rows = "a,b,team\n" + "0,0,most\n" * 11 + "1,0,many\n" * 10 + "9,0,few\n" * 9
    flags = ["--weights", write("m.yaml", SUM), "--input", write("x.csv", rows), "--summary", "--group-by", "team"]
    _, first, last = nexplain("contrib", *flags).out.split("Gap in ")
    assert "many minus most" in first and "no evidence" not in first
    assert "few minus most" in last and "With 9 rows, this gap is no evidence." in last
