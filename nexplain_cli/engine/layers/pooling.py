"""Means and sums, over sliding windows or whole axes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layer import Affine, Layer
from nexplain_cli.engine.layers.regions import Sliding, WholeAxes, cells_counted, sliding, whole_axes
from nexplain_cli.engine.layers.window import Padding, Sizes


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    over: Sliding | WholeAxes

    @property
    def workspace(self) -> int:
        return self.size * (1 + self.over.cells)


@dataclass(frozen=True, eq=False)
class SumPool(Pool, Affine):
    divisors: Array

    def linear(self, *inputs: Array) -> Array:
        return self.over.members(inputs[0]).sum(axis=1) / self.divisors.astype(inputs[0].dtype)

    def transpose(self, gradient: Array) -> tuple[Array, ...]:
        shares = (gradient / self.divisors.astype(gradient.dtype))[:, None]
        return (self.over.scatter(np.broadcast_to(shares, (len(shares), self.over.cells, *self.shape))),)

    def term_count(self) -> int:
        return self.over.cells


def average_pool(
    input_shape: Shape,
    *,
    size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil: bool = False,
    count_padding: bool = False,
    channels: str = "first",
) -> SumPool:
    over = sliding(input_shape, size, stride, padding, dilation, ceil, channels)
    return SumPool("average_pool", over.shape, over, cells_counted(over, count_padding))


def global_average_pool(
    input_shape: Shape, *, axes: Sequence[int] | None = None, keep_axes: bool = False, channels: str = "first"
) -> SumPool:
    over = whole_axes(input_shape, axes, keep_axes, channels)
    return SumPool("global_average_pool", over.shape, over, np.full(1, over.cells))


def sum_(input_shape: Shape, *, axes: Sequence[int] = (-1,), keep_axes: bool = False) -> SumPool:
    over = whole_axes(input_shape, axes, keep_axes)
    return SumPool("sum", over.shape, over, np.ones(1))
