"""The immutable graph of layers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.activations import Activation, Elementwise
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.frozen import Frozen

Ref = int  # a value, as its node's place in `Graph.nodes`


def arithmetic_seconds(multiplications: float, values: float = 0) -> float:
    """Returns about how long one core takes for these matrix products, and to make this many values one by one."""
    return multiplications / 2e10 + values / 4e8


class Fusion(NamedTuple):
    """Two quicker layers that can replace a composite's unrolled parts, from `first` to the node that holds this."""

    first: Ref
    layers: tuple[Layer, Layer]  # as `Composite.fused` gives them
    inputs: tuple[Ref, ...]


class Node(Frozen):
    name: str
    layer: Layer
    inputs: tuple[Ref, ...]
    recipe: Recipe | None = None  # None for an input or an activation, whose kind says it all
    fusion: Fusion | None = None

    @property
    def is_activation(self) -> bool:
        """Tells whether its name describes it in full, unlike PReLU, so that it can be a layer's `activation`."""
        return isinstance(self.layer, Activation) and self.recipe is None


class Stage(NamedTuple):
    """What users call a layer: the neighbouring nodes of one name, such as a dense layer and its activation."""

    name: str
    first: Ref
    last: Ref


class Graph(Frozen):
    """The part of `nodes` that leads from the inputs to the outputs. Parts of a graph share its nodes and refs.

    The walks vary the first input, the source. The others are auxiliary inputs, such as masks, which stay as given.
    """

    nodes: tuple[Node, ...]
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    _parts: dict[Ref | tuple[Ref, Ref], "Graph"] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def source(self) -> Ref:
        return next(iter(self.inputs.values()))

    @cached_property
    def aux_inputs(self) -> tuple[Ref, ...]:
        return tuple(self.inputs.values())[1:]

    @cached_property
    def output(self) -> Ref:
        return next(iter(self.outputs.values()))

    @cached_property
    def order(self) -> tuple[Ref, ...]:
        """Returns the values that a forward pass computes, in running order."""
        given, wanted = set(self.inputs.values()), set(self.outputs.values())
        for ref in range(max(wanted), -1, -1):
            if ref in wanted and ref not in given:
                wanted.update(self.nodes[ref].inputs)
        return tuple(sorted(wanted - given))

    @cached_property
    def varying(self) -> frozenset[Ref]:
        """Returns the source, and the values that depend on it."""
        return self.downstream([self.source])

    @cached_property
    def nonlinear(self) -> tuple[Ref, ...]:
        """Returns the values that depend on the source through a layer of their own that is not affine."""
        return tuple(ref for ref in self.order if ref in self.varying and not isinstance(self.layer(ref), Affine))

    @cached_property
    def readers(self) -> Counter[Ref]:
        return Counter(source for ref in self.order for source in self.nodes[ref].inputs)

    @cached_property
    def last_read_by(self) -> dict[Ref, list[Ref]]:
        """Returns, for each value, its inputs that no later one reads. The graph's own ends are left out."""
        spent: dict[Ref, list[Ref]] = {}
        last_readers = {source: ref for ref in self.order for source in self.nodes[ref].inputs}
        for source, ref in last_readers.items():
            if source not in self.outputs.values() and source not in self.inputs.values():
                spent.setdefault(ref, []).append(source)
        return spent

    @cached_property
    def for_backward(self) -> frozenset[Ref]:
        """Returns the values that a backward walk reads, for gradients or DeepLIFT's multipliers."""
        nonlinear = [ref for ref in self.order if not isinstance(self.layer(ref), Affine)]
        sources = (source for ref in nonlinear for source in self.nodes[ref].inputs)
        return frozenset((*sources, *(ref for ref in nonlinear if self.layer(ref).rereads_output)))

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        stages: list[Stage] = []
        for ref in self.order:
            if stages and stages[-1].name == self.nodes[ref].name:
                stages[-1] = stages[-1]._replace(last=ref)
            else:
                stages.append(Stage(self.nodes[ref].name, ref, ref))
        return tuple(stages)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(map(self.layer, self.order))

    @cached_property
    def input_shape(self) -> Shape:
        return self.layer(self.source).shape

    @cached_property
    def input_size(self) -> int:
        return self.layer(self.source).size

    @cached_property
    def output_size(self) -> int:
        return self.layer(self.output).size

    @cached_property
    def row_cost(self) -> int:
        """Returns how many numbers a forward pass holds for each row."""
        return sum(self.layer(ref).size for ref in self.inputs.values()) + sum(each.workspace for each in self.layers)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(dict.fromkeys(parameter for layer in self.layers for parameter in layer.parameters))

    @cached_property
    def weight_count(self) -> int:
        return sum(parameter.array.size for parameter in self.parameters)

    @cached_property
    def seconds_per_row(self) -> float:
        """Returns the arithmetic of a forward pass for one row."""
        return arithmetic_seconds(sum(layer.multiplications for layer in self.layers), self.row_cost)

    @cached_property
    def degrees(self) -> dict[Ref, float]:
        """Returns each value's degree as a polynomial in the source, between breakpoints."""
        degrees = dict.fromkeys(self.aux_inputs, 0.0) | {self.source: 1.0}
        for ref in self.order:
            node = self.nodes[ref]
            degrees[ref] = node.layer.degree(*map(degrees.__getitem__, node.inputs)) if ref in self.varying else 0.0
        return degrees

    @property
    def degree(self) -> float:
        return self.degrees[self.output]

    @cached_property
    def curved_count(self) -> int:
        """Returns how many layers are not piecewise polynomial in the source."""
        return sum(self.degrees[ref] == math.inf for ref in self.nonlinear)

    @cached_property
    def has_kinks(self) -> bool:
        return any(isinstance(layer, Elementwise) and layer.kinks for layer in self.layers)

    @cached_property
    def fused(self) -> "Graph":
        """Returns the same function with its fusions. It serves plain gradients, as no other rule can look inside."""
        nodes, ends = list(self.nodes), (*self.inputs.values(), *self.outputs.values())
        for ref in self.order:
            name, fusion = nodes[ref].name, nodes[ref].fusion
            if fusion and not any(fusion.first <= end < ref for end in ends):
                nodes[ref - 1] = Node(name, fusion.layers[0], fusion.inputs)
                nodes[ref] = Node(name, fusion.layers[1], (ref - 1, *fusion.inputs))
        return Graph(tuple(nodes), self.inputs, self.outputs)

    def layer(self, ref: Ref) -> Layer:
        return self.nodes[ref].layer

    def downstream(self, refs: Iterable[Ref]) -> frozenset[Ref]:
        """Returns these values, and those that depend on them."""
        reached = set(refs)
        for ref in self.order:
            if not reached.isdisjoint(self.nodes[ref].inputs):
                reached.add(ref)
        return frozenset(reached)

    def until(self, output: Ref) -> "Graph":
        if output not in self._parts:
            self._parts[output] = Graph(self.nodes, self.inputs, {self.nodes[output].name: output})
        return self._parts[output]

    def between(self, source: Ref, output: Ref) -> "Graph":
        """Returns the part from another source on. Other values that it reads become auxiliary inputs."""
        if (source, output) not in self._parts:
            whole = self.until(output)
            after = whole.downstream([source])
            beside = {ref for each in after - {source} for ref in self.nodes[each].inputs if ref not in after}
            inputs = {f"{ref}": ref for ref in (source, *self.aux_inputs, *sorted(beside & whole.varying))}
            self._parts[source, output] = Graph(self.nodes, inputs, whole.outputs)
        return self._parts[source, output]

    def split(self, belongs: Callable[[Ref], bool]) -> tuple["Graph", "Graph"]:
        """Returns the longest prefix whose values all belong, and the rest of the graph.

        The prefix reads only the source, and the rest reads only the prefix's end.
        """
        chain = [ref for ref in self.order if ref in self.varying]
        last_read = {source: ref for ref in chain for source in self.nodes[ref].inputs}
        cut, needed_until = self.source, last_read.get(self.source, 0)
        for ref in chain:
            if not belongs(ref) or not self.varying.issuperset(self.nodes[ref].inputs):
                break
            cut = ref if needed_until <= ref else cut
            needed_until = max(needed_until, last_read.get(ref, 0))
        return self.until(cut), self.between(cut, self.output)

    def then(self, name: str, layer: Layer, *other_inputs: Ref) -> "Graph":
        node = Node(name, layer, (self.output, *other_inputs))
        return Graph((*self.nodes, node), self.inputs, {name: len(self.nodes)})
