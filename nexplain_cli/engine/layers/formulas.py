"""The elementwise activations and curves, one row each. No activation overflows for a finite z."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layers import normal

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


class Formula(NamedTuple):
    """The functions take z, then the activation's parameters. At a kink, the slope is the left one."""

    value: Callable[..., Array]
    slope: Callable[..., Array]
    kinks: Callable[..., tuple[float, ...]] = lambda *_: ()  # given the parameters
    straight: bool = False  # linear between its kinks
    defaults: tuple[float, ...] = ()  # of the parameters


def _at(*kinks: float) -> Callable[..., tuple[float, ...]]:
    return lambda *_: kinks


def sigmoid(z: Array) -> Array:
    decay = np.exp(-abs(z))
    return np.maximum(decay, z >= 0) / (1 + decay)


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
    """Returns the u in z * sigmoid(u), and du/dz. The gate is shut or open long before |z| = 50."""
    z = np.clip(z, -50, 50)
    scale = 2 * math.sqrt(2 / math.pi)
    return scale * z * (1 + 0.044715 * z * z), scale * (1 + 3 * 0.044715 * z * z)


def _gelu_tanh_slope(z: Array) -> Array:
    gate, gate_slope = _gelu_tanh_gate(z)
    return sigmoid(gate) + z * (_sigmoid_slope(gate) * gate_slope)


def _quick_gate(z: Array) -> Array:
    return 1.702 * np.clip(z, -500, 500)


def _silu_slope(z: Array) -> Array:
    return sigmoid(z) + z * _sigmoid_slope(z)


def _softplus(z: Array) -> Array:
    return np.maximum(z, 0) + np.log1p(np.exp(-abs(z)))


def _hard_sigmoid(z: Array, slope: float = 1 / 6) -> Array:
    return (z * slope + 0.5).clip(0, 1)


def _slope_within(z: Array, low: float, high: float, slope: float = 1) -> Array:
    return ((z > low) & (z <= high)) * z.dtype.type(slope)


ACTIVATIONS = {
    "relu": Formula(lambda z: z.clip(0, np.inf), lambda z: z > 0, _at(0), straight=True),
    "relu6": Formula(lambda z: z.clip(0, 6), lambda z: (z > 0) & (z <= 6), _at(0, 6), straight=True),
    "leaky_relu": Formula(lambda z, slope: z * _leaky_slope(z, slope), _leaky_slope, _at(0), True, (0.01,)),
    "elu": Formula(_elu, _elu_slope, _at(0), defaults=(1.0,)),
    "selu": Formula(
        lambda z: SELU_SCALE * _elu(z, SELU_ALPHA), lambda z: SELU_SCALE * _elu_slope(z, SELU_ALPHA), _at(0)
    ),
    "gelu": Formula(
        partial(normal.distribution, times_z=True), lambda z: normal.distribution(z) + z * normal.density(z)
    ),
    "gelu_tanh": Formula(lambda z: z * sigmoid(_gelu_tanh_gate(z)[0]), _gelu_tanh_slope),
    "quick_gelu": Formula(lambda z: z * sigmoid(_quick_gate(z)), lambda z: _silu_slope(_quick_gate(z))),
    "silu": Formula(lambda z: z * sigmoid(z), _silu_slope),
    "tanh": Formula(np.tanh, _tanh_slope),
    "sigmoid": Formula(sigmoid, _sigmoid_slope),
    "softplus": Formula(_softplus, sigmoid),
    "softsign": Formula(lambda z: z / (1 + abs(z)), lambda z: (1 / (1 + abs(z))) ** 2, _at(0)),
    "mish": Formula(
        lambda z: z * np.tanh(_softplus(z)),
        lambda z: np.tanh(_softplus(z)) + z * (_tanh_slope(_softplus(z)) * sigmoid(z)),
    ),
    "hard_sigmoid": Formula(
        _hard_sigmoid,
        lambda z, slope: _slope_within(z, -0.5 / slope, 0.5 / slope, slope),
        lambda slope: (-0.5 / slope, 0.5 / slope),
        straight=True,
        defaults=(1 / 6,),
    ),
    "hard_swish": Formula(
        lambda z: z * _hard_sigmoid(z), lambda z: _hard_sigmoid(z) + z * _slope_within(z, -3, 3, 1 / 6), _at(-3, 3)
    ),
}
# On one column alone, a curve is preprocessing; an activation is a layer wherever it stands.
CURVES = {
    "exp": Formula(np.exp, np.exp),
    "log": Formula(np.log, lambda z: 1 / z),
    "power": Formula(lambda z, power: z**power, lambda z, power: power * z ** (power - 1), defaults=(2.0,)),
    "abs": Formula(abs, lambda z: _leaky_slope(z, -1), _at(0), straight=True),
    "clip": Formula(np.clip, _slope_within, lambda *ends: tuple(filter(math.isfinite, ends)), True, (0.0, 1.0)),
    "erf": Formula(lambda z: 2 * normal.distribution(z * 2**0.5) - 1, lambda z: 8**0.5 * normal.density(z * 2**0.5)),
    "probit": Formula(normal.quantile, lambda z: 1 / normal.density(normal.quantile(z))),
    "sin": Formula(np.sin, np.cos),
    "cos": Formula(np.cos, lambda z: -np.sin(z)),
}
FORMULAS = ACTIVATIONS | CURVES
