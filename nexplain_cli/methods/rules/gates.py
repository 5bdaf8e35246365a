"""The gates of a recurrent cell that a file spells out step by step, as exporters do with a loop."""

from weakref import WeakKeyDictionary

from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.parameter import Parameter

Matrices = frozenset[Parameter | None]
NONE: Matrices = frozenset()
_found: WeakKeyDictionary[Graph, frozenset[Ref]] = WeakKeyDictionary()


def recurrent_gates(graph: Graph) -> frozenset[Ref]:
    if graph not in _found:
        _found[graph] = _search(graph)
    return _found[graph]


def _search(graph: Graph) -> frozenset[Ref]:
    """The sigmoids that are fed by a matrix which also reads its own earlier result, or by such a sigmoid's others."""
    feeding: list[Matrices] = []  # of each value, the matrices whose products it is a sum of
    behind: list[Matrices] = []  # and all those that it depends on
    recurrent, sigmoids = NONE, {}
    for ref, node in enumerate(graph.nodes):
        layer = node.layer
        summed, earlier = (NONE.union(*(each[source] for source in node.inputs)) for each in (feeding, behind))
        own = frozenset([layer.view.matrix]) if isinstance(layer, Dense) else NONE
        recurrent |= own & earlier
        feeding.append(own or (summed if isinstance(layer, Affine) else NONE))
        behind.append(earlier | own)
        if isinstance(layer, Elementwise) and layer.name in ("sigmoid", "hard_sigmoid"):
            sigmoids[ref] = summed
    # At the first step there may be no state, and so only the input's matrix.
    of_gates = NONE.union(*(matrices for matrices in sigmoids.values() if matrices & recurrent))
    return frozenset(ref for ref, matrices in sigmoids.items() if matrices & of_gates)
