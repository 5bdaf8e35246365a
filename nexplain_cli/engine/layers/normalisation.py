"""Batch norm with its running statistics, and the layer, RMS, L2 and group norms."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, checked_axis, flat, shaped
from nexplain_cli.engine.layer import Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.engine.layers.composite import Composite, PartBuilder, ShapedRef
from nexplain_cli.engine.layers.rearrange import permute, reshape
from nexplain_cli.engine.parameter import Parameter, WeightView
from nexplain_cli.errors import InputError

Span = tuple[int, int, int]  # how many values lie before, along and after some neighbouring axes


class _GainView(WeightView):
    """Each channel's gain and bias as a tiny matrix of its own."""

    standardise: Callable[[Array], Array]
    span: Span

    @classmethod
    def all_of(
        cls, gain: Parameter | None, bias: Parameter | None, standardise: Callable[[Array], Array], span: Span
    ) -> tuple[WeightView, ...]:
        return (cls(gain, bias, False, (span[1], int(gain is not None), 1), standardise, span),) if gain or bias else ()

    def weighted(self, inputs: Array) -> Array:
        return self.units(self.standardise(inputs))[..., : self.form[1]]

    def units(self, gradient: Array) -> Array:
        return shaped(gradient, self.span).transpose(2, 0, 1, 3).reshape(self.span[1], len(gradient), -1, 1)

    def spread(self, units: Array) -> Array:
        before, along, after = self.span
        return units.reshape(along, -1, before, after).transpose(1, 2, 0, 3)


class BatchNorm(Rescale):
    views: tuple[WeightView, ...]

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return self.views


class Norm(Layer):
    """Layer, RMS and L2 norms. Its helpers take and give arrays of (rows, *span)."""

    span: Span
    gain: Parameter | None
    bias: Parameter | None
    epsilon: float

    @property
    def weight_views(self) -> tuple[WeightView, ...]:
        return _GainView.all_of(self.gain, self.bias, lambda values: self.standard(values)[0], self.span)

    @property
    def shift(self) -> Array | None:
        return np.broadcast_to(self.bias.array.reshape(-1, 1), self.span).reshape(self.shape) if self.bias else None

    def forward(self, *inputs: Array) -> Array:
        output = self.gained(self.standard(inputs[0])[0])
        if self.bias is not None:
            output += self.bias.array.reshape(-1, 1)
        return shaped(output, self.shape)

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        return (shaped(self._through_standardising(self.gained(gradient), io), self.shape),)

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        return shaped(self.gained(self._through_standardising(directions[0], io)), self.shape)

    def too_steep(self, start: Array, end: Array) -> Array:
        """A move longer than the divisor may pass close to the centre, where the output swings round."""
        move = self.centred(end - start)
        least = np.minimum(self.standard(start)[1], self.standard(end)[1])
        return flat(np.sqrt(self.product(move, move)) - least).max(axis=1) > 0

    def jumps(self, io: LayerIO) -> bool:
        return self.kind == "l2_norm" and bool((self.standard(io.inputs[0])[1] <= self.epsilon).any())

    def standard(self, values: Array) -> tuple[Array, Array]:
        """Returns the values before gain and bias, and their divisor."""
        centred = self.centred(values)
        square = self.product(centred, centred)
        divisor = np.sqrt(square).clip(self.epsilon) if self.kind == "l2_norm" else np.sqrt(square + self.epsilon)
        # An overflow must show, not turn the output into zeros.
        return centred / (divisor + 0 * divisor), divisor

    def centred(self, values: Array) -> Array:
        values = shaped(values, self.span)
        return values - values.mean(axis=2, keepdims=True) if self.kind == "layer_norm" else values

    def gained(self, values: Array) -> Array:
        values = shaped(values, self.span)
        return values if self.gain is None else values * self.gain.array.reshape(-1, 1)

    def product(self, first: Array, second: Array) -> Array:
        """Reduces a product along the normalised axes: by the sum for an L2 norm, and by the mean for the others."""
        total = np.einsum("rbia,rbia->rba", first, second)[:, :, None]
        return total if self.kind == "l2_norm" else total / self.span[1]

    def _through_standardising(self, vectors: Array, io: LayerIO) -> Array:
        """Its Jacobian is symmetric, so this serves both directions."""
        (standard, divisor), centred = self.standard(io.inputs[0]), self.centred(vectors)
        along = self.product(standard, centred)
        return (centred - standard * (along * (divisor > self.epsilon) if self.kind == "l2_norm" else along)) / divisor


