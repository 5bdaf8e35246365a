"""Gradient checkpointing: a trace too large to hold keeps its costly values, and recomputes the others when read."""

from collections.abc import Callable, Container, Mapping
from typing import Any

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.arithmetic import Product

TRACE_VALUES = 32 << 20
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
    return costly if wanted > LEAST_SAVING * sum(graph.layer(ref).size for ref in costly) else None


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
