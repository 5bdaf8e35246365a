"""Normalising layers, and nodes that do nothing once a model is trained."""

from dataclasses import replace

from nexplain_cli.errors import InputError
from nexplain_cli.readers.models.onnx.layouts import across, per_row
from nexplain_cli.readers.models.onnx.node import TRAINING, Node, full_axis, unsupported
from nexplain_cli.readers.models.onnx.operators.arithmetic import along, rescaled
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Value

LEAST_LENGTH = 1e-12  # below which a vector is not scaled up to length 1, where the file sets no limit


def batch_norm(node: Node) -> Flow:
    if node.integer("training_mode", 0) or any(node.outputs[1:]):
        raise InputError(TRAINING)
    flow = node.operand()
    several = len(flow.full) == 2 and flow.full[0] > 1  # vectors to a row, as after x.view(-1, channels)
    return node.add(
        "batch_norm",
        [across(flow, [1])[0] if several else node.flow()],
        node.layer_name(1, 2, 3),
        gain=node.parameter(1, node.trained(1, neutral=1)),
        bias=node.parameter(2, node.trained(2)),
        mean=node.weights(3),
        variance=node.weights(4),
        epsilon=node.real("epsilon", 1e-5),
        channels="last" if several else None,
    )


def layer_norm(node: Node) -> Flow:
    """LayerNormalization, and RMSNormalization."""
    kind, rank = "rms_norm" if node.type == "RMSNormalization" else "layer_norm", len(node.operand().full)
    flow, axes = across(node.operand(), range(full_axis(node.integer("axis", -1), rank), rank))
    parts = {
        index: per_row(node, index, flow.shape, flow.batch)
        for index, neutral in ((1, 1), (2, 0))
        if node.trained(index, neutral) is not None
    }
    vectors = {index: along(part, flow.shape, range(axes[0], axes[-1] + 1)) for index, part in parts.items()}
    name, epsilon = node.layer_name(1, 2), node.real("epsilon", 1e-5)
    if all(vector is not None for vector in vectors.values()):
        gain, bias = (node.parameter(index, vectors.get(index)) for index in (1, 2))
        return node.add(kind, [flow], name, axes=axes, epsilon=epsilon, gain=gain, bias=bias)
    standard = node.add(kind, [flow], name, axes=axes, epsilon=epsilon)
    return rescaled(node, standard, **{"factor" if index == 1 else "offset": part for index, part in parts.items()})


def group_norm(node: Node) -> Flow:
    """GroupNormalization, and InstanceNormalization."""
    flow = node.flow()
    groups = node.integer("num_groups") if node.type == "GroupNormalization" else flow.shape[0]
    gain, bias = node.trained(1, neutral=1), node.trained(2)
    if node.type == "GroupNormalization" and node.context.opset < 21:  # then they were for each group
        gain, bias = (
            part.repeat(flow.shape[0] // groups) if part is not None and part.size == groups else part
            for part in (gain, bias)
        )
    trained = {"gain": node.parameter(1, gain), "bias": node.parameter(2, bias)}
    epsilon = node.real("epsilon", 1e-5)
    return node.add("group_norm", [flow], node.layer_name(1, 2), groups=groups, epsilon=epsilon, **trained)


def lp_norm(node: Node) -> Flow:
    if node.integer("p", 2) != 2:
        raise unsupported(f"p={node.integer('p')}")
    flow, axes = across(node.operand(), [node.integer("axis", -1)])
    return node.add("l2_norm", [flow], axes=axes, epsilon=LEAST_LENGTH)


def identity(node: Node) -> Value:
    value = node.input(0)
    if isinstance(value, Constant):  # the exporter stores equal parameters once, and names the copies this way
        renamed = replace(value, name=node.outputs[0])
        return renamed if renamed.module else value
    return node.operand()


def dropout(node: Node) -> Flow:
    if node.input(2) is not None and node.constant(2).array.any():
        raise InputError(TRAINING)
    return node.operand()
