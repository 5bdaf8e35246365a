"""A Keras model as one graph: its inputs as columns, its layers in running order, and its outputs as heads."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nexplain_cli import limits
from nexplain_cli.core.categories import Category
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import INPUT, OUTPUT, GraphBuilder
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.keras.call import Call, ImportState, KerasTensor, StringLevels, UniqueNames
from nexplain_cli.readers.models.keras.catalogue import CLASSES, nested_inputs, translated, translator_of
from nexplain_cli.readers.models.keras.config import (
    InboundNode,
    LayerConfig,
    TensorRef,
    endpoints,
    flat_endpoints,
    leaves,
    map_structure,
)
from nexplain_cli.readers.models.keras.layers.sequences import AT_ONCE
from nexplain_cli.readers.models.keras.refusals import undamaged, unsupported
from nexplain_cli.readers.models.keras.weights import Weights
from nexplain_cli.readers.models.lengths import Extent, with_length

Trail = tuple[LayerConfig, ...]
CallId = tuple[str, int]  # a layer, and which of its calls


def assemble(model: LayerConfig, weights: Weights, version: object, length: Extent) -> Model:
    numbers = tuple(map(int, re.findall(r"\d+", str(version))[:2])) or (3, 0)
    state = ImportState(GraphBuilder(), weights, model.data_formats, numbers)
    chosen = {} if model.kind == "Sequential" else _output_heads(model, state)
    read = {end.layer for end in (*chosen.values(), *leaves([layer.calls for layer in model.layers], TensorRef))}
    _check([layer for layer in model.layers if not chosen or layer.name in read])
    assembly, inputs = _Assembly(state), _add_inputs(model, state, length)
    values = [value for _, value in inputs]
    if chosen:
        given = dict(zip((end.layer for _, end in endpoints(model.config["input_layers"])), values, strict=True))
        results = assembly.run_functional(model, (), given, list(chosen.values()))
    else:
        results = assembly.run(model, (), values)
    outputs = {name: value.ref for name, value in zip(chosen or [OUTPUT], results, strict=True)}
    assembly.join_activations(set(outputs.values()))
    integers = [name for name, ref in state.graph.inputs.items() if ref in state.integers]
    built = imported_model(state.graph, outputs, integers=integers)
    built = built.with_medium(schema=_input_schema(built.schema, inputs, state))
    return replace(built, assumptions=(*built.assumptions, *state.assumptions))


def _check(layers: list[LayerConfig]) -> None:
    """Refuses what cannot be translated before any weights are read."""
    for layer in layers:
        with located(layer.place), undamaged():
            if layer.refusal:
                raise layer.refusal
            if not layer.is_model:
                translator_of(layer)
            _check(layer.layers)


class _Assembly:
    def __init__(self, state: ImportState) -> None:
        self.graph, self._state, self._calls = state.graph, state, 0
        self._default_named: set[int] = set()
        self._model_outputs: set[int] = set()

    def run(self, model: LayerConfig, trail: Trail, given: Any) -> list[KerasTensor]:
        """Adds a model's layers, and returns its outputs. `given` holds its inputs in any structure."""
        values = list(leaves(given, KerasTensor))
        if model.kind == "Sequential":
            for layer in model.layers:
                values = self._call((*trail, layer), InboundNode([values], {}))
            return values
        keyed = {key or end.layer: end.layer for key, end in endpoints(model.config["input_layers"])}
        if isinstance(given, dict) and given.keys() >= keyed.keys():
            inputs = {layer: given[key] for key, layer in keyed.items()}
        else:
            inputs = dict(zip((end.layer for end in flat_endpoints(model.config["input_layers"])), values, strict=True))
        for name, value in inputs.items():  # Keras adds a last axis of size 1 where one is declared
            if value.is_scalar and len(model.by_name[name].input_shape or ()) == 2:
                inputs[name] = replace(value, is_scalar=False)
        return self.run_functional(model, trail, inputs, flat_endpoints(model.config["output_layers"]))

    def run_functional(
        self, model: LayerConfig, trail: Trail, inputs: dict[str, KerasTensor], outputs: list[TensorRef]
    ) -> list[KerasTensor]:
        calls = CallOrder(model, self._state.is_keras_2)
        results = {(name, 0): [value] for name, value in inputs.items()}

        def value_of(tensor: TensorRef, is_output: bool = False) -> KerasTensor:
            return results[calls.call_of(tensor, is_output)][tensor.part]

        for call in calls.leading_to(outputs, set(results)):
            given = map_structure(list(calls.node(call)), lambda item: isinstance(item, TensorRef), value_of)
            results[call] = self._call((*trail, calls.layers[call[0]]), InboundNode(*given))
        return [value_of(end, True) for end in outputs]

    def _call(self, trail: Trail, node: InboundNode) -> list[KerasTensor]:
        self._calls += 1
        if self._calls > limits.LAYER_COUNT:
            raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
        layer, before = trail[-1], self.graph.last
        with located(layer.place), undamaged():
            if layer.kind == "TimeDistributed" and layer.layers[0].kind not in AT_ONCE:
                values = [self._step_by_step(Call(self._state, trail, list(leaves(node, KerasTensor)), {}))]
            elif not layer.is_model:
                values = translated(self._state, trail, node)
            else:
                values = self.run(layer, trail, nested_inputs(node))
        if values[0].ref > before and (len(values) == 1 or not layer.is_model):
            self._name_after(layer, values[0].ref)
        if layer.is_model:
            self._model_outputs.update(value.ref for value in values if value.ref > before)
        elif layer.has_default_name:
            self._default_named.update(range(before + 1, self.graph.last + 1))
        return values

    def _step_by_step(self, call: Call) -> KerasTensor:
        (inner,), (count, *shape), steps = call.layer.layers, call.shape, []
        for step in range(count):
            given = call.reshaped(call.cropped(call.source, {0: range(step, step + 1)}), shape)
            (result,) = self._call((*call.trail, inner), InboundNode([[KerasTensor(given)]], {}))
            if call.value.mask is not None or result.mask is not None:
                raise unsupported(f"TimeDistributed around {quoted(inner.kind)} on a masked sequence")
            steps.append(call.reshaped(result.ref, (1, *call.dims(result))))
        return KerasTensor(call.add("concatenate", steps, axis=0) if count > 1 else steps[0])

    def _name_after(self, layer: LayerConfig, value: int) -> None:
        """Gives a result its layer's name. A nested model's name replaces only one that the user did not choose."""
        if not self.graph.nodes[value].name:
            value -= 1  # past the layer's own activation
        if not layer.is_model or (value in self._default_named and not layer.has_default_name):
            self._default_named.discard(value)
            self._rename(value, self._state.names.claim(layer.name))

    def join_activations(self, outputs: set[int]) -> None:
        """An activation layer that the user did not name loses its name where it can join the layer before it."""
        nodes = self.graph.nodes
        readers = Counter(source for node in nodes for source in node.inputs) + Counter(outputs)
        for value in self._default_named:
            node, before = nodes[value], value - 1
            follows = (
                before not in self.graph.inputs.values()
                and node.inputs == (before,)
                and readers[before] == 1
                and before not in self._model_outputs
            )
            if follows and node.is_activation and not nodes[before].is_activation:
                self._rename(value, "")

    def _rename(self, value: int, name: str) -> None:
        self.graph.nodes[value] = replace(self.graph.nodes[value], name=name)


