"""Activations: the elementwise formulas, PReLU and softmax."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, check_broadcasts, flat
from nexplain_cli.engine.layer import Breakpoints, Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers import normal
from nexplain_cli.engine.layers.formulas import CURVES, FORMULAS, Formula
from nexplain_cli.errors import InputError, choose, quoted

ALIASES = {
    "linear": "identity",
    "swish": "silu",
    "logistic": "sigmoid",
    "leakyrelu": "leaky_relu",
    "exponential": "exp",
}
NAMES = ["identity", *FORMULAS, "softmax", "log_softmax"]


class Activation(Layer):
    @property
    def stays_finite(self) -> bool:
        return self.kind.partition(":")[0] not in CURVES

    @abstractmethod
    def slope(self, io: LayerIO) -> Array:
        """Returns the derivative of each unit's output in its own input."""


class Elementwise(Activation):
    name: str
    arguments: tuple[float | Array, ...] = ()

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.name]

    @property
    def kinks(self) -> tuple[float, ...]:
        return self.formula.kinks(*self.arguments)

    @property
    def rereads_output(self) -> bool:
        return not self.formula.straight

    def forward(self, *inputs: Array) -> Array:
        return self.formula.value(inputs[0], *self.arguments)

    def forward_at(self, sums: Array, cells: Array) -> Array:
        """Returns the outputs of some cells only, which are given by their places in the flattened rows."""
        own = (
            np.broadcast_to(each, self.shape).take(cells % self.size) if np.ndim(each) else each
            for each in self.arguments
        )
        return self.formula.value(sums, *own)

    def slope(self, io: LayerIO) -> Array:
        return self.formula.slope(io.inputs[0], *self.arguments)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        if self.name == "gelu" and gradient.shape == io.output.shape:
            return (normal.through_gelu(gradient, io.inputs[0], io.output),)
        return (gradient * self.slope(io),)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return directions[0] * self.slope(io)

    def degree(self, *degrees: float) -> float:
        return degrees[0] if self.formula.straight else math.inf

    def breakpoints(self, start: Array, end: Array) -> Breakpoints | None:
        found = []
        for kink in self.kinks:
            crossing = np.flatnonzero((start > kink) != (end > kink))
            before, after = start.take(crossing), end.take(crossing)
            found.append((crossing // self.size, (kink - before) / (after - before)))
        return Breakpoints(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def too_steep(self, start: Array, end: Array) -> Array | None:
        return None if self.formula.straight else _moves_far(start, end)


class Softmax(Activation):
    """A softmax or a log-softmax, along the last axis."""

    def forward(self, *inputs: Array) -> Array:
        return softmax(inputs[0]) if self.kind == "softmax" else log_softmax(inputs[0])

    def slope(self, io: LayerIO) -> Array:
        p = self._probabilities(io)
        return p * (1 - p) if self.kind == "softmax" else 1 - p

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        if self.kind == "softmax":
            return (self.jvp([gradient], io),)
        return (gradient - self._probabilities(io) * gradient.sum(axis=-1, keepdims=True),)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        p = self._probabilities(io)
        # Measured from the winner, a probability near 1 does not cancel against its own mean.
        direction = directions[0] - np.take_along_axis(directions[0], p.argmax(axis=-1)[..., None], axis=-1)
        centred = direction - np.vecdot(p, direction)[..., None]
        return np.multiply(centred, p, out=centred) if self.kind == "softmax" else centred

    def too_steep(self, start: Array, end: Array) -> Array:
        return _moves_far(*(z - z.max(axis=-1, keepdims=True) for z in (start, end)))

    def _probabilities(self, io: LayerIO) -> Array:
        return io.output if self.kind == "softmax" else np.exp(io.output)


def _moves_far(start: Array, end: Array) -> Array:
    """Tells for each row whether a unit moves far: by over 4 near zero, and by proportionally more further out."""
    start, end = flat(start), flat(end)
    far = abs(end - start).max(axis=1) > 4
    before, after = (np.arcsinh(z[far].clip(-750, 750) / 8) for z in (start, end))
    far[far] = abs(after - before).max(axis=1) > 0.5
    return far


def softmax(z: Array) -> Array:
    powers = z - z.max(axis=-1, keepdims=True)
    powers = np.exp(powers, out=powers if powers.dtype.kind == "f" else None)
    powers /= powers.sum(axis=-1, keepdims=True)
    return powers


def log_softmax(z: Array) -> Array:
    winner = z.argmax(axis=-1)[..., None]
    behind = z - np.take_along_axis(z, winner, axis=-1)
    others = np.exp(behind)
    np.put_along_axis(others, winner, 0, axis=-1)
    return behind - np.log1p(others.sum(axis=-1, keepdims=True))


def activation_layer(text: str, shape: Shape) -> Activation | None:
    """Returns the layer that text such as `relu` or `clip:-1:1` names; None for the identity."""
    word, *written = text.split(":")
    name = choose("activation", ALIASES.get(word.strip().lower(), word.strip()), NAMES)
    defaults = FORMULAS[name].defaults if name in FORMULAS else ()
    if written and not defaults:
        raise InputError(f"activation {quoted(text)} takes no parameter. Write '{name}'.")
    if name not in FORMULAS:
        return None if name == "identity" else Softmax(name, shape)
    try:
        arguments = tuple(map(float, written)) or defaults
    except ValueError:
        arguments = ()
    if len(arguments) != len(defaults) or not _are_usable(name, arguments):
        example = ":".join(f"{number:g}" for number in defaults)
        raise InputError(f"activation {quoted(text)} needs a number after the colon, as in '{name}:{example}'.")
    return Elementwise(":".join([name, *map(repr, arguments)]), shape, name, arguments)


def _are_usable(name: str, arguments: tuple[float, ...]) -> bool:
    if name == "clip":
        return arguments[0] <= arguments[1]
    return all(map(math.isfinite, arguments)) and (name != "hard_sigmoid" or arguments[0] > 0)


def prelu(input_shape: Shape, *, slopes: Array) -> Elementwise:
    """Returns a leaky ReLU with a slope for each channel or unit."""
    check_broadcasts("slopes", slopes, input_shape)
    return Elementwise("prelu", input_shape, "leaky_relu", (slopes,))
