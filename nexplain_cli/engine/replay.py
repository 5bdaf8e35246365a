"""Gradient checkpointing: a trace too large to hold keeps its costly values, and recomputes the others when read."""

from collections.abc import Callable, Container, Mapping
from itertools import pairwise
from typing import Any

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.arithmetic import Add, Product
from nexplain_cli.errors import InputError

TRACE_VALUES = 32 << 20
COSTLY_VALUES = 160 << 20  # past these, products are recomputed too, which takes one more pass
LONGEST_BRANCH = 32  # layers, of a residual branch that is recomputed whole
LEAST_SAVING = 2  # times less memory, or it is not worth the time
RECENT = 10  # values that stay once made, which is enough for one attention


def costly_values(graph: Graph, rows: int, keep: Container[Ref] | None) -> frozenset[Ref] | None:
    """Returns the products with weights and the joins that end long chains; None if `keep` is as good."""
    if rows * graph.row_cost <= TRACE_VALUES:
        return None
    wanted = sum(graph.layer(ref).size for ref in graph.order if keep is None or ref in keep)
    if rows * wanted <= TRACE_VALUES:
        return None

    def is_costly(ref: Ref) -> bool:
        layer, sources = graph.layer(ref), graph.nodes[ref].inputs
        joins = len(graph.varying.intersection(sources)) > 1 and not isinstance(layer, Product)
        return not sources or joins or (isinstance(layer, Affine) and layer.multiplications > 0)

    costly = frozenset(filter(is_costly, graph.order))
    if rows * sum(graph.layer(ref).size for ref in costly) > COSTLY_VALUES:
        costly -= _within_branches(graph)
    return costly if wanted > LEAST_SAVING * sum(graph.layer(ref).size for ref in costly) else None


def _within_branches(graph: Graph) -> set[Ref]:
    """Returns the values on the short ways from one sum of branches to the next."""
    sums = [graph.source, *(ref for ref in graph.order if isinstance(graph.layer(ref), Add))]
    branches = (range(start + 1, end) for start, end in pairwise(sums) if end - start <= LONGEST_BRANCH)
    return {ref for branch in branches for ref in branch if graph.nodes[ref].inputs}


class RowMemory:
    """Counts the least that a trace holds for a row: every sum of branches, and the largest stretch between two."""

    def __init__(self) -> None:
        self._sums = self._stretch = self._largest = 0
        self._itemsize = 8

    def add(self, layer: Layer) -> None:
        """Counts the next layer, and refuses it past the limit."""
        for parameter in layer.parameters[:1]:
            self._itemsize = max(4, parameter.array.itemsize)
        self._sums += layer.size * isinstance(layer, Add)
        self._stretch = 0 if isinstance(layer, Add) else self._stretch + layer.size
        self._largest = max(self._largest, self._stretch)
        if (self._sums + self._largest) * self._itemsize > limits.MEMORY_BYTES:
            raise InputError(
                f"the model holds over {limits.MEMORY_BYTES / 1e9:g} GB of values a row, which is the limit. "
                "Use a shorter input or a smaller model."
            )


class Replayed(dict[Ref, Array]):
    def __init__(self, kept: Mapping[Ref, Array], graph: Graph, run: Callable[[Ref, tuple[Array, ...]], Array]) -> None:
        """`run` gives a value from its node's inputs."""
        super().__init__(kept)
        self._graph, self._run = graph, run
        self._recent: dict[Ref, Array] = {}

    def __missing__(self, ref: Ref) -> Array:
        if (value := self._recent.pop(ref, None)) is None:
            value = self._run(ref, tuple(self[source] for source in self._graph.nodes[ref].inputs))
        self._recent = dict([*self._recent.items(), (ref, value)][-RECENT:])
        return value

    def get(self, ref: Ref, default: Any = None) -> Any:
        return self[ref]

    def with_kept(self, kept: Mapping[Ref, Array]) -> "Replayed":
        return Replayed(kept, self._graph, self._run)
