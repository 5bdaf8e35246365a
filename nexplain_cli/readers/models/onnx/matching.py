"""Matching a pattern against the nodes that lead to a value.

A pattern is a tuple of an operator and the patterns of its inputs, a list of alternatives, a number, or a name.
A name matches any value, and except for `_` the same one wherever it recurs. A reduction's axes are left out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nexplain_cli.readers.models.onnx.values import Constant

Found = dict[str, Any]  # each name's value, and under "reductions" the nodes whose axes are still to be checked


def matches(pattern: Any, value: Any, producers: Mapping[Any, Any], found: Found | None = None) -> Iterator[Found]:
    """Yields every way in which the pattern ends at this value. `producers` gives nodes with a `type` and `inputs`."""
    found = found or {"reductions": ()}
    if isinstance(pattern, list):
        for alternative in pattern:
            yield from matches(alternative, value, producers, found)
    elif isinstance(pattern, str):
        if pattern == "_" or found.get(pattern, value) == value:
            yield found | {pattern: value}
    elif isinstance(pattern, float):
        if isinstance(value, Constant) and _is_rounded_from(value, pattern):
            yield found
    # ONNX's own definition of Gelu adds with Sum.
    elif (node := producers.get(value)) is not None and pattern[0] == ("Add" if node.type == "Sum" else node.type):
        inputs = node.inputs[:-1] if node.inputs[-1:] == [None] else node.inputs
        if node.type.startswith("Reduce"):
            inputs, found = inputs[:1], found | {"reductions": (*found["reductions"], node)}
        if len(inputs) == len(pattern) - 1:
            for order in (inputs, inputs[::-1]) if pattern[0] in ("Add", "Mul", "Max") else (inputs,):
                yield from _all_match(pattern[1:], order, producers, found)


def _all_match(
    patterns: Sequence[Any], values: Sequence[Any], producers: Mapping[Any, Any], found: Found
) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in matches(patterns[0], values[0], producers, found):
        yield from _all_match(patterns[1:], values[1:], producers, more)


def _is_rounded_from(constant: Constant, number: float) -> bool:
    """Compares to six digits, or to one step of a half-precision type that cannot hold the number."""
    if constant.scalar is None or constant.array.ndim > 2:
        return False
    in_type = constant.array.dtype.type
    is_rounded = constant.array.itemsize == 2 and constant.kind == "float" and float(in_type(number)) != number
    tolerance = float(np.spacing(in_type(1))) if is_rounded else 1e-6
    return math.isclose(float(constant.array.ravel()[0]), number, rel_tol=tolerance)
