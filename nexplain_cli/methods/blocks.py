"""Dividing work into blocks that fit in memory, and running them on every core.

BLAS alone would share out only the matrix products, and leave the rest to one core.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from itertools import chain, groupby, islice
from types import SimpleNamespace
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.frozen import Frozen

Result = TypeVar("Result")
BLOCK_VALUES = 1 << 19
MOST_BLOCKS = 40
LARGEST_SHARED = 64 << 20  # values of a row that may run beside others: DistilBERT's at 400 tokens
SORTED_ROWS = 512  # rows of varying length are sorted by it, this many at a time
Item = TypeVar("Item")
MOST_THREADS = 8  # past this they mostly wait for the interpreter, and each holds blocks in memory

_takeover = SimpleNamespace(lock=threading.RLock(), users=0, limit=ExitStack())
# Once glibc has freed a buffer this large, it keeps smaller ones for reuse. Otherwise every block's arrays go back to
# the system and are faulted in again, which can take as long as the arithmetic.
np.empty(24 << 20, np.uint8)


def chunks(count: int, values_each: int, blocks: int = 1) -> Iterator[slice]:
    """Returns slices of `count` items, each holding about this many blocks' worth of values."""
    step = max(1, blocks * BLOCK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, count, step))


def even_chunks(count: int, most: int) -> Iterator[slice]:
    """Returns slices of at most so many items, of like size and in pairs, so that no thread finishes alone."""
    if (parts := -(-count // max(1, most))) > 1:
        parts = min(count, parts + parts % 2)
    return (slice(n * count // parts, (n + 1) * count // parts) for n in range(parts))


def blocks_for(network: Graph) -> int:
    """Returns how many blocks a pass takes. Each pass reads every weight and node, so a large network takes more."""
    return min(MOST_BLOCKS, max(1, network.weight_count // (2 * BLOCK_VALUES), len(network.order) // 64))


def rows_at_once(network: Graph, extra: int = 0, fewest_blocks: int = 1) -> int:
    return max(1, max(fewest_blocks, blocks_for(network)) * BLOCK_VALUES // (network.row_cost + extra))


def by_size(
    model: Model,
    rows: Rows,
    work_for: Callable[[Model], tuple[Callable[[Rows], Result], int]],
    report: Callable[[int], None] = lambda done: None,
) -> tuple[list[Result], Array]:
    """Returns the results for blocks of rows of one length, and the order that puts their rows back.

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


class _Job(Frozen, Generic[Result]):
    work: Callable[[Rows], Result]
    rows: Rows
    is_large: bool

    def run(self) -> tuple[Result, int]:
        return self.work(self.rows), len(self.rows)


class _Call(threading.local):
    def __init__(self) -> None:
        self.unfinished = WeakSet[ExitStack]()


_call = _Call()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields what `map` would, working a few items ahead. A lone item, or a call from inside another, runs here."""
    items = iter(items)
    first = list(islice(items, 2))
    with ExitStack() as stack:
        _call.unfinished.add(stack)
        if (count := stack.enter_context(sharing_cores()) if len(first) > 1 else 1) == 1:
            yield from map(work, chain(first, items))
            return
        from concurrent.futures import Future, ThreadPoolExecutor

        pool = ThreadPoolExecutor(count, "nexplain")
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        waiting: deque[Future[Result]] = deque()
        for item in chain(first, items):
            waiting.append(pool.submit(copy_context().run, work, item))
            if len(waiting) > 2 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def ending_threads() -> Iterator[None]:
    """Ends each `in_parallel` left half read within. A kept traceback would keep it, and BLAS's threads with it."""
    outer, _call.unfinished = _call.unfinished, WeakSet()
    try:
        yield
    finally:
        unfinished, _call.unfinished = _call.unfinished, outer
        for stack in list(unfinished):
            stack.close()


@contextmanager
def sharing_cores() -> Iterator[int]:
    """Takes over BLAS's threads, so that OMP_NUM_THREADS limits both, and gives their number; 1 if another thread has.

    Enter it early: for a while after each product, BLAS's idle threads spin and take a core.
    """
    with _takeover.lock:
        if not _takeover.users:
            threads = max((library["num_threads"] for library in _blas().info()), default=1)
            _takeover.owner, _takeover.count = threading.get_ident(), min(threads, MOST_THREADS)
            _takeover.limit.enter_context(_blas().limit(limits=threads // _takeover.count))
        # threadpoolctl heeds only the thread that set a limit, so no other may be the one to lift it.
        is_owner = _takeover.owner == threading.get_ident()
        _takeover.users += is_owner
    try:
        yield _takeover.count if is_owner else 1
    finally:
        with _takeover.lock:
            _takeover.users -= is_owner
            if not _takeover.users:
                _takeover.limit.close()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
