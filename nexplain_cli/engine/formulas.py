"""The elementwise activations, one row each. No formula overflows for a finite z."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine import normal
from nexplain_cli.engine.layer import Array

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Formula(NamedTuple):
    """Both functions take z and the activation's parameter. At a kink, the slope is the left one."""

    value: Callable[[Array, float], Array]
    slope: Callable[[Array, float], Array]
    kinks: tuple[float, ...] = ()
    straight: bool = False  # linear between its kinks
    default: float | None = None  # of the parameter; None if it takes none


def sigmoid(z: Array) -> Array:
    decay = np.exp(-abs(z))
    return np.where(z >= 0, 1, decay) / (1 + decay)


def _sigmoid_slope(z: Array) -> Array:
    decay = np.exp(-abs(z))
    return decay / (1 + decay) ** 2


def _tanh_slope(z: Array) -> Array:
    decay = np.exp(-abs(z)) ** 2
    return 4 * decay / (1 + decay) ** 2


def _leaky_slope(z: Array, slope: float) -> Array:
    return np.where(z > 0, z.dtype.type(1), z.dtype.type(slope))


def _elu(z: Array, alpha: float) -> Array:
    return np.maximum(z, 0) + alpha * np.expm1(np.minimum(z, 0))


def _elu_slope(z: Array, alpha: float) -> Array:
    return np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0)))


def _gelu_tanh_gate(z: Array) -> tuple[Array, Array]:
    """The u in z * sigmoid(u), and du/dz. The gate is shut or open long before |z| = 50."""
    z = np.clip(z, -50, 50)
    scale = 2 * math.sqrt(2 / math.pi)
    return scale * z * (1 + 0.044715 * z * z), scale * (1 + 3 * 0.044715 * z * z)


def _gelu_tanh_slope(z: Array) -> Array:
    gate, gate_slope = _gelu_tanh_gate(z)
    return sigmoid(gate) + z * (_sigmoid_slope(gate) * gate_slope)


FORMULAS = {
    "relu": Formula(lambda z, _: z.clip(0, np.inf), lambda z, _: z > 0, (0,), straight=True),
    "relu6": Formula(lambda z, _: z.clip(0, 6), lambda z, _: (z > 0) & (z <= 6), (0, 6), straight=True),
    "leaky_relu": Formula(lambda z, slope: z * _leaky_slope(z, slope), _leaky_slope, (0,), straight=True, default=0.01),
    "elu": Formula(_elu, _elu_slope, (0,), default=1.0),
    "selu": Formula(
        lambda z, _: SELU_SCALE * _elu(z, SELU_ALPHA),
        lambda z, _: SELU_SCALE * _elu_slope(z, SELU_ALPHA),
        (0,),
    ),
    "gelu": Formula(
        lambda z, _: z * normal.distribution(z),
        lambda z, _: normal.distribution(z) + z * normal.density(z),
    ),
    "gelu_tanh": Formula(lambda z, _: z * sigmoid(_gelu_tanh_gate(z)[0]), lambda z, _: _gelu_tanh_slope(z)),
    "silu": Formula(lambda z, _: z * sigmoid(z), lambda z, _: sigmoid(z) + z * _sigmoid_slope(z)),
    "tanh": Formula(lambda z, _: np.tanh(z), lambda z, _: _tanh_slope(z)),
    "sigmoid": Formula(lambda z, _: sigmoid(z), lambda z, _: _sigmoid_slope(z)),
    "softplus": Formula(lambda z, _: np.maximum(z, 0) + np.log1p(np.exp(-abs(z))), lambda z, _: sigmoid(z)),
}
