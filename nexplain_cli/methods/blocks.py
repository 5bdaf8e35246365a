"""How many rows or points go through a network at once."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph

Result = TypeVar("Result")
BLOCK_VALUES = 1 << 19
MOST_BLOCKS = 40
SORTED_ROWS = 256  # rows of varying length are sorted by it, this many at a time


def chunks(count: int, values_each: int, blocks: int = 1) -> Iterator[slice]:
    """Slices of `count` items, each holding about this many blocks' worth of values."""
    step = max(1, blocks * BLOCK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, count, step))


def blocks_for(network: Graph) -> int:
    """Every pass reads all the weights and visits every node, so a large or a long network takes more at once."""
    return min(MOST_BLOCKS, max(1, network.weight_count // (2 * BLOCK_VALUES), len(network.order) // 64))


def rows_at_once(network: Graph, extra: int = 0) -> int:
    return max(1, blocks_for(network) * BLOCK_VALUES // (network.row_cost + extra))


def by_size(
    model: Model, rows: Rows, work_for: Callable[[Model], tuple[Callable[[Rows], Result], int]]
) -> tuple[list[Result], Array]:
    """The results for blocks of rows of one length, and the order that puts their rows back.

    `work_for` is given the model for a length, and gives the work and how many rows that takes at once.
    """
    results: list[Result] = []
    places = []
    for some, sized in model.by_size(rows):
        work, count = work_for(sized)
        results += map(work, rows.take(some).split(count))
        places.append(np.arange(len(rows))[some])
    return results, np.argsort(np.concatenate(places))
