"""LSTM, GRU and plain recurrent layers, unrolled over shared parameters. An LSTM can also be fused into two layers."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layer import Discrete, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.layers.arithmetic import add, gate, where
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef, checked_roles
from nexplain_cli.engine.layers.dense import Dense, dense
from nexplain_cli.engine.layers.discrete import constant
from nexplain_cli.engine.layers.rearrange import concatenate, reshape, slice_
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, choose
from nexplain_cli.frozen import Frozen

GATES = {"lstm": "ifgo", "gru": "rzn", "rnn": "h"}  # in PyTorch's order
State = list[ShapedRef]  # the hidden state and, in an LSTM, the cell; each of (1, units)
ORDER = "ifgo"
KEPT = 6  # for each step and unit: the four gates, the cell and its tanh


class Recurrent(Composite):
    from_input: Dense  # over all steps at once
    from_state: Dense
    gates: str
    returns: str
    reverse: bool
    reset_after: bool
    zero_when_masked: bool
    cell_activation: str
    gate_activation: str

    @property
    def units(self) -> int:
        return self.shape[-1]

    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        zero = parts.add(constant, values=np.zeros((1, self.units), self.from_state.matrix.dtype))
        roles = ["state", "cell"][: 1 + (self.kind == "lstm")]
        state = [parts.add(reshape, others[role], shape=zero.shape) if role in others else zero for role in roles]
        steps = list(_steps(parts, parts.reuse(self.from_input, first)))
        masks = list(_steps(parts, parts.add(reshape, others["mask"], shape=(-1, 1)))) if "mask" in others else []
        outputs, output = [], zero
        for step in range(len(steps))[:: -1 if self.reverse else 1]:
            new = getattr(self, f"_{self.kind}")(parts, steps[step], state)
            output = (
                parts.add(where, masks[step], new[0], zero if self.zero_when_masked else output) if masks else new[0]
            )
            state = [parts.add(where, masks[step], *pair) for pair in zip(new, state, strict=True)] if masks else new
            outputs.append(output)
        if self.returns == "last":
            return parts.add(reshape, state[0], shape=self.shape)
        return parts.add(concatenate, *outputs[:: -1 if self.reverse else 1], *state * (self.returns == "all"), axis=0)

    def fused(self) -> tuple[Layer, Layer] | None:
        if (self.kind, self.cell_activation, self.gate_activation) != ("lstm", "tanh", "sigmoid") or self.mask_inputs:
            return None
        cell = LstmCell(self.from_state, self.from_input, self.gates, self.given, self.reverse)
        steps = self.from_input.shape[0]
        return LstmMemory("lstm", (steps, KEPT, self.units), cell), LstmOutput("lstm", self.shape, cell, self.returns)

    def _rnn(self, parts: PartBuilder, incoming: ShapedRef, state: State) -> State:
        return [parts.activate(self.cell_activation, parts.add(add, incoming, parts.reuse(self.from_state, state[0])))]

    def _lstm(self, parts: PartBuilder, incoming: ShapedRef, state: State) -> State:
        sums = parts.add(add, incoming, parts.reuse(self.from_state, state[0]))
        keep, write, read = (parts.activate(self.gate_activation, self._share(parts, sums, name)) for name in "fio")
        candidate = parts.activate(self.cell_activation, self._share(parts, sums, "g"))
        cell = parts.add(add, parts.add(gate, keep, state[1]), parts.add(gate, write, candidate))
        return [parts.add(gate, read, parts.activate(self.cell_activation, cell)), cell]

    def _gru(self, parts: PartBuilder, incoming: ShapedRef, state: State) -> State:
        recalled = parts.reuse(self.from_state, state[0])
        sums = parts.add(add, incoming, recalled)
        reset, keep = (parts.activate(self.gate_activation, self._share(parts, sums, name)) for name in "rz")
        if self.reset_after:
            past = parts.add(gate, reset, self._share(parts, recalled, "n"))
        else:
            past = self._share(parts, parts.reuse(self.from_state, parts.add(gate, reset, state[0])), "n")
        candidate = parts.activate(self.cell_activation, parts.add(add, self._share(parts, incoming, "n"), past))
        kept = parts.add(gate, keep, parts.add(add, state[0], candidate, coefficients=(1, -1)))
        return [parts.add(add, candidate, kept)]

    def _share(self, parts: PartBuilder, sums: ShapedRef, name: str) -> ShapedRef:
        start = self.gates.index(name) * self.units
        return parts.add(slice_, sums, start=start, stop=start + self.units)


def _steps(parts: PartBuilder, series: ShapedRef) -> Iterator[ShapedRef]:
    """Yields each step, by halving. A slice's transpose is as large as its input, so one per step is quadratic."""
    if (half := series.shape[0] // 2) == 0:
        yield series
        return
    yield from _steps(parts, parts.add(slice_, series, stop=half, axis=0))
    yield from _steps(parts, parts.add(slice_, series, start=half, axis=0))


def recurrent_layer(
    kind: str,
    input_shape: Shape,
    *other_shapes: Shape,
    weights: Parameter,
    recurrent: Parameter,
    bias: Parameter | None = None,
    recurrent_bias: Parameter | None = None,
    layout: str = "in-out",
    gates: str | None = None,
    returns: str = "sequence",
    reverse: bool = False,
    given: Sequence[str] = (),
    zero_when_masked: bool = False,
    reset_after: bool = True,
    cell_activation: str = "tanh",
    gate_activation: str = "sigmoid",
) -> Recurrent:
    """`returns: all` gives the steps' outputs, then the last state and, in an LSTM, the last cell."""
    if len(input_shape) != 2 or input_shape[0] > limits.SERIES_STEPS:
        raise InputError(
            f"it receives shape {list(input_shape)}, but needs [steps, values], up to {limits.SERIES_STEPS:,} steps."
        )
    if sorted(gates := gates or GATES[kind]) != sorted(GATES[kind]):
        raise InputError(f"'gates' must be the letters {GATES[kind]} in the order of the weights.")
    from_input = dense(input_shape, weights=weights, bias=bias, layout=layout)
    steps, units = input_shape[0], from_input.shape[1] // len(gates)
    if units * len(gates) != from_input.shape[1] or recurrent.array.size != units * from_input.shape[1]:
        raise InputError(f"its two matrices must each have {len(gates)} columns for each unit, and 'recurrent' a row.")
    from_state = dense((1, units), weights=recurrent, bias=recurrent_bias, layout=layout)
    states: dict[str, Shape] = dict.fromkeys(["state", "cell"][: 1 + (kind == "lstm")], (units,))
    roles = checked_roles(given, other_shapes, {"mask": (steps,), **states})
    shapes = {"sequence": (steps, units), "last": (units,), "all": (steps + len(states), units)}
    returns = choose("value of 'returns'", returns, list(shapes))
    for activation in (cell_activation, gate_activation):
        activation_layer(activation, (units,))
    return Recurrent(
        kind, shapes[returns], roles, (weights, recurrent, bias, recurrent_bias), from_input, from_state, gates,
        returns, reverse, reset_after, zero_when_masked, cell_activation, gate_activation,
    )  # fmt: skip


class LstmCell(Frozen):
    """The weights of a fused LSTM, whose gradients take a fifth of the time of its unrolled steps.

    Inside, the rows are the last axis, so that each gate of a step is one run of memory. The four gates come from one
    exponential, as tanh(z) = 2 / (1 + exp(−2z)) − 1.
    """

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
