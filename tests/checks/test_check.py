import json
import subprocess
from pathlib import Path

import junitparser
import pytest
from helpers import COMMAND, ROOT, SAMPLES, nexplain

from nexplain_cli.methods.explainer import Explainer

# The logit of yes is 2a - b + 0.1c; against zero, the mean absolute scores are 3, 1 and 0.05.
MODEL = "features: [a, b, c]\noutputs: [no, yes]\nlayers: [{weights: [[0, 2], [0, -1], [0, 0.1]], activation: softmax}]"
ROWS = "a,b,c\n1,2.05,1\n-2,-1,0\n2,0.5,0\n-1,0.45,1\n"
HEAD = "weights: m.yaml\ninput: x.csv\nexplain: {command: feature-importance, target: yes}\n"
SUMMARY = ["feature-importance", "--weights", "m.yaml", "--input", "x.csv", "--target", "yes", "--summary"]


@pytest.fixture
def check(write):
    write("m.yaml", MODEL), write("x.csv", ROWS)

    def check(*rules, head=HEAD, options=("--format", "json")):
        text = head + "checks:\n" + "".join(f"  - {rule}\n" for rule in rules)
        return nexplain("check", write("gate.yaml", text), *options)

    return check


def only(result, passed):
    (outcome,) = result.json["checks"]
    assert (result.status, result.json["passed"], outcome["passed"]) == (int(not passed), passed, passed)
    return outcome


def test_completeness(check, monkeypatch):
    only(check("completeness"), True)
    monkeypatch.setattr(
        "nexplain_cli.engine.layers.dense.Dense.transpose", lambda self, g: (1.001 * g @ self.matrix.T,)
    )
    outcome = only(check("completeness: {tolerance: 1e-4}"), False)
    assert (outcome["measured"], outcome["rows"]) == (pytest.approx(1e-3), [0, 1, 2, 3])
    only(check("completeness: {tolerance: 1e-2}"), True)
    unguarded = check("max_share: {feature: b, share: 0.5}", options=["--strict", "--format", "json"])
    assert (unguarded.status, unguarded.json["passed"], unguarded.json["warnings"][0]["code"]) == (
        1,
        False,
        "incomplete",
    )


def test_predictions(check, write):
    own = nexplain("predict", "--weights", "m.yaml", "--input", "x.csv", "--format", "csv")
    columns = [(row["no"], row["yes"]) for row in own.csv]
    swapped = "YES,no\n" + "".join(f"{yes},{no}\n" for no, yes in columns)
    for text in (
        own.out,
        swapped,
        "0\n" + "".join(f"{yes}\n" for _, yes in columns),
        "yes\n" + "".join(f"{yes}\n" for _, yes in columns),
        "".join(f"{no};{yes}\n" for no, yes in columns),
        "p0,p1\n" + "\n".join(map(",".join, columns)),
    ):
        write("e.csv", text)
        only(check("predictions: {file: e.csv}"), True)
        only(check("predictions: {file: e.csv}", head=HEAD + "rows: 1-2\n"), True)
    write("e.csv", own.out.replace(columns[2][1], "0.9"))
    assert only(check("predictions: {file: e.csv}"), False)["rows"] == [2]
    write("e.csv", "no,yes\n0.5,0.5\n")
    check("predictions: {file: e.csv}").refused("e.csv", "1 row", "has 4")
    firsts = "".join(f"{no}\n" for no, _ in columns)
    write("e.csv", "p\n" + firsts)
    only(check("predictions: {file: e.csv}"), False)
    for text in (swapped.replace("no", "other"), "no\n" + firsts):
        write("e.csv", text)
        check("predictions: {file: e.csv}").refused("only some outputs")


def test_max_share(check, write):
    write("x.csv", ROWS.replace("-1,0\n", "-1,0.5\n").replace("45,1", "45,0.5"))  # c has more than two values
    assert only(check("max_share: {feature: C, share: 2%}"), True)["measured"] == pytest.approx(0.05 / 4.05)
    outcome = only(check("max_share: {feature: b, share: 0.2}"), False)
    assert (outcome["measured"], outcome["limit"], outcome["features"]) == (pytest.approx(1 / 4.05), 0.2, ["b"])


def test_top_features(check, write):
    only(check("top_features: {include: [b, a]}"), True)
    outcome = only(check("top_features: {include: [a, c], within: 2}"), False)
    assert (outcome["measured"], outcome["features"], outcome["top"]) == (3, ["c"], ["a", "b"])
    write("m.yaml", MODEL.replace("0.1", "0"))
    only(check("top_features: {include: c, within: 3}"), False)


def test_swap(check):
    """Only row 0, whose logit is 0.05, is close enough to the boundary."""
    only(check("swap: {feature: c, max_changed: 0.25}"), True)
    outcome = only(check("swap: {feature: c, max_changed: 0.2}"), False)
    assert (outcome["measured"], outcome["rows"]) == (0.25, [0])
    assert only(check("swap: {feature: c, max_changed: 0}", head=HEAD + "rows: 0\n"), False)["measured"] == 1