def batch_norm(
    input_shape: Shape,
    *,
    mean: Array,
    variance: Array,
    gain: Parameter | None = None,
    bias: Parameter | None = None,
    epsilon: float = 1e-5,
    channels: str = "first",
) -> BatchNorm:
    epsilon = float(epsilon)
    span = _span(input_shape, [0 if channels == "first" else -1], mean=mean, variance=variance, gain=gain, bias=bias)
    shape = (-1,) + (1,) * (len(input_shape) - 1) * (channels == "first")
    if (variance + epsilon <= 0).any():
        raise InputError("its variance plus epsilon must be above 0. Check the order of its arrays.")
    mean, scale = mean.reshape(shape), 1 / np.sqrt(variance.reshape(shape) + epsilon)
    factor = scale if gain is None else scale * gain.array.reshape(shape)
    offset = -mean * factor + (0 if bias is None else bias.array.reshape(shape))
    standard = Rescale("rescale", input_shape, scale, -mean * scale)
    return BatchNorm("batch_norm", input_shape, factor, offset, _GainView.all_of(gain, bias, standard.forward, span))


def layer_norm(
    input_shape: Shape,
    *,
    gain: Parameter | None = None,
    bias: Parameter | None = None,
    epsilon: float = 1e-5,
    axes: Sequence[int] = (-1,),
) -> Norm:
    return _norm("layer_norm", input_shape, gain, bias, epsilon, axes)


def rms_norm(
    input_shape: Shape, *, gain: Parameter | None = None, epsilon: float = 1e-6, axes: Sequence[int] = (-1,)
) -> Norm:
    return _norm("rms_norm", input_shape, gain, None, epsilon, axes)


def l2_norm(input_shape: Shape, *, epsilon: float = 1e-12, axes: Sequence[int] = (-1,)) -> Norm:
    """Returns the layer x / max(‖x‖, epsilon)."""
    return _norm("l2_norm", input_shape, None, None, epsilon, axes)


def _norm(
    kind: str, shape: Shape, gain: Parameter | None, bias: Parameter | None, epsilon: float, axes: Sequence[int]
) -> Norm:
    if not epsilon > 0:
        raise InputError("its epsilon must be above 0. For a layer norm, PyTorch uses 1e-5 and Keras 1e-3.")
    return Norm(kind, shape, _span(shape, axes, gain=gain, bias=bias), gain, bias, float(epsilon))


def _span(shape: Shape, axes: Sequence[int], **per_unit: Array | Parameter | None) -> Span:
    chosen = sorted({checked_axis(axis, shape) for axis in axes})
    first, last = chosen[0], chosen[-1] + 1
    if len(chosen) != last - first:
        raise InputError(f"its axes {list(axes)} must be neighbours. Put a permute before it.")
    along = math.prod(shape[first:last])
    for key, part in per_unit.items():
        if part is not None and (size := (part.array if isinstance(part, Parameter) else part).size) != along:
            raise InputError(f"its '{key}' has {size:,} numbers, but it normalises {along:,}. Give one for each.")
    return math.prod(shape[:first]), along, math.prod(shape[last:])


class GroupNorm(Composite):
    steps: tuple[Layer, ...]

    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        for step in self.steps:
            first = parts.reuse(step, first)
        return first


def group_norm(
    input_shape: Shape,
    *,
    groups: int,
    gain: Parameter | None = None,
    bias: Parameter | None = None,
    epsilon: float = 1e-5,
    channels: str = "first",
) -> GroupNorm:
    """With a group for each channel, this is instance norm."""
    count = input_shape[0 if channels == "first" else -1]
    if groups < 1 or count % groups:
        raise InputError(f"its {count} channels do not divide into {groups} groups. Check 'groups' and 'channels'.")
    steps: list[Layer]
    if channels == "first":
        steps = [grouped := reshape(input_shape, shape=(groups, -1)), layer_norm(grouped.shape, epsilon=epsilon)]
    else:
        grouped = reshape(input_shape, shape=(-1, groups, count // groups))
        turned = permute(grouped.shape, order=(1, 0, 2))
        norm = layer_norm(turned.shape, epsilon=epsilon, axes=(1, 2))
        steps = [grouped, turned, norm, permute(turned.shape, order=(1, 0, 2))]
    steps.append(reshape(grouped.shape, shape=input_shape))
    if trained := gain or bias:  # a batch norm of unit statistics is just a gain and a bias for each channel
        ones = np.ones(count, trained.array.dtype)
        steps.append(
            batch_norm(input_shape, mean=0 * ones, variance=ones, gain=gain, bias=bias, epsilon=0, channels=channels)
        )
    return GroupNorm("group_norm", input_shape, (), (gain, bias), tuple(steps))