class CallOrder:
    """Knows which of a functional model's calls run, and in what order."""

    def __init__(self, model: LayerConfig, is_keras_2: bool) -> None:
        self.layers = model.by_name
        self._first = _first_calls(model, is_keras_2)
        # Keras 3's attention takes the masks off its inputs, so it matters which of their readers runs first.
        self._is_by_depth = not is_keras_2 and _attends(model)

    def call_of(self, tensor: TensorRef, is_output: bool = False) -> CallId:
        return tensor.layer, tensor.call - self._first.get(tensor.layer, (0, 0))[is_output]

    def node(self, call: CallId) -> InboundNode:
        return self.layers[call[0]].calls[call[1]]

    def leading_to(self, outputs: list[TensorRef], inputs: set[CallId]) -> list[CallId]:
        """Returns the calls that the outputs need, in running order.

        The search is depth first, so that a branch's layers stay together, and uses a stack, since a model can be very
        deep.
        """
        done: dict[CallId, None] = {}
        stack, opened = [self.call_of(end, True) for end in reversed(outputs)], set()
        while stack:
            if (call := stack.pop()) in done or call in inputs:
                continue
            if not (missing := [each for each in self._sources(call) if each not in done and each not in inputs]):
                done[call] = None
            elif call in opened:
                raise ValueError("its layers form a loop")
            else:
                opened.add(call)
                stack += [call, *reversed(missing)]
        return self._by_depth(list(done), inputs) if self._is_by_depth else list(done)

    def _sources(self, call: CallId) -> list[CallId]:
        return [self.call_of(tensor) for tensor in leaves(self.node(call), TensorRef)]

    def _by_depth(self, calls: list[CallId], inputs: set[CallId]) -> list[CallId]:
        """Sorts as Keras does: the farthest from the outputs first, and of equals, the first met going back."""
        depths: dict[CallId, int] = {}
        deepest: dict[str, int] = {}
        for call in reversed(calls):
            depths[call] = deepest[call[0]] = max(depths.get(call, 0), deepest.get(call[0], 0))
            for source in self._sources(call):
                depths[source] = max(depths.get(source, 0), depths[call] + 1)
        return sorted((call for call in depths if call not in inputs), key=lambda call: -depths[call])


