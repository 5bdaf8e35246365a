"""A series gives the result of its steps in time order, however its lines are stored, or is refused."""

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES, nexplain, peak_megabytes

import nexplain_cli as nx
from nexplain_cli.readers.tables import lines, series

PUMP, RUNS = SAMPLES / "pump" / "model.yaml", pd.read_csv(SAMPLES / "pump" / "test.csv")
DIGITS = "variables: [a]\nlayers: [{weights: [100, 10, 1]}]\n"  # its output spells the order of three steps


@pytest.fixture
def predict(write):
    def predict(times, *options):
        table = write("x.csv", pd.DataFrame({"time": times, "a": [1, 2, 4]}).to_csv(index=False))
        files = ["--weights", write("m.yaml", DIGITS), "--input", table]
        return nexplain("predict", *files, "--window", 3, "--id", "time", "--format", "csv", *options)

    return predict


def output(result):
    return float(result.csv[0]["y"])


@pytest.mark.parametrize(
    "times",
    [
        ["9", "10", "11"],
        ["-1.5", "0.25", "1e1"],
        ["0,5", "9,25", "10"],
        [str(1772352000_000_000_000 + n) for n in range(3)],
        ["2025-12-31", "2026-01-01 08:00", "2026-01-01T08:00:00.5"],
        ["2025-11", "2025-12", "2026-01"],
        ["2026-01-01 08:00:00 UTC", "2026-01-01 08:00:00.5 UTC", "2026-01-02 07:00:00 UTC"],
        ["20251231", "20260101", "20260102"],
        ["10.11", "10.12", "10.13"],
        ["2026-10-25T02:30+02:00", "2026-10-25T02:10+01:00", "2026-10-25T01:20Z"],
    ],
)
def test_numbers_and_iso_dates_are_sorted(predict, times):
    rising, shuffled = predict(times), predict([times[2], times[0], times[1]])
    assert (output(rising), rising.err) == (124, "")
    assert (output(shuffled), shuffled.csv[0]["id"]) == (241, times[2])
    assert "in the order of 'time'" in shuffled.err
    assert output(predict(times[::-1], "--keep-order")) == 124


@pytest.mark.parametrize(
    "times",
    [
        ["9:59", "10:00", "10:01"],
        ["11:30 AM", "12:30 PM", "1:30 PM"],
        ["30/01/2026", "31/01/2026", "01/02/2026"],
        ["12/31/25 23:00", "1/1/26 0:00", "1/1/26 1:00"],
        ["30.12.2025", "31.12.2025", "1.1.2026"],
        ["2026/3/9", "2026/3/10", "2026/3/11"],
        ["Dec 2025", "Jan 2026", "Feb 2026"],
        ["December 31, 2025", "January 1, 2026", "February 1, 2026"],
        ["12.2025", "01.2026", "02.2026"],
        ["28.02", "29.02", "01.03"],
        ["30012026", "31012026", "01022026"],
        ["12302025", "12312025", "01012026"],
        ["Fri, 30 Jan 2026 08:00:00 GMT", "Sat, 31 Jan 2026 08:00:00 GMT", "Sun, 01 Feb 2026 08:00:00 GMT"],
        ["Jan 30", "Jan 31", "Feb 1"],
        ["2025Q4", "2026Q1", "2026Q2"],
    ],
)
def test_other_times_must_rise(predict, times):
    rising = predict(times)
    assert (output(rising), rising.err) == (124, "")
    predict([times[0], times[2], times[1]]).refused("line 4", "--keep-order")
    predict(times[::-1]).refused("line 3", "--keep-order")


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["2", "1", "2.0"], ["line 4", "twice"]),
        (["08:00", "08:00", "08:01"], ["line 3", "twice"]),
        (["2026-01-02", "", "2026-01-01"], ["line 3", "not written as"]),
        (["", "2", "1"], ["line 2", "not written as"]),
    ],
)
def test_a_repeated_or_unreadable_step_is_refused(predict, times, words):
    predict(times).refused(*words)


def test_names_are_no_times(predict):
    result = predict(["wash", "rinse", "dry"])
    assert output(result) == 124
    assert "file's order" in result.err


@pytest.mark.parametrize("route", ["frame", "x.csv", "x.parquet", "x.jsonl", "-"])
def test_shuffled_lines_give_the_sorted_result(write, monkeypatch, route):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 500)
    monkeypatch.setattr(series, "MEMORY_BYTES", 500)
    runs = RUNS.assign(time="2026-03-01 " + RUNS.time)
    mixed = runs.sample(frac=1, random_state=0)
    write("x.csv", mixed.to_csv(index=False)), mixed.to_parquet("x.parquet")
    mixed.to_json("x.jsonl", orient="records", lines=True)
    wanted = {name: nx.predict(PUMP, run.iloc[:, 2:5].to_numpy()[None])[0, -1] for name, run in runs.groupby("run")}
    if route == "frame":
        found = nx.predict(PUMP, mixed, sequence="run", id="time")[:, -1]
    else:
        options = ["--input", route, "--sequence", "run", "--id", "time", "--format", "json"]
        result = nexplain("predict", "--weights", PUMP, *options, stdin=mixed.to_csv(index=False).encode())
        found = [list(row["outputs"].values())[-1] for row in result.json["predictions"]]
    assert found == pytest.approx([wanted[name] for name in mixed.run.unique()])


