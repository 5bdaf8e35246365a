"""What a benchmark job is, and how it is timed."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

DTYPES = ("float64", "float32")
ROUNDS, TURN_SECONDS, SLOW_SECONDS = 4, 0.7, 5


class Contest(NamedTuple):
    ours: Sequence[Callable[[], Any]]  # one per dtype
    peers: Mapping[str, Callable[[], Any]]  # by setting, the usual one first
    agree: Callable[[Any, Any], str]  # raises if the answers differ; else says how close they are
    operations: float = 0  # of the matrix products that the job cannot do without


class Job(NamedTuple):
    title: str
    prepare: Callable[[Path], Contest]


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


@cache
def _operations_per_second() -> float:
    matrix = np.ones((2000, 2000))
    return 2 * 2000**3 / best_times([lambda: matrix @ matrix])[0].seconds


def product_seconds(operations: float) -> float:
    """At the rate of one large float64 product on every core."""
    return operations / _operations_per_second()


def within(limit: float) -> Callable[[Any, Any], str]:
    def agree(ours: Any, theirs: Any) -> str:
        ours, theirs = np.asarray(ours), np.asarray(theirs).reshape(np.shape(ours))
        gap = np.linalg.norm(ours - theirs) / np.linalg.norm(ours)
        assert gap <= limit, f"the answers differ by {gap:.2g}"
        return f"{gap:.0e}"

    return agree


def in_training_order(found: Any) -> np.ndarray:
    """Of ExampleScores with `top="all"`."""
    return np.take_along_axis(found.scores, np.argsort(found.examples, axis=1), axis=1)
