"""Sampling inside a model. The noise is held at its mean."""

import numpy as np

from nexplain_cli.engine.arrays import check_size
from nexplain_cli.readers.models.onnx.node import OnnxNode
from nexplain_cli.readers.models.onnx.values import Constant, OnnxValue, SymbolicTensor

NOISE = "noise\0"  # as a constant's name, which no file uses
NOTICE = "The model samples noise, which is held at its mean."


def random(node: OnnxNode) -> Constant:
    node.context.assumptions[NOTICE] = None
    mean = node.real("mean", 0.0) if "Normal" in node.type else (node.real("low", 0.0) + node.real("high", 1.0)) / 2
    if node.inputs:
        shapes = node.shapes(0)
    else:
        check_size(shape := tuple(node.integers("shape")))
        shapes = [shape, shape]
    first, second = (np.broadcast_to(np.float32(mean), shape) for shape in shapes)
    return Constant.of(first, second, NOISE)


def is_zero_noise(value: OnnxValue | None) -> bool:
    return isinstance(value, Constant) and value.name == NOISE and not value.array.any()


def zero_noise(node: OnnxNode, like: SymbolicTensor) -> Constant:
    """Returns noise of mean zero in this shape, which stays zero however it is scaled."""
    first, second = (np.broadcast_to(np.float32(0), like.dims_for(rows)) for rows in node.context.batches)
    return Constant.of(first, second, NOISE)
