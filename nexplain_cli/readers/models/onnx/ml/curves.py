"""Bins, power and quantile transforms, and polynomial terms: the nodes that `steps` writes for them."""

from nexplain_cli.engine.graph import Ref
from nexplain_cli.readers.models.onnx.node import Node, malformed, whole_numbers
from nexplain_cli.readers.models.onnx.values import Flow
from nexplain_cli.readers.models.pipelines import steps


def _table(node: Node) -> Flow:
    if len((flow := node.flow()).shape) != 1:
        raise malformed("its input is not a table")
    return flow


def _as_precise_as(node: Node, index: int) -> Ref:
    return steps.as_precise_as(node.context.builder, _table(node).number, node.constant(index).array)


def bins(node: Node) -> Flow:
    return Flow(node.context.builder.add("bins", [_as_precise_as(node, 1)], edges=node.weights(1)), _table(node).shape)


def quantiles(node: Node) -> Flow:
    builder, source, (width,) = node.context.builder, _as_precise_as(node, 1), _table(node).shape
    return Flow(steps.quantiles(builder, source, *(node.weights(n).reshape(width, -1) for n in (1, 2))), (width,))


def box_cox(node: Node) -> Flow:
    return Flow(steps.box_cox(node.context.builder, _table(node).number, node.weights(1)), _table(node).shape)


def yeo_johnson(node: Node) -> Flow:
    return Flow(steps.yeo_johnson(node.context.builder, _table(node).number, node.weights(1)), _table(node).shape)


def polynomial(node: Node) -> Flow:
    """Each further input lists the factors of one term. A `Polynomial` has a 1 before its `Terms`."""
    builder, flow = node.context.builder, _table(node)
    terms = [whole_numbers(node.constant(index).array.ravel()) for index in range(1, len(node.inputs))]
    joined = steps.polynomial(builder, flow.number, terms, node.type == "Polynomial")
    return Flow(joined, builder.shape_of(joined))
