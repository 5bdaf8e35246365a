"""Batch norm, with its running statistics, and layer norm."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.layer import Array, Layer, Shape, Step, checked_axis
from nexplain_cli.engine.rescale import Rescale
from nexplain_cli.engine.weights import WeightView
from nexplain_cli.errors import InputError

Span = tuple[int, int, int]  # how many values lie before, along and after some neighbouring axes


@dataclass(frozen=True)
class _GainView(WeightView):
    """Each channel's gain and bias as a tiny matrix of its own."""

    standardise: Callable[[Array], Array]
    span: Span
    has_gain: bool
    has_bias: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.span[1], self.has_gain + self.has_bias, 1

    def patches(self, inputs: Array) -> Array:
        standard = self.units(self.standardise(inputs))
        return np.concatenate([standard] * self.has_gain + [np.ones_like(standard)] * self.has_bias, axis=3)

    def units(self, gradient: Array) -> Array:
        return gradient.reshape(-1, *self.span).transpose(2, 0, 1, 3).reshape(self.span[1], len(gradient), -1, 1)

    def spread(self, units: Array) -> Array:
        before, along, after = self.span
        return units.reshape(along, -1, before, after).transpose(1, 2, 0, 3).reshape(units.shape[1], -1)


@dataclass(frozen=True, eq=False)
class BatchNorm(Rescale):
    standard: Rescale  # the same without gain and bias
    span: Span
    has_gain: bool
    has_bias: bool

    @property
    def kind(self) -> str:
        return "batch_norm"

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        trained = self.has_gain or self.has_bias
        return (_GainView(self.standard.forward, self.span, self.has_gain, self.has_bias),) * trained


@dataclass(frozen=True, eq=False)
class LayerNorm(Layer):
    input_shape: Shape
    span: Span
    gain: Array | None  # (along, 1), as is the bias
    bias: Array | None
    epsilon: float

    kind = "layer_norm"

    @property
    def shape(self) -> Shape:
        return self.input_shape

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        has_gain, has_bias = self.gain is not None, self.bias is not None
        return (_GainView(lambda x: self._standard(x)[0].reshape(x.shape), self.span, has_gain, has_bias),) * (
            has_gain or has_bias
        )

    def forward(self, *inputs: Array) -> Array:
        output = self._gained(self._standard(inputs[0])[0])
        return (output if self.bias is None else output + self.bias).reshape(inputs[0].shape)

    def backward(self, gradient: Array, step: Step) -> tuple[Array, ...]:
        return (self._through_standardising(self._gained(gradient), step).reshape(gradient.shape),)

    def tangent(self, directions: Sequence[Array], step: Step) -> Array:
        return self._gained(self._through_standardising(directions[0], step)).reshape(step.output.shape)

    def held_backward(self, gradient: Array, step: Step) -> tuple[tuple[Array, ...], Array | None]:
        """With the deviation held at the row's own."""
        passed = self._centred(self._gained(gradient)) / self._standard(step.inputs[0])[1]
        return (passed.reshape(gradient.shape),), None if self.bias is None else np.broadcast_to(
            self.bias, self.span
        ).ravel()

    def too_steep(self, start: Array, end: Array) -> Array:
        """A move longer than the deviation may pass close to the centre, where the output swings round."""
        moves = np.sqrt(np.mean(self._centred(end - start) ** 2, axis=2, keepdims=True))
        return (moves > np.minimum(self._standard(start)[1], self._standard(end)[1])).any(axis=(1, 2, 3))

    def _through_standardising(self, vectors: Array, step: Step) -> Array:
        """Its Jacobian is symmetric, so this serves both directions."""
        (standard, deviation), centred = self._standard(step.inputs[0]), self._centred(vectors)
        return (centred - standard * (standard * centred).mean(axis=2, keepdims=True)) / deviation

    def _standard(self, values: Array) -> tuple[Array, Array]:
        centred = self._centred(values)
        deviation = np.sqrt(np.mean(centred**2, axis=2, keepdims=True) + self.epsilon)
        # An overflow must show, not turn the output into zeros.
        return centred / deviation + 0 * deviation, deviation

    def _centred(self, values: Array) -> Array:
        values = values.reshape(-1, *self.span)
        return values - values.mean(axis=2, keepdims=True)

    def _gained(self, values: Array) -> Array:
        values = values.reshape(-1, *self.span)
        return values if self.gain is None else values * self.gain


def batch_norm(
    input_shape: Shape,
    *,
    mean: Array,
    variance: Array,
    gain: Array | None = None,
    bias: Array | None = None,
    epsilon: float = 1e-5,
    channels: str = "first",
) -> BatchNorm:
    epsilon = float(epsilon)
    span = _span(input_shape, [0 if channels == "first" else -1])
    shape = (-1,) + (1,) * (len(input_shape) - 1) * (channels == "first")
    mean, variance = _per_unit("mean", mean, span).reshape(shape), _per_unit("variance", variance, span).reshape(shape)
    if (variance + epsilon <= 0).any():
        raise InputError("its variance plus epsilon must be above 0. Check the order of its arrays.")
    scale = 1 / np.sqrt(variance + epsilon)
    factor = scale if gain is None else scale * _per_unit("gain", gain, span).reshape(shape)
    offset = -mean * factor + (0 if bias is None else _per_unit("bias", bias, span).reshape(shape))
    standard = Rescale(input_shape, scale, -mean * scale)
    return BatchNorm(input_shape, factor, offset, standard, span, gain is not None, bias is not None)


def layer_norm(
    input_shape: Shape,
    *,
    gain: Array | None = None,
    bias: Array | None = None,
    epsilon: float = 1e-5,
    axes: Sequence[int] = (-1,),
) -> LayerNorm:
    if not epsilon > 0:
        raise InputError("its epsilon must be above 0. PyTorch uses 1e-5 and Keras 1e-3.")
    span = _span(input_shape, axes)
    gain, bias = (
        None if part is None else _per_unit(key, part, span) for key, part in (("gain", gain), ("bias", bias))
    )
    return LayerNorm(input_shape, span, gain, bias, float(epsilon))


def _span(shape: Shape, axes: Sequence[int]) -> Span:
    chosen = sorted({checked_axis(axis, shape) for axis in axes})
    first, last = chosen[0], chosen[-1] + 1
    if len(chosen) != last - first:
        raise InputError(f"its axes {list(axes)} must be neighbours. Put a permute before it.")
    return math.prod(shape[:first]), math.prod(shape[first:last]), math.prod(shape[last:])


def _per_unit(key: str, array: Array, span: Span) -> Array:
    if array.size != span[1]:
        raise InputError(f"its '{key}' has {array.size:,} numbers, but it normalises {span[1]:,}. Give one for each.")
    return array.reshape(-1, 1)
