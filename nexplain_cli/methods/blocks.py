"""How many rows or points go through a network at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.methods.parallel import in_parallel

Result = TypeVar("Result")
BLOCK_VALUES = 1 << 19
MOST_BLOCKS = 40
LARGEST_SHARED = 64 << 20  # values of a row that may run beside others: DistilBERT's at 400 tokens
SORTED_ROWS = 512  # rows of varying length are sorted by it, this many at a time


def chunks(count: int, values_each: int, blocks: int = 1) -> Iterator[slice]:
    """Slices of `count` items, each holding about this many blocks' worth of values."""
    step = max(1, blocks * BLOCK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, count, step))


def even_chunks(count: int, most: int) -> Iterator[slice]:
    """Slices of at most so many items, of like size and in pairs, so that no thread is left to finish alone."""
    if (parts := -(-count // max(1, most))) > 1:
        parts = min(count, parts + parts % 2)
    return (slice(n * count // parts, (n + 1) * count // parts) for n in range(parts))


def blocks_for(network: Graph) -> int:
    """Every pass reads all the weights and visits every node, so a large or a long network takes more at once."""
    return min(MOST_BLOCKS, max(1, network.weight_count // (2 * BLOCK_VALUES), len(network.order) // 64))


def rows_at_once(network: Graph, extra: int = 0, fewest_blocks: int = 1) -> int:
    return max(1, max(fewest_blocks, blocks_for(network)) * BLOCK_VALUES // (network.row_cost + extra))


def by_size(
    model: Model,
    rows: Rows,
    work_for: Callable[[Model], tuple[Callable[[Rows], Result], int]],
    report: Callable[[int], None] = lambda done: None,
) -> tuple[list[Result], Array]:
    """The results for blocks of rows of one length, and the order that puts their rows back.

    `work_for` is given the model for a length, and gives the work and how many rows that takes at once.
    """
    results: list[Result] = []
    places, done = [], 0

    def jobs() -> Iterator[_Job[Result]]:
        for some, sized in model.by_size(rows):
            work, count = work_for(sized)
            places.append(np.arange(len(rows))[some])
            is_large = sized.graph.row_cost > LARGEST_SHARED
            alike = rows.take(some)
            blocks = map(alike.take, even_chunks(len(alike), count)) if model.resize else alike.split(count)
            yield from (_Job(work, block, is_large) for block in blocks)

    # Long rows go one at a time, to bound the memory, and share the cores within their products.
    for is_alone, alike in groupby(jobs(), lambda job: job.is_large or model.resize is None):
        for result, count in (map if is_alone else in_parallel)(_Job.run, alike):
            results.append(result)
            report(done := done + count)
    return results, np.argsort(np.concatenate(places))


@dataclass(frozen=True)
class _Job(Generic[Result]):
    work: Callable[[Rows], Result]
    rows: Rows
    is_large: bool

    def run(self) -> tuple[Result, int]:
        return self.work(self.rows), len(self.rows)
