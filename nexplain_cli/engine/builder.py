"""Making graphs: the builder that readers fill with layers, and the rewrites of a finished graph."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.graph import Fusion, Graph, Node, Ref
from nexplain_cli.engine.layer import Input, Layer
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.engine.replay import RowMemory
from nexplain_cli.errors import InputError, quoted

INPUT, OUTPUT = "input", "output"


class GraphBuilder:
    """Collects layers in running order. Each method returns the value that it made."""

    def __init__(self, input_shape: Shape | None = None) -> None:
        """Given a shape, the builder starts with one input."""
        self.nodes: list[Node] = []
        self.inputs: dict[str, Ref] = {}
        self._parameters: dict[Hashable, Parameter] = {}
        self._memory = RowMemory()
        self._alone: set[Ref] = set()
        if input_shape is not None:
            self.input(INPUT, input_shape)

    @classmethod
    def of(cls, graph: Graph) -> "GraphBuilder":
        """Carries on from this graph's nodes, under the same refs."""
        builder = cls()
        builder.nodes, builder.inputs = list(graph.nodes), dict(graph.inputs)
        return builder

    @property
    def last(self) -> Ref:
        return len(self.nodes) - 1

    def shape_of(self, ref: Ref) -> Shape:
        return self.nodes[ref].layer.shape

    def input(self, name: str, shape: Shape) -> Ref:
        check_size(shape)
        self.nodes.append(Node(name, Input("input", tuple(shape)), ()))
        self.inputs[name] = self.last
        return self.last

    def parameter(self, key: Hashable, array: Array) -> Parameter:
        """Returns the same parameter for the same key, which ties the layers that are given it."""
        return self._parameters.setdefault(key, Parameter(array))

    def add(self, layer_type: str, inputs: Sequence[Ref], name: str = "", **options: Any) -> Ref:
        """Adds a layer from the catalogue. Options that are None take their defaults."""
        recipe = Recipe.of(layer_type, options)
        return self._append(recipe.make([self.shape_of(source) for source in inputs]), inputs, name, recipe)

    def copy(self, node: Node, inputs: Sequence[Ref]) -> Ref:
        """Adds a node of another graph, on inputs of the same shapes."""
        return self._append(node.layer, inputs, node.name, node.recipe)

    def inline(
        self, graph: Graph, inputs: Mapping[Ref, Ref], bypassed: Mapping[Ref, Ref] | None = None
    ) -> dict[str, Ref]:
        """Copies another graph's layers, and returns this builder's value for each of its outputs.

        `inputs` gives this builder's value for each of its inputs. A layer in `bypassed` is left out, and the earlier
        value of that graph which it maps to is read instead.
        """
        copies = dict(inputs)
        for ref in graph.order:
            if bypassed and ref in bypassed:
                copies[ref] = copies[bypassed[ref]]
            else:
                copies[ref] = self.copy(graph.nodes[ref], [copies[source] for source in graph.nodes[ref].inputs])
        return {name: copies[ref] for name, ref in graph.outputs.items()}

    def activate(self, activation: str, source: Ref, name: str = "") -> Ref:
        layer = activation_layer(activation, self.shape_of(source))
        return source if layer is None else self._append(layer, [source], name)

    def activation_alone(self, activation: str, source: Ref, name: str = "") -> Ref:
        """Adds an activation as a layer of its own, even if it is unnamed or the identity."""
        if (layer := activation_layer(activation, self.shape_of(source))) is None:
            return self.add("reshape", [source], name, shape=self.shape_of(source))
        self._alone.add(self.last)
        return self._append(layer, [source], name)

    def reshaped(self, source: Ref, shape: Shape, name: str = "") -> Ref:
        """Adds a layer only if the shape differs."""
        return source if self.shape_of(source) == tuple(shape) else self.add("reshape", [source], name, shape=shape)

    def constant(self, values: Array) -> Ref:
        return self.add("constant", [], values=values)

    def difference(self, first: Ref, second: Ref) -> Ref:
        return self.add("add", [first, second], coefficients=np.array([1.0, -1.0]))

    def concatenated(self, parts: Sequence[Ref], name: str = "") -> Ref:
        """Joins the parts along their last axis, with a layer only if there are several."""
        return parts[0] if len(parts) == 1 else self.add("concatenate", parts, name)

    def selected(self, source: Ref, places: Array, name: str = "") -> Ref:
        """Returns these places of the last axis, by the simplest layer that serves."""
        start, stop = int(places[0]), int(places[-1]) + 1
        if len(places) != stop - start or (np.diff(places) != 1).any():
            return self.add("take", [source], name, indices=places.astype(np.intp), axis=-1)
        if len(places) == self.shape_of(source)[-1]:
            return source
        return self.add("slice", [source], name, start=start, stop=stop, axis=-1)

    def graph(self, outputs: Mapping[str, Ref]) -> Graph:
        """Returns the graph as it stands, with its layers unnamed."""
        return Graph(tuple(self.nodes), dict(self.inputs), dict(outputs))

    def build(self, outputs: Mapping[str, Ref] | None = None) -> Graph:
        """Names every stage. An unnamed activation joins the layer before it if nothing else reads that."""
        outputs = outputs or {OUTPUT: self.last}
        readers = Counter(source for node in self.nodes for source in node.inputs) + Counter(outputs.values())
        taken, nodes = {node.name for node in self.nodes}, list(self.nodes)
        names: set[str] = set()
        for ref, node in enumerate(self.nodes):
            if isinstance(node.layer, Input):
                continue
            follows = node.inputs == (ref - 1,) and readers[ref - 1] == 1 and ref - 1 not in self._alone
            activates = follows and node.is_activation and node.name in ("", nodes[ref - 1].name)
            if activates and not nodes[ref - 1].is_activation and not isinstance(nodes[ref - 1].layer, Input):
                nodes[ref] = replace(node, name=nodes[ref - 1].name)
                continue
            name = node.name or _unused(f"layer{len(names)}", taken)
            if name in names:
                raise InputError(f"two layers are named {quoted(name)}. Give each its own name.")
            names.add(name)
            nodes[ref] = replace(node, name=name)
        if not names:
            raise InputError("the model has no layers. Give it at least one.")
        return Graph(tuple(nodes), dict(self.inputs), dict(outputs))

    def _append(self, layer: Layer, inputs: Sequence[Ref], name: str, recipe: Recipe | None = None) -> Ref:
        if len(self.nodes) - len(self.inputs) >= limits.LAYER_COUNT:
            raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers and activations, the limit.")
        check_size(layer.shape)
        self._memory.add(layer)
        self.nodes.append(Node(name, layer, tuple(inputs), recipe))
        return self.last


