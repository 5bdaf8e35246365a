import importlib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES, nexplain
from scipy.stats import binomtest

import nexplain_cli as nx

MODEL = "features: [x]\noutputs: [reject, accept]\nlayers: [{weights: [1], activation: sigmoid}]"
CREDIT = SAMPLES / "credit"


def team(name, accepted, rejected, truth="accept"):
    return f"1,{name},{truth}\n" * accepted + f"-1,{name},{truth}\n" * rejected


@pytest.fixture
def gate(write):
    def run(rule, rows, model=MODEL):
        write("m.yaml", model), write("rows.csv", "x,team,truth\n" + rows)
        file = write("gate.yaml", f"weights: m.yaml\ninput: rows.csv\nchecks:\n  - outcome_gap: {{{rule}}}")
        return nexplain("check", file, "--format", "json")

    return run


@pytest.mark.parametrize("measure", ["selection", "true_positive", "false_positive"])
@pytest.mark.parametrize("label", ["in the rule", "of the run"])
def test_rates_against_pandas_and_intervals_against_scipy(write, measure, label):
    rows = pd.read_csv(CREDIT / "holdout.csv")
    rows["given"] = nx.predict(CREDIT / "biased.yaml", rows)[:, 1] > 0.5
    counted = {"selection": rows, "true_positive": rows[rows.decision == "accept"]}.get(
        measure, rows[rows.decision != "accept"]
    )
    own = ", label: decision" * (label == "in the rule")
    rules = (f"by: {by}, class: accept, measure: {measure}, {limit}{own}" for by, limit in LIMITS)
    file = write("gate.yaml", "checks:\n" + "".join(f"  - outcome_gap: {{{rule}}}\n" for rule in rules))
    report = nx.check(file, CREDIT / "biased.yaml", rows, label=None if own else "decision")
    sexes, regions = (counted.groupby(by).given.mean() for by, _ in LIMITS)
    difference, ratio = (outcome.verdict for outcome in report.outcomes)
    assert (difference.measured, difference.passed) == (pytest.approx(sexes.max() - sexes.min()), False)
    assert (ratio.measured, ratio.passed) == (pytest.approx(regions.min() / regions.max()), True)
    for group in difference.details["groups"]:
        given = counted.given[counted.sex == group["group"]]
        assert group["rows"] == len(given)
        np.testing.assert_allclose(group["interval"], binomtest(given.sum(), len(given)).proportion_ci(method="wilson"))


LIMITS = [("sex", "max_difference: 5%"), ("region", "min_ratio: 0.3")]


def test_a_gap_at_its_limit_passes_and_one_past_it_fails(gate):
    rows = team("a", 4, 6) + team("b", 3, 7)
    limits = ["max_difference: 0.1", "max_difference: 0.099", "min_ratio: 0.75", "min_ratio: 0.76"]
    assert [gate(f"by: team, class: accept, {limit}", rows).status for limit in limits] == [0, 1, 0, 1]
    assert gate("by: team, class: reject, min_ratio: 0.8", rows).json["checks"][0]["measured"] == 6 / 7


def test_small_groups_are_left_out_only_by_name(gate):
    rows = team("a", 5, 5) + team("b", 5, 5) + team("c", 0, 9)
    gate("by: team, max_difference: 0.1", rows).refused("no evidence", "'c' has 9")
    (check,) = gate("by: team, max_difference: 0.1, groups: [a, b]", rows).json["checks"]
    assert (check["passed"], check["left_out"]) == (True, ["c"])
    assert "a 50.0% of 10 (23.7 to 76.3%)" in check["message"]


def test_a_multilabel_model(gate):
    model = "features: [x]\ntask: multilabel\noutputs: [p, q]\nlayers: [{weights: [[1, -1]]}]"
    rows = team("a", 8, 2) + team("b", 5, 5)
    assert gate("by: team, class: q, min_ratio: 0.8", rows, model).json["checks"][0]["measured"] == 0.4


TWO = team("a", 5, 5) + team("b", 5, 5)


@pytest.mark.parametrize(
    ("rule", "rows", "words"),
    [
        ("by: teem, max_difference: 1", TWO, "no column 'teem'"),
        ("by: team, class: acept, max_difference: 1", TWO, "unknown class 'acept'"),
        ("by: team", TWO, "one of 'max_difference' and 'min_ratio'"),
        ("by: team, max_difference: 1, min_ratio: 0", TWO, "one of 'max_difference' and 'min_ratio'"),
        ("max_difference: 1", TWO, "'by' is missing"),
        ("by: team, max_difference: 1, groups: [a, c]", TWO, "unknown group 'c'"),
        ("by: team, max_difference: 1, groups: [a, A]", TWO, "only one group"),
        ("by: team, max_difference: 1", team("a", 10, 10), "only one group"),
        ("by: team, class: accept, max_difference: 1", team("a", 0, 10) + team("b", 0, 10), "to no row"),
        ("by: team, max_difference: 1", team("a", 0, 10) + team("b", 0, 10), "no class to 10 rows"),
        ("by: team, max_difference: 1", TWO + team("", 1, 0), "'missing' has 1"),
        ("by: team, max_difference: 1, measure: true_positive", TWO, "'label'"),
        ("by: team, max_difference: 1, measure: false_positive, label: truth", TWO, "'a' has 0"),
        ("by: team, max_difference: 1, measure: true_positive, label: truth", TWO + team("a", 1, 0, "ok"), "'ok'"),
    ],
    ids=lambda value: value[:30],
)
def test_it_never_passes_for_want_of_evidence(gate, rule, rows, words):
    gate(rule, rows).refused(words)


def test_a_regressor_is_refused(gate):
    gate("by: team, max_difference: 1", TWO, "features: [x]\nlayers: [{weights: [1]}]").refused("classifier")


def test_it_catches_the_proxy_that_the_rules_on_sex_pass(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SAMPLES)
    build, applicants = map(importlib.import_module, ["build", "applicants"])
    twin, drawn = tmp_path / "twin.yaml", applicants.Applicants.drawn
    build.credit_model(twin, drawn(build.CREDIT_ROWS, 0).with_proxy(), 1, 0)
    rows = pd.DataFrame(drawn(1000, 1).with_proxy().table(), columns=[*applicants.COLUMNS, "decision"])
    passed = {
        each.name: each.verdict.passed for each in nx.check(ROOT / "configs/credit-gate.yaml", twin, rows).outcomes
    }
    assert (passed["max_share sex"], passed["swap sex"]) == (True, True)
    assert not nx.check(ROOT / "configs/credit-outcomes.yaml", twin, rows).passed
    assert nx.check(ROOT / "configs/credit-outcomes.yaml", CREDIT / "reseeded.yaml", rows).passed
    (gap,) = nx.feature_importance(twin, rows, target="accept", versus="reject", group_by="sex").gaps()
    assert next(iter(gap["scores"])) == "region"


@pytest.mark.parametrize("model", [MODEL, MODEL.replace("outputs: [reject, accept]", "")])
def test_the_classes_of_a_single_logit_are_numbered_as_its_labels_are(gate, model):
    rows = team("a", 8, 2) + team("b", 5, 5)
    ratios = [gate(f"by: team, class: {n}, min_ratio: 0", rows, model).json["checks"][0]["measured"] for n in (0, 1)]
    assert ratios == [2 / 5, 5 / 8]
