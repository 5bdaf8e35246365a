import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes, sample

import nexplain_cli as nx
from nexplain_cli.readers.tables import series as series_tables
from nexplain_cli.readers.tables.in_memory import MemoryTable

PUMP, RUNS = SAMPLES / "pump" / "model.yaml", pd.read_csv(SAMPLES / "pump" / "test.csv")
VARIABLES = ["pressure", "flow", "temperature"]
LONG = "unit,time,a,b,y\nu,t0,1,10,0\nu,t1,2,20,1\nu,t2,3,30,2\nv,t3,4,40,3\nv,t4,5,50,4\nv,t5,6,60,5\n"
OTHERS = ["--id", "time", "--label", "y"]
# All are 1 a[t-2] + 2 b[t-2] + 3 a[t-1] + 4 b[t-1] + 5 a[t] + 6 b[t].
LINEAR = {
    "flat": "weights: [[[1], [2], [3], [4], [5], [6]]]\n",
    "steps first": "input_shape: [3, 2]\nlayers: [{type: flatten}, {weights: [[1], [2], [3], [4], [5], [6]]}]\n",
    "steps last": "input_shape: [2, 3]\nlayers: [{type: conv, weights: [[[1, 3, 5], [2, 4, 6]]]}]\n",
}
FREE_CONV = """
input_shape: [2, null]
variables: [a, b]
scaler: {mean: {b: 10}, scale: {b: 10}}
layers: [{type: conv, weights: [[[1], [2]]]}, {type: sum, axes: [1]}]
"""


def gru_by_hand(steps):
    arrays, state = np.load(SAMPLES / "pump" / "model.npz"), np.zeros(8)
    for step in (steps - [4, 30, 60]) / [0.5, 4, 3]:
        incoming, recalled = (step @ arrays["W"] + arrays["b"]).reshape(3, 8), (state @ arrays["U"]).reshape(3, 8)
        reset, keep = 1 / (1 + np.exp(-incoming[:2] - recalled[:2]))
        state = keep * state + (1 - keep) * np.tanh(incoming[2] + reset * recalled[2])
    return 1 / (1 + np.exp(-(state @ arrays["W0"] + arrays["b0"])[0]))


def explained(*arguments):
    result = nexplain(*arguments, "--format", "json")
    assert result.status == 0, result.err
    return json.loads(result.out)["explanations"]


@pytest.mark.parametrize("cut", [[], ["--window", 3]])
@pytest.mark.parametrize("named", ["", "variables: [a, b]\n"])
@pytest.mark.parametrize("form", LINEAR)
def test_each_form_of_input_gets_the_same_named_scores(write, form, named, cut):
    files = ["--weights", write("m.yaml", LINEAR[form] + named), "--input", write("x.csv", LONG)]
    first, second = explained("contrib", *files, *OTHERS, "--sequence", "unit", *cut)
    assert first["scores"] == {"a[t-2]": 1, "b[t-2]": 20, "a[t-1]": 6, "b[t-1]": 80, "a[t]": 15, "b[t]": 180}
    assert second["id"] == ("v t5" if cut else "v")


@pytest.mark.parametrize("form", LINEAR)
@pytest.mark.parametrize("method", ["shapley", "occlusion", "deeplift"])
def test_parts_sum_steps_or_variables(write, form, method):
    command = ["feature-importance", "--method", method, "--target", 0, "--weights", write("m.yaml", LINEAR[form])]
    command += ["--input", write("x.csv", LONG), *OTHERS, "--ignore", "unit", "--window", 3, "--rows", 0]
    for parts, wanted in (("step", {"t0": 21, "t1": 86, "t2": 195}), ("variable", {"a": 22, "b": 280})):
        (row,) = explained(*command, "--parts", parts)
        assert {part["name"]: part["score"] for part in row["parts"]} == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(20))
def test_windows_are_the_literal_ones_however_the_lines_arrive(monkeypatch, seed):
    window, stride, block = np.random.default_rng(seed).integers(1, [22, 30, 40]).tolist()
    monkeypatch.setattr(MemoryTable, "_read_blocks", lambda table: table.rows.split(block))
    monkeypatch.setattr(series_tables, "BLOCK_CELLS", 200)
    runs = [run for _, run in RUNS.groupby("run", sort=False)] if seed % 2 else [RUNS]
    cuts = [run[start : start + window] for run in runs for start in range(0, len(run) - window + 1, stride)]
    cut = {"sequence": "run"} if seed % 2 else {"keep_order": True}
    result = nx.contrib(PUMP, RUNS, window=window, stride=stride, id="time", **cut)
    assert np.array_equal(result.inputs, [cut[VARIABLES].to_numpy().ravel() for cut in cuts])
    assert [own.split()[-1] for own in result.ids] == [cut.time.iloc[-1] for cut in cuts]


def test_sequences_of_any_length_match_the_formula_and_survive_convert(tmp_path):
    runs = [run for _, run in RUNS.groupby("run", sort=False)]
    wanted = np.array([gru_by_hand(run[VARIABLES].to_numpy()) for run in runs])
    assert ((wanted > 0.5) == [run.state.iloc[-1] == "blocked" for run in runs]).all()
    for model in (PUMP, nx.convert(PUMP, tmp_path / "again.yaml")[0]):
        assert nx.predict(model, RUNS[RUNS.columns[::-1]], sequence="run")[:, -1] == pytest.approx(wanted)
    assert nx.predict(PUMP, runs[0][VARIABLES].to_numpy()[None])[0, -1] == pytest.approx(wanted[0])
    result = nx.contrib(PUMP, RUNS, sequence="run", id="time")
    assert result.passed.all()
    assert [len(parts) for parts in result.parts] == [3 * len(run) for run in runs]
    assert result.parts[0][4]["name"] == "flow[08:01]"


