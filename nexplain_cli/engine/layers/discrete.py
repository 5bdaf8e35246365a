"""Layers without derivatives: look-ups, bins, logic and black boxes. Truth is 1 and falsehood 0."""

from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape, broadcast_shape, checked_axis, shaped, widened
from nexplain_cli.engine.layer import Discrete
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, counted

# By name: the function, and how many inputs it takes.
LOGIC: dict[str, tuple[Callable[..., Array], int]] = {
    "equal": (np.equal, 2),
    "less": (np.less, 2),
    "less_or_equal": (np.less_equal, 2),
    "and": (np.logical_and, 2),
    "or": (np.logical_or, 2),
    "not": (np.logical_not, 1),
    "is_missing": (np.isnan, 1),
    "sign": (np.sign, 1),
    "floor": (np.floor, 1),
    "ceil": (np.ceil, 1),
    "round": (np.rint, 1),
    "truncate": (np.trunc, 1),
    "remainder": (np.remainder, 2),
    "float32": (lambda x: x.astype(np.float32), 1),  # rounds as a framework does before it compares with an edge
}


class Constant(Discrete):
    values: Array

    def forward(self, *inputs: Array) -> Array:
        return self.values


class Embedding(Discrete):
    """Each index becomes its row of the table, on a new last axis, or NaN if there is no such row."""

    table: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.table,)

    def forward(self, *inputs: Array) -> Array:
        indices, table = inputs[0], self.table.array
        known = (indices >= 0) & (indices < len(table)) & (indices == np.trunc(indices))
        vectors = widened(table[np.where(known, indices, 0).astype(np.intp)])
        vectors[~known] = np.nan
        return vectors


class Cellwise(Discrete):
    """Each output depends on the inputs in its own place."""


class Logic(Cellwise):
    function: str

    def forward(self, *inputs: Array) -> Array:
        return LOGIC[self.function][0](*inputs).astype(inputs[0].dtype)


class Lookup(Cellwise):
    keys: Array  # rising
    values: Array
    default: float

    def forward(self, *inputs: Array) -> Array:
        places = np.searchsorted(self.keys, inputs[0]).clip(max=len(self.keys) - 1)
        return np.where(self.keys[places] == inputs[0], self.values[places], self.default)


class Interpolate(Cellwise):
    keys: Array  # rising
    values: Array

    def forward(self, *inputs: Array) -> Array:
        """Interpolates from both sides, so that a key which repeats gives the middle of its values."""
        x, keys, values = inputs[0], self.keys, self.values
        return ((np.interp(x, keys, values) + np.interp(-x, -keys[::-1], values[::-1])) / 2).astype(x.dtype)


class Bins(Cellwise):
    edges: Array

    def forward(self, *inputs: Array) -> Array:
        return np.searchsorted(self.edges, inputs[0], side="right").astype(inputs[0].dtype)


class ArgMax(Discrete):
    axes: tuple[int]  # with the axis of the rows

    def forward(self, *inputs: Array) -> Array:
        return shaped(inputs[0].argmax(axis=self.axes[0]), self.shape).astype(inputs[0].dtype)


def constant(*, values: Array) -> Constant:
    return Constant("constant", values.shape or (1,), values)


def embedding(input_shape: Shape, *, weights: Parameter) -> Embedding:
    if weights.array.ndim != 2:
        raise InputError(f"its weights have shape {list(weights.array.shape)}, but need a row for each index.")
    return Embedding("embedding", (*input_shape, weights.array.shape[1]), weights)


def logic(*shapes: Shape, function: str) -> Logic:
    if len(shapes) != LOGIC[function][1]:
        raise InputError(f"{function} reads {counted(LOGIC[function][1], 'input')}, not {len(shapes)}. Check 'inputs'.")
    return Logic("logic", broadcast_shape(shapes), function)


def lookup(input_shape: Shape, *, keys: Array, values: Array, default: float = np.nan) -> Lookup:
    return Lookup("lookup", input_shape, *_sorted_pairs(keys, values), default)


def interpolate(input_shape: Shape, *, keys: Array, values: Array) -> Interpolate:
    return Interpolate("interpolate", input_shape, *_sorted_pairs(keys, values))


def bins(input_shape: Shape, *, edges: Array) -> Bins:
    """Returns a layer that counts the edges that are not above each value."""
    return Bins("bins", input_shape, np.sort(edges.ravel()))


def arg_max(input_shape: Shape, *, axis: int = -1) -> ArgMax:
    """Returns a layer that keeps the axis, with size 1. Of equal values, the first wins."""
    axis = checked_axis(axis, input_shape)
    return ArgMax("arg_max", (*input_shape[:axis], 1, *input_shape[axis + 1 :]), (axis + 1,))


def _sorted_pairs(keys: Array, values: Array) -> tuple[Array, Array]:
    if keys.size != values.size or not keys.size:
        raise InputError(f"it has {counted(keys.size, 'key')} and {counted(values.size, 'value')}. Give one for each.")
    order = np.argsort(keys.ravel(), kind="stable")
    return keys.ravel()[order], values.ravel()[order]


class Opaque(Discrete):
    """A layer that is only a function: it can be run, and nothing else is known of it."""

    function: Callable[..., Array]
    precision: int = 8  # the bytes of the numbers that it computes with

    @property
    def multiplications(self) -> int:
        """Returns a guess that stands for some microseconds a row."""
        return 50_000

    def forward(self, *inputs: Array) -> Array:
        return self.function(*inputs).astype(inputs[0].dtype, copy=False)

    def _no_derivative(self) -> InputError:
        return needs_layers("this method")


def needs_layers(what: str, model: str = "a black box") -> InputError:
    return InputError(
        f"{what} needs a model's layers, and {model} has none. Use shapley, occlusion, permutation, dependence or "
        "counterfactual, or give a model that can be converted."
    )
