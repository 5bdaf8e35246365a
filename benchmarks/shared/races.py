"""Timing a job beside its peers, whose answers must agree with ours."""

import compileall
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nexplain_cli
from benchmarks.shared.choosing import chosen
from benchmarks.shared.tables import print_header, print_row

DTYPES = ("float64", "float32")
ROUNDS, TURN_SECONDS, SLOW_SECONDS = 4, 0.7, 5


class Contest(NamedTuple):
    ours: Sequence[Callable[[], Any]]  # one per dtype
    peers: Mapping[str, Callable[[], Any]]  # by setting, the usual one first
    agree: Callable[[Any, Any], str]  # raises if the answers differ; else says how close they are


class Timed(NamedTuple):
    seconds: float
    answer: Any


def best_times(calls: Sequence[Callable[[], Any]]) -> list[Timed]:
    """The calls take turns, so that a slow spell of the machine does not fall on one alone."""
    times: list[list[float]] = [[] for _ in calls]
    answers: list[Any] = [None] * len(calls)
    for _ in range(ROUNDS):
        for n, call in enumerate(calls):
            if len(times[n]) >= 2 and min(times[n]) > SLOW_SECONDS:
                continue
            time.sleep(0.2)  # the other library's threads spin for a while before they sleep
            turn_ends = time.perf_counter() + TURN_SECONDS
            while (started := time.perf_counter()) < turn_ends:
                answers[n] = call()
                times[n].append(time.perf_counter() - started)
    return [Timed(min(each), answer) for each, answer in zip(times, answers, strict=True)]


def within(limit: float) -> Callable[[Any, Any], str]:
    def agree(ours: Any, theirs: Any) -> str:
        ours, theirs = np.asarray(ours), np.asarray(theirs).reshape(np.shape(ours))
        gap = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
        assert gap <= limit, f"the answers differ by {gap:.2g}"
        return f"{gap:.0e}"

    return agree


def race(jobs: Mapping[str, Callable[[Path], Contest]]) -> None:
    """Prints a line for each job that the command line chooses. A job makes its files in the folder that it gets."""
    warnings.simplefilter("ignore")
    compileall.compile_dir(Path(nexplain_cli.__file__).parent, quiet=1)  # as pip did for the peers
    print_header("Job", "Seconds", "Peer's seconds", "Ratio", "Difference", "Peer's setting")
    for title, prepare in chosen(jobs).items():
        with tempfile.TemporaryDirectory() as folder:
            contest = prepare(Path(folder))
            times = best_times([*contest.ours, *contest.peers.values()])
            ours, theirs = times[: len(contest.ours)], times[len(contest.ours) :]
            setting, best = min(zip(contest.peers, theirs, strict=True), key=lambda pair: pair[1].seconds)
            difference, *_ = [contest.agree(each.answer, best.answer) for each in ours]
        seconds = " / ".join(f"{each.seconds:.3g}" for each in ours)
        ratios = " / ".join(f"{best.seconds / each.seconds:.3g}×" for each in ours)
        print_row(title, seconds, f"{best.seconds:.3g}", ratios, difference, setting)
