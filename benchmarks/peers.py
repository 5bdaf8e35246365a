"""nexplain beside its peers on the same work: python benchmarks/peers.py [WORD ...]. Prints Markdown tables.

Words choose jobs by their titles. Every time is the best of several runs, and the answers must agree.
"""

import compileall
import platform
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import example_jobs
import feature_jobs
import process_jobs
import sequence_jobs
from timing import Job, best_times, product_seconds

import nexplain_cli

PACKAGES = ["numpy", "torch", "captum", "shap", "kronfluence", "faiss-cpu", "pandas", "transformers"]


def run(job: Job) -> str:
    contest = job.prepare(Path(tempfile.mkdtemp(dir=scratch)))
    times = best_times([*contest.ours, *contest.peers.values()])
    ours, theirs = times[: len(contest.ours)], dict(zip(contest.peers, times[len(contest.ours) :], strict=True))
    setting, best = min(theirs.items(), key=lambda pair: pair[1].seconds)
    agreement, *_ = (contest.agree(each.answer, best.answer) for each in ours)
    cells = [
        job.title,
        " / ".join(f"{each.seconds:.3g}" for each in ours),
        f"{best.seconds:.3g}, {setting}",
        " / ".join(f"{best.seconds / each.seconds:.3g}×" for each in ours),
        f"{ours[0].seconds / product_seconds(contest.operations):.1f}×" if contest.operations else "",
        agreement,
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compileall.compile_dir(Path(nexplain_cli.__file__).parent, quiet=1)  # as pip did for the peers
    print(
        platform.platform(),
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in PACKAGES),
        sep=", ",
    )
    print("\n| Job | Seconds | Peer's seconds | Ratio | Over bare products | Agreement |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for each in [*feature_jobs.JOBS, *example_jobs.JOBS, *process_jobs.JOBS, *sequence_jobs.JOBS]:
            if not sys.argv[1:] or any(word.lower() in each.title.lower() for word in sys.argv[1:]):
                print(run(each), flush=True)
