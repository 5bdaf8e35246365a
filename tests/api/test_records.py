"""Every result comes back from its own record, for every kind of target and of input."""

import json
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from helpers import DATA, ROOT, SAMPLES

import nexplain_cli as nx

pytestmark = pytest.mark.filterwarnings("ignore::nexplain_cli.ExplanationWarning")

TABLES = {"credit": "holdout.csv", "shapes": "test"}
WINES = {"train": SAMPLES / "wine/train.csv", "label": "cultivar"}
RUNS = {"sequence": "run", "id": "time"}
QUICK = {"method": "deeplift"}
CASES = {
    "logit": (nx.contrib, "wine", {"target": "all", "trace": True}),
    "first of two classes": (nx.contrib, "credit", {"target": "reject", "versus": "accept", "reasons": 2}),
    "single sigmoid": (nx.contrib, "pump", {**RUNS, "target": "blocked"}),
    "probability": (nx.explain, "credit", {**QUICK, "target": "reject", "space": "probability"}),
    "predicted": (nx.explain, "wine", {}),
    "output, with levels and gaps": (nx.explain, "rents", {"method": "shapley", "interactions": True, "rows": "0-9"}),
    "unit": (nx.explain, "digits", {**QUICK, "layer": 0, "target": 1}),
    "unit of a classifier": (nx.explain, "wine", {**QUICK, "layer": "hidden1", "target": 1}),
    "label-free": (nx.explain, "digits", {"method": "gradient-shap", "dtype": "float32", "target": "label-free"}),
    "error": (nx.explain, "digits", {"method": "saliency", "target": "reconstruction-error"}),
    "loss": (nx.explain, "wine", {"method": "permutation", "label": "cultivar", "rows": "0-29"}),
    "likeness": (nx.explain, "reviews", {**QUICK, "similar_to": "A warm film."}),
    "at a layer": (nx.contrib, "wine", {"at": "hidden1"}),
    "groups of rows": (nx.contrib, "wine", {"target": 0, "group_by": "cultivar", "rows": "0-29"}),
    "words": (nx.contrib, "reviews", {"reasons": 2}),
    "tokens": (nx.explain, "reviews", {"method": "shapley", "parts": "token", "samples": 8}),
    "steps": (nx.contrib, "pump", {**RUNS, "parts": "step"}),
    "variables": (nx.contrib, "pump", {**RUNS, "parts": "variable"}),
    "patches": (nx.contrib, "shapes", {}),
    "map": (nx.explain, "shapes", {"method": "grad-cam"}),
    "neighbours": (nx.example_importance, "wine", {**WINES, "method": "simplex"}),
    "influence": (nx.example_importance, "wine", {**WINES, "method": "influence"}),
    "neighbouring texts": (nx.example_importance, "reviews", {"train": SAMPLES / "reviews/test.csv"}),
    "curves of two classes": (nx.dependence, "credit", {"target": "reject", "feature": "debt", "individual": True}),
    "curves of levels": (nx.dependence, "rents", {"feature": ["heating", "age"]}),
    "counterfactuals": (nx.counterfactual, "wine", {"proof_seconds": 0}),
    "evaluation": (nx.evaluate, "wine", QUICK),
}
# A record holds the verdicts and the largest error in their place, and neither times nor training rows.
UNSAVED = {"origin", "noise", "integral_errors", "steps", "_draw"}


def result_of(case):
    if case == "check":
        return nx.check(ROOT / "configs/credit-gate.yaml", SAMPLES / "credit/biased.yaml")
    if case == "training rows":
        return nx.example_importance(SAMPLES / "wine/model.yaml", None, **WINES)
    function, name, options = CASES[case]
    table = SAMPLES / name / TABLES.get(name, "test.csv")
    return function(SAMPLES / name / "model.yaml", table, **{"rows": "0-2", **options})


def plain(value):
    """Returns the fields themselves as lists and dictionaries, without the help of any record."""
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value) if each.name not in UNSAVED}
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return [plain(each) for each in value]
    return "gap" if value != value else value


def drawn(result):
    figure = result.plot()
    colours = [bar.get_facecolor() for axes in figure.axes for bar in axes.patches]
    colours += [line.get_color() for axes in figure.axes for line in axes.lines]
    return [text.get_text() for text in figure.texts], colours


@pytest.mark.parametrize("case", [*CASES, "check", "training rows"])
def test_a_result_comes_back_from_its_record(tmp_path, case):
    (result := result_of(case)).save(path := tmp_path / "result.json")
    loaded, record = nx.load_result(path), json.loads(path.read_text())
    assert type(loaded) is type(result) and plain(result.to_record()) == plain(loaded.to_record())
    assert json.loads(json.dumps(result.to_record())) == record
    assert plain(type(result).from_record(result.to_record()).to_record()) == plain(result.to_record())
    before, after = plain(result), plain(loaded)
    if isinstance(result, nx.Attributions):
        assert loaded.summary() == result.summary() and loaded.gaps() == result.gaps()
        assert loaded._repr_html_().split("<p>Method")[0] == result[:]._repr_html_().split("<p>Method")[0]
        assert loaded.metadata.schema.kind == result.metadata.schema.kind
        for each in (before, after):
            del each["metadata"]["schema"], each["metadata"]["stored_baseline"]
        if case in (
            "single sigmoid",
            "steps",
            "variables",
            "patches",
            "map",
        ):  # A record by part holds no series or pixels.
            del before["inputs"], after["inputs"]
    elif isinstance(result, nx.Counterfactuals):
        after["settings"] = {key: after["settings"][key] for key in before["settings"]}
    assert after == before


@pytest.mark.parametrize("case", ["first of two classes", "unit", "words", "curves of two classes"])
def test_a_loaded_result_has_the_same_headings_and_colours(tmp_path, case):
    (result := result_of(case)).save(tmp_path / "result.json")
    assert drawn(nx.load_result(tmp_path / "result.json")) == drawn(result)


def test_groups_of_features_keep_their_members(write):
    write(
        "m.yaml",
        "features: [a, b, c, d]\ngroups: {one: [a, c], two: [b, d]}\nlayers: [{weights: [[1], [2], [3], [4]]}]",
    )
    nx.contrib("m.yaml", np.ones((1, 4))).save("result.json")
    assert nx.load_result("result.json").metadata.schema.members == [("one", [0, 2]), ("two", [1, 3])]


@pytest.mark.parametrize("path", sorted((DATA / "saved").glob("*.json")), ids=lambda path: path.stem)
def test_what_earlier_releases_saved_loads_whole(tmp_path, path):
    (loaded := nx.load_result(path)).save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    again.pop("metadata", None)
    for explanation in again.get("explanations", ()):
        if explanation.pop("part_names", None) is not None:
            explanation.pop("texts", None)
    assert again == json.loads(path.read_text())
    assert "<table>" in loaded._repr_html_()
    assert not isinstance(loaded, nx.Attributions | nx.Dependence) or loaded.plot().axes
