"""An ONNX file as a model: its inputs as tensors or as a table's columns, and its outputs as heads."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape, check_size
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.errors import InputError, listed, located, quoted, reading
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.lengths import Extent, Sides, at_any_length, with_length
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.ml.rewrites import rewrite_steps
from nexplain_cli.readers.models.onnx.ml.table import CELL_COST, TEXT, TableInputs
from nexplain_cli.readers.models.onnx.node import ROW_BY_ROW, Context
from nexplain_cli.readers.models.onnx.operators.folding import NOTICE
from nexplain_cli.readers.models.onnx.translation import translate
from nexplain_cli.readers.models.onnx.values import FLOAT_TYPES, TYPE_KINDS, Label, OnnxValue, SymbolicTensor
from nexplain_cli.readers.models.pipelines.schema import MinMax, as_read, with_pipeline_inputs, without_imputers

Tensors = dict[str, SymbolicTensor]
Pooling = Callable[[GraphBuilder, Ref, Ref | None], Ref]  # pools the tokens' states under their mask
STATES, POOLED, MASK = ("last_hidden_state", "token_embeddings"), ("logits", "sentence_embedding"), "attention_mask"
SYMBOLIC_BATCH = 7
FROM_FRAME = "Fit and export the pipeline with a DataFrame of numbers and text, as docs/models.md shows."


class GraphInputs(NamedTuple):
    """The tensors that the network starts from, by their names in the file."""

    context: Context
    values: dict[str, SymbolicTensor]
    done: Collection[int] = ()  # the nodes that come before the network
    schema: Schema | None = None  # of a table
    columns: tuple[str, ...] = ()  # the inputs' names, where each is one value

    @property
    def integers(self) -> list[str]:
        return [name for name, tensor in self.values.items() if tensor.kind != "float"]


def read_onnx(
    path: Path, aux_inputs: Collection[str] = (), pooling: Pooling | None = None, image: Sides | None = None
) -> Model:
    with reading(path):
        misfits: list[int] = []
        return at_any_length(partial(_translated, OnnxFile(path), aux_inputs, pooling, misfits), misfits, image)


@np.errstate(all="ignore")
def _translated(
    file: OnnxFile, aux_inputs: Collection[str], pooling: Pooling | None, misfits: list[int], length: Extent
) -> Model:
    inputs = _read_inputs(file, length)
    context, builder = inputs.context, inputs.context.builder
    context.misfits = misfits
    outputs = translate(file, context, inputs.values, inputs.done)
    scores = _scores(outputs, context)
    states = next((scores[name] for name in STATES if name in scores), None)
    if pooling and states and len(states.shape) == 2 and scores.keys().isdisjoint(POOLED):
        mask = builder.inputs.get(MASK)
        pooled = pooling(builder, builder.reshaped(states.ref, states.shape), mask)
        model = imported_model(builder, {OUTPUT: pooled}, [*aux_inputs, *[MASK] * (mask is not None)], inputs.integers)
        heads = model.with_head(declared_task="encoder").heads
    else:
        scores = scores if len(scores) > 1 else {OUTPUT: next(iter(scores.values()))}
        model = _model(file, inputs, scores, aux_inputs)
        heads = tuple(_described(head, scores[head.name], outputs, context) for head in model.heads)
    return replace(model, heads=heads, assumptions=tuple(context.assumptions), files=tuple(file.data_files))


def _model(file: OnnxFile, inputs: GraphInputs, scores: Tensors, aux_inputs: Collection[str]) -> Model:
    """Returns the model with a head for each of the scores."""
    builder, schema, final = inputs.context.builder, inputs.schema, _final_outputs(scores, inputs.context)
    graph = builder.graph({name: scores[name].positive or scores[name].ref for name in (*final, *scores)})
    if schema:
        graph, schema = as_read(*without_imputers(graph, schema))
    elif file.from_sklearn:
        graph, schema = without_imputers(graph, Schema.numbered(graph.input_shape))
    others = dict(graph.outputs)
    heads = {name: others.pop(name) for name in final}
    model = imported_model(GraphBuilder.of(graph), heads, aux_inputs, inputs.integers, others, bool(inputs.schema))
    if schema:
        return with_pipeline_inputs(model, schema, _min_max_scalers(builder) if file.from_sklearn else ())
    if inputs.columns:
        return model.with_medium(schema=replace(model.schema.renamed(inputs.columns), names_optional=True))
    return model


def _scores(outputs: dict[str, OnnxValue], context: Context) -> Tensors:
    """Returns the outputs that are floats. Labels and decisions are left aside."""
    computed = {name: value for name, value in outputs.items() if isinstance(value, SymbolicTensor)}
    tensors = {name: tensor for name, tensor in computed.items() if tensor.kind == "float"}
    if not tensors:
        raise InputError(
            "its outputs are only labels or constants, which cannot be explained. "
            "Export a model that returns its scores, without the final ArgMax."
        )
    for name, tensor in tensors.items():
        if not isinstance(name, str):
            raise InputError(f"the names of its outputs are damaged. {AGAIN}")
        axis = tensor.batch.axis or 0
        in_order = math.prod(tensor.dims[: axis + 1]) == (tensor.batch.inner or 1)
        if tensor.batch.known and context.fixed_batch != 1 and not in_order:
            raise InputError(f"its output {quoted(name)} mixes the rows of a batch along its first axis. {ROW_BY_ROW}")
    return tensors


def _final_outputs(tensors: Tensors, context: Context) -> list[str]:
    """Returns the one output that is computed from all the others, which are then intermediate, or else all."""
    name = max(tensors, key=lambda name: tensors[name].ref)
    ancestors = {*context.builder.graph({name: tensors[name].ref}).order, *context.builder.inputs.values()}
    if len(tensors) == 1 or NOTICE in context.assumptions or any(one.ref not in ancestors for one in tensors.values()):
        return list(tensors)
    context.assumptions[f"Of the outputs {listed(tensors)}, using {quoted(name)}, which the others lead to."] = None
    return [name]


def _described(head: Head, tensor: SymbolicTensor, outputs: dict[str, OnnxValue], context: Context) -> Head:
    """Returns the head with its classes, and with its task where the file says more than the layers show."""
    named = (label.classes for label in outputs.values() if isinstance(label, Label) and label.scores == tensor.ref)
    fitting = (names for names in named if len(names or ()) == math.prod(tensor.shape))
    classes = tensor.classes or next(fitting, ("0", "1") if tensor.positive else None)
    is_regressor = tensor in context.producers and context.producers[tensor].type == "LinearRegressor"
    task = "regression" if is_regressor else "classifier" if tensor.positive else None
    return replace(head, output_names=classes, declared_task=task)


def _min_max_scalers(builder: GraphBuilder) -> Iterator[MinMax]:
    """Yields each product that a sum follows, since skl2onnx writes every other scaler the other way round."""
    for node in builder.nodes:
        if isinstance(node.layer, Rescale) and isinstance(first := builder.nodes[node.inputs[0]].layer, Rescale):
            (factor, shift), (gain, offset) = first.per_unit(), node.layer.per_unit()
            if factor.all() and not shift.any() and (gain == 1).all():
                yield MinMax(factor, offset)


def _read_inputs(file: OnnxFile, length: Extent) -> GraphInputs:
    stored = {tensor.name for tensor in file.graph.initializer}
    inputs = [item for item in file.graph.input if item.name not in stored]
    if not inputs:
        raise InputError(f"has no inputs. {AGAIN}")
    if len({item.name for item in inputs}) < len(inputs) or not all(isinstance(item.name, str) for item in inputs):
        raise InputError(f"the names of its inputs are repeated or damaged. {AGAIN}")
    if file.from_sklearn:
        rewrite_steps(file)
    return _table_inputs(file, inputs) if _is_table(file, inputs) else _tensor_inputs(file, inputs, length)


def _tensor_inputs(file: OnnxFile, inputs: list[Any], length: Extent) -> GraphInputs:
    context, tensors = _context(file, inputs, GraphBuilder()), {}
    for item in inputs:
        with located(f"input {quoted(item.name)}"):
            shape, kind = _row_shape(file, item, len(inputs) == 1, length), TYPE_KINDS[_type(item)]
            tensors[item.name] = SymbolicTensor(context.builder.input(item.name, shape or (1,)), shape, kind=kind)
    by_column = len(tensors) > 1 and all(math.prod(tensor.shape) == 1 for tensor in tensors.values())
    return GraphInputs(context, tensors, columns=tuple(tensors) if by_column else ())


def _is_table(file: OnnxFile, inputs: list[Any]) -> bool:
    if len(inputs) == 1:  # a single input of floats is an array, whose name (X, input) is seldom a column's
        encodes = any(node.op_type in ("OneHotEncoder", "LabelEncoder") for node in file.graph.node)
        return encodes or (file.from_sklearn and _is_column(inputs[0]) and _type(inputs[0]) not in FLOAT_TYPES)
    if file.from_sklearn or any(node.domain == "ai.onnx.ml" for node in file.graph.node):
        return True
    floats = all(_is_column(item) and _type(item) in FLOAT_TYPES for item in inputs)
    stored = {tensor.name for tensor in file.graph.initializer}
    return floats and not any(node.op_type == "Gather" and stored & set(node.input[:1]) for node in file.graph.node)


def _table_inputs(file: OnnxFile, inputs: list[Any]) -> GraphInputs:
    for name in (item.name for item in inputs if not _has_columns(item)):
        raise InputError(f"its input {quoted(name)} is not a set number of columns of numbers or text. {FROM_FRAME}")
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


def _row_shape(file: OnnxFile, item: Any, alone: bool, length: Extent) -> Shape:
    if (kind := TYPE_KINDS.get(_type(item))) is None:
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
