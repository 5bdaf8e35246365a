"""`report` gives what the other commands give."""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, sample
from reports import CREDIT, GATE, page, read
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier

import nexplain_cli as nx
from nexplain_cli.api.report import ranking
from nexplain_cli.render.html import wording
from nexplain_cli.render.html.page import Pictures, report_page
from nexplain_cli.render.plots.performance import performance_figure

MODEL, HOLDOUT, TRAIN = CREDIT / "model.yaml", CREDIT / "holdout.csv", CREDIT / "train.csv"
LIMITS = {"freeze": "sex", "only_up": "age", "proof_seconds": 0}
LOAN = """features: [income, debt]
wording: {income: Income is low, debt: Debt is high}
layers: [{weights: [[1], [-1]], activation: sigmoid}]
outputs: [approved]
"""


@pytest.fixture(scope="module")
def credit(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "credit.html"
    report = nx.report(MODEL, HOLDOUT, path, label="decision", group_by="sex", train=TRAIN, check=GATE, **LIMITS)
    table = pd.read_csv(HOLDOUT)
    table["chance"] = pd.read_csv(CREDIT / "expected.csv").accept
    table["said"] = np.where(table.chance > 0.5, "accept", "reject")
    return report, read(path), table


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of the words alone: the plots take most of a page's time."""
    monkeypatch.setattr(Pictures, "inline", lambda *_: "")


def test_it_names_its_files_by_their_hashes(credit):
    text = credit[1]["#subject"].text
    for files in ([MODEL, CREDIT / "model.npz"], [HOLDOUT], [TRAIN], [GATE]):
        assert hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() in text
    assert "of model.yaml, model.npz, end to end" in text
    assert f"nexplain_cli.report(model='{MODEL}', data='{HOLDOUT}', label=('decision',), train='{TRAIN}'" in text
    assert "does not show causes in the world, and it gives no legal verdict" in credit[1].text


def test_performance_and_groups_match_a_count(credit):
    _, root, table = credit
    assert root["#measures"].cells[0] == ["Accuracy", f"{(table.said == table.decision).mean():.1%}"]
    for line, (sex, own) in zip(root["#outcomes"].cells[1:], table.groupby("sex"), strict=True):
        accepted, deserving = own.said == "accept", own.decision == "accept"
        assert line[:2] == [sex, str(len(own))]
        rates = accepted, deserving, accepted[deserving], accepted[~deserving], deserving[accepted]
        for cell, hits in zip(line[2:], rates, strict=True):
            low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
            assert cell == f"{hits.mean():.1%} {100 * low:.1f} to {high:.1%}"
    odds = np.log(table.chance / (1 - table.chance)).groupby(table.sex).mean()
    assert f"is {odds.male:.4g} for male, and {odds.female:.4g} for female" in root["#groups"].text


def test_the_ranking_curves_and_verdicts_are_those_of_their_commands(credit):
    report, root, _ = credit
    scores = nx.feature_importance(MODEL, HOLDOUT, train=TRAIN)
    for entry in scores.summary():
        assert f"{entry['share']:.1%}" in root["#importance"]["svg"].text
    curves = {curve.feature: curve.mean.tolist() for curve in nx.dependence(MODEL, HOLDOUT).curves}
    assert {curve.feature: curve.mean.tolist() for curve in report.dependence.curves} == curves
    verdicts = [["pass", each.name, each.verdict.message] for each in nx.check(GATE).outcomes]
    assert [[*line[:2], line[-1]] for line in root["#rules"].cells[1:]] == verdicts


def test_the_rows_are_telling_and_have_the_reasons_for_their_own_class(credit):
    report, root, table = credit
    rows, sureness = [int(case.row.numbers[0]) for case in report.cases], abs(table.chance - 0.5)
    assert table.said[rows[:2]].tolist() == ["reject", "accept"]
    assert rows[2:] == [sureness.idxmin(), sureness[table.said != table.decision].idxmax()]
    for row, article in zip(rows, root.all("article"), strict=True):
        said, other = sorted(["accept", "reject"], key=table.said[row].__ne__)
        assert (
            f"Predicted {said}" in article.text
            and f" {table.chance[row]:.{6 if row == rows[2] else 3}f}." in article.text
        )
        assert "the log-odds of accept" in article["svg"].text
        scores = nx.feature_importance(MODEL, HOLDOUT, rows=row, target=said, versus=other, train=TRAIN, reasons=3)
        assert [item.text.split(" = ")[0] for item in article.all("li")] == [r["feature"] for r in scores.reasons[0]]
        changes = {name: value for name, _, value in article[".counterfactual"].cells[1:]}
        assert changes and "sex" not in changes
        assert ["reject", "accept"][nx.predict(MODEL, HOLDOUT, rows=row, set=changes).argmax()] == other
        nearest = nx.example_importance(MODEL, HOLDOUT, TRAIN, rows=row, top=3).examples[0]
        cells = {line[0]: line[2:] for line in article[".nearest"].cells}
        assert cells[""] == [f"Training row {n}" for n in nearest]
        assert cells["debt"] == [str(debt) for debt in pd.read_csv(TRAIN).debt[nearest]]


def test_scores_that_do_not_add_up_fail_on_the_first_page(credit, write, undrawn):
    case = credit[0].cases[0]
    wrong = replace(case, explanation=replace(case.explanation, scores=case.explanation.scores * 1.01))
    report = replace(credit[0], cases=[wrong], dependence=None, groups=[])
    assert credit[0].passed and not report.passed
    summary = read(write("wrong.html", report_page(report)))["#summary"].text
    assert f"FAILED: some scores do not add up, in rows {case.row.numbers[0]}" in summary


def test_the_rules_judge_the_reports_model_and_a_failure_still_writes_it(write, undrawn):
    flags = ["--weights", CREDIT / "biased.yaml", "--input", HOLDOUT, "--check", GATE, "--explain", "7"]
    root = page(*flags, "--proof-seconds", "0", status=1)
    failed = [each.name for each in nx.check(GATE, CREDIT / "biased.yaml").failed]
    assert failed and [line[1] for line in root["#rules"].cells if line[0] == "FAIL"] == failed
    assert f"FAILED {len(failed)} of 6 rules" in root["#summary"].text
    assert "judged on the report's model" in root["#warnings"].text
    assert [article["h3"].text for article in root.all("article")] == ["Row 7"]
    assert all(words in root["pre"].text for words in ("--explain 7", "--proof-seconds 0"))


def test_a_single_logit_gives_reasons_for_a_refusal(write, undrawn):
    flags = ["--weights", write("m.yaml", LOAN), "--input", write("x.csv", "income,debt,team\n1,9,a\n7,1,b\n")]
    root = page(*flags, "--explain", "0", "--group-by", "team", "--baseline", "mean")
    assert root[".reasons"].text == "Principal reasons for not approved debt = 9 income = 1"
    assert "Debt is high" not in root["#rows"].text
    assert root["#outcomes"].cells[1] == ["a", "1", "1 row: too few"]
    assert "No row has a label" in root["#left-out"].text and not root.all("#performance")


def test_wording_is_given_only_for_the_class_that_is_named(write, undrawn):
    model = write("m.yaml", f"from: {MODEL}\nwording: {{income: Income is low}}")
    report = nx.report(model, HOLDOUT, "r.html", target="reject", explain=[3, 826], reasons=1, proof_seconds=0)
    assert report.cases[0].explanation.targets.tolist() == ["reject"]
    assert read("r.html")[".reasons"].text == "Principal reasons for reject Income is low (income = 23200)"
    assert "Wording of reasons income: Income is low" in read("r.html")["#subject"].text
    accepted = read("r.html").all("article")[1].text
    chance = nx.predict(MODEL, HOLDOUT, rows=826)[0, 0]
    assert f"Predicted accept. The probability of reject is {chance:.3f}." in accepted
    assert "What spoke for reject, but was outweighed" in accepted and "Principal" not in accepted


def test_every_warning_and_notice_is_listed_once(write, undrawn):
    write("gate.yaml", "checks: [completeness]\nexplain: {target: rent, baseline: mean}")
    flags = [*sample("rents"), "--label", "rent", "--check", "gate.yaml", "--explain", "9", "--to", "<=700"]
    result = nexplain("report", *flags, "--proof-seconds", "0", "--strict", "--output", "r.html")
    root = read("r.html")
    items = [item.text for item in root["#warnings"].all("li")]
    assert result.status == 1 and len(items) == 2
    new = pd.read_csv(SAMPLES / "rents/test.csv").query("district == 'new quay'").index
    assert "unseen-level" in items[0] and items[0].endswith(f"Rows {', '.join(map(str, new))}.")
    assert "fills 41 missing values" in items[1] and result.err.count("fills 41") == 1
    assert root[".counterfactual"]["h4"].text == "The least change found to reach rent <= 700"


@pytest.mark.parametrize(
    ("name", "table", "flags", "words"),
    [
        (
            "reviews",
            "test.csv",
            ["--label", "sentiment"],
            ["compared with mask tokens", "Accuracy", "Principal reasons"],
        ),
        ("shapes", "test", [], ["a blurred copy", "Accuracy 100.0%", "predicted: cross"]),
        ("pump", "test.csv", ["--sequence", "run", "--id", "time", "--label", "state"], ["pressure", "Accuracy"]),
        ("digits", "test.csv", ["--label", "digit"], ["the reconstruction error", "predicts no label"]),
    ],
)
def test_other_media_get_the_parts_that_apply(write, name, table, flags, words):
    train = SAMPLES / name / table.replace("test", "train")
    root = page(
        *sample(name, table), *flags, "--train", train, "--rows", "0-5", "--explain", "0", "--method", "deeplift"
    )
    assert [word for word in words if word not in root.text] == []
    assert root["#importance"].all("svg") and root["article"].all("svg") and root.all(".nearest")
    assert not root.all("#dependence") and not root.all(".counterfactual")


def test_a_slow_ranking_says_how_it_was_shortened(write, undrawn, monkeypatch):
    monkeypatch.setattr(ranking, "SECONDS", 0)
    text = page(*sample("diabetes"), "--explain", "0")["#importance"].text
    assert "in a random sample of 20 rows. For speed it uses deeplift, while single rows use integrated" in text


def test_the_result_saves_shows_and_warns(write, undrawn):
    write("gate.yaml", "checks: [{max_share: {feature: debt, share: 0.01}}]")
    with pytest.warns(nx.ExplanationWarning, match="Failed: 1 of 1 rule:"):
        report = nx.report(
            write("m.yaml", LOAN), write("x.csv", "income,debt\n1,9\n7,1\n4,2\n"), check="gate.yaml", explain=0
        )
    assert not report and not report.gate and len(report.dependence.to_frame())
    report.save("r.html")
    assert "FAILED 1 of 1" in read("r.html")["#summary"].text
    assert read(write("cell.html", report._repr_html_()))["iframe"].attributes["srcdoc"] == Path("r.html").read_text()


def test_rows_in_memory_are_named_and_not_quoted(write):
    rows = pd.DataFrame({"income": [1, 12345], "debt": [9, 1]})
    report = nx.report(nx.load_model(write("m.yaml", LOAN)), rows, labels=[0, 0])
    assert report.command == "nexplain_cli.report(model=<Model>, data=<DataFrame>, labels=<list>)"
    assert report.performance.overall["accuracy"] == 0.5
    assert [each.sha256 is None for each in report.ingredients] == [False, True]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--group-by", "sx"], ["no column 'sx'", "Did you mean 'sex'"]),
        (["--to", "maybe"], ["unknown class 'maybe'"]),
        (["--label", "region"], ["is a feature"]),
        (["--only-up", "agee"], ["'agee'"]),
        (["--explain", "1000"], ["--explain asks for row 1000"]),
        (["--explain", "0-99"], ["the limit is 25"]),
        (["--explain", "x"], ["--explain cannot read"]),
        (["--target", "all"], ["explains one target"]),
        (["--check", "absent.yaml"], ["absent.yaml"]),
        (["--output", "report.pdf"], ["print it from a browser"]),
        (["--output", "absent/report.html"], ["folder does not exist"]),
    ],
)
def test_bad_input_gets_one_error_and_keeps_the_old_page(write, flags, words):
    write("old.html", "old")
    nexplain("report", "--weights", MODEL, "--input", HOLDOUT, "--output", "old.html", *flags).refused(*words)
    assert Path("old.html").read_text() == "old"


