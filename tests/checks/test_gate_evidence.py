"""Ways in which a gate could pass by accident."""

import json
from contextlib import suppress
from pathlib import Path
from unittest import mock

import junitparser
import numpy as np
import pytest
from helpers import SAMPLES, nexplain
from test_check import HEAD, MODEL, ROWS, SUMMARY, check, only  # noqa: F401

import nexplain_cli as nx

# ruff: noqa: F811
REPORTS = ["--junit", "r.xml", "--markdown", "r.md"]
ON_OUTPUTS = ["swap: {feature: c, max_changed: 1}", "monotonic: {feature: c, target: yes, direction: increasing}"]
DRIFT = "drift: {against: old.json, max_share_change: 0}"


def junit_error(path="r.xml"):
    ((case,),) = junitparser.JUnitXml.fromfile(path)
    assert isinstance(case.result[0], junitparser.Error)
    return case.result[0].message


@pytest.mark.parametrize(
    ("files", "before", "after", "word"),
    [
        ({"gate.yaml": "checks: ["}, [], [], "not valid YAML"),
        ({"gate.yaml": "chekcs: []"}, [], [], "chekcs"),
        ({"gate.yaml": "checks: [completeness]"}, [], [], "--weights"),
        ({"m.yaml": "layers: 3"}, [], [], "m.yaml"),
        ({"x.csv": "a,b,c\n1,2,<&\x1b"}, [], [], "x.csv"),
        ({}, ["--bogus", "3"], [], "--bogus"),
        ({}, ["--top", "none"], [], "--top"),
        ({}, [], ["--weights"], "--weights"),
        ({}, [], ["--output", "gone/out.txt"], "folder"),
    ],
)
def test_an_error_replaces_the_reports_of_an_earlier_pass(check, write, files, before, after, word):
    assert check("completeness", options=REPORTS).status == 0
    for name, text in files.items():
        write(name, text)
    nexplain("check", *before, "gate.yaml", *REPORTS, *after).refused(word)
    markdown = Path("r.md").read_text()
    assert word in junit_error() and word in markdown and "Passed" not in markdown


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    nx.report(SAMPLES / "paper/w.yaml", SAMPLES / "paper/x.csv", path, notify=lambda notice: None)
    return path.read_bytes()


def test_nor_does_a_page_from_python(write, page):
    with pytest.raises(nx.InputError, match=r"gone\.yaml"):
        nx.report("gone.yaml", [[1]], write("v.html", page))
    assert not Path("v.html").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_leaves_no_pass(check, monkeypatch):
    check("completeness", options=[*REPORTS, "--output", "/dev/full"]).refused("/dev/full")
    assert "/dev/full" in junit_error()
    assert check("completeness", options=REPORTS).status == 0
    monkeypatch.setattr("nexplain_cli.render.destination._replacing", mock.Mock(side_effect=OSError(28, "No space")))
    assert check("completeness", options=REPORTS).status == 2
    assert not Path("r.xml").exists() and not Path("r.md").exists()


def test_a_new_verdict_keeps_the_old_ones_link_and_permissions(check):
    Path("link.json").symlink_to("v.json")
    check("completeness", options=["--output", "link.json"])
    Path("v.json").chmod(0o600)
    assert check("completeness", options=["--output", "link.json"]).status == 0
    assert Path("link.json").is_symlink() and Path("v.json").stat().st_mode & 0o777 == 0o600


def test_only_verdicts_are_removed_and_none_that_is_an_input(check, write):
    check("completeness", options=["--output", "v.json"])
    check("drift: {against: v.json, max_share_change: 0}", options=["--output", "v.json"]).refused("v.json")
    check("nothing", options=["--output", write("o.json", "{}"), "--markdown", write("o.md", "mine")]).refused(
        "nothing"
    )
    assert Path("v.json").exists() and (Path("o.json").read_text(), Path("o.md").read_text()) == ("{}", "mine")


@pytest.mark.parametrize("name", ["v.json", "v.md", "v.txt", "v.html"])
@pytest.mark.parametrize("fault", ["rows", "flag", "yaml"])
@pytest.mark.parametrize("named_in", ["flag", "file"])
def test_no_verdict_outlives_a_failed_run(check, write, name, fault, named_in, page):
    options = "weights: m.yaml\ninput: x.csv\n" + f"output: {name}\n" * (named_in == "file")
    command = ["report", "--config", "o.yaml"] if name == "v.html" else ["check", "o.yaml"]
    options += "report: {proof-seconds: 0}" if name == "v.html" else "checks: [completeness]"
    command += ["--output", name] * (named_in == "flag")
    write("o.yaml", options)
    if name == "v.html":
        write(name, page)
    else:
        assert nexplain(*command).status == 0
    assert nexplain(*command, "--help").status == 0 and Path(name).exists()
    write("x.csv", ROWS + "many,0,0\n" * (fault == "rows")), write("o.yaml", "rows: [\n" * (fault == "yaml") + options)
    assert nexplain(*command, *["--bogus"] * (fault == "flag")).status == 2
    assert not Path(name).exists()


