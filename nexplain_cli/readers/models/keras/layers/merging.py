"""Keras's merging layers."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nexplain_cli.readers.models.keras.call import Call, KerasTensor, row_axis
from nexplain_cli.readers.models.keras.layers import masking
from nexplain_cli.readers.models.keras.refusals import unsupported


def add(call: Call) -> KerasTensor:
    """Translates Add, Subtract and Average."""
    count, mask = len(call.sources), masking.merged(call)
    coefficients = {"Subtract": np.array([1.0, -1.0]), "Average": np.full(count, 1 / count)}.get(call.layer.kind)
    return _merged(call, call.add("add", _broadcast(call), coefficients=coefficients), mask)


def multiply(call: Call) -> KerasTensor:
    mask = _unused_mask(call)
    return _merged(call, reduce(lambda *pair: call.add("multiply", pair), _broadcast(call)), mask)


def extreme(sign: int, call: Call) -> KerasTensor:
    """Takes the largest of the inputs for a sign of 1, and the least for -1."""
    mask = _unused_mask(call)
    parts = [call.reshaped(part, (1, *call.shape_of(part))) for part in _broadcast(call)]
    return _merged(call, extreme_along(call, call.add("concatenate", parts, "stacked", axis=0), sign, [0]), mask)


def extreme_along(call: Call, source: int, sign: int, axes: Sequence[int], keep_axes: bool = False) -> int:
    if sign > 0:
        return call.add("global_max_pool", [source], axes=axes, keep_axes=keep_axes)
    return call.rescaled(extreme_along(call, call.rescaled(source, factor=-1), 1, axes, keep_axes), factor=-1)


def _unused_mask(call: Call) -> int | None:
    if not call.state.is_keras_2:  # Keras 3 leaves the masked steps out of these merges
        call.refuse_masks()
    return masking.merged(call)


def _merged(call: Call, result: int, mask: int | None) -> KerasTensor:
    return KerasTensor(result, mask, all(value.is_scalar for value in call.values))


def concatenate(call: Call) -> KerasTensor:
    (axis,) = call.axes(len(call.dims(call.values[0])))
    mask = masking.concatenated(call, axis)
    return KerasTensor(call.add("concatenate", call.sources, axis=axis), mask)


def dot(call: Call) -> KerasTensor:
    """Contracts one axis of each input, leaving the other axes of the first and then those of the second."""
    matrices, outer = [], []
    for value, saved, is_second in zip(call.values, (call.integers("axes") * 2)[:2], (False, True), strict=True):
        source, dims = value.ref, call.dims(value)
        axis = row_axis(saved, len(dims))
        if call.config.get("normalize"):
            source = call.add("l2_norm", [source], "unit", axes=[axis], epsilon=1e-6 if call.state.is_keras_2 else 1e-7)
        others = [other for other in range(len(dims)) if other != axis]
        if (order := [axis, *others] if is_second else [*others, axis]) != sorted(order):
            source = call.add("permute", [source], "turned", order=order)
        outer += [dims[other] for other in others]
        size = math.prod(dims) // dims[axis]
        matrices.append(call.reshaped(source, (dims[axis], size) if is_second else (size, dims[axis])))
    if not outer:
        terms = call.add("multiply", [call.reshaped(matrix, (-1,)) for matrix in matrices], "terms")
        return KerasTensor(call.add("sum", [terms], keep_axes=True))
    return call.shaped(call.add("matmul", matrices, "products"), outer)


def _broadcast(call: Call) -> list[int]:
    if call.layer.is_operator and len({len(call.dims(value)) for value in call.values}) > 1:
        raise unsupported("arithmetic between tensors with different numbers of axes")  # it would involve the batch
    shape = np.broadcast_shapes(*map(call.shape_of, call.sources))
    return [call.repeated(source, shape) for source in call.sources]
