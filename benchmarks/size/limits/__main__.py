import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.shared.choosing import chosen
from benchmarks.shared.processes import NEXPLAIN, Measured, measured
from benchmarks.shared.tables import print_header, print_row
from benchmarks.size.limits import formats, inputs, models, options
from benchmarks.size.limits.probe import Probe

CAP = 4 << 30
WRONG = "WRONG"


def verdict(run: Measured, is_within: bool) -> str:
    lines = [line for line in run.errors.splitlines() if not line.startswith(("Note:", "Progress:", "Warning:"))]
    if run.status == 2 and len(lines) == 1:
        if "more memory" in lines[0]:
            return "Needs over 4 GB" if is_within else WRONG
        return WRONG if is_within else "Refused"
    return "Runs" if is_within and not run.status else WRONG


def verdicts(title: str, probe: Probe) -> Iterator[str]:
    for size, is_within in (probe.within, True), (probe.past, False):
        if size is None:
            continue
        with tempfile.TemporaryDirectory() as folder:
            for arguments in probe.write(Path(folder), size)[: None if is_within else 1]:
                run = measured(*arguments, folder=Path(folder), cap=CAP, check=False)
                command = arguments[2] if tuple(arguments[:2]) == NEXPLAIN else "Python"
                message = run.errors.strip().rpartition("\n")[2][:200] if run.status else ""
                figures = run.status, f"{run.megabytes:,.0f}", f"{run.processor_seconds:.1f}"
                print_row(title, f"{size:,}", command, found := verdict(run, is_within), *figures, message)
                yield found


probes = chosen(models.PROBES | formats.PROBES | inputs.PROBES | options.PROBES)
print_header("Limit", "Size", "Command", "Verdict", "Status", "Peak MB", "Processor seconds", "Message")
sys.exit(WRONG in [found for title, probe in probes.items() for found in verdicts(title, probe)])