def test_baselines_and_changes_go_by_variable_where_steps_are_last(write):
    model, lines = write("m.yaml", FREE_CONV), {"unit": list("uuv"), "b": [10, 20, 60], "a": [1, 2, 6]}
    for options, wanted in (
        ({}, [[3, 2], [6, 10]]),
        ({"baseline": "mean"}, [[-3, -6], [3, 6]]),
        ({"set": {"a": 5, "b": 0}}, [[10, -4], [5, -2]]),
    ):
        result = nx.feature_importance(model, lines, sequence="unit", parts="variable", target=0, **options)
        assert result.scores == pytest.approx(np.array(wanted))


def test_fills_levels_and_separators_work_by_variable(write):
    about = "variables: [a, mode]\ncategories: {mode: [low, high]}\nfill: {a: 7}\nscaler: {scale: {a: 2}}\n"
    model, table = write("m.yaml", LINEAR["flat"] + about), write("x.csv", "mode;a\nlow;1,5\nhigh;\n")
    for each in (model, nx.convert(model, "again.yaml")[0]):
        result = nx.contrib(each, table, window=2)
        assert dict(zip(result.features, result.scores[0], strict=True)) == {
            "a[t-1]": 0.75, "mode[t-1]": 2, "a[t]": 14, "mode[t]": 6,
        }  # fmt: skip


def test_a_label_is_that_of_the_last_step(write):
    files = ["--weights", write("m.yaml", LINEAR["flat"]), "--input", write("x.csv", LONG), "--train", "x.csv"]
    rows = explained("example-importance", *files, *OTHERS, "--ignore", "unit", "--window", 3)
    assert [row["label"] for row in rows] == ["2", "3", "4", "5"]


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (LONG, ["--window", 2], ["--window is 2", "3 steps of 2 variables"]),
        (LONG, ["--stride", 2], ["Give --window"]),
        (LONG, ["--window", 0], ["above 0"]),
        (LONG, [], ["--window 3"]),
        (LONG, ["--sequence", "machine"], ["no column 'machine'"]),
        (LONG[:40], ["--window", 3], ["has 2 steps", "takes 3"]),
        (LONG.replace("v,t3", "u,t3"), ["--sequence", "unit"], ["'u' at line 2 has 4 steps", "takes 3"]),
        (LONG.replace("u,t1", "v,t1"), ["--sequence", "unit"], ["2 steps,", "Pad or remove"]),
        (LONG.replace("u,t1", ",t1"), ["--sequence", "unit"], ["line 3 names no sequence"]),
        (LONG.replace(",20,", ",,"), ["--window", 3], ["line 3", "fill"]),
    ],
)
def test_what_cannot_be_cut_gets_one_error(write, table, options, words):
    model = write("m.yaml", LINEAR["steps first"] + "variables: [a, b]\n")
    nexplain("predict", "--weights", model, "--input", write("x.csv", table), *options).refused(*words)


def test_short_sequences_are_reported():
    notices = []
    nx.predict(PUMP, RUNS, sequence="run", window=25, notify=notices.append)
    assert f"Leaving out {(RUNS.groupby('run').size() < 25).sum()} sequences" in notices[0]


@pytest.mark.parametrize("cut", [[], ["--window", 12, "--stride", 9]])
def test_commands_print_draw_and_check(write, cut):
    given = [*sample("pump"), "--sequence", "run", "--id", "time", *cut]
    assert "run1" in nexplain("predict", *given).out
    for command in (["contrib"], ["contrib", "--parts", "step"], ["example-importance", "--train", given[3]]):
        assert nexplain(*command, *given, "--rows", 0, "--plot", "p.svg").status == 0
        assert all(f">{name}" in Path("p.svg").read_text() for name in VARIABLES)
    rule = "checks: [{max_share: {feature: %s, share: 0.2}}]\nexplain: {command: contrib}\nparts: variable\n"
    top = f"weights: {PUMP}\ninput: {given[3]}\nsequence: run\n" + "window: 12\nstride: 9\n" * bool(cut)
    assert [nexplain("check", write("c.yaml", top + rule % name)).status for name in VARIABLES] == [1, 1, 0]


@pytest.mark.slow
def test_memory_does_not_grow_with_the_series(write):
    model, peaks = write("m.yaml", f"weights: [{[[1]] * 400}]\n"), []
    for count in (20_000, 120_000):
        table = write("x.csv", "a,b\n" + "1,2\n3,5\n" * (count // 2))
        peaks.append(
            peak_megabytes("predict", "--weights", model, "--input", table, "--window", 200, "--format", "csv")
        )
    assert peaks[1] < peaks[0] + 60  # the windows alone would be 320 MB more


def test_a_stored_array_says_how_long_its_rows_are(write):
    np.save("x.npy", np.array([[[1, 2, 3], [10, 20, 30]]]))
    assert nx.predict(write("m.yaml", FREE_CONV), "x.npy") == pytest.approx((1 + 2 + 3) + 2 * (0 + 1 + 2))


@pytest.mark.parametrize("days", [(1, 2, 3), (3, 2, 1)])
def test_dates_are_shown_whole(write, days):
    write("m.yaml", LINEAR["steps first"])
    write("x.csv", "time,a,b\n" + "".join(f"2024-03-0{day} 12:00:00,1,2\n" for day in days))
    result = nexplain("predict", "--weights", "m.yaml", "--input", "x.csv", "--window", 3, "--id", "time")
    assert "2024-03-03 12:00:00" in result.out
