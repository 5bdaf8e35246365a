import numpy as np
import pytest
from helpers import SAMPLES, nexplain, sample
from networks import model_of, random_layers
from sklearn.inspection import partial_dependence
from sklearn.neural_network import MLPClassifier

import nexplain_cli as nx
from nexplain_cli.render.plots.dependence import dependence_figure

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(60, 3))
LEVELS = "features: [plan, age]\ncategories: {plan: [basic, plus, top]}\nlayers: [{weights: [1, 5, 2, 0.1]}]"
PEOPLE = {"plan": ["basic", "plus", "plus", "top"], "age": [20, 30, 40, 70]}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_partial_dependence_is_scikit_learns():
    fitted = MLPClassifier((5,), max_iter=30, random_state=0).fit(ROWS, ROWS[:, 0] * ROWS[:, 1] > 0)
    model = model_of(list(zip(fitted.coefs_, fitted.intercepts_, ["relu", "sigmoid"], strict=True)))
    theirs = partial_dependence(fitted, ROWS, [1], kind="both", grid_resolution=5)
    (curve,) = nx.dependence(model, ROWS, feature="x2", grid=theirs["grid_values"][0], individual=True).curves
    np.testing.assert_allclose(curve.mean, theirs["average"][0])
    np.testing.assert_allclose(curve.individual, theirs["individual"][0])


def test_local_effects_against_a_loop():
    model = model_of(random_layers(np.random.default_rng(1), ["tanh"], [3, 6, 1]))
    (curve,) = nx.dependence(model, ROWS, feature="x1", method="ale").curves
    edges, effects, counts = curve.values, [0.0], []
    for n in range(1, len(edges)):
        inside = ROWS[((ROWS[:, 0] > edges[n - 1]) | (n == 1)) & (ROWS[:, 0] <= edges[n])]
        low, high = (nx.predict(model, inside, set={"x1": edge}) for edge in edges[n - 1 : n + 1])
        effects.append(effects[-1] + (high - low).mean())
        counts.append(len(inside))
    middles = (np.array(effects[1:]) + effects[:-1]) / 2
    np.testing.assert_allclose(curve.mean, effects - np.average(middles, weights=counts), atol=1e-12)
    assert curve.count == len(ROWS)


def test_levels(write):
    by_method = {name: nx.dependence(write("m.yaml", LEVELS), PEOPLE, method=name).curves[0] for name in ("pdp", "ale")}
    assert by_method["pdp"].values == ["basic", "plus", "top"]
    np.testing.assert_allclose(by_method["pdp"].mean, [5, 9, 6])
    np.testing.assert_allclose(by_method["ale"].mean, np.array([1, 5, 2]) - 13 / 4)
    (chosen,) = nx.dependence("m.yaml", PEOPLE, feature="plan", grid="top,basic").curves
    assert (chosen.values, chosen.mean.tolist()) == (["top", "basic"], [6, 5])


def test_local_effects_reach_across_bins_without_rows(write):
    model = write("m.yaml", LEVELS.replace("top]", "gold, top]").replace("2, 0.1", "9, 2, 0.1"))
    people = {"plan": ["basic", "top", "basic", "top"], "age": [20, 30, 40, 70]}
    (plan,) = nx.dependence(model, people, feature="plan", method="ale").curves
    assert (plan.values, (plan.mean - plan.mean[0]).tolist()) == (["basic", "plus", "top"], [0, 4, 1])
    (age,) = nx.dependence(model, people, feature="age", method="ale", grid=range(0, 100, 5)).curves
    assert age.values == [15, 20, 30, 40, 70]
    np.testing.assert_allclose(np.diff(age.mean) / np.diff(age.values), 0.1)


def test_a_groups_local_effects_end_with_its_rows(write):
    flags = ["--weights", write("m.yaml", LEVELS), "--feature", "age", "--method", "ale", "--group-by", "age:35"]
    table = nexplain("dependence", *flags, "--input", write("x.csv", "plan,age\ntop,20\ntop,30\ntop,40\ntop,70\n")).out
    lines = [["20", "-0.5"], ["30", "0.5", "-1.5"], ["40", "-0.5"], ["70", "2.5"]]
    assert [line.split() for line in table.splitlines()[-4:]] == lines
    by_plan = nx.dependence("m.yaml", PEOPLE, feature="plan", method="ale", group_by="age:25,60")
    assert [line.get_xdata().tolist() for line in by_plan.plot().axes[0].lines[:3]] == [[0, 1], [0, 1, 2], [1, 2]]


