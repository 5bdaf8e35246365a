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

PACKAGES = ["numpy", "torch", "captum", "shap", "kronfluence", "faiss-cpu", "pandas"]


def run(job: Job) -> str:
    contest = job.prepare(Path(tempfile.mkdtemp(dir=scratch)))
    times = best_times([*contest.ours, *contest.peers.values()])
    ours, theirs = times[: len(contest.ours)], dict(zip(contest.peers, times[len(contest.ours) :], strict=True))
    usual, best = next(iter(theirs)), min(theirs, key=lambda setting: theirs[setting].seconds)
    agreement, *_ = (contest.agree(each.answer, theirs[best].answer) for each in ours)

    def ratios(setting: str) -> str:
        return " / ".join(f"{theirs[setting].seconds / each.seconds:.3g}×" for each in ours)

    floor = f"{ours[0].seconds / product_seconds(contest.operations):.1f}×" if contest.operations else ""
    cells = [
        job.title,
        " / ".join(f"{each.seconds:.3g}" for each in ours),
        f"{theirs[usual].seconds:.3g}, {usual}",
        ratios(usual),
    ]
    cells += [f"{theirs[best].seconds:.3g}, {best}", ratios(best), f"{job.goal}×", floor, agreement]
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
    print(
        "\n| Job | Seconds, float64 / float32 | Peer as usually called | Ratio | Peer at its best | Ratio | Goal "
        "| Over bare products | Agreement |"
    )
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for each in [*feature_jobs.JOBS, *example_jobs.JOBS, *process_jobs.JOBS, *sequence_jobs.JOBS]:
            if not sys.argv[1:] or any(word.lower() in each.title.lower() for word in sys.argv[1:]):
                print(run(each), flush=True)
