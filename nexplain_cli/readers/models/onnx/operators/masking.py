"""Queries whose keys are all masked. Infinity is a finite number here, so they are found from the masks themselves."""

import math

import numpy as np

from nexplain_cli.readers.models.onnx.node import Node
from nexplain_cli.readers.models.onnx.values import Constant, Value, kind_of

MOVES = ("Reshape", "Expand", "Unsqueeze", "Squeeze", "Transpose", "Slice", "Tile")
LOWEST = float(np.finfo(np.float32).min)
MOST_STEPS = 10  # from a mask's making to its use


def is_barred(node: Node, logits: Value | None, bar: float = -math.inf, steps: int = MOST_STEPS) -> Value | None:
    """Where `bar` has been put on them, as truth values that broadcast against them. None if nowhere."""
    if isinstance(logits, Constant):
        has_bar = kind_of(logits) == "float" and (logits.array.astype(float) == bar).any()
        return node.run("Equal", logits, bar) if has_bar else None
    if logits is None or not steps or (origin := node.context.origins.get(logits)) is None:
        return None
    if origin.type == "Add":
        return _either(node, *(is_barred(node, each, bar, steps - 1) for each in origin.inputs))
    if origin.type == "Where":
        condition, *branches = origin.inputs
        chosen, other = (is_barred(node, each, bar, steps - 1) for each in branches)
        return _either(
            node,
            chosen and node.run("And", condition, chosen),
            other and node.run("And", node.run("Not", condition), other),
        )
    if origin.type not in (*MOVES, "Cast") or (barred := is_barred(node, origin.inputs[0], bar, steps - 1)) is None:
        return None
    if origin.type == "Cast":
        return barred
    whole = node.run("Expand", barred, node.run("Shape", origin.inputs[0]))
    return node.run(origin.type, whole, *origin.inputs[1:], **origin.attributes)


def _either(node: Node, first: Value | None, second: Value | None) -> Value | None:
    return node.run("Or", first, second) if first and second else first or second


def zero_where_blind(node: Node, barred: Value | None, values: Value) -> Value:
    """`barred` has the keys on its last axis."""
    if barred is None:
        return values
    sighted = node.run("ReduceMax", node.run("Not", barred), [-1])
    return values if isinstance(sighted, Constant) and sighted.array.all() else node.run("Where", sighted, values, 0.0)
