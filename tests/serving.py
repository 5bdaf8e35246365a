import signal
import subprocess
from contextlib import contextmanager

from helpers import COMMAND, ROOT, started

CREDIT = [
    "--weights",
    "sample_models/credit/model.yaml",
    "--input",
    "sample_models/credit/holdout.csv",
    "--label",
    "decision",
]


@contextmanager
def serving(*arguments):
    """Runs `explore` in its own process, and gives its address. Ctrl+C must end it quietly."""
    with started(
        [*COMMAND, "explore", *map(str, arguments), "--no-browser"],
        signal.SIGINT,
        signal.SIG_DFL,  # A background job inherits it ignored.
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
            assert "Traceback" not in process.stderr.read()
        finally:
            process.kill()