@pytest.mark.parametrize(
    ("about", "rows"),
    [
        ("features: [x, n, s, w]\ngroups: {region: [n, s, w]}", "x,n,s,w\n1,1,0,0\n9,0,1,0\n"),
        ("features: [x, region]\ncategories: {region: [n, s, w]}", "x,region\n1,n\n9,s\n"),
    ],
)
def test_swap_tries_whole_levels_even_unseen_ones(check, write, about, rows):
    write("m.yaml", about + "\nlayers: [{weights: [1, 0, 0, -5], activation: sigmoid}]"), write("x.csv", rows)
    outcome = only(check("swap: {feature: region, max_changed: 0}"), False)
    assert (outcome["rows"], outcome["values_tried"]) == ([0], 3)


def test_monotonic(check, write):
    only(check("monotonic: {feature: b, target: yes, direction: decreasing}"), True)
    only(check("monotonic: {feature: b, target: no, direction: increasing}"), True)
    assert only(check("monotonic: {feature: b, target: yes, direction: increasing}"), False)["count"] == 4
    only(check("monotonic: {feature: c, target: yes, direction: decreasing, tolerance: 0.03}"), True)
    only(
        check("monotonic: {feature: c, target: yes, direction: decreasing, tolerance: 0.02, max_violated: 0.25}"), True
    )
    # |x| falls and rises again, and ends higher than it starts.
    (
        write("m.yaml", "layers: [{weights: [[1, -1]], activation: relu}, {weights: [1, 1]}]"),
        write("x.csv", "x\n-1\n0\n2\n"),
    )
    assert only(check("monotonic: {feature: x, direction: increasing}"), False)["max_reversal"] == 1
    write("m.yaml", "layers: [{weights: [[-1]], bias: 100, activation: sigmoid}]")
    only(check("monotonic: {feature: x, direction: increasing}"), False)  # although every probability rounds to 1


def test_drift(check, write):
    nexplain(*SUMMARY, "--output", "old.json")
    assert only(check("drift: {against: old.json, max_share_change: 0}"), True)["measured"] == 0
    old = json.loads(Path("old.json").read_text())
    write("old.json", json.dumps(old | {"directions": []})), write("m.yaml", MODEL.replace("0.1", "2"))
    outcome = only(check("drift: {against: old.json, max_share_change: 0.15}"), False)
    assert (outcome["measured"], outcome["features"]) == (pytest.approx(0.2 - 0.05 / 4.05), ["c"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--baseline", "mean"], ["baseline 'mean'"]),
        (["--method", "deeplift"], ["method"]),
        (["--target", "all"], ["target"]),
    ],
)
def test_drift_refuses_a_gate_that_names_other_settings(check, options, words):
    nexplain(*SUMMARY, *options, "--output", "old.json")
    head = HEAD.replace("yes}", "yes, baseline: zero, method: integrated-gradients}")
    check("drift: {against: old.json, max_share_change: 0.1}", head=head).refused("old.json", *words)


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"summary": []}', '{"explanations": []}', '{"summary": [{"feature": "a", "share": null}]}',
     '{"summary": [{"feature": "a", "share": 1}]}', "[" * 5000],
)  # fmt: skip
def test_drift_needs_a_summary_of_the_same_features(check, write, content):
    check(f"drift: {{against: {write('old.json', content)}, max_share_change: 0.1}}").refused("old.json")


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("max_shares: {feature: a, share: 0.1}", ["Did you mean 'max_share'"]),
        ("completness", ["Did you mean 'completeness'"]),
        ("max_share: {feature: a, shares: 0.1}", ["Did you mean 'share'"]),
        ("max_share: {feature: a}", ["'share' is missing"]),
        ("max_share: {feature: a, share: 5}", ["from 0 to 1"]),
        ("max_share: {feature: z, share: 0.1}", ["unknown feature 'z'", "line 6"]),
        ("top_features: {include: []}", ["'include' has 0"]),
        ("swap: {feature: z, max_changed: 0.1}", ["unknown feature 'z'"]),
        ("monotonic: {feature: a, direction: increasing}", ["'target' is missing"]),
        ("drift: {against: gone.json, max_share_change: 0.1}", ["gone.json"]),
        ("predictions: {file: gone.csv}", ["gone.csv"]),
        ("completeness: {explain: {method: saliency}}", ["saliency does not promise"]),
        ("completeness: {explain: {command: contrib, baseline: mean}}", ["contrib has no such option"]),
        ("max_share: {feature: a, share: 0.1, explain: {target: no}}", ["every score is zero"]),
        ("{completeness: {}, swap: {feature: a, max_changed: 0}}", ["one rule, not 2"]),
    ],
)
def test_a_gate_never_passes_for_want_of_evidence(check, rule, words):
    result = check("completeness", rule)
    result.refused("gate.yaml", *words)
    assert not result.out


