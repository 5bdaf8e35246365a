"""Every cell of the table of methods in docs/methods.md is tried."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLES

import nexplain_cli as nx
from nexplain_cli.choices import AGAINST_BASELINE, EXAMPLE_METHODS, FEATURE_METHODS, REPORT_METHODS
from nexplain_cli.methods.examples.registry import FINDERS
from nexplain_cli.methods.features.against_baseline import AgainstBaseline
from nexplain_cli.methods.registry import METHODS

TABLE = next(block for block in (ROOT / "docs/methods.md").read_text().split("\n\n") if block.startswith("| Method |"))
HEADER, _, *LINES = ([cell.strip() for cell in line.split("|")[1:-1]] for line in TABLE.splitlines())
CELLS = [
    (method, kind, cell)
    for methods, *cells in LINES
    for method in re.findall(r"`(.+?)`", methods)
    for kind, cell in zip(HEADER[1:], cells, strict=True)
]


def first_lines(name, count, table="train.csv"):
    return SAMPLES / name / "model.yaml", pd.read_csv(SAMPLES / name / table)[:count]


def case(kind):
    """A model, a few rows, and the options that read them."""
    if kind == "Table":
        return *first_lines("credit", 12, "holdout.csv"), {"label": "decision"}
    if kind == "Text":
        return *first_lines("reviews", 6), {"label": "sentiment"}
    if kind == "Image":
        return SAMPLES / "shapes/model.yaml", SAMPLES / "shapes/train", {}
    if kind == "Black box":
        rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
        return lambda frame: frame.a * frame.b + frame.c, rows, {}
    model, lines = first_lines("pump", 100)
    if kind == "Series in windows":
        return model, lines, {"label": "state", "sequence": "run", "window": 3, "stride": 9}
    return model, lines.groupby("run").head(4)[1:], {"label": "state", "sequence": "run"}


def numbers(method, kind):
    model, data, options = case(kind)
    options["rows"] = [0, 1]
    if method in EXAMPLE_METHODS:
        by_loss = {} if method in ("knn", "simplex") else {"parameters": "last"}
        return nx.example_importance(model, data, data, method=method, **by_loss, **options).scores
    if method == "dependence":
        return nx.dependence(model, data, **options).curves[0].mean
    if method == "counterfactual":
        goal = {"to": ">=1.5"} if kind == "Black box" else {}
        return nx.counterfactual(model, data, proof_seconds=0, **goal, **options).to_frame().distance.dropna()
    options |= {"patch": 16} if kind == "Image" else {}
    if method == "contrib":
        return nx.contrib(model, data, **options).scores
    if method == "reasons":
        reasons = nx.feature_importance(model, data, method="occlusion", target=0, reasons=2, **options).reasons
        return [reason["score"] for row in reasons for reason in row]
    if method == "interactions":
        return nx.feature_importance(model, data, method="shapley", interactions=True, **options).interactions
    return nx.feature_importance(model, data, method=method, **options).scores


def test_the_names_for_the_help_are_those_of_the_registries():
    assert (*FEATURE_METHODS, "contrib") == tuple(METHODS) and set(EXAMPLE_METHODS) == set(FINDERS)
    compared = [method for method in METHODS.values() if issubclass(method, AgainstBaseline)]
    assert tuple(method.name for method in compared) == AGAINST_BASELINE
    assert tuple(name for name in FEATURE_METHODS if METHODS[name].complete) == REPORT_METHODS


def test_the_table_lists_every_method():
    assert {*FEATURE_METHODS, *EXAMPLE_METHODS} <= {method for method, *_ in CELLS}


@pytest.mark.parametrize(("method", "kind", "cell"), CELLS)
def test_a_method_gives_scores_or_is_refused(method, kind, cell):
    if cell == "Yes":
        found = np.asarray(numbers(method, kind))
        assert np.isfinite(found).all() and found.any()
    else:
        causes = "black box|convolution|table|parts"
        with pytest.raises(nx.InputError, match=causes):
            numbers(method, kind)
