"""Matrix products: a dense layer where one factor is stored, and `matmul` where both are computed."""

import math

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, listed
from nexplain_cli.readers.models.onnx.batch_axis import (
    aligned,
    as_tensors,
    broadcast_all,
    locate_axes,
    permuted,
    row_constant,
    with_axes,
    without_axes,
)
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, OnnxNode, malformed, unsupported
from nexplain_cli.readers.models.onnx.operators.elementwise import rescaled, vector_along
from nexplain_cli.readers.models.onnx.values import FIRST, Constant, OnnxValue, SymbolicTensor, rank_of


def _dense(node: OnnxNode, tensor: SymbolicTensor, index: int, matrix: Array, bias: Array | None) -> SymbolicTensor:
    """Adds a dense layer. `matrix` is the node's input `index`, as (inputs, units), and a bias is its input 2."""
    weights, weight_order = node.context.parameters.matrix(node.constant(index).name, matrix)
    name = node.layer_name(index, 2)
    return node.add("dense", [tensor], name, weights=weights, bias=node.parameter(2, bias), layout=weight_order)


def _transposed(node: OnnxNode, tensor: SymbolicTensor) -> SymbolicTensor:
    return permuted(node, tensor, [*range(tensor.rank - 2), tensor.rank - 1, tensor.rank - 2])


def gemm(node: OnnxNode) -> SymbolicTensor:
    if rank_of(node.input(0)) != 2 or rank_of(node.input(1)) != 2 or rank_of(node.input(2)) > 2:
        ranks = listed(rank_of(value) for value in node.inputs if value)
        raise InputError(
            f"Gemm takes matrices, but its inputs have ranks {ranks}. Use MatMul and Add, or flatten first."
        )
    transposes = node.integer("transA", 0), node.integer("transB", 0)
    if isinstance(start := node.input(0), Constant) and isinstance(node.input(1), Constant) and not transposes[0]:
        # An initial state, which goes through the same weights as the later ones.
        node = node.on(node.stored(row_constant(node, 0, start.array.shape[1:]), FIRST), *node.inputs[1:])
    first, second = (_factor(node, index, transposed) for index, transposed in enumerate(transposes))
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    has_term = isinstance(node.input(2), SymbolicTensor) or (node.input(2) is not None and _has_bias(node))
    if isinstance(first, SymbolicTensor) and isinstance(second, Constant):
        tensor, matrix = locate_axes(first, [-1])[0], node.on(first, second).weights(1) * alpha
        bias, shape = None, (*tensor.shape[:-1], matrix.shape[1])
        if has_term and isinstance(node.input(2), Constant):
            bias = vector_along(row_constant(node, 2, shape, tensor.batch) * beta, shape, range(len(shape))[-1:])
        product, alpha, has_term = _dense(node, tensor, 1, matrix, bias), 1.0, has_term and bias is None
    else:
        product = matmul(node.on(first, second))
    if has_term:
        terms = aligned(node.on(product, node.input(2)))
        if np.broadcast_shapes(*(term.shape for term in terms)) != terms[0].shape:
            raise malformed("its bias does not fit its weights")
        return node.add("add", broadcast_all(node, terms), coefficients=[alpha, beta])
    return product if alpha == 1 else rescaled(node, product, factor=alpha)


def _has_bias(node: OnnxNode) -> bool:
    """Tells a bias from the zeros that an exporter writes where the module has none."""
    bias = node.constant(2, any_batch=True)
    return bool(bias.module or bias.array.any())


def _factor(node: OnnxNode, index: int, transposed: int) -> OnnxValue:
    if isinstance(node.input(index), Constant):
        constant = node.constant(index)
        return Constant(constant.array.T, constant.name) if transposed else constant
    return _transposed(node, node.operand(index)) if transposed else node.operand(index)


def matmul(node: OnnxNode) -> SymbolicTensor:
    ranks = [rank_of(value) for value in node.inputs]
    if isinstance(node.input(1), Constant) and ranks[1] in (1, 2):
        return _times_stored(node, node.operand(0), 1, node.weights(1))
    if isinstance(node.input(0), Constant) and ranks[0] in (1, 2):
        if ranks[1] == 1:
            return _times_stored(node, node.operand(1), 0, node.weights(0).T)
        product = _times_stored(node, _transposed(node, node.operand(1)), 0, node.weights(0).T)
        return _transposed(node, product) if ranks[0] == 2 else product
    first, second = (
        with_axes(node, node.operand(index), axes) if ranks[index] == 1 else node.input(index)
        for index, axes in enumerate(([None, 0], [0, None]))
    )
    product = node.add("matmul", as_tensors(node, aligned(node.on(first, second), along=(-2, -1))))
    added = [product.rank - 2 + index for index in (0, 1) if ranks[index] == 1]
    return without_axes(node, product, added) if added else product