def test_other_refusals(write, monkeypatch):
    flags = ["--weights", write("m.yaml", LOAN), "--output", "r.html", "--input"]
    nexplain("report", *flags, write("x.csv", "income,debt,y\n1,2,perhaps\n"), "--label", "y").refused("x.csv: row 0")
    nexplain("report", *flags, "-", "--check", GATE, stdin=b"income,debt\n1,2\n3,4\n").refused("a pipe")
    nexplain("report", *sample("wine"), "--target", "all", "--output", "r.html").refused("one target")
    with pytest.raises(nx.InputError, match="would be overwritten"):
        nx.report("m.yaml", write("rows", "income,debt\n1,2\n"), "rows")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    nexplain("report", *flags, "x.csv").refused('pip install ".[report]"')


def sigmoid(values):
    return 1 / (1 + np.exp(-np.asarray(values)))


def test_a_row_of_the_first_class_keeps_the_target_and_has_its_own_reasons(write, undrawn):
    rows = np.array([[-2.0], [1.0], [4.0]])
    (box,) = nx.report(lambda x: sigmoid(x[:, 0]), rows, task="classifier", baseline="zero", explain=0).cases
    np.testing.assert_allclose(
        [box.explanation.probabilities[0], box.for_reasons.probabilities[0]], sigmoid(np.array([-2.0, 2]))
    )
    assert wording.reasons_heading(box.for_reasons) == f"Principal reasons for {box.explanation.predictions[0]}"
    apart = write("m.yaml", "task: classifier\nlayers: [{weights: [[0.5, 3]], activation: sigmoid}]")
    (case,) = nx.report(apart, rows, explain=0).cases
    assert wording.outcome(case) == f"Predicted y1. The probability of y2 is {sigmoid(-6):.3f}. "
    three = write("m.yaml", "layers: [{weights: [[0, 0.1, 1]], activation: softmax}]")
    (case,) = nx.report(three, rows, explain=0, target="label-free").cases
    assert wording.outcome(case) == f"Predicted y1, with probability {1 / np.exp([0, -0.2, -2]).sum():.3f}. "


