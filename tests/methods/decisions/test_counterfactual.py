"""`counterfactual` as a user runs it."""

import json
import re
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import DATA, SAMPLES, nexplain, sample

import nexplain_cli as nx
from nexplain_cli.methods.decisions.counterfactuals import proof

CREDIT = [*sample("credit", "holdout.csv"), "--label", "decision"]
PRICE = """
features: [loans, share, plan]
categories: {plan: [basic, "=gold"]}
fill: {share: 0.5}
outputs: [price]
layers:
- {weights: [[10], [4], [0], [-3]], bias: [0], activation: identity}
"""


@pytest.fixture
def price(write):
    rows = "loans,share,plan\n5,0.5,basic\n1,0.25,=gold\n3,,basic\n2,0.75,basic\n"
    return ["--weights", write("price.yaml", PRICE), "--input", write("rows.csv", rows)]


def explanations(*arguments):
    return nexplain("counterfactual", *arguments, "--format", "json").json["explanations"]


def predicted(files, row, changes):
    """By another command, from the values as they were printed."""
    changed = [word for name, change in changes.items() for word in ("--set", f"{name}={change['to']}")]
    [line] = nexplain("predict", *files, "--rows", row, *changed, "--format", "csv").csv
    return {name: float(value) for name, value in line.items() if name != "row"}


def test_credit_answers_keep_the_constraints_and_hold_as_printed():
    rules = ["--freeze", "age", "--freeze", "sex", "--only-up", "years_employed", "--only-down", "debt"]
    rules += ["--range", "income=:60000", "--max-changes", 3, "--count", 3]
    rows = explanations(*CREDIT, "--rows", "3,5,6", "--to", "accept", *rules)
    assert [(row["found"], row["optimal"], row["proof"]) for row in rows] == [(True, True, "HiGHS")] * 3
    for row in rows:
        assert len({frozenset(answer["changes"]) for answer in row["counterfactuals"]}) == 3
        for answer in row["counterfactuals"]:
            moves = {name: each["to"] - each["from"] for name, each in answer["changes"].items() if name != "region"}
            assert len(answer["changes"]) <= 3 and not {"age", "sex"} & set(answer["changes"])
            assert moves.get("years_employed", 1) > 0 > moves.get("debt", -1)
            assert all(isinstance(move, int) for move in moves.values())
            assert answer["changes"].get("income", {"to": 0})["to"] <= 60000
            assert (
                0.5 < predicted(CREDIT, row["row"], answer["changes"])["accept"] == pytest.approx(answer["probability"])
            )


@pytest.mark.parametrize("seconds", [0, 5])
@pytest.mark.parametrize("ends", ["0:1e12", "-1e300:1e300", "0:inf"])
def test_a_vast_range_gives_the_same_answer(ends, seconds):
    [row] = explanations(*CREDIT, "--rows", 3, "--range", f"income={ends}", "--proof-seconds", seconds)
    assert row["counterfactuals"][0]["changes"] == {"income": {"from": 23200, "to": 62382}}
    assert row["optimal"] == bool(seconds)


def test_a_trifling_change_is_left_out():
    [row] = explanations(*CREDIT, "--rows", 7, "--freeze", "age")
    assert row["optimal"] and list(row["counterfactuals"][0]["changes"]) == ["debt"]


@pytest.mark.parametrize(
    "name",
    [
        *("keras_feature_space", "keras_lookups", "keras_sequential_normalization", "onnx_tabular_keras"),
        *("onnx_sklearn_gaps", "onnx_sklearn_bins_target", "onnx_sklearn_ordinal_power", "onnx_sklearn_polynomial"),
        *("onnx_sklearn_calibrated", "onnx_sklearn_mlp_multiclass", "onnx_fresh_sklearn_mlp_regressor"),
    ],
)
def test_exported_models_reach_what_another_of_their_rows_does(name):
    folder = DATA / "exports" / name
    weights, table = folder / json.loads((folder / "case.json").read_text())["model"], folder / "input.csv"
    head = "59" if name == "onnx_tabular_keras" else None  # the one model here that has two
    files = ["--weights", weights, "--input", table, *(["--head", head] if head else [])]
    outputs = nx.predict(weights, table, head=head)[:, -1]
    row, bound = int(outputs.argmin()), float(np.mean([outputs.min(), outputs.max()]))
    target = list(predicted(files, row, {}))[-1]
    [found] = explanations(*files, "--rows", row, "--to", f">={bound}", "--target", target, "--count", 2)
    assert found["found"] and not found["already_met"]
    assert all(predicted(files, row, each["changes"])[target] >= bound for each in found["counterfactuals"])