def test_the_bars_of_all_features_share_a_scale(write):
    flags = ["--weights", write("m.yaml", "features: [a, b]\nlayers: [{weights: [1, 0]}]")]
    table = nexplain("dependence", *flags, "--input", write("x.csv", "a,b\n0,1\n4,2\n")).out
    assert [line.count("█") for line in table.splitlines() if "│" in line] == [0, 24, 12, 12]


def test_the_plot_draws_the_curves_largest_first(write):
    panels = dependence_figure(nx.dependence(write("m.yaml", LEVELS), PEOPLE), 15).axes
    assert [axes.get_xlabel() for axes in panels] == ["age", "plan"]
    np.testing.assert_allclose(panels[0].lines[0].get_xydata(), [[20, 5.25], [30, 6.25], [40, 7.25], [70, 10.25]])


@pytest.mark.parametrize("method", ["pdp", "ale"])
def test_every_format_on_a_model_with_gaps(method):
    command = ["dependence", *sample("rents"), "--method", method]
    curves = nexplain(*command, "--format", "json").json["curves"]
    assert [float(line["mean"]) for line in nexplain(*command, "--format", "csv").csv] == [
        v for c in curves for v in c["mean"]
    ]
    assert max(map(len, nexplain(*command).out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--feature colour", ["unknown feature"]),
        ("--target nobody", ["unknown target"]),
        ("--grid 1,2", ["--feature"]),
        ("--feature alcohol --grid 1,x", ["--grid for alcohol"]),
        ("--feature alcohol --grid 1,2 --method ale", ["no row lies"]),
        ("--method ale --individual", ["pdp"]),
    ],
)
def test_refusals(options, words):
    nexplain("dependence", *sample("wine"), *options.split()).refused(*words)


@pytest.mark.parametrize("method", ["pdp", "ale"])
@pytest.mark.parametrize("dropped", [False, True])
def test_a_one_hot_group_gives_the_curve_of_its_column_of_levels(write, method, dropped):
    plans = ["basic", "plus", "top"][: 3 - dropped]
    layers = f"layers: [{{weights: {[*[1, -2, 0.5][: len(plans)], 0.02]}, activation: tanh}}]"
    levels = f"{{levels: [basic, plus, top]{', drop: top' * dropped}}}"
    write("levels.yaml", f"features: [plan, age]\ncategories: {{plan: {levels}}}\n{layers}")
    write("group.yaml", f"features: {[*plans, 'age']}\ngroups: {{plan: {plans}}}\n{layers}")
    columns = {plan: [int(own == plan) for own in PEOPLE["plan"]] for plan in plans} | {"age": PEOPLE["age"]}
    expected = nx.dependence("levels.yaml", PEOPLE, method=method).curves[0]
    found, _ = nx.dependence("group.yaml", columns, method=method).curves
    assert (found.feature, found.values) == ("plan", ["basic", "plus", "(none)" if dropped else "top"])
    np.testing.assert_allclose(found.mean, expected.mean)
    (chosen,) = nx.dependence("group.yaml", columns, feature="plan", grid="plus,basic").curves
    assert (chosen.values, bool(chosen.mean[0] < 0 < chosen.mean[1])) == (["plus", "basic"], True)


def test_any_other_group_stands_for_its_columns(write):
    model = write("m.yaml", "features: [a, b, c]\ngroups: {g: [a, c]}\nlayers: [{weights: [1, 2, 3]}]")
    assert [curve.feature for curve in nx.dependence(model, ROWS, feature=["g", "a"]).curves] == ["a", "c"]


def test_its_progress_counts_every_value_tried_and_too_many_are_refused(monkeypatch):
    model, rows, seen = nx.load_model(SAMPLES / "digits/model.yaml"), np.zeros((10, 64)), []
    asked = {"feature": model.features[:2], "grid": [0, 1, 2], "target": 0}
    nx.dependence(model, rows, **asked, progress=lambda *report: seen.append(report))
    assert [report[1:] for report in seen if report[0] == "trying values"] == [(n, 60) for n in range(10, 61, 10)]
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 1e-12)
    with pytest.raises(nx.InputError, match="dependence on 10 rows would take"):
        nx.dependence(model, rows, **asked)


def test_a_slow_black_box_is_stopped_early(monkeypatch):
    rows, seen = np.random.default_rng(0).normal(size=(20_000, 3)), []
    monkeypatch.setattr("nexplain_cli.methods.cost.monotonic", lambda: sum(seen) / 10)
    with pytest.raises(nx.InputError, match="black box's pace"):
        nx.dependence(lambda points: seen.append(len(points)) or points.sum(axis=1), rows)
    assert sum(seen) < len(rows)