def test_one_row_is_said_to_give_no_range(write, undrawn):
    report = nx.report(write("m.yaml", LOAN), {"income": [1.0], "debt": [2.0]})
    assert "no range" in report.left_out["Counterfactuals"] and report.cases[0].counterfactuals is None


@pytest.fixture
def loans(write):
    """About 5% default, and no probability reaches a half."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"debt": random.uniform(-2, 2, 600).round(1), "sex": random.choice(["f", "m"], 600)})
    chances = sigmoid(table.debt - 3.5)
    table["status"] = np.where(random.random(600) < chances, "bad", "good")
    table.to_csv("x.csv", index=False)
    write(
        "m.yaml",
        "features: [debt]\noutputs: [good, bad]\nlayers: [{weights: [[1]], bias: [-3.5], activation: sigmoid}]",
    )
    return table, chances, ["--weights", "m.yaml", "--input", "x.csv", "--group-by", "sex", "--proof-seconds", "0"]


def cover(root):
    return {name.text: fact.text for name, fact in zip(*map(root["#summary"].all, ("dt", "dd")), strict=True)}


def test_the_cover_cannot_flatter_a_model_that_finds_no_default(loans, undrawn):
    table, chances, flags = loans
    root, bad = page(*flags, "--label", "status"), table.status == "bad"
    facts = cover(root)
    assert f"never predicts 'bad' in 600 rows, though it should in {bad.sum()}" in root[".alert"].text
    assert list(facts)[:5] == ["Rows", "Threshold", "Predicted", "Area under the ROC curve", "Calibration"]
    assert facts["Threshold"].startswith("0.5, as none was set: bad is predicted")
    assert facts["Area under the ROC curve"].startswith(f"{metrics.roc_auc_score(bad, chances):.3f}")
    assert f"of bad is {chances.mean():.1%}, and {bad.mean():.1%} of the rows" in facts["Calibration"]
    assert facts["Accuracy"] == f"{1 - bad.mean():.1%}, where always predicting good gives {1 - bad.mean():.1%}"
    assert (facts["Precision"], facts["Warnings"]) == ("No row is predicted bad", "never-predicted")
    root = page(*flags, "--ignore", "status", "--strict", status=1)
    assert "never predicts 'bad' in 600 rows." in root[".alert"].text
    assert cover(root)["Not examined"] == "Performance against labels, rules"


def test_every_part_follows_the_threshold(loans, undrawn):
    table, chances, _ = loans
    options = {"label": "status", "group_by": "sex", "train": "x.csv", "proof_seconds": 0}
    report = nx.report("m.yaml", "x.csv", "r.html", threshold=0.08, **options)
    root, bad, said = read("r.html"), table.status == "bad", chances >= 0.08
    facts, precision, recall = cover(root), metrics.precision_score(bad, said), metrics.recall_score(bad, said)
    assert facts["Threshold"].startswith("0.08: bad is") and not root.all(".alert")
    assert facts["Precision"] == f"{precision:.1%} of the {said.sum()} rows predicted bad have that label"
    assert facts["Recall"] == f"{recall:.1%} of the {bad.sum()} rows labelled bad are found"
    assert "They come from the training file" in facts["Rows"]
    confusion = metrics.confusion_matrix(bad, said)
    assert [line[1:] for line in root["#confusion"].cells[1:]] == confusion.astype(str).tolist()
    assert [group.statistics[0].value for group in report.groups] == [said[table.sex == sex].mean() for sex in "fm"]
    distance = abs(np.log(chances / (1 - chances)) - np.log(0.08 / 0.92))
    chosen = {case.why: distance[case.row.numbers[0]] for case in report.cases}
    assert chosen["The closest call"] == distance.min()
    assert chosen["The most confident mistake"] == distance[said != bad].max()
    for case in report.cases:
        assert case.for_reasons.targets[0] == ("bad" if said[case.row.numbers[0]] else "good")
    roc, trade_off, _ = performance_figure(report.performance).axes
    dots = [line.get_xydata()[0] for axes in (roc, trade_off) for line in axes.lines if line.get_marker() == "o"]
    np.testing.assert_allclose(dots, [[said[~bad].mean(), recall], [recall, precision]])


def test_a_successor_stands_beside_the_old_model(loans, write):
    table, chances, flags = loans
    turned = "features: [debt]\noutputs: [bad, good]\nlayers: [{weights: [[1]], bias: [3], activation: sigmoid}]"
    old = ["--old-weights", write("old.yaml", turned), "--old-threshold", "0.9"]
    root = page(*flags, *old, "--label", "status", "--threshold", "0.08", "--explain", "0")
    bad, before, facts = table.status == "bad", sigmoid(-table.debt - 3), cover(root)
    flips = ((before > 0.1) != (chances >= 0.08)).sum()
    assert facts["What changed"].startswith(f"From old.yaml to m.yaml. {flips} of 600 decisions flipped")
    assert facts["The old model, on these rows"] == (
        f"Area under the ROC curve: {metrics.roc_auc_score(bad, before):.3f}; Precision: "
        f"{bad[before > 0.1].mean():.1%}; Recall: {(before > 0.1)[bad].mean():.1%}, for bad"
    )
    assert root["#comparison"].all("svg") and ["(threshold)", "0.1", "0.08"] in root["#comparison"].cells
    assert hashlib.sha256(turned.encode()).hexdigest() in root["#subject"].text


def test_old_rows_are_compared_and_never_overwritten(loans, undrawn):
    table = loans[0]
    table.assign(debt=table.debt - 1).to_csv("before", index=False)
    options = {"old_data": "before", "threshold": 0.08, "ignore": ["sex", "status"]}
    report = nx.report("m.yaml", "x.csv", "r.html", explain=0, **options)
    assert report.comparison.shift == pytest.approx(1) and report.old_performance is None
    assert "The population moved a lot (PSI over 0.25) in debt" in cover(read("r.html"))["What changed"]
    with pytest.raises(nx.InputError, match="would be overwritten"):
        nx.report("m.yaml", "x.csv", "before", **options)


def test_rows_of_one_label_leave_measures_undefined(loans, undrawn):
    table = loans[0][loans[0].status == "good"][:12]
    nx.report("m.yaml", table[["debt"]], "r.html", labels=table.status, explain=0)
    facts = cover(read("r.html"))
    assert facts["Area under the ROC curve"].startswith("Undefined") and facts["Recall"] == "No row is labelled bad"
    assert facts["Rows"] == "12. The measures are rough, since few rows are labelled good (12)"


def test_a_forecast_stands_beside_repeating_the_last_value(write, undrawn):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"sales": random.normal(size=60).cumsum(), "price": random.normal(size=60)})
    layers = "[{type: flatten}, {weights: [[0, 0], [0.5, 0.5], [0, 0], [0.5, 0.5]]}]"
    model = write("m.yaml", f"input_shape: [2, 2]\nvariables: [price, sales]\noutputs: [t+1, t+2]\nlayers: {layers}")
    report = nx.report(model, table, "r.html", window=2, label="sales", target="sum", baseline="mean")
    last, facts = table.sales[1:-2], cover(read("r.html"))
    for ahead, own in enumerate(report.performance.by_output.values(), 1):
        future = table.sales.shift(-ahead)[last.index]
        assert own["mae"] == pytest.approx((future - table.sales.rolling(2).mean()).abs().mean())
        assert own["naive_mae"] == pytest.approx(naive := (future - last).abs().mean())
        assert f"(t+{ahead}, where repeating the last value gives {naive:.4g})" in facts["Mean absolute error"]
    assert facts["Rows"].startswith("59, of which only the 57 with a label count")
    assert report.cases[-1].why == "The largest error"


def test_trees_get_a_report(loans, undrawn):
    table, rows = loans[0], loans[0][["debt"]]
    trees = HistGradientBoostingClassifier(max_iter=5, max_depth=2).fit(rows, table.status == "bad")
    nx.report(trees, rows, "r.html", labels=table.status == "bad", threshold=0.06, explain=0)
    root, chances = read("r.html"), trees.predict_proba(rows)[:, 1]
    area = metrics.roc_auc_score(table.status == "bad", chances)
    assert cover(root)["Area under the ROC curve"].startswith(f"{area:.3f}")
    assert f"True {(chances >= 0.06).sum()} (" in cover(root)["Predicted"]
    assert "An ensemble of trees" in root["#subject"].text and root.all(".counterfactual")