def test_a_gap_stays_where_that_is_nearer_and_a_row_outside_its_range_moves_into_it(price):
    [gappy] = explanations(*price, "--rows", 2, "--to", "<=29.5")
    assert [each["changes"] for each in gappy["counterfactuals"]] == [{"loans": {"from": 3, "to": 2}}]
    [forced] = explanations(*price, "--rows", 0, "--to", "<=45", "--range", "share=0.6:0.7")
    assert forced["counterfactuals"][0]["changes"] == {"loans": {"from": 5, "to": 4}, "share": {"from": 0.5, "to": 0.6}}


def test_no_answer_says_whether_that_is_proved(price):
    goal = [*price, "--rows", 0, "--to", "<=35", "--only-up", "loans", "--range", "loans=0:9", "--range", "share=0:1"]
    assert "Proved by HiGHS: no allowed change is enough." in nexplain("counterfactual", *goal).out
    unproved = nexplain("counterfactual", *goal, "--proof-seconds", 0)
    assert unproved.status == 0 and "None was found, but one may exist" in unproved.out


def test_each_reason_for_no_proof_is_given(write):
    def reason(*arguments):
        [row] = explanations(*arguments)
        assert row["found"] and not row["optimal"]
        return row["proof"]

    with mock.patch.dict(sys.modules, highspy=None):
        assert reason(*CREDIT, "--rows", 3) == "the solver needs the 'proof' extra"
    hurried = [*CREDIT, "--rows", 3, "--proof-seconds", 1e-9]
    assert reason(*hurried) == "time ran out" and "--proof-seconds" in nexplain("counterfactual", *hurried).err
    smooth = write("smooth.yaml", "layers:\n- {name: one, weights: [[1], [2]], activation: tanh}\n")
    files = ["--weights", smooth, "--input", write("rows.csv", "0.1,0.1\n0.9,0.8\n")]
    assert reason(*files, "--rows", 0, "--to", ">=0.7") == "tanh in layer 'one' is not piecewise linear"


def test_the_formats_agree(price):
    arguments = ["counterfactual", *price, "--to", "<=20", "--count", 2]
    rows, lines = explanations(*arguments[1:]), nexplain(*arguments, "--format", "csv").csv
    assert list(map(json.loads, nexplain(*arguments, "--format", "jsonl").out.splitlines())) == rows
    changes = [
        [str(row["row"]), str(n), name, *(str(cell).replace("=", "'=") for cell in change.values())]
        for row in rows
        for n, answer in enumerate(row["counterfactuals"], 1)
        for name, change in answer["changes"].items()
    ]
    keys = ("row", "counterfactual", "feature", "from", "to")
    assert [[line[key] for key in keys] for line in lines if line["feature"]] == changes
    assert [(line["row"], line["distance"]) for line in lines if not line["feature"]] == [("1", "0.0")]
    table = nexplain(*arguments).out
    assert "It meets the goal already." in table and any(name == "plan" for _, _, name, *_ in changes)
    for _, _, *cells in changes:
        assert re.search(r"\s+".join(re.escape(cell.lstrip("'")) for cell in cells) + r"\s", table)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--to acept", ["unknown class", "accept"]),
        ("--freeze agee", ["--freeze", "age"]),
        ("--only-up debt --only-down debt", ["contradict", "debt"]),
        ("--freeze debt --range debt=0:5", ["contradict", "debt"]),
        ("--range debt=5:1", ["debt", "no value"]),
        ("--range debt=0:5 --range debt=6:9", ["debt", "no value"]),
        ("--range age=30.2:30.8", ["age", "whole numbers"]),
        ("--range debt=5", ["NAME=LOW:HIGH"]),
        ("--range debt=a:b", ["debt=a:b"]),
        ("--only-up region", ["region", "levels"]),
        ("--max-changes 0", ["--max-changes"]),
        ("--count 0", ["--count"]),
        ("--to >=1.5 --target accept", ["between 0 and 1"]),
        ("--to accept --target accept", ["--target"]),
    ],
)
def test_a_bad_request_gets_one_error(arguments, words):
    nexplain("counterfactual", *CREDIT, *arguments.split()).refused(*words)


