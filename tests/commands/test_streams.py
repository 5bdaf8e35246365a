"""The program in its own process, with its streams closed, redirected or cut off, and under signals."""

import errno
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import COMMAND, nexplain, started

from nexplain_cli.errors import InputError
from nexplain_cli.render.destination import is_on_disk, write_behind, writing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell and signals")

MODEL = "features: [a, b]\nscaler: {mean: 1, scale: 0.5}\nlayers: [{weights: [[2], [-1]], bias: [1]}]"
RUN = ["--weights", "m.yaml", "--input", "x.csv", "--format", "csv"]
PREDICTED = "row,y\n0,-1.0\n"
GATE = ["check", "gate.yaml"]


@pytest.fixture(autouse=True)
def files(write):
    write("m.yaml", MODEL)
    write("x.csv", "a,b\n1,2\n")
    write("far.csv", "a,b\n1000,2\n")
    write("gate.yaml", "weights: m.yaml\ninput: x.csv\nchecks: [top_features: {include: b}]")


def shell(arguments, redirection="", **streams):
    line = f"exec {shlex.join(map(str, [*COMMAND, *arguments]))} {redirection}"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(["sh", "-c", line], text=True, **streams)


@contextmanager
def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as file:
        yield file


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (GATE, 0),
        ([*GATE, "--input", "far.csv"], 1),
        (["predict", *RUN, "--input", "far.csv"], 0),
        (["predict", *RUN, "--input", "far.csv", "--strict"], 1),
        (["contrib", *RUN, "--input", "far.csv", "--strict", "--output", "/dev/stdout"], 1),
        (["example-importance", *RUN, "--train", "far.csv"], 0),
        (["contrib", *RUN, "--input", "missing.csv"], 2),
        (["contrib", "--nonsense"], 2),
        ([], 2),
        (["--help"], 0),
        (["completion", "bash"], 0),
    ],
)
def test_the_status_survives_lost_streams(arguments, status):
    assert nexplain(*[word for word in arguments if word not in ("--output", "/dev/stdout")]).status == status
    with broken_pipe() as pipe:
        assert shell(arguments, stdout=pipe, stderr=pipe).returncode == status
    assert shell(arguments, "<&- >&- 2>&-").returncode == status


@pytest.mark.parametrize(
    ("last", "options", "status"),
    [
        ("1000,2", ["--strict"], 1),
        ("1,oops", ["--tolerance", "1e-6"], 2),
        ("1,oops", ["--config", "c.yaml"], 2),
        ("1,oops", [], 0),
    ],
)
def test_only_a_gate_runs_on_after_its_reader_has_gone(write, last, options, status):
    write("c.yaml", "tolerance: 1e-6")
    write("x.csv", "a,b\n" + "1.0000000,2.0000000\n" * 600_000 + last)
    with broken_pipe() as pipe:
        assert shell(["contrib", *RUN, *options], stdout=pipe).returncode == status


