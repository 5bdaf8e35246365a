"""Small ONNX graphs, written as nested expressions."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from nexplain_cli import load_model


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def op(kind, *inputs, **attributes):
    """An expression. Its inputs are "x", other expressions, constants, or None for one left out."""
    return kind, inputs, attributes


def build(expressions, shape=(4,), opset=20, batch="batch"):
    nodes, tensors, made = [], [], {}

    def name_of(item):
        if item is None or isinstance(item, str):
            return item or ""
        if not isinstance(item, tuple):
            array = np.float32(item) if isinstance(item, float) else item
            tensors.append(numpy_helper.from_array(np.asarray(array), f"c{len(tensors)}"))
            return tensors[-1].name
        if id(item) not in made:
            kind, inputs, attributes = item[0], list(map(name_of, item[1])), dict(item[2])
            outputs = [f"v{len(nodes)}_{n}" for n in range(attributes.pop("outputs", 1))]
            nodes.append(helper.make_node(kind, inputs, outputs, f"n{len(nodes)}", **attributes))
            made[id(item)] = outputs[-1]
        return made[id(item)]

    names = map(name_of, expressions if isinstance(expressions, list) else [expressions])
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    source = helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, *shape])
    graph = helper.make_graph(nodes, "test", [source], outputs, tensors)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    )


def loaded(model, folder):
    (folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return load_model(folder / "model.onnx")
