"""What the readers of frameworks' files share: tidying a graph, so that every exporter gives the same model."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nexplain_cli.core.model import Model, Scaler
from nexplain_cli.engine.builder import NetworkBuilder
from nexplain_cli.engine.network import Node
from nexplain_cli.engine.rearrange import Reshape
from nexplain_cli.engine.rescale import Rescale


def imported_model(graph: NetworkBuilder, output: int) -> Model:
    """The model that ends at this value. Unused layers and needless reshapes go; a leading rescale is the scaler."""
    while output and isinstance(graph.nodes[output - 1].layer, Reshape):
        output = graph.nodes[output - 1].inputs[0]
    used = _ancestors(graph, output)
    scaler, scaling = _leading_scaler(used)
    builder, renumbered = NetworkBuilder(graph.input_shape), {0: 0}
    for value, node in used.items():
        inputs = [renumbered[source] for source in node.inputs]
        if value in scaling:
            renumbered[value] = inputs[0]
        elif isinstance(node.layer, Reshape):
            renumbered[value] = _reshaped(builder, inputs[0], node)
        elif (gated := _self_gated(used, node)) is not None:
            renumbered[value] = builder.activate("silu", renumbered[gated], node.name)
        else:
            renumbered[value] = builder.copy(node, inputs)
    # Merging layers leaves some unread.
    tidy = NetworkBuilder(graph.input_shape)
    kept = {0: 0}
    for value, node in _ancestors(builder, renumbered[output]).items():
        kept[value] = tidy.copy(node, [kept[source] for source in node.inputs])
    return _with_output_scaler(replace(Model.of(tidy.build()), scaler=scaler))


def _with_output_scaler(model: Model) -> Model:
    """A last step that undoes the scaler is no part of an autoencoder, whose error is taken in scaled inputs."""
    network, last = model.network, model.network.nodes[-1]
    if model.scaler is None or not isinstance(last.layer, Rescale) or last.inputs != (network.output - 1,):
        return model
    undoing = Scaler(np.asarray(last.layer.shift), last.layer.gain)
    if network.output < 2 or network.output_size != network.input_size:
        return model
    if (abs(np.subtract(undoing, model.scaler)) > 1e-4 * np.abs(model.scaler).sum(axis=0)).any():
        return model
    return replace(model, network=network.until(network.output - 1), output_scaler=undoing)


def _ancestors(graph: NetworkBuilder, output: int) -> dict[int, Node]:
    wanted = {output}
    for value in range(output, 0, -1):
        if value in wanted:
            wanted.update(graph.nodes[value - 1].inputs)
    return {value: graph.nodes[value - 1] for value in sorted(wanted) if value}


def _self_gated(used: dict[int, Node], node: Node) -> int | None:
    """The x of x * sigmoid(x)."""
    for source, gate in (node.inputs, node.inputs[::-1]) if node.layer.kind == "multiply" else ():
        if gate and used[gate].layer.kind == "sigmoid" and used[gate].inputs == (source,):
            return source
    return None


def _reshaped(builder: NetworkBuilder, source: int, node: Node) -> int:
    while source and isinstance(builder.nodes[source - 1].layer, Reshape):
        source = builder.nodes[source - 1].inputs[0]
    if builder.shape_of(source) == node.layer.shape:
        return source
    return builder.add("reshape", [source], node.name, shape=node.layer.shape)


def _leading_scaler(used: dict[int, Node]) -> tuple[Scaler | None, set[int]]:
    """The elementwise affine steps that everything else comes after, and their values."""
    readers = Counter(source for node in used.values() for source in node.inputs)
    scaler, scaling, previous = None, set(), 0
    for value, node in list(used.items())[:-1]:
        if node.inputs != (previous,) or readers[previous] > 1:
            break
        if isinstance(node.layer, Rescale) and node.layer.shift is not None and abs(node.layer.gain).min() > 1e-150:
            mean, scale = scaler or (np.zeros(node.layer.size), np.ones(node.layer.size))
            scaler = Scaler(mean - node.layer.shift * scale / node.layer.gain, scale / node.layer.gain)
            scaling.add(value)
        elif not isinstance(node.layer, Reshape):
            break
        previous = value
    return scaler, scaling
