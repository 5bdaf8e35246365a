"""Layers that are made of ordinary ones, and so inherit every rule. Files and `inspect` show them whole."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layer import Layer, LayerIO, Multipliers
from nexplain_cli.engine.layers.activations import activation_layer
from nexplain_cli.engine.parameter import Parameter
from nexplain_cli.errors import InputError, listed
from nexplain_cli.frozen import Frozen


class ShapedRef(NamedTuple):
    ref: int
    shape: Shape


@lru_cache(1024)
def _made(factory: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Layers are immutable, so every step of a recurrent one can use the same."""
    return factory(*arguments, **options)


class PartBuilder(Frozen):
    """Adds the layers that a composite is made of to the graph."""

    emit: Callable[[Layer, Sequence[int]], int]

    def add(self, factory: Callable[..., Layer], *inputs: ShapedRef, **options: Any) -> ShapedRef:
        shapes = [value.shape for value in inputs]
        has_arrays = np.ndarray in map(type, options.values())
        return self.reuse(factory(*shapes, **options) if has_arrays else _made(factory, *shapes, **options), *inputs)

    def reuse(self, layer: Layer, *inputs: ShapedRef) -> ShapedRef:
        return ShapedRef(self.emit(layer, [value.ref for value in inputs]), layer.shape)

    def activate(self, activation: str, value: ShapedRef) -> ShapedRef:
        layer = _made(activation_layer, activation, value.shape)
        return value if layer is None else self.reuse(layer, value)


class Composite(Layer):
    given: tuple[str, ...]  # what its inputs after the first are
    trained: tuple[Parameter | None, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(filter(None, self.trained))

    @property
    def mask_inputs(self) -> tuple[int, ...]:
        return tuple(place for place, role in enumerate(self.given, 1) if role.endswith("mask"))

    @abstractmethod
    def unroll(self, parts: PartBuilder, first: ShapedRef, **others: ShapedRef) -> ShapedRef:
        """Adds its parts and returns the output, which must be the last part added."""

    def fused(self) -> tuple[Layer, Layer] | None:
        """Returns two quicker layers, if it has them: one saves the activations, the other gives the output."""
        return None

    def forward(self, *inputs: Array) -> Array:
        raise AssertionError("a composite is unrolled before it runs")

    def vjp(self, gradient: Array, io: LayerIO) -> Multipliers:
        raise AssertionError("a composite is unrolled before it runs")

    def jvp(self, directions: Sequence[Array], io: LayerIO) -> Array:
        raise AssertionError("a composite is unrolled before it runs")


def checked_roles(given: Sequence[str], shapes: Sequence[Shape], wanted: dict[str, Shape]) -> tuple[str, ...]:
    """Returns the roles of the inputs after the first. `wanted` has the shape of each that is allowed."""
    if len(given) != len(shapes) or len(set(given)) < len(given) or not set(given) <= set(wanted):
        raise InputError(f"'given' must say what each input after the first is, from: {listed(wanted)}.")
    for role, shape in zip(given, shapes, strict=True):
        if shape != wanted[role]:
            raise InputError(f"its {role} has shape {list(shape)}, but {list(wanted[role])} is expected.")
    return tuple(given)
