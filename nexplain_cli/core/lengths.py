"""The models for the lengths that were met last, in bounded memory."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from nexplain_cli.engine.graph import Graph

Sized = TypeVar("Sized")
KEPT_BYTES = 64 << 20
NODE_BYTES = 1000


class RecentLengths(Generic[Sized]):
    def __init__(self, make: Callable[[int], Sized], graph_of: Callable[[Sized], Graph]) -> None:
        self._make, self._graph_of, self._lock = make, graph_of, threading.Lock()
        self._kept: dict[int, tuple[Sized, int]] = {}  # with their bytes, the latest last

    def __call__(self, length: int) -> Sized:
        with self._lock:
            if (found := self._kept.pop(length, None)) is None:
                found = (made := self._make(length)), _bytes(self._graph_of(made))
                while self._kept and found[1] + sum(size for _, size in self._kept.values()) > KEPT_BYTES:
                    del self._kept[next(iter(self._kept))]
            self._kept[length] = found
            return found[0]


def _bytes(graph: Graph) -> int:
    """Roughly. Weights are shared, but positions and the inputs' wiring grow as the widest layer does."""
    return NODE_BYTES * len(graph.nodes) + 8 * max(node.layer.size for node in graph.nodes)
