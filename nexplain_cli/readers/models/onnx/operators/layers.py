"""Normalising layers, and nodes that do nothing once a model is trained."""

from dataclasses import replace

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.batch_axis import locate_axes, row_constant
from nexplain_cli.readers.models.onnx.node import TRAINING, OnnxNode, positive_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import rescaled, vector_along
from nexplain_cli.readers.models.onnx.values import Constant, OnnxValue, SymbolicTensor

LEAST_LENGTH = 1e-12  # below which a vector is not scaled up to length 1, where the file sets no limit


def batch_norm(node: OnnxNode) -> SymbolicTensor:
    if node.integer("training_mode", 0) or any(node.outputs[1:]):
        raise InputError(TRAINING)
    tensor = node.operand()
    several = tensor.rank == 2 and tensor.dims[0] > 1  # vectors to a row, as after x.view(-1, channels)
    return node.add(
        "batch_norm",
        [locate_axes(tensor, [1])[0] if several else node.batch_first()],
        node.layer_name(1, 2, 3),
        gain=node.parameter(1, node.trained(1, neutral=1)),
        bias=node.parameter(2, node.trained(2)),
        mean=node.weights(3),
        variance=node.weights(4),
        epsilon=node.real("epsilon", 1e-5),
        channels="last" if several else None,
    )


def layer_norm(node: OnnxNode) -> SymbolicTensor:
    kind, rank = "rms_norm" if node.type == "RMSNormalization" else "layer_norm", node.operand().rank
    tensor, axes = locate_axes(node.operand(), range(positive_axis(node.integer("axis", -1), rank), rank))
    parts = {
        index: row_constant(node, index, tensor.shape, tensor.batch)
        for index, neutral in ((1, 1), (2, 0))
        if node.trained(index, neutral) is not None
    }
    vectors = {index: vector_along(part, tensor.shape, range(axes[0], axes[-1] + 1)) for index, part in parts.items()}
    name, epsilon = node.layer_name(1, 2), node.real("epsilon", 1e-5)
    if all(vector is not None for vector in vectors.values()):
        gain, bias = (node.parameter(index, vectors.get(index)) for index in (1, 2))
        return node.add(kind, [tensor], name, axes=axes, epsilon=epsilon, gain=gain, bias=bias)
    standard = node.add(kind, [tensor], name, axes=axes, epsilon=epsilon)
    return rescaled(node, standard, **{"factor" if index == 1 else "offset": part for index, part in parts.items()})


def group_norm(node: OnnxNode) -> SymbolicTensor:
    tensor = node.batch_first()
    groups = node.integer("num_groups") if node.type == "GroupNormalization" else tensor.shape[0]
    gain, bias = node.trained(1, neutral=1), node.trained(2)
    if node.type == "GroupNormalization" and node.context.opset < 21:  # then they were for each group
        gain, bias = (
            part.repeat(tensor.shape[0] // groups) if part is not None and part.size == groups else part
            for part in (gain, bias)
        )
    trained = {"gain": node.parameter(1, gain), "bias": node.parameter(2, bias)}
    epsilon = node.real("epsilon", 1e-5)
    return node.add("group_norm", [tensor], node.layer_name(1, 2), groups=groups, epsilon=epsilon, **trained)


def lp_norm(node: OnnxNode) -> SymbolicTensor:
    if node.integer("p", 2) != 2:
        raise unsupported(f"p={node.integer('p')}")
    tensor, axes = locate_axes(node.operand(), [node.integer("axis", -1)])
    return node.add("l2_norm", [tensor], axes=axes, epsilon=LEAST_LENGTH)


def identity(node: OnnxNode) -> OnnxValue:
    value = node.input(0)
    if isinstance(value, Constant):  # the exporter stores equal parameters once, and names the copies this way
        renamed = replace(value, name=node.outputs[0])
        return renamed if renamed.module else value
    return node.operand()


def dropout(node: OnnxNode) -> SymbolicTensor:
    if node.input(2) is not None and node.constant(2).array.any():
        raise InputError(TRAINING)
    return node.operand()
