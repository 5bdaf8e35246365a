"""The builder that readers fill with layers."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.activations import Activation, activation_layer
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.layer import Array, Layer, Shape, check_size
from nexplain_cli.engine.network import Network, Node
from nexplain_cli.errors import InputError, quoted


class NetworkBuilder:
    """Collects layers in running order; `add` and `activate` return the number of the value that they made."""

    def __init__(self, input_shape: Shape) -> None:
        check_size(input_shape)
        self.input_shape = input_shape
        self.nodes: list[Node] = []
        self._workspace = 0
        self._alone: set[int] = set()

    @property
    def last(self) -> int:
        return len(self.nodes)

    def shape_of(self, value: int) -> Shape:
        return self.nodes[value - 1].layer.shape if value else self.input_shape

    def add(self, layer_type: str, inputs: Sequence[int], name: str = "", **options: Any) -> int:
        """A layer from the catalogue. Options that are None take their defaults."""
        recipe = Recipe(layer_type, {key: value for key, value in options.items() if value is not None})
        return self._append(recipe.make([self.shape_of(source) for source in inputs]), inputs, name, recipe)

    def copy(self, node: Node, inputs: Sequence[int]) -> int:
        """A node of another graph, on inputs of the same shapes."""
        return self._append(node.layer, inputs, node.name, node.recipe)

    def _append(self, layer: Layer, inputs: Sequence[int], name: str, recipe: Recipe | None = None) -> int:
        if len(self.nodes) >= 2 * limits.LAYER_COUNT:
            raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
        check_size(layer.shape)
        self._workspace += layer.workspace
        if self._workspace > limits.NETWORK_VALUES:
            raise InputError(f"the model holds over {limits.NETWORK_VALUES:,} values a row, which is the limit.")
        self.nodes.append(Node(name, layer, tuple(inputs), recipe))
        return self.last

    def activate(self, activation: str, source: int, name: str = "") -> int:
        layer = activation_layer(activation, self.shape_of(source))
        return source if layer is None else self._append(layer, [source], name)

    def activation_alone(self, activation: str, source: int, name: str = "") -> int:
        """As a layer of its own, even if it is unnamed or the identity."""
        if (layer := activation_layer(activation, self.shape_of(source))) is None:
            return self.add("reshape", [source], name, shape=self.shape_of(source))
        self._alone.add(self.last)
        return self._append(layer, [source], name)

    def build(self) -> Network:
        """Names every stage. An unnamed activation joins the layer before it if nothing else reads that."""
        readers = Counter(source for node in self.nodes for source in node.inputs)
        taken = {node.name for node in self.nodes}
        nodes: list[Node] = []
        names: set[str] = set()
        for before, node in enumerate(self.nodes):
            follows = before > 0 and node.inputs == (before,) and readers[before] == 1
            activates = follows and isinstance(node.layer, Activation) and before not in self._alone
            if activates and not node.name and not isinstance(nodes[-1].layer, Activation):
                nodes.append(replace(node, name=nodes[-1].name))
                continue
            name = node.name or _unused(f"layer{len(names)}", taken)
            if name in names:
                raise InputError(f"two layers are named {quoted(name)}. Give each its own name.")
            names.add(name)
            nodes.append(replace(node, name=name))
        if not nodes:
            raise InputError("the model has no layers. Give it at least one.")
        return Network(self.input_shape, tuple(nodes))


def rebuilt(network: Network, change: Callable[[Node, str, Array], Array]) -> Network:
    """The same graph, with each array changed; `change` is told its node and its key."""
    builder = NetworkBuilder(network.input_shape)
    for node in network.nodes:
        if node.recipe is None:
            builder.copy(node, node.inputs)
            continue
        arrays = {
            key: change(node, key, value)
            for key, value in node.recipe.options.items()
            if isinstance(value, np.ndarray) and value.dtype.kind == "f"
        }
        builder.add(node.recipe.type, node.inputs, node.name, **{**node.recipe.options, **arrays})
    return Network(network.input_shape, tuple(builder.nodes))


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name