def test_a_regression_needs_a_value_and_a_text_is_refused(price):
    nexplain("counterfactual", *price).refused("--to needs a value")
    nexplain("counterfactual", "--weights", SAMPLES / "reviews/model.yaml", "--text", "fine").refused("for tables")


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["imputed", "text_imputer", "bins", "used_twice", "yeo_johnson"])
def test_scikit_learn_agrees_with_each_answer(name, write):
    """`bins` has steps that float32 moves, and `used_twice` refuses most values of a number."""
    from readers.models.test_sklearn_recipes import FRAME, export, fitted

    export(pipeline := fitted(name))
    FRAME.to_csv("rows.csv", index=False)
    is_classifier = hasattr(pipeline, "predict_proba")
    for row in nx.counterfactual("model.onnx", "rows.csv", rows="0-7", to=None if is_classifier else "<=-0.3", count=2):
        assert row.found
        for answer in row.counterfactuals:
            changed = FRAME.iloc[[row.row]].assign(**{name: change.after for name, change in answer.changes.items()})
            [prediction] = pipeline.predict(changed)
            assert prediction == row.goal if is_classifier else prediction <= -0.3


def test_target_0_is_a_single_logit_itself_as_in_other_commands(write):
    model = write("m.yaml", "features: [x]\nlayers: [{weights: [1], activation: sigmoid}]")
    [row] = nx.counterfactual(model, {"x": [0.5, -4, 4]}, rows=[0], to=">=0.9", target=0)
    assert row.counterfactuals[0].changes["x"].after == pytest.approx(np.log(9), abs=1e-4)


def test_a_one_hot_group_needs_no_prefix_and_gaps_do_not_undo_it(write):
    model = "features: [north, south]\nlayers: [{weights: [1, 2]}]\nfill: {north: 0}\ngroups: {region: [north, south]}"
    rows = "north,south\n" + "1,0\n0,1\n" * 15 + ",1\n"
    [row] = nx.counterfactual(write("m.yaml", model), write("x.csv", rows), to=">=3", rows=[0])
    assert row.optimal and not row.found


@pytest.fixture
def loan(write):
    layers = "[{weights: [1, -1], activation: sigmoid}]"
    return write("loan.yaml", f"features: [income, debt]\noutputs: [reject, accept]\nlayers: {layers}")


@pytest.mark.parametrize("copies", [1, 40])
def test_one_row_is_refused_unless_something_gives_ranges(loan, write, copies):
    files = ["--weights", loan, "--input", write("x.csv", "income,debt\n" + "1,3\n" * copies), "--rows", 0]
    nexplain("counterfactual", *files).refused("--train", "--range")
    nexplain("counterfactual", *files, "--train", "x.csv").refused("--train")
    train = write("train.csv", "income,debt\n" + "".join(f"{n % 7},{n % 5}\n" for n in range(35)))
    for more in (["--train", train], ["--range", "income=0:9", "--range", "debt=0:9"]):
        [row] = explanations(*files, *more)
        assert row["found"] and row["optimal"]
    [row] = explanations(*files, "--range", "income=0:2")
    assert not row["optimal"] and not row["found"] and "only debt at 3; give --train" in row["proof"]
    [row] = explanations(*files, "--range", "income=0:3.5", "--freeze", "debt")
    assert row["optimal"] and row["counterfactuals"][0]["changes"]["income"]["to"] == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("goal", [[], ["--to", "accept"]])
def test_a_report_on_one_row_leaves_the_counterfactual_out(loan, write, goal):
    files = ["--weights", loan, "--input", write("x.csv", "income,debt\n1,3\n")]
    assert nexplain("report", *files, *goal, "--output", "r.html").status == 0
    assert "no range to change in (--train)" in Path("r.html").read_text()


