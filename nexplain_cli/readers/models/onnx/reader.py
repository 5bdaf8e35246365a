"""An ONNX file as a model: its inputs, and the one output that is explained."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.engine.builder import OUTPUT
from nexplain_cli.errors import InputError, listed, quoted, reading
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.onnx.file import OnnxFile
from nexplain_cli.readers.models.onnx.inputs import read_inputs
from nexplain_cli.readers.models.onnx.node import Context
from nexplain_cli.readers.models.onnx.translation import translate
from nexplain_cli.readers.models.onnx.values import Flow, Label, Refusal, Value


def read_onnx(path: Path, held: Collection[str] = ()) -> Model:
    with reading(path), np.errstate(all="ignore"):
        file = OnnxFile(path)
        start = read_inputs(file)
        context = start.context
        outputs = translate(file, context, start.values, start.done)
        flow = _explained_output(outputs, context)
        model = imported_model(context.builder, {OUTPUT: flow.positive or flow.number}, held)
        classes = flow.classes or _label_classes(outputs, flow)
        model = model.with_head(
            output_names=classes or (("0", "1") if flow.positive else None), declared_task=_task(flow)
        )
        return replace(
            model.with_inputs(layout=start.features or model.layout),
            assumptions=tuple(context.assumptions),
            files=tuple(file.data_files),
        )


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
            ancestors.update(context.builder.nodes[number].inputs)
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
