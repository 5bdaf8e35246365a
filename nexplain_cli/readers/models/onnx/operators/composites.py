"""Operators that are translated as the simpler ones that define them."""

import math

import numpy as np

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.layouts import HUGE
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, Node, malformed, unsupported
from nexplain_cli.readers.models.onnx.operators.masking import is_barred, zero_where_blind
from nexplain_cli.readers.models.onnx.values import Flow, Value, kind_of


def attention(node: Node) -> Value:
    keys = ("q_num_heads", "kv_num_heads", "kv_num_heads")
    query, key, value = (_by_head(node, index, key) for index, key in enumerate(keys))
    (_, heads, queries, width), (_, shared, length, _) = (node.on(each).shapes(0)[0] for each in (query, key))
    if heads != shared:
        groups = np.arange(shared).repeat(heads // shared)
        key, value = (node.run("Gather", each, groups, axis=1) for each in (key, value))
    scores = node.run("MatMul", query, node.run("Transpose", key, perm=[0, 1, 3, 2]))
    scores = node.run("Mul", scores, node.real("scale", 0.0) or width**-0.5)
    if (cap := node.real("softcap", 0.0)) > 0:
        scores = node.run("Mul", node.run("Tanh", node.run("Div", scores, cap)), cap)
    earlier = np.tri(queries, length, length * (not node.integer("is_causal", 0)), dtype=bool)
    if not earlier.all():
        scores = node.run("Add", scores, np.where(earlier, 0, -HUGE))
    if (mask := node.input(3)) is not None:
        if node.shapes(3)[0][-1] != length:
            raise unsupported("a mask that is shorter than the keys")
        scores = node.run("Where", mask, scores, -HUGE) if kind_of(mask) == "truth" else node.run("Add", scores, mask)
    mixed = node.run("MatMul", node.run("Softmax", scores, axis=-1), value)
    if barred := mask and (node.run("Not", mask) if kind_of(mask) == "truth" else is_barred(node, mask)):
        mixed = zero_where_blind(node, node.run("Or", barred, ~earlier), mixed)
    if len(node.shapes(0)[0]) == 4:
        return mixed
    return node.run("Reshape", node.run("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


def _by_head(node: Node, index: int, count: str) -> Value | None:
    """As (batch, heads, positions, width)."""
    if len(node.shapes(index)[0]) == 4:
        return node.input(index)
    apart = node.run("Reshape", node.input(index), [0, 0, node.integer(count), -1])
    return node.run("Transpose", apart, perm=[0, 2, 1, 3])


def einsum(node: Node) -> Value:
    """Where it is one matrix product, between transposes and reshapes."""
    values, (terms, result) = list(node.inputs), _terms(node)
    if len(values) == 1 and sorted(terms[0]) == sorted(result):
        return node.run("Transpose", values[0], perm=[terms[0].index(axis) for axis in result])
    if len(values) != 2 or not set(terms[0]) ^ set(terms[1]) <= set(result):
        raise unsupported("an equation that is not a matrix product")
    sizes = [dict(zip(term, node.shapes(index)[0], strict=True)) for index, term in enumerate(terms)]
    if not isinstance(values[0], Flow):
        values, terms, sizes = values[::-1], terms[::-1], sizes[::-1]
    flows = [(value, term) for value, term in zip(values, terms, strict=True) if isinstance(value, Flow)]
    rows = {term[flow.batch.axis or 0] for flow, term in flows if flow.batch.known}
    if len(rows) > 1 or not rows <= set(result):
        raise InputError(MIXES_ROWS)
    inner, shared = [axis for axis in terms[0] if axis not in result], set(terms[0]) & set(terms[1]) & set(result)
    is_dense = len(flows) == 1 and not shared
    outer = [axis for axis in result if axis in (terms[0] if is_dense else rows | shared)]
    left, right = ([axis for axis in term if axis not in (*outer, *inner)] for term in terms)
    first = _grouped(node, values[0], sizes[0], outer, *([inner] if is_dense else [left, inner]))
    second = _grouped(node, values[1], sizes[1], [] if is_dense else outer, inner, right)
    shape = [0] * len(outer) + [sizes[0][axis] for axis in left] + [sizes[1][axis] for axis in right]
    product = node.run("Reshape", node.run("MatMul", first, second), shape)
    return node.run("Transpose", product, perm=[[*outer, *left, *right].index(axis) for axis in result])


def _grouped(node: Node, value: Value | None, sizes: dict[str, int], outer: list[str], *groups: list[str]) -> Value:
    """With the `outer` axes, which it may lack, and then one for each group."""
    order = [axis for axis in (*outer, *(axis for group in groups for axis in group)) if axis in sizes]
    value = node.run("Transpose", value, perm=[list(sizes).index(axis) for axis in order])
    if lacking := [place for place, axis in enumerate(outer) if axis not in sizes]:
        value = node.run("Unsqueeze", value, lacking)
    return node.run("Reshape", value, [0] * len(outer) + [math.prod(map(sizes.__getitem__, each)) for each in groups])


def _terms(node: Node) -> tuple[list[str], str]:
    """The axes of each input and of the result, with a digit for each that an ellipsis stands for."""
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