def test_few_rows_prove_only_what_no_wider_range_could_undo(loan):
    [row] = nx.counterfactual(loan, {"income": [1, 2], "debt": [3, 4]}, rows=[0])
    assert not row.found and not row.optimal and "income from 1 to 2, debt from 3 to 4" in row.verdict
    rows = {"income": [1.5, -20.5, 20.5], "debt": [3.5, 2.5, 4.5]}
    [near] = nx.counterfactual(loan, rows, rows=[0])
    assert near.optimal and list(near.counterfactuals[0].changes) == ["income"]
    [far] = nx.counterfactual(loan, rows | {"income": [1.5, 1.4, 3.3]}, rows=[0])
    assert far.found and not far.optimal and "`train`" in far.proof


def test_a_constant_column_bounds_a_proof_only_in_training_rows(loan):
    rows = {"income": np.linspace(0, 2, 40), "debt": np.full(40, 3)}
    [row] = nx.counterfactual(loan, rows, rows=[0])
    assert not row.optimal and "only debt at 3;" in row.proof
    for options in ({"train": rows}, {"freeze": "debt"}):
        [row] = nx.counterfactual(loan, rows, rows=[0], **options)
        assert row.optimal and not row.found


def test_one_rows_distance_does_not_depend_on_a_features_unit(write):
    for unit in (1, 1000):
        model = write("m.yaml", f"features: [a, b]\nlayers: [{{weights: [{1 / unit}, 1]}}]")
        ranges = {"a": (0, 100 * unit), "b": (0, 100)}
        [row] = nx.counterfactual(model, {"a": [40 * unit], "b": [2]}, to=">=51.9999", range=ranges)
        assert row.counterfactuals[0].distance == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("free", [400, 15])
def test_a_wide_proof_holds_little(write, free):
    """By the solver, and by trying every change."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(40, 400)) if free == 400 else random.integers(0, 2, (40, 400)) * (np.arange(400) < free)
    model = write("m.yaml", f"layers: [{{weights: {random.normal(size=400).tolist()}}}]")
    goal = f">={nx.predict(model, rows)[0, 0] + 0.5}"
    with mock.patch(f"{proof.__package__}.finder.search", return_value=(np.empty((0, 400)), np.empty(0, int))):
        tracemalloc.start()
        [row] = nx.counterfactual(model, rows, rows=[0], to=goal, train=rows, proof_seconds=60)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert row.found and row.optimal and peak < 100e6


def test_a_proof_that_runs_out_of_memory_keeps_the_searchs_answer():
    with mock.patch.object(proof, "Formulation", side_effect=MemoryError):
        [row] = explanations(*CREDIT, "--rows", 3)
    assert (row["found"], row["optimal"], row["proof"]) == (True, False, "the model is too large")


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e18])
def test_a_proof_does_not_depend_on_the_outputs_unit(write, unit):
    layers = f"[{{weights: [[1, 0], [0, 1]], activation: relu}}, {{weights: [{unit}, {3 * unit}]}}]"
    model = write("m.yaml", f"features: [a, b]\nlayers: {layers}")
    rows = {"a": [-0.5, -1.5, 0.5], "b": [-0.5, -1.5, 0.5]}  # both have the scale 1
    [row] = nx.counterfactual(model, rows, rows=[0], to=f">={1.2 * unit}")
    assert row.optimal and row.counterfactuals[0].distance == pytest.approx(0.9, abs=1e-3)


def test_a_large_value_is_reached_by_more_than_the_rounding_of_float32(write):
    model = write("m.yaml", "features: [x]\nlayers: [{weights: [70001.3]}]")
    rows = {"x": [0.1, 1.7, 3.3, 9.9]}
    for bound in range(300_000, 600_000, 17_001):
        [row] = nx.counterfactual(model, rows, rows=[0], to=f">={bound}", dtype="float32", proof_seconds=0)
        assert bound * (1 + 2**-22) < 70001.3 * row.counterfactuals[0].changes["x"].after < bound * 1.0001