def rebuilt(
    graph: Graph, change: Callable[[Node, str, Array], Array], parameters: Mapping[Parameter, Parameter] | None = None
) -> Graph:
    """Returns the graph with `parameters` replaced and every other array passed through `change`. Ties stay."""
    changed = dict(parameters or {})

    def option(node: Node, key: str, value: Any) -> Any:
        if isinstance(value, Parameter):
            if value not in changed:
                changed[value] = Parameter(change(node, key, value.array))
            return changed[value]
        return change(node, key, value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value

    nodes = list(graph.nodes)
    for ref, node in enumerate(graph.nodes):
        if node.recipe is not None:
            recipe = Recipe(
                node.recipe.type, {key: option(node, key, each) for key, each in node.recipe.options.items()}
            )
            layer = recipe.make([graph.layer(source).shape for source in node.inputs])
            nodes[ref] = replace(node, layer=layer, recipe=recipe)
    return Graph(tuple(nodes), graph.inputs, graph.outputs)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def unrolled(graph: Graph) -> Graph:
    """Returns the graph with each composite replaced by its parts, which keep its name and so remain one stage."""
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
            first, *others = (ShapedRef(moved[source], graph.layer(source).shape) for source in node.inputs)
            start = len(nodes)
            node.layer.unroll(
                PartBuilder(partial(emit, node.name)), first, **dict(zip(node.layer.given, others, strict=True))
            )
            if layers := node.layer.fused():
                sources = tuple(value.ref for value in (first, *others))
                nodes[-1] = replace(nodes[-1], fusion=Fusion(start, layers, sources))
        else:
            nodes.append(replace(node, inputs=tuple(moved[source] for source in node.inputs)))
        moved.append(len(nodes) - 1)
    inputs, outputs = ({name: moved[ref] for name, ref in each.items()} for each in (graph.inputs, graph.outputs))
    whole, memory = Graph(tuple(nodes), inputs, outputs), RowMemory()
    for layer in whole.layers:
        memory.add(layer)
    return whole
