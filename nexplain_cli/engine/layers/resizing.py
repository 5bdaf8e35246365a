"""Interpolation and adaptive averaging: one small matrix along each axis that changes."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array, Shape, check_size
from nexplain_cli.engine.layer import Affine
from nexplain_cli.errors import InputError


class Stretch(NamedTuple):
    """How one axis is resized. A stated factor is more than new / old where the new size was rounded down."""

    old: int
    new: int
    factor: float


def _half_pixel(places: Array, axis: Stretch) -> Array:
    return (places + 0.5) / axis.factor - 0.5


METHODS = ("linear", "cubic", "nearest", "area")
# Where in the input each place of the output falls, by ONNX's names. The first of each table is the default.
COORDINATES: dict[str, Callable[[Array, Stretch], Array]] = {
    "half_pixel": _half_pixel,
    "pytorch_half_pixel": lambda places, axis: _half_pixel(places, axis) * (axis.new > 1),
    "half_pixel_symmetric": lambda places, axis: _half_pixel(places, axis) + (axis.old - axis.new / axis.factor) / 2,
    "tf_half_pixel_for_nn": lambda places, axis: (places + 0.5) / axis.factor,
    "asymmetric": lambda places, axis: places / axis.factor,
    "align_corners": lambda places, axis: places * (axis.old - 1) / max(axis.new - 1, 1),
}
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Resize(Affine):
    matrices: dict[int, Array]  # (new, old) for each axis, counted with that of the rows

    def linear(self, *inputs: Array) -> Array:
        return _along_axes(inputs[0], self.matrices)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        return (_along_axes(gradient, {axis: matrix.T for axis, matrix in self.matrices.items()}),)

    def magnitude(self, *inputs: Array) -> Array:
        return _along_axes(abs(inputs[0]), {axis: abs(matrix) for axis, matrix in self.matrices.items()})

    def term_count(self) -> int:
        return math.prod(int(np.count_nonzero(matrix, axis=1).max()) for matrix in self.matrices.values())

    def largest_gain(self) -> float:
        return math.prod(float(abs(matrix).sum(axis=1).max()) for matrix in self.matrices.values())

    @property
    def multiplications(self) -> int:
        return self.size * sum(matrix.shape[1] for matrix in self.matrices.values())


def _along_axes(values: Array, matrices: dict[int, Array]) -> Array:
    for axis, matrix in matrices.items():
        before, after, own = values.shape[:axis], values.shape[axis + 1 :], matrix.astype(values.dtype)
        lines = values.reshape(math.prod(before), values.shape[axis], math.prod(after))
        values = (own @ lines if after else lines[..., 0] @ own.T).reshape(*before, len(matrix), *after)
    return values


def resize(
    input_shape: Shape,
    *,
    shape: Sequence[int],
    method: str = "linear",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    factors: Array | None = None,
) -> Resize:
    if len(shape) != len(input_shape) or (factors is not None and len(factors) != len(shape)):
        raise InputError(f"'shape', and any 'factors', must give a number for each axis of {list(input_shape)}.")
    check_size(shape := tuple(map(int, shape)))
    matrices = {}
    for place, (old, new) in enumerate(zip(input_shape, shape, strict=True)):
        axis = Stretch(old, new, new / old if factors is None else float(factors[place]))
        if not -1 < old * axis.factor - new < 1.001:
            raise InputError(f"a factor of {axis.factor:g} does not take {old} to {new}. Leave out 'factors'.")
        if old == new and axis.factor == 1:
            continue
        if old * new > limits.LAYER_WIDTH:
            raise InputError(f"it resizes an axis of {old:,} to {new:,}; their product may be {limits.LAYER_WIDTH:,}.")
        if method == "area":
            weights = np.arange(old) >= (windows := adaptive_windows(old, new))[:, :1]
            weights &= np.arange(old) < windows[:, 1:]
        elif method == "nearest":
            weights = nearest_places(axis, coordinates, rounding)[:, None] == np.arange(old)
        else:
            centres, width = COORDINATES[coordinates](np.arange(new), axis), max(antialias / axis.factor, 1)
            weights = _interpolating(centres, old, width, cubic if method == "cubic" else None, exclude_outside)
        if not (totals := weights.sum(axis=1, keepdims=True)).all():
            raise InputError("some of its outputs fall outside its input. Check 'coordinates'.")
        matrices[place + 1] = weights / totals
    return Resize("resize", shape, matrices)


def adaptive_windows(old: int, new: int) -> Array:
    """Returns the start and stop of each output of adaptive pooling, as (new, 2)."""
    edges = np.arange(new + 1) * old
    return np.stack([edges[:-1] // new, -(-edges[1:] // new)], axis=1)


def nearest_places(axis: Stretch, coordinates: str, rounding: str) -> Array:
    # A place that is exactly on a boundary must not fall to either side by rounding.
    centres = COORDINATES[coordinates](np.arange(axis.new), axis).round(9)
    return ROUNDINGS[rounding](centres).clip(0, axis.old - 1).astype(np.intp)


def _interpolating(centres: Array, old: int, width: float, cubic: float | None, exclude_outside: bool) -> Array:
    """Returns the weights of a triangle, or of Keys's cubic (1981), that is `width` times as wide as usual.

    They are (centres, old). Past the ends lie copies of the ends.
    """
    reach = math.ceil(2 * width)
    taps = np.floor(centres).astype(np.intp)[:, None] + np.arange(1 - reach, reach + 1)
    gap = abs(taps - centres[:, None]) / width
    if cubic is None:
        shares = (1 - gap).clip(0)
    else:
        near, far = (gap - 1) * ((cubic + 2) * gap**2 - gap - 1), cubic * (gap - 1) * (gap - 2) ** 2
        shares = np.select([gap <= 1, gap < 2], [near, far])
    if exclude_outside:
        shares *= (taps >= 0) & (taps < old)
    weights = np.zeros((len(centres), old))
    np.add.at(weights, (np.arange(len(centres))[:, None], taps.clip(0, old - 1)), shares)
    return weights
