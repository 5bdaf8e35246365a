"""Layers that turn each weighted sum into one output: the elementwise formulas, and softmax."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.formulas import FORMULAS, Formula
from nexplain_cli.engine.layer import Array, Layer, Shape, Step, Switches
from nexplain_cli.errors import InputError, choose, quoted

ALIASES = {"linear": "identity", "swish": "silu", "logistic": "sigmoid", "leakyrelu": "leaky_relu"}
NAMES = ["identity", *FORMULAS, "softmax", "log_softmax"]


@dataclass(frozen=True, eq=False)
class Activation(Layer):
    input_shape: Shape
    name: str

    @property
    def kind(self) -> str:
        return self.name

    @property
    def shape(self) -> Shape:
        return self.input_shape

    @abstractmethod
    def slope(self, step: Step) -> Array:
        """The derivative of each unit's output in its own weighted sum."""


@dataclass(frozen=True, eq=False)
class Elementwise(Activation):
    parameter: float = 0.0

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.name]

    @property
    def kind(self) -> str:
        return self.name if self.formula.default is None else f"{self.name}:{self.parameter!r}"

    def forward(self, *inputs: Array) -> Array:
        return self.formula.value(inputs[0], self.parameter)

    def slope(self, step: Step) -> Array:
        return self.formula.slope(step.inputs[0], self.parameter)

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        return (gradient * self.slope(step),)

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return directions[0] * self.slope(step)

    def degree(self, *degrees: float) -> float:
        return degrees[0] if self.formula.straight else math.inf

    def switches(self, start: Array, end: Array) -> Switches | None:
        found = []
        for kink in self.formula.kinks:
            crossing = np.flatnonzero((start > kink) != (end > kink))
            before, after = start.take(crossing), end.take(crossing)
            found.append((crossing // self.size, (kink - before) / (after - before)))
        return Switches(*map(np.concatenate, zip(*found, strict=True))) if found else None

    def too_steep(self, start: Array, end: Array) -> Array | None:
        return None if self.formula.straight else _moves_far(start, end)

    def mean_backward(self, gradient: Array, step: Step, reference: Step) -> tuple[Array, ...]:
        """DeepLIFT's rescale rule (Shrikumar et al., 2017): the slope's mean is Δφ/Δz."""
        end, start = step.inputs[0], reference.inputs[0]
        change = end - start
        # Over a tiny change the quotient is mostly rounding, while the slope midway is right to second order.
        close = abs(change) <= np.finfo(change.dtype).eps ** (1 / 3)
        for kink in self.formula.kinks:
            close &= (start > kink) == (end > kink)
        rates = (step.output - reference.output) / np.where(close, 1, change)
        rates[close] = self.formula.slope(start[close] + change[close] / 2, self.parameter)
        return (gradient * rates,)


@dataclass(frozen=True, eq=False)
class Softmax(Activation):
    """`softmax` or `log_softmax`, along the last axis."""

    def forward(self, *inputs: Array) -> Array:
        z = self._by_axis(inputs[0])
        return (log_softmax(z) if self.name == "log_softmax" else softmax(z)).reshape(inputs[0].shape)

    def slope(self, step: Step) -> Array:
        p = self._probabilities(step).reshape(step.output.shape)
        return 1 - p if self.name == "log_softmax" else p * (1 - p)

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        if self.name == "softmax":
            return (self.tangent([gradient], step),)
        by_axis = self._by_axis(gradient)
        pulled = by_axis - self._probabilities(step) * by_axis.sum(axis=1, keepdims=True)
        return (pulled.reshape(gradient.shape),)

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        p, direction = self._probabilities(step), self._by_axis(directions[0])
        # Measured from the winner, a probability near 1 does not cancel against its own mean.
        direction = direction - np.take_along_axis(direction, p.argmax(axis=1)[:, None], axis=1)
        centred = direction - (p * direction).sum(axis=1, keepdims=True)
        return (centred if self.name == "log_softmax" else p * centred).reshape(step.output.shape)

    def too_steep(self, start: Array, end: Array) -> Array:
        behind = (z - z.max(axis=1, keepdims=True) for z in map(self._by_axis, (start, end)))
        return _moves_far(*(z.reshape(start.shape) for z in behind))

    def _probabilities(self, step: Step) -> Array:
        return self._by_axis(np.exp(step.output) if self.name == "log_softmax" else step.output)

    def _by_axis(self, values: Array) -> Array:
        return values.reshape(-1, self.shape[-1])


def _moves_far(start: Array, end: Array) -> Array:
    """By over 4 near zero, where activations bend, and by proportionally more out to where exp underflows."""
    far = abs(end - start).max(axis=1) > 4
    before, after = (np.arcsinh(z[far].clip(-750, 750) / 8) for z in (start, end))
    far[far] = abs(after - before).max(axis=1) > 0.5
    return far


def softmax(z: Array) -> Array:
    powers = np.exp(z - z.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def log_softmax(z: Array) -> Array:
    winner = z.argmax(axis=-1)[..., None]
    behind = z - np.take_along_axis(z, winner, axis=-1)
    others = np.exp(behind)
    np.put_along_axis(others, winner, 0, axis=-1)
    return behind - np.log1p(others.sum(axis=-1, keepdims=True))


def activation_layer(text: str, shape: Shape) -> Activation | None:
    """The layer that text such as `relu` or `leaky_relu:0.2` names; None for the identity."""
    word, colon, argument = text.partition(":")
    word = word.strip()
    name = choose("activation", ALIASES.get(word.lower(), word), NAMES)
    default = FORMULAS[name].default if name in FORMULAS else None
    if colon and default is None:
        raise InputError(f"activation {quoted(text)} takes no parameter. Write '{name}'.")
    if name not in FORMULAS:
        return None if name == "identity" else Softmax(shape, name)
    try:
        parameter = float(argument) if colon else default or 0.0
    except ValueError:
        parameter = math.nan
    if not math.isfinite(parameter):
        raise InputError(f"activation {quoted(text)} needs a number after the colon, as in '{name}:0.2'.")
    return Elementwise(shape, name, parameter)
