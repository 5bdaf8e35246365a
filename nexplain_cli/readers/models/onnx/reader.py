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
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.errors import InputError, listed, quoted, reading
from nexplain_cli.readers.models.imported import imported_model, with_min_max
from nexplain_cli.readers.models.lengths import Extent, Sides, at_any_length
from nexplain_cli.readers.models.onnx.file import AGAIN, OnnxFile
from nexplain_cli.readers.models.onnx.inputs import read_inputs
from nexplain_cli.readers.models.onnx.node import ROW_BY_ROW, Context
from nexplain_cli.readers.models.onnx.operators.noise import NOTICE
from nexplain_cli.readers.models.onnx.translation import translate
from nexplain_cli.readers.models.onnx.values import Flow, Label, Refusal, Value
from nexplain_cli.readers.models.pipelines.schema import settled

Pooling = Callable[[GraphBuilder, Ref, Ref | None], Ref]  # of the tokens' states, under their mask
STATES, POOLED, MASK = ("last_hidden_state", "token_embeddings"), ("logits", "sentence_embedding"), "attention_mask"


def read_onnx(
    path: Path, aux_inputs: Collection[str] = (), pooling: Pooling | None = None, image: Sides | None = None
) -> Model:
    with reading(path):
        misfits: list[int] = []
        return at_any_length(partial(_translated, OnnxFile(path), aux_inputs, pooling, misfits), misfits, image)


def _translated(
    file: OnnxFile, aux_inputs: Collection[str], pooling: Pooling | None, misfits: list[int], length: Extent
) -> Model:
    with np.errstate(all="ignore"):
        start = read_inputs(file, length)
        context = start.context
        context.misfits = misfits
        outputs = translate(file, context, start.values, start.done)
        flows = _scores(outputs, context)
        integers = [name for name, flow in start.values.items() if flow.kind != "float"]
        states = next((flows[name] for name in STATES if name in flows), None)
        if pooling and states and len(states.shape) == 2 and flows.keys().isdisjoint(POOLED):
            mask = context.builder.inputs.get(MASK)
            pooled = pooling(context.builder, context.builder.reshaped(states.number, states.shape), mask)
            model = imported_model(
                context.builder, {OUTPUT: pooled}, [*aux_inputs, *[MASK] * (mask is not None)], integers
            )
            return replace(model.with_head(declared_task="encoder"), files=tuple(file.data_files))
        refs = {name: flow.positive or flow.number for name, flow in flows.items()}
        last = _last_of_a_chain(flows, context)
        heads = {OUTPUT if len(flows) == 1 else last: refs.pop(last)} if last else refs
        builder, schema, everything = context.builder, start.features, {**heads, **refs}
        if schema or (file.from_sklearn and len(builder.inputs) == 1):
            graph = builder.graph(everything)
            graph, schema = settled(graph, schema or Schema.numbered(graph.input_shape), schema is not None)
            builder, everything = GraphBuilder.of(graph), dict(graph.outputs)
        heads = {name: everything.pop(name) for name in heads}
        model = imported_model(builder, heads, aux_inputs, integers, everything, columns=start.features is not None)
        for factor, offset in _min_max_steps(context.builder) if file.from_sklearn else ():
            model = with_min_max(model, factor, offset)
        described = (_described(head, flows.get(head.name) or flows[last], outputs, context) for head in model.heads)
        model = replace(model, heads=tuple(described))
        if start.columns:
            model = model.with_medium(schema=replace(model.schema.renamed(start.columns), names_optional=True))
        return replace(
            model.with_medium(schema=replace(schema, wiring=model.schema.wiring) if schema else model.schema),
            assumptions=tuple(context.assumptions),
            files=tuple(file.data_files),
        )


def _scores(outputs: dict[str, Value], context: Context) -> dict[str, Flow]:
    """The outputs, but for labels and decisions."""
    for value in outputs.values():
        if isinstance(value, Refusal):
            raise InputError(value.message)
    flows = {name: value for name, value in outputs.items() if isinstance(value, Flow) and value.kind == "float"}
    if not flows:
        raise InputError(
            "its outputs are only labels or constants, which cannot be explained. "
            "Export a model that returns its scores, without the final ArgMax."
        )
    for name, flow in flows.items():
        if not isinstance(name, str):
            raise InputError(f"the names of its outputs are damaged. {AGAIN}")
        axis = flow.batch.axis or 0
        in_order = math.prod(flow.full[: axis + 1]) == (flow.batch.inner or 1)
        if flow.batch.known and context.fixed_batch != 1 and not in_order:
            raise InputError(f"its output {quoted(name)} mixes the rows of a batch along its first axis. {ROW_BY_ROW}")
    return flows


def _last_of_a_chain(flows: dict[str, Flow], context: Context) -> str:
    """The output that is computed from all the others, if any is. They are then only steps on the way to it."""
    name = max(flows, key=lambda name: flows[name].number)
    if len(flows) == 1:
        return name
    ancestors = {*context.builder.graph({name: flows[name].number}).order, *context.builder.inputs.values()}
    if NOTICE in context.assumptions or any(flow.number not in ancestors for flow in flows.values()):
        return ""
    context.assumptions[f"Of the outputs {listed(flows)}, using {quoted(name)}, which the others lead to."] = None
    return name


def _described(head: Head, flow: Flow, outputs: dict[str, Value], context: Context) -> Head:
    """With its classes, and its task where the file says more than the layers show."""
    classes = flow.classes or _label_classes(outputs, flow) or (("0", "1") if flow.positive else None)
    is_regressor = flow in context.origins and context.origins[flow].type == "LinearRegressor"
    task = "regression" if is_regressor else "classifier" if flow.positive else None
    return replace(head, output_names=classes, declared_task=task)


def _label_classes(outputs: dict[str, Value], flow: Flow) -> tuple[str, ...] | None:
    size = math.prod(flow.shape)
    for label in outputs.values():
        if isinstance(label, Label) and label.scores == flow.number and len(label.classes or ()) == size:
            return label.classes
    return None


def _min_max_steps(builder: GraphBuilder) -> Iterator[tuple[Array, Array]]:
    """skl2onnx writes a min-max scaler as a product and then a sum, and every other scaler the other way round."""
    for node in builder.nodes:
        if isinstance(node.layer, Rescale) and isinstance(first := builder.nodes[node.inputs[0]].layer, Rescale):
            (factor, shift), (gain, offset) = first.per_unit(), node.layer.per_unit()
            if factor.all() and not shift.any() and (gain == 1).all():
                yield factor, offset
