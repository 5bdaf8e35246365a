import csv
import io
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from nexplain_cli.commands.main import run
from nexplain_cli.methods.blocks import ending_threads

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_models"
DATA = ROOT / "tests" / "data"
COMMAND = [sys.executable, "-m", "nexplain_cli"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)

    @property
    def csv(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    def refused(self, *words):
        """Exit 2 with one message that holds all these words."""
        assert self.status == 2, (self.status, self.err)
        errors = [line for line in self.err.splitlines() if not line.startswith("Note")]
        assert len(errors) == 1, self.err
        for word in words:
            assert word in errors[0]


def nexplain(*arguments, stdin=b""):
    """Runs the command in this process, at 80 columns."""
    streams = {name: io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for name in ("stdout", "stderr")}
    with (
        mock.patch.multiple(sys, stdin=io.TextIOWrapper(io.BytesIO(stdin)), **streams),
        mock.patch.dict("os.environ", COLUMNS="80", NEXPLAIN_DEBUG="1"),
        ending_threads(),  # as the end of a process does
    ):
        status = run([str(argument) for argument in arguments])
    return Result(status, *(stream.buffer.getvalue().decode() for stream in streams.values()))


def started(command, number, handling, **streams):
    """A process that inherits this handling of a signal. `preexec_fn` would fork, of which JAX warns."""
    before = signal.signal(number, handling)
    try:
        return subprocess.Popen(command, **streams)
    finally:
        signal.signal(number, before)


def sample(name, table="test.csv"):
    return ["--weights", SAMPLES / name / "model.yaml", "--input", SAMPLES / name / table]


def peak_megabytes(*arguments, stdin=None):
    """Of a run in its own process. A small parent measures it, since a child inherits its parent's peak."""
    parent = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", parent, *COMMAND, *map(str, arguments)], input=stdin, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)
