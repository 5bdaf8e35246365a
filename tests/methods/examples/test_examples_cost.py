"""Example methods count their arithmetic before they start."""

import pytest
from helpers import nexplain, sample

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


def test_the_limit_tells_a_costly_method_from_a_cheap_one(monkeypatch):
    monkeypatch.setattr("nexplain_cli.limits.ESTIMATED_HOURS", 0.5 / 3600)
    assert nexplain(*COMMAND, "--method", "knn").status == 0
    nexplain(*COMMAND, "--method", "leave-one-out", "--solver", "cg").refused("hours", "--refit-steps 1")
