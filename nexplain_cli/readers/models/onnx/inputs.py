"""The graph's inputs: one tensor, or one input for each column of a table."""

from collections.abc import Collection
from typing import Any, NamedTuple

from nexplain_cli.core.inputs.features import Features
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.layers import FLOAT_TYPES, HALF_TYPES
from nexplain_cli.readers.models.onnx.node import Context
from nexplain_cli.readers.models.onnx.preprocessing import KINDS
from nexplain_cli.readers.models.onnx.table import Table
from nexplain_cli.readers.models.onnx.values import Flow

SYMBOLIC_BATCH = 7
FROM_FRAME = "Fit and export the pipeline with a DataFrame of numbers and text, as skl2onnx.to_onnx(pipeline, X[:1])."
FROM_MODULE = "Export it with its weights, wrapped in a module that takes one tensor and splits it."


class Start(NamedTuple):
    """Where the network begins."""

    context: Context
    values: dict[str, Flow]
    done: Collection[int] = ()  # the nodes before it
    features: Features | None = None


def read_inputs(file: OnnxFile) -> Start:
    stored = {tensor.name for tensor in file.graph.initializer}
    inputs = [item for item in file.graph.input if item.name not in stored]
    if not inputs:
        raise InputError(f"has no inputs. {AGAIN}")
    if len(inputs) == 1 and not _is_lone_column(file, inputs[0]):
        with located(f"input {quoted(inputs[0].name)}"):
            shape = _row_shape(file, inputs[0])
            return Start(_context(file, inputs[0], shape), {inputs[0].name: Flow(0, shape)})
    if other := next((item for item in inputs if not _is_column(item)), None):
        raise InputError(
            f"has {len(inputs)} inputs ({listed(item.name for item in inputs)}), and {quoted(other.name)} is not a "
            f"single column of numbers or text. {FROM_FRAME if file.from_sklearn else FROM_MODULE}"
        )
    kinds = {item.name: KINDS[item.type.tensor_type.elem_type] for item in inputs}
    if len(kinds) < len(inputs) or not all(isinstance(name, str) for name in kinds):
        raise InputError(f"the names of its inputs are repeated or damaged. {AGAIN}")
    table = Table(file, kinds, _context(file, inputs[0], (1,)))
    context = _context(file, inputs[0], table.features.shape)
    return Start(context, table.flows(context), table.done, table.features)


def _sizes(item: Any) -> list[int]:
    return [axis.dim_value for axis in item.type.tensor_type.shape.dim]


def _is_column(item: Any) -> bool:
    return item.type.tensor_type.elem_type in KINDS and _sizes(item)[1:] == [1]


def _is_lone_column(file: OnnxFile, item: Any) -> bool:
    """A single input of floats is an array, whose name (X, input) is seldom a column's, unless it is encoded."""
    floats = item.type.tensor_type.elem_type in FLOAT_TYPES
    return _is_column(item) and (_encodes(file) or (file.from_sklearn and not floats))


def _encodes(file: OnnxFile) -> bool:
    return any(node.op_type == "OneHotEncoder" for node in file.graph.node)


def _row_shape(file: OnnxFile, item: Any) -> Shape:
    if _encodes(file):
        raise InputError(f"OneHotEncoder is supported on named columns, but this is an array. {FROM_FRAME}")
    if item.type.tensor_type.elem_type not in (*FLOAT_TYPES, *HALF_TYPES):
        advice = FROM_FRAME if file.from_sklearn else "Export the model with an example input of float32."
        raise InputError(f"it is not a tensor of floats. {advice}")
    if not 2 <= len(sizes := _sizes(item)) <= 16:
        raise InputError(
            "it needs a batch axis, then the axes of one row. "
            "Export the model with an example input such as x.unsqueeze(0)."
        )
    if min(sizes[1:]) < 1:
        raise InputError("its size is not fixed. Export the model with only the first axis, the batch, dynamic.")
    return tuple(sizes[1:])


def _context(file: OnnxFile, item: Any, shape: Shape) -> Context:
    fixed = size if 0 < (size := _sizes(item)[0]) < 1 << 31 else None
    batch = fixed or SYMBOLIC_BATCH
    return Context(GraphBuilder(shape), file.opset, (batch, batch + 4), fixed)