def _attends(layer: LayerConfig) -> bool:
    return layer.kind == "MultiHeadAttention" or any(map(_attends, layer.layers))


def _first_calls(model: LayerConfig, is_keras_2: bool) -> dict[str, tuple[int, int]]:
    """Returns the number of each layer's first call, where layers read it and where the outputs do.

    Some versions count a nested model's calls from 1, in either place. Every saved call is used, which tells.
    """
    inner = list(leaves([layer.calls for layer in model.layers], TensorRef))
    outer = flat_endpoints(model.config["output_layers"])
    first = {}
    for layer in filter(lambda layer: layer.is_model, model.layers):
        read, given = ({end.call for end in side if end.layer == layer.name} for side in (inner, outer))
        likely = [(0, 0), (1, 1), (0, 1)][:: 1 if is_keras_2 or layer.kind == "Sequential" else -1]
        every = set(range(len(layer.calls)))
        fitting = ((a, b) for a, b in likely if {n - a for n in read} | {n - b for n in given} == every)
        first[layer.name] = next(fitting, likely[0])
    return first


def _add_inputs(model: LayerConfig, state: ImportState, length: Extent) -> list[tuple[str, KerasTensor]]:
    """Adds the model's inputs to the graph, and returns each with its name."""
    declared, made = list(_declared(model)), []
    for name, layer, shape in declared:
        if not isinstance(shape, list) or not shape or not all(size is None or type(size) is int for size in shape[1:]):
            raise InputError("the model's input has no fixed shape. Start it with keras.Input(shape).")
        ref = state.graph.input(name if len(declared) > 1 else INPUT, with_length(shape[1:], length) or (1,))
        dtype = layer.config.get("dtype") if layer.kind == "InputLayer" else None
        if re.fullmatch(r"u?int\d+|bool", str(dtype)):
            state.integers.add(ref)
        levels = StringLevels() if dtype == "string" else None
        made.append((name, KerasTensor(ref, is_scalar=len(shape) == 1, text=levels)))
    return made


def _declared(model: LayerConfig) -> Iterator[tuple[str, LayerConfig, object]]:
    """Yields each input's name, first layer and shape."""
    pairs = [(model.layers[0].name, model.layers[0])]
    if model.kind != "Sequential":
        pairs = [(key or end.layer, model.by_name[end.layer]) for key, end in endpoints(model.config["input_layers"])]
    for name, layer in pairs:
        shape = layer.input_shape or model.built_shape
        yield from _declared(layer) if not shape and layer.is_model else [(name, layer, shape)]


def _input_schema(schema: Schema, inputs: list[tuple[str, KerasTensor]], state: ImportState) -> Schema:
    """Returns the schema with the levels of string inputs, and with the inputs' names where each is one value."""
    categories: dict[int, Category] = {}
    column = 0
    for name, value in inputs:
        size = math.prod(state.graph.shape_of(value.ref))
        if value.text is not None:
            if not value.text.places:
                raise InputError(f"no StringLookup reads the string input {quoted(name)}. Build the model without it.")
            unseen = None if None in value.text.unseen else value.text.unseen[0]
            with located(f"input {quoted(name)}"):
                category = Category(tuple(value.text.places), indexed=True, unseen=unseen)
            categories |= dict.fromkeys(range(column, column + size), category)
        column += size
    schema = replace(schema, categories=categories) if categories else schema
    names = tuple(name for name, _ in inputs)
    is_default = any(re.fullmatch(r"input(_layer)?(_\d+)?", name) for name in names)
    if column == len(inputs) and (column > 1 or categories) and not is_default:
        return replace(schema.renamed(names), names_optional=True)
    return schema


def _output_heads(model: LayerConfig, state: ImportState) -> dict[str, TensorRef]:
    """Returns the outputs by name, without a custom layer that only combines others, as a VAE's sample does."""
    outputs, names, chosen = endpoints(model.config["output_layers"]), UniqueNames(), {}
    for key, end in outputs:
        layer = model.by_name[end.layer]
        is_custom = layer.refusal or not (layer.is_model or layer.is_operator or layer.kind in CLASSES)
        read = {tensor.layer for tensor in leaves(layer.calls, TensorRef)}
        if is_custom and len(read) > 1 and read <= {other.layer for _, other in outputs}:
            state.assumptions.append(f"Leaving out the head {quoted(key or end.layer)}, which cannot be read.")
        else:
            chosen[names.claim(key or end.layer) if len(outputs) > 1 else OUTPUT] = end
    return chosen
