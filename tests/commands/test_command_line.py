import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import COMMAND, SAMPLES, nexplain, peak_megabytes, sample

from nexplain_cli import __version__
from nexplain_cli.commands.main import cli, run

LOAN = "features: [age, income]\nlayers: [{weights: [[2], [-1]], bias: [1]}]"


@pytest.fixture
def loan(write):
    return ["--weights", write("m.yaml", LOAN), "--input", write("x.csv", "name,age,income\na,1,2\nb,3,4\nc,5,6\n")]


def test_version():
    assert nexplain("--version").out == f"nexplain {__version__}\n"


@pytest.mark.parametrize("command", ["", *cli.commands])
def test_help_has_examples_and_does_not_load_numpy(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *command.split(), "--help"], capture_output=True, text=True
    )
    assert f"nexplain {command}" in done.stdout.split("Examples:")[1]
    assert "click" in done.stderr
    assert "numpy" not in done.stderr


@pytest.mark.parametrize("command", [command for command in cli.commands.values() if hasattr(command, "schema")])
def test_short_help_fits_a_screen_and_opens_the_long_help(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, long = (nexplain(command.name, flag).out for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 24 and max(map(len, long.splitlines())) <= 80
    assert long.startswith(short) and "\n  --weights FILE" in short and "--config" not in short
    assert [flag for flag in command.schema.flags() if f"\n  --{flag} " not in long.removeprefix(short)] == []


def test_every_format_holds_the_same_numbers(loan):
    expected = {
        "row": "1",
        "id": "b",
        "target": "y",
        "value": "3.0",
        "base": "1.0",
        "residual": "0.0",
        "age": "6.0",
        "income": "-4.0",
    }
    assert nexplain("contrib", *loan, "--id", "name", "--format", "csv").csv[1] == expected
    lines = [json.loads(line) for line in nexplain("contrib", *loan, "--format", "jsonl").out.splitlines()]
    assert lines == nexplain("contrib", *loan, "--format", "json").json["explanations"]
    assert (lines[1]["scores"], lines[1]["inputs"]) == ({"age": 6, "income": -4}, {"age": 3, "income": 4})


def test_rows_and_set(loan):
    rows = nexplain("predict", *loan, "--rows", "2,0", "--set", " AGE =10", "--format", "csv").csv
    assert rows == [{"row": "0", "y": "19.0"}, {"row": "2", "y": "15.0"}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--rows", "3"], ["row 3", "3 rows"]),
        (["--rows", "2-1"], ["--rows"]),
        (["--set", "agee=1"], ["agee", "Did you mean 'age'"]),
        (["--set", "age=old"], ["old"]),
        (["--id", "nme"], ["x.csv", "nme"]),
        (["--target", "z"], ["'z'", "all, y"]),
        (["--top", "0"], ["--top"]),
        (["--tolerance", "nan"], ["tolerance"]),
        (["--activation", "tanh"], ["bare weights"]),
        (["--trace", "--format", "csv"], ["--trace"]),
        (["--output", "missing/out.csv"], ["missing/out.csv"]),
    ],
)
def test_bad_options(loan, arguments, words):
    nexplain("contrib", *loan, *arguments).refused(*words)


def test_a_failed_run_leaves_the_output_untouched(write, loan):
    write("x.csv", "age,income\n" + "1,2\n" * 400_000 + "1,oops\n")
    nexplain("contrib", *loan, "--output", write("out.csv", "precious")).refused("line 400002")
    assert Path("out.csv").read_text() == "precious"
    assert sorted(path.name for path in Path().iterdir()) == ["m.yaml", "out.csv", "x.csv"]


@pytest.mark.parametrize("name", ["x.csv", "m.yaml", "link.csv"])
def test_the_output_never_overwrites_an_input(loan, name):
    Path("link.csv").symlink_to("x.csv")
    before = Path(name).read_text()
    nexplain("contrib", *loan, "--output", name).refused(name, "input")
    assert Path(name).read_text() == before


def test_the_extension_chooses_the_format(loan):
    assert nexplain("contrib", *loan, "--output", "out.JSON") == (0, "", "")
    assert json.loads(Path("out.JSON").read_text())["command"] == "contrib"


def test_users_text_stays_text(write):
    model = write("m.yaml", 'features: ["[red]x", "=1+1", "\\e[2Jc", value]\nlayers: [{weights: [[1], [1], [1], [1]]}]')
    rows = write("x.csv", 'k,[red]x,=1+1,\x1b[2Jc,value\n@SUM(A1)\x9b\x07,1,2,3,4\n"a;=2",1,2,3,4\n-5,1,2,3,4\n')
    outputs = {
        form: nexplain("contrib", "--weights", model, "--input", rows, "--id", "k", "--format", form)
        for form in ("table", "csv", "json")
    }
    assert not any(character in result.out for result in outputs.values() for character in "\x1b\x9b\x07")
    assert "[red]x" in outputs["table"].out
    assert list(outputs["csv"].csv[0])[-4:] == ["[red]x", "'=1+1", "\\x1b[2Jc", "feature.value"]
    assert [row["id"] for row in outputs["csv"].csv] == ["'@SUM(A1)\\x9b\\x07", "a;'=2", "-5"]
    assert outputs["json"].json["explanations"][0]["id"] == "@SUM(A1)\x9b\x07"
    assert "\x1b" not in nexplain("contrib", "--weights", model, "--input", rows, "--target", "\x1b").err


@pytest.mark.parametrize("extra", [[], ["--target", "all"], ["--summary"], ["--trace"]])
@pytest.mark.parametrize("name", ["wine", "diabetes", "digits"])
def test_tables_fit_the_terminal(name, extra):
    lines = nexplain("contrib", *sample(name), *extra).out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < (130 if "--trace" in extra else 65)
    assert any(line.startswith("Completeness passed on") for line in lines)


def test_the_rest_of_the_features_are_summed_in_one_line():
    out = nexplain(
        "contrib", "--weights", SAMPLES / "paper/w.yaml", "--input", SAMPLES / "paper/x.csv", "--top", "2"
    ).out
    assert [line.split()[-3:-1] for line in out.splitlines() if line.startswith("2 more")] == [["+0.016", "7.0%"]]


def test_config_gives_defaults_and_flags_win(write, loan):
    config = write(
        "in/c.yaml",
        "weights: ../m.yaml\ninput: ../x.csv\nformat: json\nbias: absorb\ncontrib: {rows: [0, 2], set: {age: 7}}\n",
    )
    result = nexplain("contrib", "--config", config).json
    assert [(entry["row"], entry["inputs"]["age"]) for entry in result["explanations"]] == [(0, 7), (2, 7)]
    assert result["settings"]["bias"] == "absorb"
    assert nexplain("contrib", "--config", config, "--bias", "separate").json["settings"]["bias"] == "separate"
    assert len(nexplain("predict", "--config", config).json["predictions"]) == 3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("wieghts: m.yaml", ["wieghts", "'weights'"]),
        ("predict: {bias: absorb}", ["bias"]),
        ("\nbias: both", ["line 2", "both"]),
    ],
)
def test_bad_config(write, loan, text, words):
    nexplain("contrib", *loan, "--config", write("c.yaml", text)).refused("c.yaml", *words)


