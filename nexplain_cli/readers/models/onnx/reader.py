"""An ONNX file as a model: its inputs, and its outputs as heads."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.errors import InputError, listed, quoted, reading
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.lengths import Extent, Sides, at_any_length
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.inputs import GraphInputs, read_inputs
from nexplain_cli.readers.models.onnx.node import ROW_BY_ROW, Context
from nexplain_cli.readers.models.onnx.operators.noise import NOTICE
from nexplain_cli.readers.models.onnx.translation import translate
from nexplain_cli.readers.models.onnx.values import Label, OnnxValue, Refusal, SymbolicTensor
from nexplain_cli.readers.models.pipelines.schema import MinMax, as_read, with_pipeline_inputs, without_imputers

Tensors = dict[str, SymbolicTensor]
Pooling = Callable[[GraphBuilder, Ref, Ref | None], Ref]  # of the tokens' states, under their mask
STATES, POOLED, MASK = ("last_hidden_state", "token_embeddings"), ("logits", "sentence_embedding"), "attention_mask"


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
    inputs = read_inputs(file, length)
    context, builder = inputs.context, inputs.context.builder
    context.misfits = misfits
    outputs = translate(file, context, inputs.values, inputs.done)
    scores = _scores(outputs, context)
    states = next((scores[name] for name in STATES if name in scores), None)
    if pooling and states and len(states.shape) == 2 and scores.keys().isdisjoint(POOLED):
        mask = builder.inputs.get(MASK)
        pooled = pooling(builder, builder.reshaped(states.ref, states.shape), mask)
        model = imported_model(builder, {OUTPUT: pooled}, [*aux_inputs, *[MASK] * (mask is not None)], inputs.integers)
        return replace(model.with_head(declared_task="encoder"), files=tuple(file.data_files))
    last = _last_of_a_chain(scores, context)
    if len(scores) == 1:
        scores, last = {OUTPUT: scores[last]}, OUTPUT
    model = _model(file, inputs, scores, [last] if last else list(scores), aux_inputs)
    heads = tuple(_described(head, scores[head.name], outputs, context) for head in model.heads)
    return replace(model, heads=heads, assumptions=tuple(context.assumptions), files=tuple(file.data_files))


def _model(
    file: OnnxFile, inputs: GraphInputs, scores: Tensors, final: list[str], aux_inputs: Collection[str]
) -> Model:
    """Returns the model with a head for each of the scores. Those that are not `final` are intermediate."""
    builder, schema = inputs.context.builder, inputs.schema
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
    """The outputs, but for labels and decisions."""
    for value in outputs.values():
        if isinstance(value, Refusal):
            raise InputError(value.message)
    tensors = {
        name: each for name, each in outputs.items() if isinstance(each, SymbolicTensor) and each.kind == "float"
    }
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


def _last_of_a_chain(tensors: Tensors, context: Context) -> str:
    """The output that is computed from all the others, if any is. They are then only steps on the way to it."""
    name = max(tensors, key=lambda name: tensors[name].ref)
    if len(tensors) == 1:
        return name
    ancestors = {*context.builder.graph({name: tensors[name].ref}).order, *context.builder.inputs.values()}
    if NOTICE in context.assumptions or any(tensor.ref not in ancestors for tensor in tensors.values()):
        return ""
    context.assumptions[f"Of the outputs {listed(tensors)}, using {quoted(name)}, which the others lead to."] = None
    return name


def _described(head: Head, tensor: SymbolicTensor, outputs: dict[str, OnnxValue], context: Context) -> Head:
    """With its classes, and its task where the file says more than the layers show."""
    classes = tensor.classes or _label_classes(outputs, tensor) or (("0", "1") if tensor.positive else None)
    is_regressor = tensor in context.producers and context.producers[tensor].type == "LinearRegressor"
    task = "regression" if is_regressor else "classifier" if tensor.positive else None
    return replace(head, output_names=classes, declared_task=task)


def _label_classes(outputs: dict[str, OnnxValue], tensor: SymbolicTensor) -> tuple[str, ...] | None:
    size = math.prod(tensor.shape)
    for label in outputs.values():
        if isinstance(label, Label) and label.scores == tensor.ref and len(label.classes or ()) == size:
            return label.classes
    return None


def _min_max_scalers(builder: GraphBuilder) -> Iterator[MinMax]:
    """skl2onnx writes a min-max scaler as a product and then a sum, and every other scaler the other way round."""
    for node in builder.nodes:
        if isinstance(node.layer, Rescale) and isinstance(first := builder.nodes[node.inputs[0]].layer, Rescale):
            (factor, shift), (gain, offset) = first.per_unit(), node.layer.per_unit()
            if factor.all() and not shift.any() and (gain == 1).all():
                yield MinMax(factor, offset)
