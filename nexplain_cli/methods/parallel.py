"""Blocks on every core. BLAS alone would share out only the matrix products, and leave the rest to one core."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from types import SimpleNamespace
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 8  # past this they mostly wait for the interpreter, and each holds blocks in memory

_takeover = SimpleNamespace(lock=threading.RLock(), users=0, limit=ExitStack())
# Once glibc has freed a buffer this large, it keeps smaller ones for reuse. Otherwise every block's arrays go back to
# the system and are faulted in again, which can take as long as the arithmetic.
np.empty(24 << 20, np.uint8)


class _Call(threading.local):
    def __init__(self) -> None:
        self.unfinished = WeakSet[ExitStack]()


_call = _Call()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `map`, a few items ahead. A lone item, or a call from inside another, runs here."""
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
