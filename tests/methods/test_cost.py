"""The four-hour limit, on a clock that only the work moves; and what a run says of its options."""

import re

import numpy as np
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample

from nexplain_cli.core.model import Model
from nexplain_cli.methods.contributions import Contributions
from nexplain_cli.methods.features.against_baseline import AgainstBaseline
from nexplain_cli.methods.features.permutation import Permutation

CREDIT = sample("credit", "holdout.csv")  # 1,000 rows


@pytest.fixture
def slow(monkeypatch):
    spent = []
    monkeypatch.setattr("nexplain_cli.methods.cost.perf_counter", lambda: sum(spent))

    def slow(owner, name, seconds):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: spent.append(seconds(*given)) or real(*given))
        return spent

    return slow


def hours(result):
    result.refused("hours")
    assert not result.out
    return int(re.search(r"about (\d+) hours", result.err)[1])


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (["--method", "deeplift", "--baseline", CREDIT[3]], 1000),
        (["--method", "gradient-shap", "--samples", 5000], 5000),
        (["--method", "permutation", "--samples", 500], 500),
    ],
)
def test_feature_methods_are_timed_on_a_small_part(slow, monkeypatch, options, steps):
    def seconds(self, rows, *_):
        settings = self.metadata.settings
        return len(rows) * (settings["samples"] or settings["baseline_rows"] or 1) * 9 * 3.6 / steps

    monkeypatch.setattr("nexplain_cli.methods.features.importance.MOST_MISJUDGED", 1e9)
    slow(AgainstBaseline, "score", seconds)
    spent = slow(Permutation, "score", seconds)
    assert hours(nexplain("feature-importance", *CREDIT, *options, "--format", "csv")) == 9
    assert sum(spent) < 60


def test_a_large_network_is_timed_by_passes_and_not_by_whole_rows(slow, monkeypatch):
    """Each of 6 images takes a pass for each of its 64 patches."""
    command = ["feature-importance", *sample("shapes", "test"), "--method", "occlusion", "--format", "csv"]
    monkeypatch.setattr("nexplain_cli.methods.features.importance.SLOW_PASS", 0)
    monkeypatch.setattr("nexplain_cli.methods.features.importance.MOST_MISJUDGED", 1e12)
    explained, score = [], AgainstBaseline.score
    monkeypatch.setattr(
        AgainstBaseline, "score", lambda self, rows, *rest: explained.append(len(rows)) or score(self, rows, *rest)
    )
    assert nexplain(*command).status == 0 and sum(explained) == 6
    slow(Model, "run", lambda *_: 9 * 3600 / (6 * 64))
    assert hours(nexplain(*command)) == 9 and sum(explained) == 6


def test_contributions_of_too_many_texts_are_refused(slow, monkeypatch):
    command = ["contrib", "--weights", SAMPLES / "reviews/model.yaml", "--input", SAMPLES / "reviews/test.csv"]
    command += ["--rows", "0-99", "--format", "csv"]
    expected = nexplain(*command).out
    monkeypatch.setattr("nexplain_cli.methods.contributions.MOST_MISJUDGED", 1e12)
    assert nexplain(*command).out == expected
    spent = slow(Contributions, "score", lambda self, rows, *_: len(rows) * 9 * 36)
    assert hours(nexplain(*command)) == 9
    assert len(spent) == 2


@pytest.mark.parametrize("command", [["feature-importance"], ["evaluate"], ["report", "--output", "report.html"]])
def test_hopelessly_many_texts_are_refused_unread_and_untried(slow, write, monkeypatch, command):
    write("texts.csv", "text\n" + "the plot dragged\n" * 3000 + "a line, not quoted\n")
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 1e-9)
    trials = slow(AgainstBaseline, "score", lambda *_: 0)
    nexplain(*command, "--weights", SAMPLES / "reviews/model.yaml", "--input", "texts.csv").refused("hours")
    assert not trials


@pytest.mark.parametrize("command", [["evaluate", "--method", "contrib"], ["check", "gate.yaml"]])
def test_contributions_are_timed_in_other_commands_too(slow, write, monkeypatch, command):
    write("gate.yaml", "explain: {command: contrib}\nchecks: [completeness]")
    monkeypatch.setattr("nexplain_cli.methods.contributions.MOST_MISJUDGED", 1e12)
    slow(Contributions, "score", lambda self, rows, *_: len(rows) * 9 * 36)
    assert hours(nexplain(*command, *sample("reviews"), "--rows", "0-99")) == 9


def test_a_run_that_was_timed_loses_no_row(monkeypatch):
    command = ["feature-importance", *CREDIT, "--format", "csv"]
    expected = nexplain(*command).out
    monkeypatch.setattr("nexplain_cli.methods.features.importance.MOST_MISJUDGED", 1e12)
    assert nexplain(*command).out == expected


@pytest.mark.parametrize(
    "rule", ["swap: {feature: sex, max_changed: 1}", "monotonic: {feature: sex, target: accept, direction: increasing}"]
)
def test_rules_that_try_values_are_timed_and_show_progress(slow, write, monkeypatch, rule):
    command = ["check", write("gate.yaml", f"checks: [{rule}]"), *CREDIT]
    with monkeypatch.context() as patch:
        patch.setattr("nexplain_cli.render.progress.LOG_SECONDS", 0)
        assert "trying values of sex: 2,000 of about 2,000" in nexplain(*command).err
    slow(Model, "run", lambda self, network, rows: len(rows) * 9 * 1.8)
    assert hours(nexplain(*command)) == 9


def test_the_mean_of_many_levels_takes_little_memory(write):
    levels = [f"l{n}" for n in range(4000)]
    write("m.yaml", f"features: [r]\ncategories: {{r: {levels}}}\nlayers: [{{weights: {np.arange(4000).tolist()}}}]")
    write("x.csv", "r\n" + "\n".join(levels * 5))
    command = ["feature-importance", "--weights", "m.yaml", "--input", "x.csv", "--baseline", "mean", "--rows", "0"]
    assert peak_megabytes(*command) < 200
    result = nexplain(*command, "--target", "y", "--format", "json")
    assert result.json["explanations"][0]["base"] == pytest.approx(1999.5)


@pytest.mark.parametrize("form", ["csv", "jsonl", "json"])
def test_files_say_that_they_ignore_top(form):
    command = ["contrib", "--weights", SAMPLES / "credit/model.yaml", *CREDIT[2:], "--rows", "0", "--format"]
    whole, shortened = nexplain(*command, form), nexplain(*command, form, "--top", 2)
    assert shortened.out == whole.out and "--top" in shortened.err and not whole.err
    assert not nexplain(*command, "table", "--top", 2).err