def test_more_wants_of_evidence(check, write):
    check().refused("'checks' is missing")
    nexplain("check", "gone.yaml").refused("gone.yaml")
    check("swap: {feature: a, max_changed: 0}", options=["--task", "regression"]).refused("needs classes")
    check("completeness", options=["--junit", "x.csv"]).refused("overwritten")
    write("x.csv", "a,b,c\n1,2,0\n3,4,0\n")
    check("swap: {feature: c, max_changed: 0}").refused("one value")
    write("m.yaml", MODEL + "\ngroups: {both: [b, c]}")
    check("max_share: {feature: c, share: 0.1}").refused("group 'both'")
    write("m.yaml", "weights: [[[1], [2], [3]]]")
    check("completeness", head="weights: m.yaml\ninput: x.csv\n").refused("assumed activations")


def test_every_rule_runs_and_an_explanation_is_made_once(check, monkeypatch):
    made, explain = [], Explainer.explain
    monkeypatch.setattr(
        Explainer, "explain", lambda self, rows, advance: made.append(self.metadata.method) or explain(self, rows)
    )
    result = check(
        "max_share: {feature: a, share: 0.1}",
        "completeness: {tolerance: 1e-9}",
        "{top_features: {include: a}, name: mine, explain: {command: contrib}}",
        "top_features: {include: a, explain: {method: integrated-gradients}}",
    )
    assert [(each["name"], each["passed"]) for each in result.json["checks"]] == [
        ("max_share a", False), ("completeness", True), ("mine", True), ("top_features", True),
    ]  # fmt: skip
    assert made == ["integrated-gradients", "nexplainer"]


def test_names_stay_text_in_junit_and_markdown(check, tmp_path):
    name = "<b>&\x1b | [x](y) `z` @all"
    rules = f"max_share: {{feature: a, share: 0.1, name: {json.dumps(name)}}}", "completeness"
    result = check(*rules, options=["--junit", "r.xml", "--markdown", "r.md"])
    assert result.status == 1 and "FAILED 1 of 2 rules" in result.out and "\x1b" not in result.out + result.err
    (suite,) = junitparser.JUnitXml.fromfile("r.xml")
    failed, passed = suite
    assert (suite.tests, suite.failures, failed.name, passed.is_passed) == (2, 1, name.replace("\x1b", r"\x1b"), True)
    assert "74.1%" in failed.result[0].message
    assert r"| **FAIL** | `` <b>&\x1b \| [x](y) `z` @all `` | 74.1% |" in (tmp_path / "r.md").read_text()


@pytest.mark.parametrize("name", ["model", "reseeded", "biased"])
def test_the_sample_gate_tells_a_biased_twin_from_a_reseeded_one(name):
    weights = SAMPLES / "credit" / f"{name}.yaml"
    result = nexplain("check", ROOT / "configs/credit-gate.yaml", "--weights", weights, "--format", "json")
    failed = {each["check"]: each["features"] for each in result.json["checks"] if not each["passed"]}
    assert failed == {rule: ["sex"] for rule in ("max_share", "swap", "drift") if name == "biased"}
    assert nexplain("check", ROOT / "configs/credit-export.yaml", "--weights", weights).status == (name != "model")


def test_a_long_tail_does_not_hide_the_common_values(check, write):
    """y falls only between 1 and 2."""
    write("m.yaml", "layers: [{weights: [[1, 1, 1]], bias: [0, -1, -2], activation: relu}, {weights: [1, -5, 5]}]")
    write("x.csv", "x\n" + "0\n1\n2\n3\n" * 750 + "".join(f"{10 + n}\n" for n in range(1000)))
    only(check("monotonic: {feature: x, direction: increasing}"), False)


def test_a_feature_stuck_at_its_baseline_and_zero_scores_are_no_evidence(check, write):
    write("x.csv", "a,b,c\n1,2,1\n3,4,1\n")
    check("max_share: {feature: c, share: 0.1, explain: {baseline: mean}}").refused("no evidence")
    check("completeness: {explain: {target: no}}").refused("every score is zero")


def test_drift_knows_about_set(check):
    nexplain(*SUMMARY, "--set", "A=0", "--output", "old.json")
    check("drift: {against: old.json, max_share_change: 0.1}").refused("set", "a=0")
    only(check("drift: {against: old.json, max_share_change: 0}", head=HEAD + "set: {a: 0.0}\n"), True)
    nexplain(*SUMMARY, "--output", "old.json")
    check("drift: {against: old.json, max_share_change: 0}", head=HEAD + "set: {a: 0}\n").refused("set")


def test_a_failed_gate_fails_although_nobody_reads_its_report(check):
    check("max_share: {feature: a, share: 0.1}")
    with subprocess.Popen(
        [*COMMAND, "check", "gate.yaml"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        process.stdout.close()
        assert process.wait() == 1