def test_reports_named_in_the_check_file_or_without_one_get_the_error(check):
    check("completness", head=HEAD + "junit: own.xml\n", options=["--bogus"]).refused("--bogus")
    assert "--bogus" in junit_error("own.xml")
    nexplain("check", "gone.yaml", "--junit=r.xml").refused("gone.yaml")
    assert "gone.yaml" in junit_error()


@pytest.mark.parametrize("gate", [HEAD + "checks: [completeness]", HEAD + "checks: [", HEAD + "checks: [nothing]"])
@pytest.mark.parametrize("name", ["x.csv", "m.yaml", "gate.yaml"])
def test_an_error_never_overwrites_an_input(check, write, gate, name):
    write("gate.yaml", gate)
    before = Path(name).read_text()
    assert nexplain("check", "gate.yaml", "--junit", name).status == 2
    assert Path(name).read_text() == before


def test_nor_an_input_that_is_named_like_a_report(check, write):
    write("rows.md", ROWS)
    check("nothing", options=["--input", "rows.md", "--markdown", "rows.md"]).refused("nothing")
    check("predictions: {file: rows.md}", "nothing", options=["--markdown", "rows.md"]).refused("nothing")
    assert Path("rows.md").read_text() == ROWS


@pytest.mark.parametrize("rules", [ON_OUTPUTS[:1], ON_OUTPUTS[1:], ["predictions: {file: e.csv}"],
                                   [*ON_OUTPUTS, "completeness"]])  # fmt: skip
def test_every_rule_carries_the_inputs_warnings_once(check, write, rules):
    write("m.yaml", MODEL + "\nscaler: {mean: [0, 0, 0], scale: [2, 2, 2]}"), write("x.csv", ROWS + "900,0,0\n")
    nexplain("predict", "--weights", "m.yaml", "--input", "x.csv", "--output", "e.csv")
    assert check(*rules).status == 0
    result = check(*rules, options=["--strict", "--format", "json"])
    (warning,) = result.json["warnings"]
    assert (result.status, warning["code"], warning["rows"], warning["count"]) == (1, "far-from-scaler", [4], 1)


@pytest.mark.parametrize(
    ("name", "rule"), [("x.csv", ON_OUTPUTS[0]), ("b.csv", "completeness: {explain: {baseline: b.csv}}")]
)
def test_a_table_that_may_be_misread_is_refused(check, write, name, rule):
    write(name, "a\tb\tc\n52.100\t1\t0\n3.200\t2\t1\n")
    check(rule).refused(name, "line 2", "--decimal")


@pytest.mark.parametrize("rule", ON_OUTPUTS)
def test_a_constant_model_is_no_evidence_but_one_that_ignores_the_feature_passes(check, write, rule):
    head = "features: [a, b, c]\noutputs: [no, yes]\nlayers: "
    for layers in (
        "[{weights: [[1], [1], [1]], bias: -99, activation: relu}, {weights: [[1, 2]], activation: softmax}]",
        "[{weights: [[0.1, 0.1], [3, 3], [0.7, 0.7]], bias: [0, 0.3], activation: softmax}]",  # logits move as one
    ):
        write("m.yaml", head + layers)
        check(rule).refused("the same for every row")
    write("m.yaml", MODEL.replace("0.1", "0"))
    only(check(rule), True)
    only(check(rule, head=HEAD + "rows: 0\n"), True)


def test_each_column_of_predictions_is_judged_by_its_own_size(check, write):
    write("m.yaml", "outputs: [price, rate]\nlayers: [{weights: [[1e6, 1e-3]]}]"), write("x.csv", "x\n1\n2\n")
    rule, head = "predictions: {file: e.csv}", "weights: m.yaml\ninput: x.csv\n"
    write("e.csv", "price,rate\n1000001,0.001\n2000000,0.002\n")
    assert only(check(rule, head=head), True)["measured"] == pytest.approx(5e-7)
    write("e.csv", "price,rate\n1000001,0.001\n2000000,0.004\n")
    outcome = only(check(rule, head=head), False)
    assert (outcome["measured"], outcome["rows"]) == (pytest.approx(0.5), [1]) and "in rate" in outcome["message"]
    write("e.csv", "price,rate\n1000000,0\n2000000,0\n")
    assert only(check(rule, head=head), False)["measured"] is None


def test_rules_of_one_kind_get_distinct_junit_names(check):
    check("completeness", "completeness", "completeness: {name: completeness (2)}", options=REPORTS)
    (suite,) = junitparser.JUnitXml.fromfile("r.xml")
    assert [case.name for case in suite] == ["completeness", "completeness (3)", "completeness (2)"]


