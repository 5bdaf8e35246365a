"""Dense and normalising layers, and nodes that do nothing once a model is trained."""

from dataclasses import replace

from nexplain_cli.errors import InputError, listed
from nexplain_cli.readers.models.onnx.arithmetic import along, per_row, rescaled
from nexplain_cli.readers.models.onnx.node import MIXES_ROWS, TRAINING, Node, malformed, row_axis, unsupported
from nexplain_cli.readers.models.onnx.values import Constant, Flow, Value

FLOAT_TYPES = (1, 11)
HALF_TYPES = (10, 16)


def gemm(node: Node) -> Flow:
    flow, weights = node.flow(), node.weights(1)
    if node.integer("transA", 0):
        raise InputError(f"with transA=1 {MIXES_ROWS}")
    if len(flow.shape) != 1 or weights.ndim != 2 or _rank(node.input(2)) > 2:
        ranks = listed(_rank(value) for value in node.inputs if value)
        raise InputError(
            f"Gemm takes matrices, but its inputs have ranks {ranks}. Use MatMul and Add, or flatten first."
        )
    weights = (weights.T if node.integer("transB", 0) else weights) * node.real("alpha", 1.0)
    beta, bias, units = node.real("beta", 1.0), None, weights.shape[1:]
    computed_bias = isinstance(node.input(2), Flow)
    if not computed_bias and node.trained(2) is not None:
        bias = along(per_row(node, 2, units) * beta, units, range(1))
        if bias is None:
            raise malformed("its bias does not fit its weights")
    product = node.add("dense", [flow], node.layer_name(1, 2), weights=weights, bias=bias)
    return node.add("add", [product, node.flow(2)], coefficients=[1.0, beta]) if computed_bias else product


def _rank(value: Value | None) -> int:
    return len(value.shape) + 1 if isinstance(value, Flow) else value.array.ndim if isinstance(value, Constant) else 0


def matmul(node: Node) -> Flow:
    if isinstance(node.input(1), Flow):
        raise unsupported("a matrix product with a computed value on the right, as in attention,")
    flow, weights = node.flow(), node.weights(1)
    if not flow.shape:
        raise InputError(MIXES_ROWS)
    if weights.ndim not in (1, 2):
        raise unsupported(f"a product with weights of shape {list(weights.shape)}")
    product = node.add("dense", [flow], node.layer_name(1), weights=weights.reshape(len(weights), -1))
    return product if weights.ndim == 2 else node.reshape(product, flow.shape[:-1])


def batch_norm(node: Node) -> Flow:
    if node.integer("training_mode", 0) or any(node.outputs[1:]):
        raise InputError(TRAINING)
    return node.add(
        "batch_norm",
        [node.flow()],
        node.layer_name(1, 2, 3),
        gain=node.trained(1, neutral=1),
        bias=node.trained(2),
        mean=node.weights(3),
        variance=node.weights(4),
        epsilon=node.real("epsilon", 1e-5),
    )


def layer_norm(node: Node) -> Flow:
    flow = node.flow()
    axes = range(row_axis(node.integer("axis", -1), flow.shape), len(flow.shape))
    parts = {
        key: per_row(node, index, flow.shape)
        for key, index, neutral in (("gain", 1, 1), ("bias", 2, 0))
        if node.trained(index, neutral) is not None
    }
    vectors = {key: along(part, flow.shape, axes) for key, part in parts.items()}
    name, epsilon = node.layer_name(1, 2), node.real("epsilon", 1e-5)
    if all(vector is not None for vector in vectors.values()):
        return node.add("layer_norm", [flow], name, axes=list(axes), epsilon=epsilon, **vectors)
    standard = node.add("layer_norm", [flow], name, axes=list(axes), epsilon=epsilon)
    return rescaled(node, standard, **{"factor" if key == "gain" else "offset": part for key, part in parts.items()})


def identity(node: Node) -> Value:
    value = node.input(0)
    if isinstance(value, Constant):  # the exporter stores equal parameters once, and names the copies this way
        renamed = replace(value, name=node.outputs[0])
        return renamed if renamed.module else value
    return node.flow(any_layout=True)


def dropout(node: Node) -> Flow:
    if node.input(2) is not None and node.constant(2).array.any():
        raise InputError(TRAINING)
    return node.flow(any_layout=True)


def cast(node: Node) -> Flow:
    if node.integer("to") in HALF_TYPES:
        node.context.assumptions["The file rounds values to half precision; they are computed in full."] = None
    elif node.integer("to") not in FLOAT_TYPES:
        raise unsupported("a cast to anything but floats")
    return node.flow(any_layout=True)


def cast_like(node: Node) -> Value:
    value, like = node.inputs
    if value is None or (isinstance(like, Constant) and like.array.dtype.kind != "f"):
        raise unsupported("a cast to anything but floats")
    if isinstance(value, Constant) and value.array.dtype.kind != "f":
        return Constant(value.array.astype(float), other=None if value.other is None else value.other.astype(float))
    return value
