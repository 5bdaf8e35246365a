"""What the readers of frameworks' files share: tidying a graph, so that every exporter gives the same model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from nexplain_cli.core.head import Head
from nexplain_cli.core.medium import Scaler
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import GraphBuilder
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.engine.layers.rearrange import Reshape
from nexplain_cli.media.table import TableMedium
from nexplain_cli.readers.models.leading_norms import norm_marks, with_marks
from nexplain_cli.readers.models.separation import Separated, separated

HARD_SIGMOID = f"hard_sigmoid:{1 / 6!r}"


def imported_model(
    builder: GraphBuilder,
    outputs: Mapping[str, Ref],
    aux_inputs: Collection[str] = (),
    integers: Collection[str] = (),
    intermediate: Mapping[str, Ref] | None = None,
    columns: bool = False,
) -> Model:
    """Returns the model with these heads, and with further ones for `intermediate` values on the way to them.

    `aux_inputs` names inputs that get no score, and `integers` those that are integers. `columns` says that the one
    input is a table's columns, which are separate inputs in the file.
    """
    whole = _tidied(builder.graph({**outputs, **(intermediate or {})}))
    graph = replace(whole, outputs={name: whole.outputs[name] for name in outputs})
    inputs, network = separated(graph, aux_inputs, integers, columns) or _with_leading_scaler(graph)
    model = Model.of(network, inputs)
    model = _with_output_scaler(model) if len(outputs) == 1 else model
    return _with_intermediate(model, {name: whole.layer(whole.outputs[name]) for name in intermediate or ()})


def _with_intermediate(model: Model, layers: Mapping[str, Layer]) -> Model:
    """Adds a head for each layer that is not preprocessing. They come last, so that they change no layer."""
    places = {model.written.layer(ref): ref for ref in model.written.order}
    refs = {name: places[layer] for name, layer in layers.items() if layer in places}
    if not refs:
        return model
    model = model.with_graph(replace(model.written, outputs={**model.written.outputs, **refs}))
    graph = model.graph
    others = (Head(name, graph.until(graph.outputs[name]), prefix=name, intermediate=True) for name in refs)
    return replace(model, heads=(*model.heads, *others))


def _tidied(graph: Graph) -> Graph:
    """Returns the graph without needless reshapes, and with SiLU and hard swish each as one layer."""
    builder = GraphBuilder()
    copies = {ref: builder.input(name, graph.layer(ref).shape) for name, ref in graph.inputs.items()}
    for ref in graph.order:
        node = graph.nodes[ref]
        if isinstance(node.layer, Reshape):
            source = _before_reshapes(builder, copies[node.inputs[0]])
            copies[ref] = builder.reshaped(source, node.layer.shape, node.name)
        elif gated := _self_gated(graph, ref):
            copies[ref] = builder.activate(gated[0], copies[gated[1]], node.name)
        else:
            copies[ref] = builder.copy(node, [copies[source] for source in node.inputs])
    return builder.graph({name: _before_reshapes(builder, copies[ref]) for name, ref in graph.outputs.items()})


def _before_reshapes(builder: GraphBuilder, ref: Ref) -> Ref:
    while isinstance(builder.nodes[ref].layer, Reshape):
        ref = builder.nodes[ref].inputs[0]
    return ref


def _with_leading_scaler(graph: Graph) -> Separated:
    """Takes the elementwise affine steps that everything else comes after out of the graph, as its scaler."""
    scaler, scaling, passed = None, {}, [graph.source]
    for ref in graph.order:
        layer, previous = graph.layer(ref), passed[-1]
        if graph.nodes[ref].inputs != (previous,) or graph.readers[previous] > 1 or ref in graph.outputs.values():
            break
        if isinstance(layer, Rescale) and abs(layer.factor).min() > 1e-150:
            (mean, scale), (factor, offset) = scaler or (np.zeros(layer.size), np.ones(layer.size)), layer.per_unit()
            scaler = Scaler(mean - offset * scale / factor, scale / factor)
            scaling[ref] = previous
        elif not isinstance(layer, Reshape):
            break
        passed.append(ref)
    builder = GraphBuilder(graph.input_shape)
    # Without the scaling between them, two reshapes may now be neighbours.
    tidy = _tidied(builder.graph(builder.inline(graph, {graph.source: 0}, scaling)))
    builder = GraphBuilder(graph.input_shape)
    network = builder.build(builder.inline(tidy, {tidy.source: 0}))
    marks = norm_marks(graph, passed)[passed[-1]].reshape(3, -1)
    return Separated(with_marks(TableMedium(Schema.numbered(graph.input_shape), scaler), marks), network)


def _with_output_scaler(model: Model) -> Model:
    """Takes out a last step that undoes the scaler, since an autoencoder's error is taken in scaled inputs."""
    network, scaler = model.written, model.medium.scaler
    last = network.nodes[network.output]
    if scaler is None or not isinstance(last.layer, Rescale) or last.inputs != network.order[-2:-1]:
        return model
    undoing = Scaler(*last.layer.per_unit()[::-1])
    if network.output_size != network.input_size:
        return model
    if (abs(np.subtract(undoing, scaler)) > 1e-4 * np.abs(scaler).sum(axis=0)).any():
        return model
    shorter = replace(network, outputs={model.head.name: last.inputs[0]})
    return Model.of(shorter, model.medium).with_head(scaler=undoing)


def _self_gated(graph: Graph, ref: Ref) -> tuple[str, Ref] | None:
    """Returns the activation and its input, if this value is an x times a gate of x."""
    product = _before(graph, ref, factor=1 / 6)
    node = graph.nodes[ref if product is None else product]
    for source, gate in (node.inputs, node.inputs[::-1]) if node.layer.kind == "multiply" else ():
        kind = graph.layer(gate).kind
        if product is None and kind in ("sigmoid", HARD_SIGMOID) and graph.nodes[gate].inputs == (source,):
            return "silu" if kind == "sigmoid" else "hard_swish", source
        ramp = _before(graph, gate, factor=1 / 6) if product is None else gate
        is_ramp = ramp is not None and graph.layer(ramp).kind == "relu6"
        if is_ramp and ramp is not None and _before(graph, graph.nodes[ramp].inputs[0], offset=3) == source:
            return "hard_swish", source
    return None


def _before(graph: Graph, ref: Ref, factor: float = 1, offset: float = 0) -> Ref | None:
    """Returns x, if this value is x * factor + offset."""
    if not isinstance(layer := graph.layer(ref), Rescale):
        return None
    parts = ((layer.factor, factor), (layer.offset, offset))
    fits = all(array.size == 1 and math.isclose(array.item(), number, rel_tol=1e-6) for array, number in parts)
    return graph.nodes[ref].inputs[0] if fits else None
