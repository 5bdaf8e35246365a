"""The limit on hours and the progress of a run; and what a run says of its options."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample

import nexplain_cli as nx
from nexplain_cli.engine.graph import Graph
from nexplain_cli.methods.blocks import sharing_cores
from nexplain_cli.methods.explainer import Explainer
from nexplain_cli.render.progress import ProgressDisplay

CREDIT = sample("credit", "holdout.csv")  # 1,000 rows of 7 features


@pytest.fixture
def slow(monkeypatch):
    """Makes 1,000 passes through any network take an hour, on all the cores."""
    with sharing_cores() as cores:
        monkeypatch.setattr(Graph, "seconds_per_row", 3.6 * cores)
    monkeypatch.delattr(Explainer, "stream")


def hours(result):
    result.refused("hours")
    assert not result.out
    return int(re.search(r"about ([\d,]+) hours", result.err)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        (["--method", "deeplift", "--baseline", CREDIT[3]], 4 * 1000),
        (["--method", "gradient-shap", "--samples", 5000], 2 * 5000),
        (["--method", "permutation", "--samples", 500], 500 * 7),
        (["--method", "occlusion"], 7),
    ],
)
def test_a_method_is_refused_by_its_count_of_passes(slow, options, passes):
    assert hours(nexplain("feature-importance", *CREDIT, *options, "--format", "csv")) == passes


def test_a_text_is_counted_at_its_own_number_of_words(slow, write):
    write("texts.csv", "text\n" + "the plot dragged on and on too\n" * 1000)
    command = ["feature-importance", "--weights", SAMPLES / "reviews/model.yaml", "--input", "texts.csv"]
    assert hours(nexplain(*command, "--method", "occlusion", "--baseline", "mask", "--rows", "0-999")) == 7


def test_a_tiny_recurrent_model_is_counted_by_its_many_layers(monkeypatch):
    """Each sequence goes alone through a thousand layers, which takes far longer than their arithmetic."""
    readings = pd.DataFrame({"run": np.arange(600) // 60, "pressure": 4.0, "flow": 30.0, "temperature": 60.0})
    counted = []
    monkeypatch.setattr(
        "nexplain_cli.methods.explainer.refuse_if_too_long", lambda seconds, *_: counted.append(seconds)
    )
    nx.explain(SAMPLES / "pump/model.yaml", readings, sequence="run", method="deeplift", baseline="zero")
    assert 0.1 < counted[0] < 1  # It takes 0.4 s, of which arithmetic is 2 ms.


def test_sequences_of_different_lengths_each_count_as_a_block(monkeypatch):
    counted = []
    monkeypatch.setattr(
        "nexplain_cli.methods.explainer.refuse_if_too_long", lambda seconds, *_: counted.append(seconds)
    )
    for lengths in (12, np.arange(8, 17)):
        runs = pd.DataFrame({"run": np.arange(9).repeat(lengths), "pressure": 4.0, "flow": 30.0, "temperature": 60.0})
        nx.explain(SAMPLES / "pump/model.yaml", runs, sequence="run", method="saliency", baseline="zero")
    assert counted[0] < 0.01 and 0.03 < counted[1] < 0.3


@pytest.mark.parametrize("command", [["contrib"], ["check", "gate.yaml"]])
def test_contributions_of_too_many_rows_are_refused(slow, write, command):
    write("gate.yaml", "explain: {command: contrib}\nchecks: [completeness]")
    pd.concat([pd.read_csv(CREDIT[3])] * 3).to_csv("many.csv", index=False)
    assert hours(nexplain(*command, *CREDIT[:3], "many.csv", "--rows", "0-2999")) == 6


@pytest.mark.parametrize("command", [["feature-importance"], ["evaluate"], ["report", "--output", "report.html"]])
def test_hopelessly_many_texts_are_refused_before_they_are_read(slow, write, command):
    write("texts.csv", "text\n" + "the plot dragged\n" * 30_000 + "a line, not quoted\n")
    nexplain(*command, "--weights", SAMPLES / "reviews/model.yaml", "--input", "texts.csv").refused("hours")


@pytest.mark.parametrize(
    "rule", ["swap: {feature: sex, max_changed: 1}", "monotonic: {feature: sex, target: accept, direction: increasing}"]
)
def test_rules_that_try_values_are_counted_and_show_progress(write, monkeypatch, rule):
    command = ["check", write("gate.yaml", f"checks: [{rule}]"), *CREDIT]
    with monkeypatch.context() as patch:
        patch.setattr("nexplain_cli.render.progress.LOG_SECONDS", 0)
        assert "trying values of sex: 2,000 of about 2,000" in nexplain(*command).err
    with sharing_cores() as cores:
        monkeypatch.setattr(Graph, "seconds_per_row", 9 * 1.8 * cores)
    assert hours(nexplain(*command)) == 9


def test_a_black_box_is_stopped_once_its_pace_shows_too_long_a_wait(monkeypatch):
    rows, seen = np.random.default_rng(0).normal(size=(100, 10)), []
    monkeypatch.setattr("nexplain_cli.methods.cost.monotonic", lambda: sum(seen) / 100)
    with pytest.raises(nx.InputError, match=r"black box's pace, the rest would take about \d+ hours"):
        nx.feature_importance(lambda points: seen.append(len(points)) or points.sum(axis=1), rows)
    assert sum(seen) < 100 * 100 * 2**10 / 5


@pytest.mark.parametrize("method", ["integrated-gradients", "shapley", "gradient-shap", "occlusion"])
def test_one_long_row_shows_its_progress(monkeypatch, method):
    counts = []
    monkeypatch.setattr(ProgressDisplay, "__call__", lambda self, *report: counts.append(report))
    for module in ("blocks", "features.against_baseline", "features.path_integral.segments"):
        monkeypatch.setattr(f"nexplain_cli.methods.{module}.BLOCK_VALUES", 1000)
    options = "--rows", "0", "--method", method, "--samples", 16, "--patch", 16
    assert nexplain("feature-importance", *sample("shapes", "test"), *options).status == 0
    done = sorted(done for stage, done, total in counts if (stage, total) == ("rows", 1))
    assert len(set(done)) > 3 and done[0] > 0 and done[-1] == 1


def test_the_time_left_follows_from_the_pace_so_far(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr("nexplain_cli.render.progress.time.monotonic", lambda: now[0])
    display = ProgressDisplay(at_once=True)
    for now[0], done in ((20, 0.125), (80, 0.25), (380, 0.875), (600, 1)):
        display("rows", done, 1)
    assert capsys.readouterr().err.splitlines() == [
        "Progress: rows: 12% of about 1",
        "Progress: rows: 25% of about 1, 6 min left",
        "Progress: rows: 87% of about 1, 60 s left",
        "Progress: rows: 1 of about 1",
    ]


def test_the_mean_of_many_levels_takes_little_memory(write):
    levels = [f"l{n}" for n in range(4000)]
    write("m.yaml", f"features: [r]\ncategories: {{r: {levels}}}\nlayers: [{{weights: {np.arange(4000).tolist()}}}]")
    write("x.csv", "r\n" + "\n".join(levels * 5))
    command = ["feature-importance", "--weights", "m.yaml", "--input", "x.csv", "--baseline", "mean", "--rows", "0"]
    assert peak_megabytes(*command) < 200
    result = nexplain(*command, "--target", "y", "--format", "json")
    assert result.json["explanations"][0]["base"] == pytest.approx(1999.5)


@pytest.mark.parametrize(
    ("method", "given", "is_used"),
    [
        ("cam", ["--baseline", "blur"], False),
        ("grad-cam", ["--baseline", "blur"], False),
        ("deeplift", ["--samples", 4], False),
        ("deeplift", ["--baseline", "blur"], True),
        ("integrated-gradients", ["--samples", 4], True),
    ],
)
def test_a_method_says_which_options_it_ignores(method, given, is_used):
    shown = nexplain("feature-importance", *sample("shapes", "test"), "--rows", "0", "--method", method, *given)
    assert shown.status == 0 and (f"{method} has no use for {given[0]}" in shown.err) != is_used


@pytest.mark.parametrize("form", ["csv", "jsonl", "json"])
def test_files_say_that_they_ignore_top(form):
    command = ["contrib", "--weights", SAMPLES / "credit/model.yaml", *CREDIT[2:], "--rows", "0", "--format"]
    whole, shortened = nexplain(*command, form), nexplain(*command, form, "--top", 2)
    assert shortened.out == whole.out and "--top" in shortened.err and not whole.err
    assert not nexplain(*command, "table", "--top", 2).err
