"""The three walks over the graph: forward, backward and tangent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.layer import Array, Step
from nexplain_cli.engine.network import Network
from nexplain_cli.engine.rounding import snapped

# Given a value's number and the multiplier at that value: the multiplier at each input of its node.
Rule = Callable[[int, Array], Sequence[Array]]
# Given a value's number and its node's input: what a change of the node's weights adds to the value, if any.
Nudge = Callable[[int, Array], Array | None]


@dataclass(frozen=True, eq=False)
class Trace:
    """Every value of one forward pass."""

    network: Network
    values: list[Array]

    @property
    def output(self) -> Array:
        return self.values[-1]

    def step(self, value: int) -> Step:
        inputs = self.network.node(value).inputs
        return Step(tuple(self.values[source] for source in inputs), self.values[value])

    def take(self, rows: Array | slice) -> "Trace":
        return Trace(self.network, [value[rows] for value in self.values])

    def until(self, value: int) -> "Trace":
        return Trace(self.network.until(value), self.values[: value + 1])

    def gradient_rule(self, value: int, gradient: Array) -> Sequence[Array]:
        return self.network.node(value).layer.backward(gradient, self.step(value))


def forward(network: Network, inputs: Array, nudge: Nudge | None = None, snap: bool = False) -> Trace:
    """With `snap`, sums that are zero but for rounding become zero."""
    values = [inputs]
    for value, node in enumerate(network.nodes, 1):
        sources = tuple(values[source] for source in node.inputs)
        output = node.layer.forward(*sources)
        output = snapped(node.layer, Step(sources, output)) if snap else output
        extra = nudge(value, values[node.inputs[0]]) if nudge else None
        values.append(output if extra is None else output + extra)
    return Trace(network, values)


def backward(trace: Trace, seed: Array, rule: Rule | None = None) -> Array:
    """The multiplier that reaches the input from `seed` at the output; by default, the gradient."""
    rule = rule or trace.gradient_rule
    reached = {trace.network.output: seed}
    for value in range(trace.network.output, 0, -1):
        if value in reached:
            passed = rule(value, reached.pop(value))
            for source, multiplier in zip(trace.network.node(value).inputs, passed, strict=False):
                reached[source] = reached[source] + multiplier if source in reached else multiplier
    return reached[0] if 0 in reached else np.zeros(trace.values[0].shape, seed.dtype)


def tangent(trace: Trace, direction: Array | None, nudge: Nudge | None = None) -> Array:
    """How the output moves when the input moves along `direction`, and the weights as `nudge` says."""
    moves = [direction]
    for value, node in enumerate(trace.network.nodes, 1):
        step, incoming = trace.step(value), [moves[source] for source in node.inputs]
        move = None
        if any(part is not None for part in incoming):
            parts = [np.zeros_like(x) if part is None else part for part, x in zip(incoming, step.inputs, strict=True)]
            move = node.layer.tangent(parts, step)
        if nudge and (extra := nudge(value, step.inputs[0])) is not None:
            move = extra if move is None else move + extra
        moves.append(move)
    return np.zeros_like(trace.output) if moves[-1] is None else moves[-1]
