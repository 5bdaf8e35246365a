"""A leading batch norm serves as a model's scaler, until a wrapper puts a scaler of its own before it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.engine.layers.normalisation import BatchNorm
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.media.series import SeriesMedium


def norm_marks(graph: Graph, scaling: Collection[Ref]) -> dict[Ref, Array]:
    """Returns three arrays for each of the values that become the scaler.

    The first two are what a batch norm makes of its mean less and plus one deviation, and are 0 without a norm.
    The third is 1 where something else has scaled the value.
    """
    marks = {ref: np.zeros((3, *graph.layer(ref).shape)) for ref in (graph.source, *scaling)}
    for ref in filter(scaling.__contains__, graph.order):
        node, layer = graph.nodes[ref], graph.layer(ref)
        parts = [marks.get(source, np.zeros((3, *graph.layer(source).shape))) for source in node.inputs]
        if isinstance(layer, Rearrangement):
            marks[ref] = layer.linear(*parts).copy()
        elif isinstance(layer, BatchNorm) and node.recipe:
            options = node.recipe.options
            deviation = np.sqrt(options["variance"] + options.get("epsilon", 1e-5))
            ends = (options["mean"] + sign * deviation for sign in (-1, 1))
            marks[ref][:2] = [np.broadcast_to(end.reshape(layer.factor.shape), layer.shape) for end in ends]
            marks[ref][:2], marks[ref][2] = layer.forward(marks[ref][:2]), parts[0][2]
        elif isinstance(layer, Rescale) and (steps := _folded_norm(graph, ref)):
            centre = layer.offset if len(steps) == 3 else 0
            marks[ref][0], marks[ref][1] = centre - 1, centre + 1
            marks[ref][2] = marks[graph.nodes[steps[0]].inputs[0]][2]
        elif isinstance(layer, Rescale):
            marks[ref][:2], marks[ref][2] = layer.forward(parts[0][:2]) * (parts[0][0] != parts[0][1]), 1
    return marks


def _folded_norm(graph: Graph, last: Ref) -> list[Ref]:
    """Returns the steps of a batch norm that an exporter wrote as a product and a sum, perhaps after its mean.

    A standardising scaler ends with the product instead.
    """
    steps: list[Ref] = []
    for is_sum in (True, False, True):
        layer = graph.layer(ref := graph.nodes[steps[0]].inputs[0] if steps else last)
        if type(layer) is not Rescale or np.any(layer.factor != 1 if is_sum else layer.offset):
            break
        steps.insert(0, ref)
    return steps if len(steps) > 1 else []


def with_marks(inputs: Medium, marks: Array) -> Medium:
    """Returns the medium with the marks of `norm_marks`, which are given as (3, inputs)."""
    if inputs.scaler is None or not marks[:2].any():
        return inputs
    return replace(inputs, min_max=marks[:2], scaler_is_norm=not marks[2].any())


def with_norm_as_layer(model: Model) -> Model:
    """Returns the same model with no scaler, and with its batch norm as the first layer again."""
    scaler = model.medium.scaler
    assert scaler is not None
    low, high = model.medium.min_max * np.ones_like(scaler.mean)
    bias, gain = (low + high) / 2, np.copysign(np.where(low == high, 1, (high - low) / 2), scaler.scale)
    arrays = {"mean": scaler.mean + scaler.scale * bias, "variance": (scaler.scale * gain) ** 2}
    options = _by_channel(arrays | {"gain": gain, "bias": bias}, model.written.input_shape)
    resize = model.resize and partial(_resized, model.resize, options)
    return replace(_with_first_layer(model, options), resize=resize)


def _by_channel(arrays: dict[str, Array], shape: Shape) -> dict[str, Any]:
    """Returns the layer's options, with a number for each channel if that serves, since it then fits any length."""
    for channels, axis in (("last", -1), ("first", 0)):
        lines = {
            key: np.moveaxis(each.reshape(shape), axis, -1).reshape(-1, shape[axis]) for key, each in arrays.items()
        }
        if all((each == each[0]).all() for each in lines.values()):
            return {key: each[0] for key, each in lines.items()} | {"channels": channels}
    return arrays


def _resized(resize: Callable[[int], Model], options: dict[str, Any], length: int) -> Model:
    return _with_first_layer(resize(length), options)


def _with_first_layer(model: Model, options: dict[str, Any]) -> Model:
    graph, builder = model.written, GraphBuilder()
    copies = {ref: builder.input(name, graph.layer(ref).shape) for name, ref in graph.inputs.items()}
    source = builder.reshaped(0, graph.input_shape if "channels" in options else (graph.input_size,))
    normed = builder.add("batch_norm", [source], epsilon=0.0, **options)
    copies[graph.source] = builder.reshaped(normed, graph.input_shape)
    model = model.with_graph(builder.build(builder.inline(graph, copies)))
    model = model.with_medium(line_scaler=None) if isinstance(model.medium, SeriesMedium) else model
    return model.with_medium(scaler=None, min_max=np.zeros((2, 1)), scaler_is_norm=False)
