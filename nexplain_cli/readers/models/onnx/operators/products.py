"""Matrix products: a dense layer where one factor is stored, and `matmul` where both are computed."""

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed
from nexplain_cli.readers.models.onnx.layouts import (
    across,
    aligned,
    alike,
    as_flows,
    per_row,
    permuted,
    rank_of,
    with_axes,
)
from nexplain_cli.readers.models.onnx.node import Node, malformed
from nexplain_cli.readers.models.onnx.operators.arithmetic import along, rescaled
from nexplain_cli.readers.models.onnx.values import FIRST, Constant, Flow, Value


def dense(node: Node, flow: Flow, index: int, matrix: Array, bias: Array | None = None) -> Flow:
    """`matrix` is the node's input `index`, as (inputs, units). A bias is its input 2."""
    weights, layout = node.context.parameters.matrix(node.constant(index).name, matrix)
    name = node.layer_name(index, 2)
    return node.add("dense", [flow], name, weights=weights, bias=node.parameter(2, bias), layout=layout)


def swapped(node: Node, flow: Flow) -> Flow:
    """Its last two axes."""
    rank = len(flow.full)
    return permuted(node, flow, [*range(rank - 2), rank - 1, rank - 2])


def gemm(node: Node) -> Flow:
    if rank_of(node.input(0)) != 2 or rank_of(node.input(1)) != 2 or rank_of(node.input(2)) > 2:
        ranks = listed(rank_of(value) for value in node.inputs if value)
        raise InputError(
            f"Gemm takes matrices, but its inputs have ranks {ranks}. Use MatMul and Add, or flatten first."
        )
    if (
        isinstance(start := node.input(0), Constant)
        and isinstance(node.input(1), Constant)
        and not node.integer("transA", 0)
    ):
        # An initial state, which goes through the same weights as the later ones.
        node = node.on(node.stored(per_row(node, 0, start.array.shape[1:]), FIRST), *node.inputs[1:])
    first, second = (_turned(node, index, node.integer(key, 0)) for index, key in enumerate(("transA", "transB")))
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    has_term = isinstance(node.input(2), Flow) or (node.input(2) is not None and _is_needed(node))
    if isinstance(first, Flow) and isinstance(second, Constant):
        flow, matrix = across(first, [-1])[0], node.on(first, second).weights(1) * alpha
        bias, shape = None, (*flow.shape[:-1], matrix.shape[1])
        if has_term and isinstance(node.input(2), Constant):
            bias = along(per_row(node, 2, shape, flow.batch) * beta, shape, range(len(shape) - 1, len(shape)))
        product, alpha, has_term = dense(node, flow, 1, matrix, bias), 1.0, has_term and bias is None
    else:
        product = matmul(node.on(first, second))
    if has_term:
        terms = aligned(node.on(product, node.input(2)))
        if np.broadcast_shapes(*(term.shape for term in terms)) != terms[0].shape:
            raise malformed("its bias does not fit its weights")
        return node.add("add", alike(node, terms), coefficients=[alpha, beta])
    return product if alpha == 1 else rescaled(node, product, factor=np.array(alpha))


def _is_needed(node: Node) -> bool:
    """Not so the zeros that an exporter writes where the module has no bias."""
    bias = node.constant(2, any_batch=True)
    return bool(bias.module or bias.array.any())


def _turned(node: Node, index: int, turn: int) -> Value:
    if isinstance(node.input(index), Constant):
        constant = node.constant(index)
        return Constant(constant.array.T, constant.name) if turn else constant
    return swapped(node, node.operand(index)) if turn else node.operand(index)


def matmul(node: Node) -> Flow:
    ranks = [rank_of(value) for value in node.inputs]
    if isinstance(node.input(1), Constant) and ranks[1] in (1, 2):
        return _times_stored(node, node.operand(0), 1, node.weights(1))
    if isinstance(node.input(0), Constant) and ranks[0] in (1, 2):
        if ranks[1] == 1:
            return _times_stored(node, node.operand(1), 0, node.weights(0).T)
        product = _times_stored(node, swapped(node, node.operand(1)), 0, node.weights(0).T)
        return swapped(node, product) if ranks[0] == 2 else product
    first, second = (
        with_axes(node, node.operand(index), axes) if ranks[index] == 1 else node.input(index)
        for index, axes in enumerate(([None, 0], [0, None]))
    )
    product = node.add("matmul", as_flows(node, aligned(node.on(first, second), along=(-2, -1))))
    rank = len(product.full)
    added = [rank - 2 + index for index in (0, 1) if ranks[index] == 1]
    return with_axes(node, product, [axis for axis in range(rank) if axis not in added]) if added else product


def _times_stored(node: Node, flow: Flow, index: int, weights: Array) -> Flow:
    product = dense(node, across(flow, [-1])[0], index, weights.reshape(len(weights), -1))
    return product if weights.ndim == 2 else with_axes(node, product, range(len(product.full) - 1))
