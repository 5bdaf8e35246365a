"""Example methods count their arithmetic before they start."""

import pytest
from helpers import SAMPLES, nexplain, sample

from nexplain_cli.core.model import Model

CREDIT = sample("credit", "holdout.csv")
COMMAND = ["example-importance", *CREDIT, "--train", CREDIT[3], "--label", "decision", "--format", "csv"]


@pytest.mark.parametrize("method", ["knn", "simplex", "influence", "margin", "leave-one-out", "tracin"])
def test_a_run_past_the_limit_is_refused_before_the_model_runs(method, monkeypatch):
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 1e-9)
    monkeypatch.delattr(Model, "run")
    result = nexplain(*COMMAND, "--method", method, "--loss", "cross-entropy")
    result.refused(f"{method} for 1,000 rows against 1,000 training rows", "hours")
    assert not result.out


@pytest.mark.parametrize("more", [[], ["--plot", "rows.png"]])
def test_sequences_are_counted_before_they_are_all_read(more, write, monkeypatch):
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 1e-12)
    rows = write("runs.csv", "run,pressure,flow,temperature\n" + "".join(f"{n // 3},4,30,60\n" for n in range(900)))
    write("train.csv", "run,pressure,flow,temperature\n1,4,30,60\n2,5,30,60\n")
    command = ["--weights", SAMPLES / "pump/model.yaml", "--sequence", "run", "--input", rows, "--train", "train.csv"]
    nexplain("example-importance", *command, *more).refused("knn for 300 rows", "hours")


def test_the_limit_tells_a_costly_method_from_a_cheap_one(monkeypatch):
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 0.5 / 3600)
    assert nexplain(*COMMAND, "--method", "knn").status == 0
    nexplain(*COMMAND, "--method", "leave-one-out", "--solver", "cg").refused("hours", "--refit-steps 1")
