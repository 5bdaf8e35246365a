"""Following a Keras model's layers, nested models included, into one graph."""

from collections import Counter
from dataclasses import replace
from typing import Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.engine.layers.activations import Activation
from nexplain_cli.errors import InputError, located
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.keras.call import Call, Names
from nexplain_cli.readers.models.keras.classes import translation
from nexplain_cli.readers.models.keras.config import Entry, Tensor, end_layer, input_shape
from nexplain_cli.readers.models.keras.refusals import undamaged
from nexplain_cli.readers.models.keras.weights import Weights
from nexplain_cli.readers.models.weights.arrays import as_weights

Trail = tuple[Entry, ...]


def assemble(model: Entry, weights: Weights) -> Model:
    _check(model)
    assembly = _Assembly(GraphBuilder(input_shape(model)), weights, model.data_formats)
    output = assembly.run(model, (), 0)
    assembly.join_activations()
    return replace(imported_model(assembly.graph, {OUTPUT: output}), assumptions=tuple(assembly.assumptions))


def _check(model: Entry) -> None:
    """Refuses what cannot be translated before any weights are read."""
    if model.kind != "Sequential":
        end_layer(model, "input")
        end_layer(model, "output")
    for layer in model.layers:
        with located(layer.place), undamaged():
            if layer.is_model:
                _check(layer)
            else:
                translation(layer)


class _Assembly:
    def __init__(self, graph: GraphBuilder, weights: Weights, data_formats: set[str]) -> None:
        self.graph, self._weights, self._names = graph, weights, Names()
        self._data_formats, self._calls = data_formats, 0
        self.assumptions: list[str] = []
        self._default_named: set[int] = set()
        self._model_outputs: set[int] = set()

    def run(self, model: Entry, trail: Trail, value: int) -> int:
        if model.kind != "Sequential":
            return self._run_functional(model, trail, value)
        for layer in model.layers:
            value = self._call((*trail, layer), [value])
        return value

    def _run_functional(self, model: Entry, trail: Trail, source: int) -> int:
        """Depth first, so that a branch's layers stay together; with a stack, since a model can be very deep."""
        layers = {layer.name: layer for layer in model.layers}
        # Some versions number a nested model's calls from 1. Every saved call is used, so the lowest is the first.
        first: dict[str, int] = {}
        for tensor in (tensor for layer in model.layers for call in layer.calls for tensor in _tensors(call)):
            first[tensor.layer] = min(tensor.call, first.get(tensor.layer, tensor.call))
        start, end = end_layer(model, "input"), end_layer(model, "output")
        output = Tensor(end, first.get(end, 0) + max(len(layers[end].calls) - 1, 0))
        values, stack, opened = {Tensor(start, first.get(start, 0)): source}, [output], set()
        while stack:
            if (tensor := stack.pop()) in values:
                continue
            arguments = layers[tensor.layer].calls[tensor.call - first.get(tensor.layer, 0)]
            if not (missing := [needed for needed in _tensors(arguments) if needed not in values]):
                given = [values[one] if isinstance(one, Tensor) else as_weights(one, "constant") for one in arguments]
                values[tensor] = self._call((*trail, layers[tensor.layer]), given)
            elif tensor in opened:
                raise ValueError("its layers form a loop")
            else:
                opened.add(tensor)
                stack += [tensor, *reversed(missing)]
        return values[output]

    def _call(self, trail: Trail, arguments: list[Any]) -> int:
        self._calls += 1
        if self._calls > limits.LAYER_COUNT:
            raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
        layer, before = trail[-1], self.graph.last
        call = Call(self.graph, self._names, self._weights, trail, arguments, self._data_formats, self.assumptions)
        with located(layer.place), undamaged():
            value = self.run(layer, trail, call.source) if layer.is_model else translation(layer)(call)
        if value > before and layer.is_model:
            self._model_outputs.add(value)
            self._name_after(layer, value)
        elif layer.has_default_name:
            self._default_named.update(range(before + 1, value + 1))
        return value

    def _name_after(self, model: Entry, value: int) -> None:
        """So that `--layer encoder` finds the output of the model `encoder`, unless the user named that layer."""
        if not self.graph.nodes[value].name:
            value -= 1  # past the layer's own activation
        if value in self._default_named and not model.has_default_name:
            self._default_named.remove(value)
            self._rename(value, self._names.claim(model.name))

    def join_activations(self) -> None:
        """An activation layer that the user did not name loses its name where it can join the layer before it."""
        nodes = self.graph.nodes
        readers = Counter(source for node in nodes for source in node.inputs)
        for value in self._default_named:
            node, before = nodes[value], value - 1
            follows = before and node.inputs == (before,) and readers[before] == 1 and before not in self._model_outputs
            if follows and isinstance(node.layer, Activation) and not isinstance(nodes[before].layer, Activation):
                self._rename(value, "")

    def _rename(self, value: int, name: str) -> None:
        self.graph.nodes[value] = replace(self.graph.nodes[value], name=name)


def _tensors(arguments: list[Any]) -> list[Tensor]:
    return [argument for argument in arguments if isinstance(argument, Tensor)]
