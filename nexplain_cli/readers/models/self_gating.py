"""Activations that files spell out as a value times a gate of its own."""

import math

from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.arithmetic import Rescale

HARD_SIGMOID = f"hard_sigmoid:{1 / 6!r}"


def self_gated(graph: Graph, ref: Ref) -> tuple[str, Ref] | None:
    """The activation that ends at this value, and what it is applied to."""
    product = _before(graph, ref, factor=1 / 6)
    node = graph.nodes[ref if product is None else product]
    for source, gate in (node.inputs, node.inputs[::-1]) if node.layer.kind == "multiply" else ():
        kind = graph.layer(gate).kind
        if product is None and kind in ("sigmoid", HARD_SIGMOID) and graph.nodes[gate].inputs == (source,):
            return "silu" if kind == "sigmoid" else "hard_swish", source
        ramp = _before(graph, gate, factor=1 / 6) if product is None else gate
        is_ramp = ramp is not None and graph.layer(ramp).kind == "relu6"
        if is_ramp and ramp is not None and _before(graph, graph.nodes[ramp].inputs[0], offset=3) == source:
            return "hard_swish", source
    return None


def _before(graph: Graph, ref: Ref, factor: float = 1, offset: float = 0) -> Ref | None:
    """The x, if this value is x * factor + offset."""
    if not isinstance(layer := graph.layer(ref), Rescale):
        return None
    parts = ((layer.factor, factor), (layer.offset, offset))
    fits = all(array.size == 1 and math.isclose(array.item(), number, rel_tol=1e-6) for array, number in parts)
    return graph.nodes[ref].inputs[0] if fits else None