def test_drift_sees_a_shift_that_would_move_the_mean(check, write):
    write("x.csv", ROWS + 2 * ROWS.partition("\n")[2])
    nexplain(*SUMMARY, "--baseline", "mean", "--output", "old.json")
    rows, head = np.loadtxt("x.csv", delimiter=",", skiprows=1), HEAD.replace("yes}", "yes, baseline: mean}")
    shifted = rows + np.array([0, 50, 0])
    np.savetxt("x.csv", shifted, delimiter=",", header="a,b,c", comments="")
    before, after = (abs((each - rows.mean(axis=0)) * [2, -1, 0.1]).mean(axis=0) for each in (rows, shifted))
    for others in ([], ["completeness"]):
        outcome = check(DRIFT, *others, head=head).json["checks"][0]
        assert outcome["measured"] == pytest.approx(50 / before.sum())
        (change,) = (each for each in outcome["changes"] if each["feature"] == "a")
        assert change["after"] == pytest.approx(after[0] / after.sum())
    old = json.loads(Path("old.json").read_text())
    del old["settings"]["baseline_values"], old["directions"]
    result = check(DRIFT.replace("old.json", str(write("older.json", json.dumps(old)))), head=head)
    assert only(result, True)["measured"] == 0  # it is judged on what it holds


@pytest.mark.parametrize("baseline", ["zero", "mean", "b.csv"])
def test_the_same_function_under_another_scaler_and_encoding_has_not_drifted(check, write, baseline):
    """Both give 3a + (0, 1, 5)[r] - 9.25."""
    write("x.csv", "a,r\n" + "1.1,n\n2.3,s\n7.9,w\n4,w\n" * 10), write("b.csv", "a,r\n0.3,s\n5,w\n")
    write("m.yaml", """features: [a, r]\noutputs: [yes]\ncategories: {r: {levels: [n, s, w], drop: n}}
scaler: {mean: [3, 0.25, 0], scale: [2, 1, 1]}\nlayers: [{weights: [6, 1, 5]}]""")  # fmt: skip
    nexplain(*SUMMARY, "--baseline", baseline, "--output", "old.json")
    assert (
        json.loads(Path("old.json").read_text())["settings"]["baseline_values"]
        == {
            "zero": [{"a": 3, "r": {"n": 0.75, "s": 0.25, "w": 0}}],
            "mean": [{"a": pytest.approx(3.825), "r": {"n": 0.25, "s": 0.25, "w": 0.5}}],
            "b.csv": None,
        }[baseline]
    )
    retrained = """features: [r, a]\noutputs: [yes]\ncategories: {r: [w, new, s, n]}
scaler: {mean: [0, 0, 0, 0, -40], scale: [1, 1, 1, 1, 0.7]}\nlayers: [{weights: [7, 9, 3, 2, 2.1], bias: -131.25}]"""
    write("m.yaml", retrained)
    head = HEAD.replace("yes}", f"yes, baseline: {baseline}}}")
    assert only(check(DRIFT, head=head), True)["measured"] == 0
    write("m.yaml", retrained.replace(" s,", " other,")), write("x.csv", "a,r\n1,n\n2,w\n")
    check(DRIFT, head=head).refused("old.json", "unknown level 's'")


@pytest.mark.parametrize("values", [3, [], [3], [{"a": 1}], [{"a": None, "b": 0, "c": 0}], [{"a": {}, "b": 0, "c": 0}]])
def test_a_damaged_baseline_is_refused(check, write, values):
    old = nexplain(*SUMMARY, "--format", "json").json
    old["settings"]["baseline_values"] = values
    write("old.json", json.dumps(old))
    check(DRIFT).refused("old.json", "baseline")


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), SystemExit(143)])
def test_a_run_that_is_stopped_leaves_no_earlier_pass(check, monkeypatch, stop):
    assert check("completeness", options=REPORTS).status == 0
    monkeypatch.setattr("nexplain_cli.api.rules.Rules.report", mock.Mock(side_effect=stop))
    with suppress(SystemExit):
        assert check("completeness", options=REPORTS).status == 130
    assert "stopped" in junit_error() and "Passed" not in Path("r.md").read_text()


def test_scores_that_are_only_rounding_are_no_evidence(check, write):
    twins = "[[0.3, 0.3], [1.7, 1.7], [0.1, 0.1]], bias: [-0.5, 0.1]"  # the probabilities never change
    write("m.yaml", MODEL.replace("[[0, 2], [0, -1], [0, 0.1]]", twins))
    head = HEAD.replace("yes}", "yes, space: probability}")
    check("max_share: {feature: c, share: 0.9}", head=head).refused("every score is zero")


def test_a_narrow_failure_shows_the_digits_that_differ(check):
    # The share of b is 1 / 4.05, which is 24.691%.
    assert "24.691% 24.69%" in " ".join(check("max_share: {feature: b, share: 24.69%}", options=[]).out.split())
