"""Bins, power and quantile transforms, and polynomial terms: the nodes that `steps` writes for them."""

from functools import reduce
from itertools import groupby

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.onnx.node import Node, malformed, whole_numbers
from nexplain_cli.readers.models.onnx.values import Flow
from nexplain_cli.readers.models.separation import picked

LEAST_POWER = 1e-8  # at 0 the transform is its limit, the logarithm


def _table(node: Node) -> Flow:
    if len((flow := node.flow()).shape) != 1:
        raise malformed("its input is not a table")
    return flow


def _as_precise_as(node: Node, index: int) -> Ref:
    """The input, rounded as the edges were: a value that lay on one must still do so."""
    source = _table(node).number
    is_single = node.constant(index).array.dtype == np.float32
    return node.context.builder.add("logic", [source], function="float32") if is_single else source


def bins(node: Node) -> Flow:
    return Flow(node.context.builder.add("bins", [_as_precise_as(node, 1)], edges=node.weights(1)), _table(node).shape)


def quantiles(node: Node) -> Flow:
    builder, source, (width,) = node.context.builder, _as_precise_as(node, 1), _table(node).shape
    parts = []
    for column, (keys, values) in enumerate(zip(*(node.weights(n).reshape(width, -1) for n in (1, 2)), strict=True)):
        # The least and the greatest value give 0 and 1, however often they repeat.
        inner = (keys > keys[0]) & (keys < keys[-1])
        ends = [values[keys == keys[0]][-1], values[keys == keys[-1]][0]] if keys[0] < keys[-1] else [1, 1]
        above = np.nextafter(keys[0], np.inf)
        below = max(above, np.nextafter(keys[-1], -np.inf))
        curve = {
            "keys": np.r_[keys[0], above, keys[inner], below, max(keys[-1], below)],
            "values": np.r_[0, ends[0], values[inner], ends[1], 1],
        }
        parts.append(builder.add("interpolate", [picked(builder, source, np.array([column]))], **curve))
    return Flow(builder.add("concatenate", parts), (width,))


def _box_cox(builder: GraphBuilder, source: Ref, powers: Array) -> Ref:
    """(x^p - 1) / p"""
    powers = np.where(abs(powers) < LEAST_POWER, LEAST_POWER, powers).ravel()
    raised = builder.activate("exp", builder.add("rescale", [builder.activate("log", source)], factor=powers))
    return builder.add("rescale", [raised], factor=1 / powers, offset=-1 / powers)


def box_cox(node: Node) -> Flow:
    return Flow(_box_cox(node.context.builder, _table(node).number, node.weights(1)), _table(node).shape)


def yeo_johnson(node: Node) -> Flow:
    """Box-Cox of 1 + |x|, on each side of zero with a power of its own. Each side's term is 0 on the other."""
    builder, flow, sides = node.context.builder, _table(node), []
    for sign, powers in ((1.0, node.weights(1)), (-1.0, 2 - node.weights(1))):
        shifted = builder.add("rescale", [flow.number], factor=np.array([sign]), offset=np.ones(1))
        sides.append(_box_cox(builder, builder.activate("clip:1:inf", shifted), powers))
    return Flow(builder.add("add", sides, coefficients=np.array([1.0, -1.0])), flow.shape)


def polynomial(node: Node) -> Flow:
    """Each further input lists the factors of one term. A `Polynomial` has a 1 before its `Terms`."""
    builder, flow = node.context.builder, _table(node)
    terms = [whole_numbers(node.constant(index).array.ravel()) for index in range(1, len(node.inputs))]
    parts = [builder.add("constant", [], values=np.ones(1))] if node.type == "Polynomial" else []
    for _, alike in groupby(terms, len):
        factors = [picked(builder, flow.number, places) for places in np.array(list(alike)).T]
        parts.append(reduce(lambda first, second: builder.add("multiply", [first, second]), factors))
    joined = builder.add("concatenate", parts)
    return Flow(joined, builder.shape_of(joined))