def test_interleaved_sequences_are_gathered_unless_the_order_is_kept(write):
    mixed, notices = RUNS.sort_values("time", kind="stable"), []
    found = nx.predict(PUMP, mixed, sequence="run", notify=notices.append)
    np.testing.assert_array_equal(found, nx.predict(PUMP, RUNS, sequence="run"))
    assert "interleaved" in notices[0] and "keep_order=True" in notices[0]
    assert len(nx.predict(PUMP, mixed[:20], sequence="run", keep_order=True)) == 20


def test_a_falling_time_that_is_not_named_is_refused(write):
    write("x.csv", RUNS[::-1].to_csv(index=False))
    command = ["predict", "--weights", PUMP, "--input", "x.csv", "--sequence", "run"]
    nexplain(*command).refused("'time' does not rise", "--id")
    assert nexplain(*command, "--config", write("c.yaml", "keep-order: true")).status == 0
    gate = f"weights: {PUMP}\ninput: x.csv\nsequence: run\nrows: 0\nchecks: [completeness]\n"
    assert [nexplain("check", write("g.yaml", gate + more)).status for more in ("", "keep-order: true")] == [2, 0]


@pytest.mark.parametrize("route", ["frame", "x.csv", "x.parquet"])
def test_spare_dates_must_not_fall_whatever_their_name_but_spare_numbers_may(write, route):
    def predict(**spare):
        frame = pd.DataFrame({**spare, "a": [1, 2, 4]})
        frame.to_csv("x.csv", index=False), frame.to_parquet("x.parquet")
        return nx.predict(write("m.yaml", DIGITS), frame if route == "frame" else route, window=3).item()

    days, states = pd.date_range("2026-01-01", periods=3), ["on", "off", "on"]
    assert predict(Datum=days) == predict(time_left=[3, 2, 1]) == predict(state=states) == 124
    assert predict(tags=[[1], [2, 3], []]) == predict(key=[b"\xff", b"b", b"c"]) == 124
    assert predict(price=["1,5", "2.5", "1,234"]) == 124
    for spare in ({"Datum": days[::-1]}, {"state": states, "Date Time": days[::-1]}, {"step": [2, 1, 0]}):
        with pytest.raises(nx.InputError, match=f"{list(spare)[-1]}' does not rise"):
            predict(**spare)


def test_a_frames_index_of_dates_must_not_fall(write):
    frame = pd.DataFrame({"a": [1, 2, 4], "state": "on"}, index=pd.date_range("2026-01-01", periods=3))
    assert nx.predict(write("m.yaml", DIGITS), frame, window=3).item() == 124
    with pytest.raises(nx.InputError, match="index does not rise"):
        nx.predict("m.yaml", frame[::-1], window=3)


def test_a_line_is_found_across_blocks_and_blank_lines(write, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 30)
    steps = [*range(20), 7, *range(20, 40)]
    write("x.csv", "Title\ntime,a\n" + "".join(f"{step},{step % 7}\n\n" for step in steps))
    command = ["predict", "--weights", write("m.yaml", DIGITS), "--input", "x.csv", "--window", 3, "--id", "time"]
    nexplain(*command).refused("line 43", "'7' comes twice")


def test_a_sorted_file_runs_in_flat_memory(write):
    model, peaks = write("m.yaml", DIGITS), []
    for count in (200_000, 600_000):
        write("x.csv", "run,time,a\n" + "".join(f"r{n // 500},{n},{n % 7}\n" for n in range(count)))
        cut = ["--sequence", "run", "--id", "time", "--window", 3, "--stride", 100, "--format", "csv"]
        peaks.append(peak_megabytes("predict", "--weights", model, "--input", "x.csv", *cut))
    assert peaks[1] < peaks[0] + 25  # the further lines alone would be 60 MB


@pytest.mark.parametrize("name", [None, "sales"])
def test_a_pandas_series_is_cut_into_windows(write, name):
    model = write("one.yaml", "variables: [sales]\ninput_shape: [3, 1]\nlayers: [{weights: [1, 2, 3]}]")
    sales = pd.Series([0.0, 1, 4, 9], pd.date_range("2026-01-01", periods=4), name=name)
    assert nx.predict(model, sales, window=3).ravel().tolist() == [14, 36]
