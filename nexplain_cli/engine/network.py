"""The immutable graph of layers."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nexplain_cli.engine.activations import Elementwise
from nexplain_cli.engine.catalogue import Recipe
from nexplain_cli.engine.layer import Layer, Shape


@dataclass(frozen=True, eq=False)
class Node:
    """A layer in the graph. Values are numbered: 0 is the input, and node n gives value n + 1."""

    name: str
    layer: Layer
    inputs: tuple[int, ...]
    recipe: Recipe | None = None  # None for an activation, whose kind says it all


class Stage(NamedTuple):
    """What users call a layer: one node and the activation that follows it, under one name."""

    name: str
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes in running order. The last one gives the output."""

    input_shape: Shape
    nodes: tuple[Node, ...]

    @property
    def output(self) -> int:
        return len(self.nodes)

    @property
    def input_size(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_size(self) -> int:
        return self.size_of(self.output)

    @cached_property
    def row_cost(self) -> int:
        """How many numbers a forward pass holds for each row."""
        return self.input_size + sum(node.layer.workspace for node in self.nodes)

    @cached_property
    def seconds_per_row(self) -> float:
        """A rough, machine-independent figure for a forward pass, to refuse work that cannot finish."""
        return sum(node.layer.multiplications for node in self.nodes) / 2e10 + self.row_cost / 4e8

    @cached_property
    def degrees(self) -> list[float]:
        """Of each value, as a polynomial in the input between switches."""
        degrees = [1.0]
        for node in self.nodes:
            degrees.append(node.layer.degree(*(degrees[source] for source in node.inputs)))
        return degrees

    @cached_property
    def has_kinks(self) -> bool:
        return any(isinstance(node.layer, Elementwise) and node.layer.formula.kinks for node in self.nodes)

    @cached_property
    def reader_counts(self) -> Counter[int]:
        return Counter(source for node in self.nodes for source in node.inputs)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        stages: list[Stage] = []
        for value, node in enumerate(self.nodes, 1):
            if stages and stages[-1].name == node.name:
                stages[-1] = stages[-1]._replace(last=value)
            else:
                stages.append(Stage(node.name, value, value))
        return tuple(stages)

    def node(self, value: int) -> Node:
        """The node that gives this value."""
        return self.nodes[value - 1]

    def layer(self, value: int) -> Layer | None:
        return self.nodes[value - 1].layer if value else None

    def shape_of(self, value: int) -> Shape:
        return self.nodes[value - 1].layer.shape if value else self.input_shape

    def size_of(self, value: int) -> int:
        return math.prod(self.shape_of(value))

    def until(self, value: int) -> "Network":
        """The network whose output is this value. Value numbers stay as they are."""
        return self if value == self.output else Network(self.input_shape, self.nodes[:value])

    def split(self, belongs: Callable[[int], bool]) -> tuple["Network", "Network"]:
        """The longest front whose values all belong and which the rest reads only at its end; and that rest."""
        reach = next((value for value in range(self.output) if not belongs(value + 1)), self.output)
        cut, lowest_read = self.output, self.output
        while cut > reach or lowest_read < cut:
            lowest_read = min(lowest_read, *self.node(cut).inputs)
            cut -= 1
        rest = tuple(replace(node, inputs=tuple(n - cut for n in node.inputs)) for node in self.nodes[cut:])
        return self.until(cut), Network(self.shape_of(cut), rest)

    def then(self, name: str, layer: Layer, *other_inputs: int) -> "Network":
        return Network(self.input_shape, (*self.nodes, Node(name, layer, (self.output, *other_inputs))))
