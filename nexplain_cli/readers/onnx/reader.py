"""An ONNX file as a model: its one input, and the one output that is explained."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.builder import NetworkBuilder
from nexplain_cli.errors import InputError, listed, located, quoted, reading
from nexplain_cli.readers.imported import imported_model
from nexplain_cli.readers.onnx.file import OnnxFile
from nexplain_cli.readers.onnx.layers import FLOAT_TYPES, HALF_TYPES
from nexplain_cli.readers.onnx.node import Context
from nexplain_cli.readers.onnx.translation import translate
from nexplain_cli.readers.onnx.values import Flow, Label, Refusal, Value

SYMBOLIC_BATCH = 7


def read_onnx(path: Path) -> Model:
    with reading(path), np.errstate(all="ignore"):
        file = OnnxFile(path)
        source = _only_input(file.graph)
        with located(f"input {quoted(source.name)}"):
            context = _context(source.type.tensor_type, file.opset)
        outputs = translate(file, context, source.name)
        flow = _explained_output(outputs, context)
        model = imported_model(context.builder, flow.positive or flow.number)
        classes = flow.classes or _label_classes(outputs, flow)
        return replace(
            model,
            output_names=classes or (("0", "1") if flow.positive else None),
            declared_task=_task(flow),
            assumptions=tuple(context.assumptions),
            files=tuple(file.data_files),
        )


def _only_input(graph: Any) -> Any:
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [item for item in graph.input if item.name not in stored]
    if len(inputs) != 1:
        raise InputError(
            f"has {len(inputs)} inputs ({listed(item.name for item in inputs)}), but one is supported. "
            "Export it with its weights, wrapped in a module that takes one tensor and splits it."
        )
    return inputs[0]


def _context(declared: Any, opset: int) -> Context:
    if declared.elem_type not in (*FLOAT_TYPES, *HALF_TYPES):
        raise InputError("it is not a tensor of floats. Export the model with an example input of float32.")
    sizes = [axis.dim_value for axis in declared.shape.dim]
    if not 2 <= len(sizes) <= 16:
        raise InputError(
            "it needs a batch axis, then the axes of one row. "
            "Export the model with an example input such as x.unsqueeze(0)."
        )
    if min(sizes[1:]) < 1:
        raise InputError("its size is not fixed. Export the model with only the first axis, the batch, dynamic.")
    fixed = sizes[0] if 0 < sizes[0] < 1 << 31 else None
    batch = fixed or SYMBOLIC_BATCH
    return Context(NetworkBuilder(tuple(sizes[1:])), opset, (batch, batch + 4), fixed)


def _explained_output(outputs: dict[str, Value], context: Context) -> Flow:
    """Labels are left aside. Of several outputs, one must be computed from all the others."""
    for value in outputs.values():
        if isinstance(value, Refusal):
            raise InputError(value.message)
    flows = {name: value for name, value in outputs.items() if isinstance(value, Flow)}
    if not flows:
        raise InputError(
            "its outputs are only labels or constants, which cannot be explained. "
            "Export a model that returns its scores, without the final ArgMax."
        )
    name = max(flows, key=lambda name: flows[name].number)
    ancestors = {flows[name].number}
    for number in range(flows[name].number, 0, -1):
        if number in ancestors:
            ancestors.update(context.builder.nodes[number - 1].inputs)
    if any(flow.number not in ancestors for flow in flows.values()):
        raise InputError(
            f"has separate outputs ({listed(flows)}), but one is supported. "
            "Export a module that returns only the one to explain, or all of them concatenated."
        )
    if len(flows) > 1:
        context.assumptions[f"Of the outputs {listed(flows)}, using {quoted(name)}, which the others lead to."] = None
    return flows[name]


def _task(flow: Flow) -> str | None:
    """Only where the file says more than the layers show."""
    if flow.origin and flow.origin.type == "LinearRegressor":
        return "regression"
    return "classifier" if flow.positive else None


def _label_classes(outputs: dict[str, Value], flow: Flow) -> tuple[str, ...] | None:
    size = math.prod(flow.shape)
    for label in outputs.values():
        if isinstance(label, Label) and label.scores == flow.number and len(label.classes or ()) == size:
            return label.classes
    return None