@pytest.mark.parametrize(
    ("command", "config", "flags"),
    [
        ("dependence", "feature: a\ngrid: [1, 2.5]", ["--feature", "a", "--grid", "1,2.5"]),
        ("counterfactual", "to: [8, 9]", ["--to", "8:9"]),
        ("predict", "set:\n  a:", ["--set", "a="]),
    ],
)
def test_a_config_may_hold_lists_and_empty_values(write, command, config, flags):
    model = write("m.yaml", "features: [a, b]\nfill: {a: 5}\nlayers: [{weights: [1, 2]}]")
    words = [command, "--weights", model, "--input", write("x.csv", "a,b\n1,2\n3,5\n4,1\n"), "--format", "csv"]
    assert nexplain(*words, "--config", write("c.yaml", config)).csv == nexplain(*words, *flags).csv != []


def test_inspect():
    model = nexplain("inspect", "--weights", SAMPLES / "digits/model.yaml", "--format", "json").json
    assert (model["task"], model["parameters"]) == ("autoencoder", 65 * 32 + 33 * 8 + 9 * 32 + 33 * 64)
    assert [(layer["name"], layer["activation"]) for layer in model["layers"]][:2] == [
        ("encoder", "relu"),
        ("code", "identity"),
    ]


def test_long_work_shows_progress(monkeypatch, loan):
    monkeypatch.setattr("nexplain_cli.render.progress.LOG_SECONDS", 0)
    assert "Progress: rows: 3 of about 3" in nexplain("contrib", *loan).err


def test_an_internal_fault_exits_3_without_a_traceback(monkeypatch, capsys, loan):
    monkeypatch.setattr("nexplain_cli.methods.rules.rates.LinearMap.vjp", lambda *_: 1 / 0)
    assert run(["contrib", *loan]) == 3
    assert capsys.readouterr().err.startswith("Internal fault: ZeroDivisionError")


def test_a_closed_pipe_ends_quietly(write, loan):
    write("x.csv", "age,income\n" + "1,2\n" * 300_000)
    with subprocess.Popen(
        [*COMMAND, "contrib", *loan, "--format", "csv"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().startswith(b"row,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.slow
def test_two_million_rows_stream_in_flat_memory():
    lines = "".join(
        f"{a:.4f},{b:.4f},{c:.4f},{d:.4f}\n" for a, b, c, d in np.random.default_rng(0).random((1000, 4))
    ).encode()
    command = ["contrib", "--weights", SAMPLES / "paper/w.yaml", "--input", "-", "--format", "csv"]
    assert peak_megabytes(*command, stdin=lines * 2000) < 1.3 * peak_megabytes(*command, stdin=lines * 200)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("fea", "feature-importance"), ("contrib --bi", "--bias"), ("evaluate --method tr", "tracin")],
)
def test_tab_completion_in_bash(typed, offered):
    script = f"""
        eval "$(nexplain completion bash)"
        COMP_WORDS=(nexplain {typed}); COMP_CWORD={len(typed.split())}
        _nexplain_completion nexplain; echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.stdout.split() == [offered]
