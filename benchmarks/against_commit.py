"""The jobs of peers.py, here and at another commit, in turns: python benchmarks/against_commit.py COMMIT [WORD ...].

Exits 1 if a job takes over a tenth longer here. The ratio is the median over pairs of adjacent turns, since a shared
machine's speed drifts by more than that, and two best times may come from different spells.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
ROUNDS, TURN_SECONDS, SLOWEST = 12, 0.4, 1.1


def serve(words: list[str]) -> None:
    """Prints each job's title, then the best seconds of a turn for each line that names a call, up to an empty one."""
    import example_jobs
    import feature_jobs
    import process_jobs
    import torch

    warnings.simplefilter("ignore")
    for job in [*feature_jobs.JOBS, *example_jobs.JOBS, *process_jobs.JOBS]:
        if words and not any(word.lower() in job.title.lower() for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            with redirect_stdout(sys.stderr):
                calls = job.prepare(Path(folder)).ours
            print(job.title, flush=True)
            while choice := input():
                times, turn_ends = [], time.perf_counter() + TURN_SECONDS
                while (started := time.perf_counter()) < turn_ends:
                    calls[int(choice)]()
                    times.append(time.perf_counter() - started)
                print(min(times), flush=True)


def ask(worker: subprocess.Popen[str], line: str) -> str:
    print(line, file=worker.stdin, flush=True)
    return worker.stdout.readline().strip()


def compare(commit: str, words: list[str], scratch: str) -> bool:
    archive = subprocess.run(["git", "archive", commit, "nexplain_cli"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "x", "-C", scratch], input=archive.stdout, check=True)
    command, workers, passed = [sys.executable, __file__, "--serve", *words], [], True
    for root in (Path(scratch), ROOT):
        compileall.compile_dir(root / "nexplain_cli", quiet=1)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen(command, cwd=root, env=os.environ | {"PYTHONPATH": str(root)}, **pipes))
    print(f"| Job | Seconds at {commit}, float64 / float32 | Here | Ratio |\n|---|---|---|---|")
    title, _ = (worker.stdout.readline().strip() for worker in workers)
    while title:
        seconds = np.empty((ROUNDS, len(workers), 2))
        for turn, dtype, side in np.ndindex(ROUNDS, 2, len(workers)):
            side ^= turn % 2  # each goes first as often
            time.sleep(0.15)  # the other's threads spin for a while before they sleep
            seconds[turn, side, dtype] = float(ask(workers[side], str(dtype)))
        typical, ratios = np.median(seconds, axis=0), np.median(seconds[:, 1] / seconds[:, 0], axis=0)
        print(
            f"| {title} |",
            *(" / ".join(f"{each:.3g}" for each in cells) + " |" for cells in (*typical, ratios)),
            flush=True,
        )
        passed = passed and max(ratios) <= SLOWEST
        title, _ = (ask(worker, "") for worker in workers)
    return all(worker.wait() == 0 for worker in workers) and passed


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(not compare(sys.argv[1], sys.argv[2:], scratch))
