"""`compare` and the rule `flips`, against sums that are worked out here."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import nexplain

import nexplain_cli as nx
from nexplain_cli.methods.features.integrated_gradients import IntegratedGradients

NAMES = ["income", "debt", "years"]
OLD, NEW = np.array([1, -0.8, 0.5]), np.array([1, 0.8, 0.5])
MODELS = ["--weights", "new.yaml", "--old-weights", "old.yaml", "--input", "x.csv"]
MONTHS = ["--weights", "old.yaml", "--input", "june.csv", "--old-input", "x.csv"]


def model(weights, bias=0.001, activation="sigmoid", **keys):
    layer = {"weights": np.asarray(weights).tolist(), "bias": np.atleast_1d(bias).tolist(), "activation": activation}
    found = {"features": NAMES, "outputs": ["reject", "accept"], "layers": [layer]} | keys
    return json.dumps({key: value for key, value in found.items() if value is not None})


@pytest.fixture
def frame(write):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)).round(2), columns=NAMES)
    write("old.yaml", model(OLD)), write("new.yaml", model(NEW)), write("x.csv", frame.to_csv(index=False))
    return frame


def compared(*arguments, **how):
    result = nexplain("compare", *arguments, "--format", "json", **how)
    assert result.status == 0, result.err
    return result.json


def by_feature(found, key):
    return {each["feature"]: each[key] for each in found["features"]}


def test_two_models_are_compared_from_the_old_baseline_each_at_its_own_threshold(frame, write):
    write("old.yaml", model(OLD, baseline="b.csv")), write("b.csv", "income,debt,years\n1,2,3\n")
    write("new.yaml", model(NEW[::-1], 0.5, features=NAMES[::-1], threshold=0.7))
    found = compared(*MODELS[:-1], "-", stdin=frame.to_csv(index=False).encode())
    before, after = frame @ OLD + 0.001 > 0, frame @ NEW + 0.5 >= np.log(0.7 / 0.3)
    flips = found["flips"]
    assert flips["rows"] == np.flatnonzero(before != after).tolist() and flips["share"] == (before != after).mean()
    counts = {each["to"]: each["count"] for each in flips["directions"]}
    assert counts == {"accept": (after & ~before).sum(), "reject": (before & ~after).sum()}
    assert found["new"]["rates"]["accept"] == after.mean() and found["base_shift"] == pytest.approx(3.2 + 0.499)
    assert by_feature(found, "shift") == pytest.approx({"debt": 1.6 * (frame.debt.mean() - 2), "income": 0, "years": 0})
    assert found["features"][0]["change"] == pytest.approx(1.6 * (frame.debt - 2).abs().mean())
    table = nexplain("compare", *MODELS, "--format", "markdown")
    assert "The threshold went from 0.5 to 0.7." in table.out and "--threshold" in table.err
    assert {each["to"] for each in flips["examples"]} == {"accept", "reject"}
    for each in flips["examples"]:
        debt = frame.debt[each["row"]]
        assert each["features"] == [{"feature": "debt", "input": debt, "change": pytest.approx(1.6 * (debt - 2))}]


def test_one_function_written_in_two_ways_has_not_changed(frame, write):
    """The order of features, levels and classes, the scaler and the form of the head all differ."""
    plans = np.random.default_rng(1).choice(["a", "b", "c"], len(frame))
    write("x.csv", frame.assign(plan=plans).to_csv(index=False))
    old = {"features": ["income", "plan"], "categories": {"plan": ["a", "b", "c"]}}
    new = {
        "features": ["plan", "income"],
        "categories": {"plan": ["c", "d", "a", "b"]},
        "outputs": ["accept", "reject"],
    }
    write("old.yaml", model([1, 0, 1, -1], 0.001, **old))
    weights = np.array([[-1, 9, 0, 1, 2], [0] * 5]).T + np.arange(5)[:, None]
    scaler = {"mean": [0, 0, 0, 0, 1], "scale": [1, 1, 1, 1, 2]}
    write("new.yaml", model(weights, [1.001, 0], "softmax", scaler=scaler, **new))
    nx.convert("old.yaml", "trained.yaml", train="x.csv")
    for more in ([], ["--baseline", "x.csv"], ["--old-weights", "trained.yaml"], ["--train", "x.csv"]):
        found = compared(*MODELS, *more)
        assert found["flips"]["count"] == 0 and found["subject"] == "log-odds of accept"
        assert [found["base_shift"], *by_feature(found, "change").values()] == pytest.approx([0, 0, 0], abs=1e-12)


def test_a_model_without_names_takes_the_tables_order(frame, write):
    write("old.yaml", model(OLD, features=None, outputs=None))
    write("new.yaml", model(OLD[::-1], features=NAMES[::-1]))
    assert compared(*MODELS)["flips"]["count"] == 0
    assert compared("--weights", "old.yaml", "--old-weights", "new.yaml", "--input", "x.csv")["flips"]["count"] == 0


def test_of_three_classes_one_is_followed_against_their_mean(frame, write):
    weights, classes = np.eye(3), ["a", "b", "c"]
    write("old.yaml", model(weights, [0.001, 0.002, 0], "softmax", outputs=classes))
    write("new.yaml", model(weights, [5.001, 6.502, 5], "softmax", outputs=classes))
    found = compared(*MODELS)
    assert found["settings"]["target"] == "b" and [found["shift"], found["base_shift"]] == pytest.approx([1, 1])
    assert {each["to"] for each in found["flips"]["directions"]} == {"b"}
    assert compared(*MODELS, "--target", "a")["shift"] == pytest.approx(-0.5)
    nexplain("compare", *MODELS, "--target", "predicted").refused("one target")


def test_a_network_beside_itself_as_a_black_box_has_not_changed(frame):
    from sklearn.neural_network import MLPClassifier

    network = MLPClassifier((4,), solver="lbfgs", tol=1, random_state=0).fit(frame, frame @ OLD > 0)
    box = nx.load_model(network, example=frame, black_box=True)
    for new, old in ((network, box), (box, network)):
        found = nx.compare(new, frame[:40], old_model=old)
        assert found.subject == "probability of True" and found.old.method == found.new.method == "shapley"
        assert found.old.mean == pytest.approx(network.predict_proba(frame[:40])[:, 1].mean())
        assert max(each.change for each in found.features) < 1e-9 and not found.flips.count


def index_of(old, new):
    shares = pd.concat([each.value_counts(normalize=True) for each in (old, new)], axis=1).fillna(1e-4)
    before, after = shares.to_numpy().T
    return ((after - before) * np.log(after / before)).sum()


def test_stability_is_over_the_old_deciles_with_bins_for_gaps_and_new_levels(frame, write):
    rng = np.random.default_rng(2)
    may = frame.assign(debt=rng.choice(["a", "b"], 200), years=(rng.random(200) < 0.97) * 1)
    june = may.assign(income=(may.income + 1).mask(may.index < 30), debt=rng.choice(["a", "c"], 200))[:150]
    june = june.assign(years=(rng.random(150) < 0.5) * 1)
    write("x.csv", may.to_csv(index=False)), write("june.csv", june.to_csv(index=False))
    write("old.yaml", model([1, 0, 1, 2, 3], categories={"debt": ["a", "b", "c"]}, fill={"income": 0}))
    found = compared(*MONTHS)
    edges = [-np.inf, *may.income.quantile(np.arange(1, 10) / 10), np.inf]
    binned = [each.assign(income=pd.cut(each.income, edges, labels=False).fillna(-1)) for each in (may, june)]
    assert by_feature(found, "psi") == pytest.approx({name: index_of(*(each[name] for each in binned)) for name in may})
    assert by_feature(found, "shift")["income"] == pytest.approx(june.income.fillna(0).mean() - may.income.mean())
    assert found["flips"] is None and set(by_feature(found, "change").values()) == {None}


def test_a_new_model_on_new_rows(frame, write):
    june = frame[:120].add([0, 1, 0])
    found = nx.compare("new.yaml", june, old_model="old.yaml", old_data=frame.assign(paid=1), label="paid")
    assert found.shift == pytest.approx((june @ NEW).mean() - (frame @ OLD).mean())
    assert found.base_shift == pytest.approx(1.6 * frame.debt.mean()) and found.features[0].feature == "debt"
    assert found.settings["compared_with"] == "the mean of the old side's 200 rows"


def test_a_black_box_reads_the_levels_of_both_months(frame):
    may, june = (frame[:40].assign(debt=[level, "b"] * 20) for level in "ac")
    found = nx.compare(lambda rows: rows.income + 4 * (rows.debt == "c"), june, old_data=may)
    assert found.features[0][:2] == ("debt", pytest.approx(2)) and found.shift == pytest.approx(2)


def test_windows_of_a_series_are_compared(frame, write):
    keys = {"features": None, "outputs": ["load"], "activation": "identity"}
    write("old.yaml", model([0, 0, 0, 1, 1, 1], **keys)), write("new.yaml", model([0, 0, 0, 1, 3, 1], **keys))
    write("june.csv", frame.add([0, 0, 2]).to_csv(index=False))
    found = compared(*MODELS, "--window", 2)
    assert found["flips"] is None and found["features"][0]["feature"] == "debt[t]"
    assert found["shift"] == pytest.approx(2 * frame.debt[1:].mean())
    first = compared(*MONTHS, "--window", 2, "--parts", "variable")["features"][0]
    assert (first["feature"], first["shift"]) == ("years", pytest.approx(2)) and first["psi"] > 1


def test_scores_that_do_not_add_up_fail_the_run(frame, write, monkeypatch):
    estimate = IntegratedGradients.estimate
    monkeypatch.setattr(
        IntegratedGradients, "estimate", lambda *given: (own := estimate(*given))._replace(scores=own.scores / 2)
    )
    write("june.csv", (frame + 1).to_csv(index=False))
    result = nexplain("compare", *MONTHS, "--format", "json")
    assert result.status == 1 and "did not add up" in result.err
    assert result.json["completeness"]["residual"] == pytest.approx(OLD.sum() / 2)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"features": ["income", "debt", "age"]}, ["features", "only the old one has age", "new one has years"]),
        ({"outputs": ["stay", "leave"]}, ["classes", "stay, leave"]),
        ({"outputs": ["price"], "activation": "identity"}, ["task is regression"]),
        ({"groups": {"money": ["income", "debt"]}}, ["groups", "money"]),
    ],
)
def test_models_that_answer_other_questions_are_refused(frame, write, keys, words):
    write("old.yaml", model(OLD, **keys))
    nexplain("compare", *MODELS).refused(*words)


def test_nothing_to_compare_with_and_texts_are_refused(frame):
    nexplain("compare", "--weights", "old.yaml", "--input", "x.csv").refused("--old-weights", "--old-input")
    nexplain("compare", *MONTHS[:3], "x.csv", *MONTHS[4:], "--label", "paid").refused("no column 'paid'")
    with pytest.raises(nx.InputError, match="needs a table or a series"):
        nx.compare(lambda texts: [len(text) for text in texts], ["good film"], old_data=["bad film"])


def test_every_form_shows_names_as_text_and_json_loads_again(frame, write, plot, tmp_path):
    names = ["income", "<b>|@team", "years"]
    write("x.csv", frame.set_axis(names, axis=1).to_csv(index=False))
    write("old.yaml", model(OLD, features=names)), write("new.yaml", model(NEW, features=names))
    found, figure, texts = plot("compare", *MODELS)
    widths = [bar.get_width() for bar in figure.axes[1].patches]
    assert names[1] in texts and widths == pytest.approx(list(by_feature(found, "change").values()))
    nx.compare("new.yaml", "x.csv", old_model="old.yaml").save("c.json")
    loaded = nx.load_result("c.json")
    assert loaded.to_record() == found and loaded.to_frame().feature[0] == names[1]
    assert "&lt;b&gt;|@team" in loaded._repr_html_() and "<b>" not in loaded._repr_html_()
    loaded.save("saved.md"), nexplain("compare", *MODELS, "--output", "c.md")
    markdown = (tmp_path / "c.md").read_text()
    assert markdown == (tmp_path / "saved.md").read_text() and r"| ` <b>\|@team ` |" in markdown
    assert f"{found['flips']['count']} of 200 decisions flipped" in nexplain("compare", *MODELS).out
    assert float(nexplain("compare", *MODELS, "--format", "csv").csv[0]["change"]) == found["features"][0]["change"]


def gate(write, *more, **keys):
    rule = {"flips": {"old_weights": "../old.yaml", "max_share": 0.5} | keys}
    file = write("ci/gate.yaml", json.dumps({"weights": "../new.yaml", "input": "../x.csv", "checks": [rule]}))
    return nexplain("check", file, "--format", "json", *more)


def test_the_rule_limits_the_share_of_flips(frame, write):
    flipped = (frame @ OLD > -0.001) != (frame @ NEW > -0.001)
    assert gate(write, max_share=flipped.mean()).status == 0
    result = gate(write, max_share=flipped.mean() - 0.001)
    [rule] = result.json["checks"]
    assert (result.status, rule["measured"], rule["rows"]) == (1, flipped.mean(), np.flatnonzero(flipped).tolist())
    between = (frame @ NEW + 0.001).between(0, np.log(3)).mean()
    assert gate(write, old_weights="../new.yaml", old_threshold=0.75).json["checks"][0]["measured"] == between


def test_the_rule_does_not_pass_without_evidence(frame, write):
    gate(write, "--rows", "0-4", max_share=1).refused("no evidence")
    write("old.yaml", model(OLD, 99)), write("new.yaml", model(NEW, 99))
    gate(write).refused("'accept' to every row")


def test_one_threshold_cannot_serve_two_orders_of_classes(frame, write):
    write("old.yaml", model(-NEW, -0.001, outputs=["accept", "reject"]))
    nexplain("compare", *MODELS, "--threshold", 0.3).refused("--old-threshold")
    assert compared(*MODELS, "--threshold", 0.3, "--old-threshold", 0.7)["flips"]["count"] == 0


def test_many_features_are_sampled_against_a_background_at_little_cost_to_the_figures():
    random, passes = np.random.default_rng(0), []
    rows = random.normal(size=(140, 10))

    def new(x):
        passes.append(len(x))
        return x.sum(axis=1) + x[:, :3].prod(axis=1)

    found = nx.compare(new, rows[:40], old_model=lambda x: x.sum(axis=1), baseline=rows[40:])
    # Of a product of three, each factor gets its own move times a weighted mean of the others' four products.
    x, base = rows[:40, None], rows[40:]
    others = (x[..., 1] * x[..., 2] + base[:, 1] * base[:, 2]) / 3 + (
        x[..., 1] * base[:, 2] + base[:, 1] * x[..., 2]
    ) / 6
    scores = ((x[..., 0] - base[:, 0]) * others).mean(axis=1)
    first = next(each for each in found.features if each.feature == "x1")
    assert first.shift == pytest.approx(scores.mean(), abs=0.005)
    assert first.change == pytest.approx(abs(scores).mean(), rel=0.05)  # Noise adds a little to a mean size.
    assert found.completeness.passed and found.settings["samples"] and found.features[3].change < 1e-12
    assert sum(passes) < 40 * 100 * 2**10 / 20 and len(passes) < 40 * 5


def test_a_poisson_models_trees_are_compared_with_plain_outputs_in_their_units(frame):
    from sklearn.ensemble import HistGradientBoostingRegressor

    losses = ("squared_error", "poisson", "gamma")
    plain, poisson, gamma = (
        HistGradientBoostingRegressor(loss=loss, max_iter=3).fit(frame, 100 * np.exp(frame.income)) for loss in losses
    )
    found = nx.compare(poisson, frame, old_model=plain)
    assert found.shift == pytest.approx(np.mean(poisson.predict(frame) - plain.predict(frame)))
    found = nx.compare(poisson, frame, old_model=gamma)
    assert found.shift == pytest.approx(np.log(poisson.predict(frame) / gamma.predict(frame)).mean())


def test_classes_that_are_only_numbered_do_not_take_names_that_reverse_them(frame, write):
    write("new.yaml", model(-OLD - 0.2, outputs=None))
    nexplain("compare", *MODELS).refused("the new model does not name its classes", "in reverse", "'outputs'")
    write("new.yaml", model(-OLD, -0.001, outputs=["accept", "reject"]))
    assert compared(*MODELS)["flips"]["count"] == 0


def test_one_threshold_that_is_written_for_either_class_has_not_moved(frame, write):
    write("old.yaml", model(OLD, threshold=0.85))
    write("new.yaml", model(-OLD, -0.001, outputs=["accept", "reject"], threshold=0.15))
    found = nx.compare("new.yaml", frame, old_model="old.yaml")
    assert (found.flips.count, found.old.threshold, found.new.threshold, found.notices) == (0, 0.15, 0.15, ())


def test_a_network_and_trees_start_from_the_same_real_rows(frame):
    from sklearn.ensemble import GradientBoostingClassifier

    trees = GradientBoostingClassifier(n_estimators=5, max_depth=1).fit(frame, (frame.income > 0) * 1)
    rows, train = frame[:40], frame[40:100]
    found = nx.compare(trees, rows, old_model=nx.load_model("old.yaml", train=frame), train=train)
    # Stumps on one feature give it the whole margin, and a linear model's scores are its terms.
    scores = pd.DataFrame(0.0, rows.index, NAMES)
    scores["income"] = trees.decision_function(rows) - trees.decision_function(train).mean()
    changes = (scores - (rows - train.mean()) * OLD).abs().mean()
    assert {each.feature: each.change for each in found.features} == pytest.approx(changes.to_dict(), abs=1e-5)
    assert found.flips.count == (trees.predict(rows) != (rows @ OLD > -0.001)).sum()
