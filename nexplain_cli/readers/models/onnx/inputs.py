"""The graph's inputs: tensors of numbers, or one input for each column of a table."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape, check_size
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.errors import InputError, listed, located, quoted
from nexplain_cli.readers.models.lengths import Extent, with_length
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.ml.rewrites import rewrite_steps
from nexplain_cli.readers.models.onnx.ml.table import CELL_COST, TEXT, TableInputs
from nexplain_cli.readers.models.onnx.node import ROW_BY_ROW, Context
from nexplain_cli.readers.models.onnx.values import FLOAT_TYPES, TYPE_KINDS, SymbolicTensor

SYMBOLIC_BATCH = 7
FROM_FRAME = "Fit and export the pipeline with a DataFrame of numbers and text, as docs/exporting.md shows."


class GraphInputs(NamedTuple):
    """Where the network begins."""

    context: Context
    values: dict[str, SymbolicTensor]
    done: Collection[int] = ()  # the nodes before it
    schema: Schema | None = None  # of a table
    columns: tuple[str, ...] = ()  # the inputs' names, where each is one value

    @property
    def integers(self) -> list[str]:
        return [name for name, tensor in self.values.items() if tensor.kind != "float"]


def read_inputs(file: OnnxFile, length: Extent) -> GraphInputs:
    stored = {tensor.name for tensor in file.graph.initializer}
    inputs = [item for item in file.graph.input if item.name not in stored]
    if not inputs:
        raise InputError(f"has no inputs. {AGAIN}")
    if len({item.name for item in inputs}) < len(inputs) or not all(isinstance(item.name, str) for item in inputs):
        raise InputError(f"the names of its inputs are repeated or damaged. {AGAIN}")
    if file.from_sklearn:
        rewrite_steps(file)
    return _table(file, inputs) if _is_table(file, inputs) else _tensors(file, inputs, length)


def _tensors(file: OnnxFile, inputs: list[Any], length: Extent) -> GraphInputs:
    context, tensors = _context(file, inputs, GraphBuilder()), {}
    for item in inputs:
        with located(f"input {quoted(item.name)}"):
            shape, kind = _row_shape(file, item, len(inputs) == 1, length), TYPE_KINDS[item.type.tensor_type.elem_type]
            tensors[item.name] = SymbolicTensor(context.builder.input(item.name, shape or (1,)), shape, kind=kind)
    by_column = len(tensors) > 1 and all(math.prod(tensor.shape) == 1 for tensor in tensors.values())
    return GraphInputs(context, tensors, columns=tuple(tensors) if by_column else ())


def _is_table(file: OnnxFile, inputs: list[Any]) -> bool:
    if len(inputs) == 1:  # a single input of floats is an array, whose name (X, input) is seldom a column's
        return _encodes(file) or (file.from_sklearn and _is_column(inputs[0]) and _type(inputs[0]) not in FLOAT_TYPES)
    if file.from_sklearn or any(node.domain == "ai.onnx.ml" for node in file.graph.node):
        return True
    floats = all(_is_column(item) and item.type.tensor_type.elem_type in FLOAT_TYPES for item in inputs)
    stored = {tensor.name for tensor in file.graph.initializer}
    return floats and not any(node.op_type == "Gather" and stored & set(node.input[:1]) for node in file.graph.node)


def _table(file: OnnxFile, inputs: list[Any]) -> GraphInputs:
    if other := next((item for item in inputs if not _has_columns(item)), None):
        raise InputError(
            f"its input {quoted(other.name)} is not a set number of columns of numbers or text. {FROM_FRAME}"
        )
    check_size((sum(_sizes(item)[1] for item in inputs), CELL_COST))
    columns = {item.name: (_type(item), _sizes(item)[1]) for item in inputs}
    table = TableInputs(file, columns, _context(file, inputs[:1], GraphBuilder((1,))))
    context = _context(file, inputs[:1], GraphBuilder(table.schema.shape))
    return GraphInputs(context, table.tensors(context.builder), table.done, table.schema)


def _sizes(item: Any) -> list[int]:
    return [axis.dim_value for axis in item.type.tensor_type.shape.dim]


def _type(item: Any) -> int:
    return item.type.tensor_type.elem_type


def _has_columns(item: Any) -> bool:
    return (_type(item) in TYPE_KINDS or _type(item) == TEXT) and len(_sizes(item)) == 2 and _sizes(item)[1] > 0


def _is_column(item: Any) -> bool:
    return _has_columns(item) and _sizes(item)[1] == 1


def _encodes(file: OnnxFile) -> bool:
    return any(node.op_type in ("OneHotEncoder", "LabelEncoder") for node in file.graph.node)


def _row_shape(file: OnnxFile, item: Any, alone: bool, length: Extent) -> Shape:
    if (kind := TYPE_KINDS.get(item.type.tensor_type.elem_type)) is None:
        advice = FROM_FRAME if file.from_sklearn else "Export the model with an example input of floats or integers."
        raise InputError(f"it is not a tensor of numbers. {advice}")
    sizes = _sizes(item)
    # A lone vector of floats is more often one row than a number for each row.
    if not (2 if alone and (kind == "float" or max(sizes, default=0) > 1) else 1) <= len(sizes) <= 16:
        raise InputError(
            "it needs a batch axis, then the axes of one row. "
            "Export the model with an example input such as x.unsqueeze(0)."
        )
    return with_length([size if size > 0 else None for size in sizes[1:]], length)


def _context(file: OnnxFile, inputs: list[Any], builder: GraphBuilder) -> Context:
    sizes = {item.name: size for item in inputs for size in _sizes(item)[:1] if 0 < size < 1 << 31}
    if len(set(sizes.values())) > 1:
        firsts = listed(f"{name} has {size}" for name, size in sizes.items())
        raise InputError(f"its inputs differ in the size of their first axis ({firsts}). {ROW_BY_ROW}")
    fixed = max(sizes.values(), default=None)
    batch = fixed or SYMBOLIC_BATCH
    return Context(builder, file.opset, (batch, batch + 4), fixed)
