"""From a graph as it is written to the one that runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nexplain_cli import limits
from nexplain_cli.engine.graph import Graph, Node, Ref, Shortcut
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.composite import Composite, Parts, Value
from nexplain_cli.errors import InputError


def unrolled(graph: Graph) -> Graph:
    """Each composite gives way to its parts, which keep its name and so remain one stage."""
    if not any(isinstance(layer, Composite) for layer in graph.layers):
        return graph
    nodes: list[Node] = []

    def emit(name: str, layer: Layer, inputs: Sequence[Ref]) -> Ref:
        if len(nodes) >= limits.UNROLLED_LAYERS:
            raise InputError(f"unrolled, the model has over {limits.UNROLLED_LAYERS:,} layers. Use fewer steps.")
        nodes.append(Node(name, layer, tuple(inputs)))
        return len(nodes) - 1

    moved: list[Ref] = []
    for node in graph.nodes:
        if isinstance(node.layer, Composite):
            first, *others = (Value(moved[source], graph.layer(source).shape) for source in node.inputs)
            start = len(nodes)
            node.layer.unroll(
                Parts(partial(emit, node.name)), first, **dict(zip(node.layer.given, others, strict=True))
            )
            if layers := node.layer.fused():
                sources = tuple(value.ref for value in (first, *others))
                nodes[-1] = replace(nodes[-1], shortcut=Shortcut(start, layers, sources))
        else:
            nodes.append(replace(node, inputs=tuple(moved[source] for source in node.inputs)))
        moved.append(len(nodes) - 1)
    inputs, outputs = ({name: moved[ref] for name, ref in each.items()} for each in (graph.inputs, graph.outputs))
    whole = Graph(tuple(nodes), inputs, outputs)
    if sum(layer.size for layer in whole.layers) > limits.NETWORK_VALUES:
        raise InputError(f"the model holds over {limits.NETWORK_VALUES:,} values a row, which is the limit.")
    return whole
