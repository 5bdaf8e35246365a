"""Running Python as a whole process, and measuring its time and memory."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

NEXPLAIN = ("-m", "nexplain_cli")
# A small parent measures each run, since a child starts from its parent's peak of memory.
PARENT = """
import resource, subprocess, sys, time
if cap := int(sys.argv[1]):
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
started = time.perf_counter()
status = subprocess.run([sys.executable, *sys.argv[2:]], stdout=subprocess.DEVNULL).returncode
seconds, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


class Measured(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float
    status: int
    errors: str


def measured(*arguments: object, folder: Path | None = None, cap: int = 0, check: bool = True) -> Measured:
    """Runs Python in `folder`, with at most `cap` bytes of address space. With `check`, a failure raises."""
    command = [sys.executable, "-c", PARENT, str(cap), *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    status, seconds, processor_seconds, peak = map(float, done.stdout.split())
    if check and status:
        raise RuntimeError(f"python {' '.join(command[4:])} failed:\n{done.stderr}")
    return Measured(seconds, processor_seconds, peak / 1e6, int(status), done.stderr)


def output_of(output: Path, *arguments: object) -> Path:
    """Runs Python with no parent between, so that the caller can time it, and returns the file that it writes."""
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return output
