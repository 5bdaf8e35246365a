"""An LSTM in two layers, for many gradients at once. They take a fifth of the time of its unrolled steps.

Inside, the rows are the last axis, so that each gate of a step is one run of memory. The four gates come from one
exponential, as tanh(z) = 2 / (1 + exp(−2z)) − 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layer import Discrete, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.dense import Dense

ORDER = "ifgo"
KEPT = 6  # for each step and unit: the four gates, the cell and its tanh


@dataclass(frozen=True, eq=False)
class LstmCell:
    from_state: Dense
    from_input: Dense
    gates: str  # in the order of their weights
    given: tuple[str, ...]  # "state" or "cell", for each input after the first
    reverse: bool

    @property
    def units(self) -> int:
        return len(self.from_state.matrix)

    @cached_property
    def matrix(self) -> Array:
        """Returns all the weights as (gates × units, states + inputs + 1), with the gates in ORDER."""
        both = self.from_state, self.from_input
        biases = [each.shift for each in both if each.shift is not None]
        bias = sum(biases, np.zeros_like(self.from_state.matrix[0]))
        by_gate = np.split(np.vstack([*(each.matrix for each in both), bias]).T, len(ORDER))
        return np.concatenate([by_gate[self.gates.index(name)] for name in ORDER])

    def in_turn(self, values: Array) -> Array:
        """Returns a view with the rows last, and the steps in the order that the cell meets them."""
        return np.moveaxis(values, 0, -1)[:: -1 if self.reverse else 1]

    def initial(self, role: str, inputs: Sequence[Array]) -> Array:
        if role in self.given:
            return inputs[1 + self.given.index(role)].T
        return np.zeros((self.units, len(inputs[0])), inputs[0].dtype)


@dataclass(frozen=True, eq=False)
class LstmMemory(Discrete):
    """Runs the steps, and saves what the gradient needs as (steps, KEPT, units)."""

    cell: LstmCell

    @property
    def multiplications(self) -> int:
        return self.shape[0] * self.cell.matrix.size

    def forward(self, *inputs: Array) -> Array:
        cell, units, rows = self.cell, self.cell.units, len(inputs[0])
        memory = np.moveaxis(np.empty((*self.shape, rows), inputs[0].dtype), -1, 0)
        exponents = cell.matrix * np.repeat([-1, -1, -2, -1], units)[:, None].astype(memory.dtype)
        given = np.ones((exponents.shape[1], rows), memory.dtype)
        given[:units], before = cell.initial("state", inputs), cell.initial("cell", inputs)
        with np.errstate(over="ignore"):
            for incoming, kept in zip(cell.in_turn(inputs[0]), cell.in_turn(memory), strict=True):
                write, keep, candidate, read, now, squashed = kept
                given[units:-1] = incoming
                gates = np.dot(exponents, given, out=kept[:4].reshape(-1, rows))
                np.exp(gates, out=gates)
                gates += 1
                np.divide(1, gates, out=gates)
                candidate *= 2
                candidate -= 1
                np.multiply(keep, before, out=now)
                now += write * candidate
                np.tanh(now, out=squashed)
                np.multiply(read, squashed, out=given[:units])
                before = now
        return memory


@dataclass(frozen=True, eq=False)
class LstmOutput(Layer):
    """Takes the memory, and then the inputs that made it, to which alone it passes a gradient."""

    cell: LstmCell
    returns: str

    def forward(self, *inputs: Array) -> Array:
        memory = inputs[0]
        last = memory[:, 0 if self.cell.reverse else -1]
        if self.returns == "last":
            return last[:, 3] * last[:, 5]
        states = memory[:, :, 3] * memory[:, :, 5]
        if self.returns == "sequence":
            return states
        return np.concatenate([states, last[:, 3:4] * last[:, 5:6], last[:, 4:5]], axis=1)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        cell, units, (memory, *inputs) = self.cell, self.cell.units, io.inputs
        rows, steps, kept = *memory.shape[:2], cell.in_turn(memory)
        at_state, at_cell = np.zeros((2, units, rows), gradient.dtype)
        if self.returns == "last":
            at_state += gradient.T
        elif self.returns == "all":
            at_state += gradient[:, -2].T
            at_cell += gradient[:, -1].T
        passed = np.moveaxis(np.empty((*inputs[0].shape[1:], rows), gradient.dtype), -1, 0)
        at_outputs, at_inputs = None if gradient.ndim == 2 else cell.in_turn(gradient[:, :steps]), cell.in_turn(passed)
        at_gates, transposed = np.empty((4, units, rows), gradient.dtype), cell.matrix[:, :-1].T
        for n in reversed(range(steps)):
            write, keep, candidate, read, _, squashed = kept[n]
            if at_outputs is not None:
                at_state += at_outputs[n]
            at_state *= read
            np.multiply(at_state, squashed, out=at_gates[3])
            at_cell += at_state
            at_cell -= at_gates[3] * squashed
            np.multiply(at_cell, write, out=at_gates[2])
            np.multiply(at_gates[2], candidate, out=at_gates[0])
            at_cell *= keep
            np.multiply(at_cell, kept[n - 1, 4] if n else cell.initial("cell", inputs), out=at_gates[1])
            # Each holds one factor of its slope already: s of s(1 − s), and the candidate's is 1 − g².
            at_gates[2] *= 1 + candidate
            at_gates *= 1 - kept[n, :4]
            reached = np.dot(transposed, at_gates.reshape(-1, rows))
            at_state, at_inputs[n] = reached[:units], reached[units:]
        return [None, passed, *((at_state if role == "state" else at_cell).T for role in cell.given)]

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        raise AssertionError("a fused graph gives only gradients")
