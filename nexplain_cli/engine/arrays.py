"""Values travel as arrays of (rows, *shape). Shapes and axes leave the rows out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nexplain_cli import limits
from nexplain_cli.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]


def flat(values: Array) -> Array:
    """Returns the values as (rows, units)."""
    return values if values.ndim == 2 else values.reshape(len(values), math.prod(values.shape[1:]))


def shaped(values: Array, shape: Shape) -> Array:
    return values.reshape(len(values), *shape)


def widened(array: Array) -> Array:
    """Returns half-precision weights in float32, and any other array as it is."""
    return array.astype(np.float32) if _is_half(array) else array


def in_precision(array: Array, dtype: type) -> Array:
    """Returns the array in this type. Half-precision weights stay on disk, since their layers widen them."""
    return array if _is_half(array) else array.astype(dtype, copy=False)


def _is_half(array: Array) -> bool:
    return array.itemsize == 2 and array.dtype.kind not in "iu"


def stacked(blocks: Sequence[Array]) -> Array:
    """Returns the blocks one below the other. Matrices that are narrower than the widest end in zeros."""
    if blocks[0].ndim == 2 and len(widths := {block.shape[1] for block in blocks}) > 1:
        blocks = [np.pad(block, ((0, 0), (0, max(widths) - block.shape[1]))) for block in blocks]
    return np.concatenate(blocks)


def row_products(values: Array, others: Array) -> Array:
    """Returns each row's inner product. `others` has rows too, or else broadcasts against one row."""
    if others.ndim == values.ndim:
        return np.einsum("ij,ij->i", flat(values), flat(others))
    row = others if others.shape == values.shape[1:] else np.broadcast_to(others, values.shape[1:])
    return flat(values) @ row.ravel()


def regridded(maps: Array, edges: Sequence[Array]) -> Array:
    """Returns (rows, *grid) on cells with other edges, which share each score by the area that they cover."""
    for own in edges:
        count = maps.shape[1]
        covered = (own[:, None] * count / own[-1] - np.arange(count)).clip(0, 1)
        maps = np.moveaxis(maps, 1, -1) @ np.diff(covered, axis=0).T.astype(maps.dtype)
    return maps


def summed_to(values: Array, shape: Shape) -> Array:
    """Sums over the axes that broadcasting from `shape` would have stretched."""
    axes = tuple(axis for axis, size in enumerate(shape, 1) if size != values.shape[axis])
    return values.sum(axis=axes, keepdims=True) if axes else values


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    if len(set(map(len, shapes))) > 1 or any(len({*sizes, 1}) > 2 for sizes in zip(*shapes, strict=True)):
        raise InputError(
            f"its inputs have shapes {list(map(list, shapes))}, which must be equal but for axes of size 1. "
            "Use a reshape or a repeat."
        )
    return tuple(map(max, zip(*shapes, strict=True)))


def check_broadcasts(key: str, array: Array, shape: Shape) -> None:
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise InputError(f"its '{key}' has shape {list(array.shape)}, which does not broadcast to {list(shape)}.")


def check_size(shape: Shape) -> None:
    if min(shape, default=0) < 1 or math.prod(shape) > limits.LAYER_WIDTH:
        raise InputError(
            f"it has shape {list(shape)}, but a layer holds from 1 to {limits.LAYER_WIDTH:,} values. Check its sizes."
        )


def checked_axis(axis: int, shape: Shape) -> int:
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"shape {list(shape)} has no axis {axis}. Axes count from 0, without the axis of the rows.")
    return axis % len(shape)