def _times_stored(node: OnnxNode, tensor: SymbolicTensor, index: int, weights: Array) -> SymbolicTensor:
    product = _dense(node, locate_axes(tensor, [-1])[0], index, weights.reshape(len(weights), -1), None)
    return product if weights.ndim == 2 else with_axes(node, product, range(product.rank - 1))


def einsum(node: OnnxNode) -> OnnxValue:
    """Translates an equation that is one matrix product, between transposes and reshapes."""
    values, (terms, result) = list(node.inputs), _terms(node)
    if len(values) == 1 and sorted(terms[0]) == sorted(result):
        return node.run("Transpose", values[0], perm=[terms[0].index(axis) for axis in result])
    if len(values) != 2 or not set(terms[0]) ^ set(terms[1]) <= set(result):
        raise unsupported("an equation that is not a matrix product")
    sizes = [dict(zip(term, node.shapes(index)[0], strict=True)) for index, term in enumerate(terms)]
    if not isinstance(values[0], SymbolicTensor):
        values, terms, sizes = values[::-1], terms[::-1], sizes[::-1]
    tensors = [(value, term) for value, term in zip(values, terms, strict=True) if isinstance(value, SymbolicTensor)]
    rows = {term[tensor.batch.axis or 0] for tensor, term in tensors if tensor.batch.known}
    if len(rows) > 1 or not rows <= set(result):
        raise InputError(MIXES_ROWS)
    inner, shared = [axis for axis in terms[0] if axis not in result], set(terms[0]) & set(terms[1]) & set(result)
    is_dense = len(tensors) == 1 and not shared
    outer = [axis for axis in result if axis in (terms[0] if is_dense else rows | shared)]
    left, right = ([axis for axis in term if axis not in (*outer, *inner)] for term in terms)
    first = _grouped(node, values[0], sizes[0], outer, *([inner] if is_dense else [left, inner]))
    second = _grouped(node, values[1], sizes[1], [] if is_dense else outer, inner, right)
    shape = [0] * len(outer) + [sizes[0][axis] for axis in left] + [sizes[1][axis] for axis in right]
    product = node.run("Reshape", node.run("MatMul", first, second), shape)
    return node.run("Transpose", product, perm=[[*outer, *left, *right].index(axis) for axis in result])


def _grouped(
    node: OnnxNode, value: OnnxValue | None, sizes: dict[str, int], outer: list[str], *groups: list[str]
) -> OnnxValue:
    """Returns the value with the `outer` axes, which it may lack, and then one axis for each group."""
    order = [axis for axis in (*outer, *(axis for group in groups for axis in group)) if axis in sizes]
    value = node.run("Transpose", value, perm=[list(sizes).index(axis) for axis in order])
    if lacking := [place for place, axis in enumerate(outer) if axis not in sizes]:
        value = node.run("Unsqueeze", value, lacking)
    return node.run("Reshape", value, [0] * len(outer) + [math.prod(map(sizes.__getitem__, each)) for each in groups])


def _terms(node: OnnxNode) -> tuple[list[str], str]:
    """Returns the axes of each input and of the result, with a digit for each that an ellipsis stands for."""
    given, arrow, result = node.text("equation").replace(" ", "").partition("->")
    if given.count(",") + 1 != len(node.inputs):
        raise malformed("its equation does not fit its inputs")
    terms, longest = [], ""
    for index, term in enumerate(given.split(",")):
        count = len(node.shapes(index)[0]) - len(term) + 3 if "..." in term else 0
        terms.append(term.replace("...", digits := "0123456789"[10 - count :]))
        longest = max(longest, digits, key=len)
    if not arrow:
        result = "..." + "".join(sorted(axis for axis in given if axis.isalpha() and given.count(axis) == 1))
    if any(len(set(term)) < len(term) for term in terms):
        raise unsupported("an equation that takes a diagonal")
    return terms, result.replace("...", longest)