@pytest.mark.parametrize("rows", [1, 400_000])
def test_failed_completeness_survives_a_run_that_stops_early(write, rows):
    write("x.csv", "a,b\n" + "3,2\n" * rows)
    script = """if True:
        from nexplain_cli.__main__ import main
        from nexplain_cli.engine.layers.dense import Dense
        right = Dense.transpose
        Dense.transpose = lambda *arguments: (right(*arguments)[0] * 2,)
        main()
    """
    with broken_pipe() as pipe:
        done = subprocess.run([sys.executable, "-c", script, "contrib", *RUN], stdout=pipe, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert b"did not add up" in done.stderr


def test_a_picture_is_drawn_after_the_reader_has_gone():
    pytest.importorskip("matplotlib")
    with broken_pipe() as pipe:
        assert shell(["contrib", *RUN, "--plot", "p.svg"], stdout=pipe).returncode == 0
    assert "<svg" in Path("p.svg").read_text()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_full_stdout_is_an_error_and_a_full_stderr_is_not():
    for arguments in (["predict", *RUN], ["--help"]):
        done = shell(arguments, ">/dev/full")
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert "standard output: cannot be written" in done.stderr
    assert shell(["predict", *RUN, "--input", "far.csv"], "2>/dev/full").returncode == 0
    assert shell(["predict", *RUN, "--output", "/dev/stderr"], "2>/dev/full").returncode == 2


def test_closed_standard_input_is_an_empty_table():
    done = shell(["predict", *RUN, "--input", "-"], "<&-")
    assert (done.returncode, done.stderr) == (2, nexplain("predict", *RUN, "--input", "-").err)


@pytest.mark.parametrize(("name", "number"), [("/dev/stdout", 1), ("/dev/stderr", 2), ("/dev/fd/7", 7), ("link", 1)])
def test_a_named_stream_is_appended_to(write, name, number):
    Path("link").symlink_to("/dev/stdout")
    write("log", "earlier\n")
    assert shell(["predict", *RUN, "--output", name], f"{number}>>log").returncode == 0
    assert Path("log").read_text() == "earlier\n" + PREDICTED


def test_a_descriptor_that_the_shell_did_not_give_is_refused():
    with Path("own").open("wb") as own:
        nexplain("predict", *RUN, "--output", f"/dev/fd/{own.fileno()}").refused("cannot be written")
    assert Path("own").read_bytes() == b""


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["predict", *RUN, "--output"], "out.csv"),
        (["convert", "--weights", "m.yaml", "--output"], "out.yaml"),
        ([*GATE, "--junit"], "out.xml"),
    ],
)
def test_a_read_only_file_is_kept(write, arguments, name):
    write(name, "precious")
    Path(name).chmod(0o444)
    before = set(Path().iterdir())
    nexplain(*arguments, name).refused(name, "read-only")
    assert (Path(name).read_text(), set(Path().iterdir())) == ("precious", before)


@contextmanager
def half_written(number, handling):
    """A run that waits for more rows, with its output open."""
    command = [*COMMAND, "predict", *RUN, "--input", "-", "--output", "out.csv"]
    with started(command, number, handling, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(b"a,b\n" + b"1.0000000,2.0000000\n" * 120_000)
        process.stdin.flush()
        while not list(Path().glob(".*.part")):
            assert process.poll() is None
            time.sleep(0.01)
        yield process


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM"])
def test_a_signal_leaves_no_partial_file(write, name):
    write("out.csv", "precious")
    number = signal.Signals[name]
    with half_written(number, signal.SIG_DFL) as process:
        process.send_signal(number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert (Path("out.csv").read_text(), list(Path().glob(".*.part"))) == ("precious", [])


def test_nohup_is_respected():
    with half_written(signal.SIGHUP, signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert (process.returncode, Path("out.csv").read_text().count("\n")) == (0, 120_001)


@pytest.mark.parametrize("module", ["click", "nexplain_cli.errors", "numpy", "datetime", "yaml"])
def test_ctrl_c_during_start_up(module):
    script = f"""if True:
        import runpy, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.modules.pop({module!r}, None)
        class Interrupter:
            def find_spec(name, *_):
                if name == {module!r}:
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Interrupter)
        runpy.run_module("nexplain_cli", run_name="__main__")
    """
    done = subprocess.run([sys.executable, "-c", script, "predict", *RUN], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize(("before", "after"), [(0, 0), (20, 0), (20, 20)])
def test_a_write_that_fails_in_the_background_keeps_the_old_file(write, before, after):
    def fail(chunk):
        if chunk == b"too much":
            raise OSError(errno.ENOSPC, "No space left on device")

    path = Path(write("out.csv", "old"))
    with pytest.raises(InputError, match="No space"), writing(path) as file:
        assert is_on_disk(file)
        write_behind(SimpleNamespace(write=fail), [b"new"] * before + [b"too much"] + [b"new"] * after)
    assert path.read_text() == "old" and not list(path.parent.glob(".*.part"))
