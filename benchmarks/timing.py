"""What a benchmark job is, and how it is timed."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

DTYPES = ("float64", "float32")
PATIENCE_SECONDS = 4


class Contest(NamedTuple):
    ours: Sequence[Callable[[], Any]]  # one per dtype
    peers: Mapping[str, Callable[[], Any]]  # by setting, the usual one first
    agree: Callable[[Any, Any], str]  # raises if the answers differ; else says how close they are
    operations: float = 0  # of the matrix products that the job cannot do without


class Job(NamedTuple):
    title: str
    goal: int
    prepare: Callable[[Path], Contest]


class Timed(NamedTuple):
    seconds: float
    answer: Any


def best_seconds(call: Callable[[], Any]) -> Timed:
    time.sleep(0.3)  # the other library's threads spin for a while before they sleep
    times: list[float] = []
    while sum(times) < PATIENCE_SECONDS * (2 if len(times) < 2 else 0.7) and len(times) < 15:
        started = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - started)
    return Timed(min(times), answer)


@cache
def _operations_per_second() -> float:
    matrix = np.ones((2000, 2000))
    return 2 * 2000**3 / best_seconds(lambda: matrix @ matrix).seconds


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
