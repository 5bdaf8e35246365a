"""Following a Keras model's layers, nested models included, into one graph."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from nexplain_cli import limits
from nexplain_cli.core.model import Model
from nexplain_cli.engine.builder import OUTPUT, GraphBuilder
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.imported import imported_model
from nexplain_cli.readers.models.keras.call import Call, Value, Workshop
from nexplain_cli.readers.models.keras.config import Entry
from nexplain_cli.readers.models.keras.ends import described, heads, starts
from nexplain_cli.readers.models.keras.layers.classes import nested_inputs, row_of, translated
from nexplain_cli.readers.models.keras.layers.shaping import AT_ONCE
from nexplain_cli.readers.models.keras.nodes import Node, Tensor, ends, flattened_ends, found, mapped
from nexplain_cli.readers.models.keras.order import Calls
from nexplain_cli.readers.models.keras.refusals import undamaged, unsupported
from nexplain_cli.readers.models.keras.weights import Weights
from nexplain_cli.readers.models.lengths import Extent

Trail = tuple[Entry, ...]


def assemble(model: Entry, weights: Weights, version: object, length: Extent) -> Model:
    numbers = tuple(map(int, re.findall(r"\d+", str(version))[:2])) or (3, 0)
    shop = Workshop(GraphBuilder(), weights, model.data_formats, numbers)
    chosen = {} if model.kind == "Sequential" else heads(model, shop)
    read = {end.layer for end in (*chosen.values(), *found([layer.calls for layer in model.layers], Tensor))}
    _check([layer for layer in model.layers if not chosen or layer.name in read])
    assembly, inputs = _Assembly(shop), starts(model, shop, length)
    values = [value for _, value in inputs]
    if chosen:
        given = dict(zip((end.layer for _, end in ends(model.config["input_layers"])), values, strict=True))
        results = assembly.run_functional(model, (), given, list(chosen.values()))
    else:
        results = assembly.run(model, (), values)
    outputs = {name: value.ref for name, value in zip(chosen or [OUTPUT], results, strict=True)}
    assembly.join_activations(set(outputs.values()))
    integers = [name for name, ref in shop.graph.inputs.items() if ref in shop.integers]
    built = imported_model(shop.graph, outputs, integers=integers)
    built = built.with_medium(schema=described(built.schema, inputs, shop))
    return replace(built, assumptions=(*built.assumptions, *shop.assumptions))


def _check(layers: list[Entry]) -> None:
    """Refuses what cannot be translated before any weights are read."""
    for layer in layers:
        with located(layer.place), undamaged():
            if layer.refusal:
                raise layer.refusal
            if not layer.is_model:
                row_of(layer)
            _check(layer.layers)


class _Assembly:
    def __init__(self, shop: Workshop) -> None:
        self.graph, self._shop, self._calls = shop.graph, shop, 0
        self._default_named: set[int] = set()
        self._model_outputs: set[int] = set()

    def run(self, model: Entry, trail: Trail, given: Any) -> list[Value]:
        """`given` holds its inputs in any structure."""
        values = list(found(given, Value))
        if model.kind == "Sequential":
            for layer in model.layers:
                values = self._call((*trail, layer), Node([values], {}))
            return values
        keyed = {key or end.layer: end.layer for key, end in ends(model.config["input_layers"])}
        if isinstance(given, dict) and given.keys() >= keyed.keys():
            inputs = {layer: given[key] for key, layer in keyed.items()}
        else:
            inputs = dict(zip((end.layer for end in flattened_ends(model.config["input_layers"])), values, strict=True))
        layers = {layer.name: layer for layer in model.layers}
        for name, value in inputs.items():  # Keras adds a last axis of size 1 where one is declared
            declared = layers[name].config.get("batch_shape") or layers[name].config.get("batch_input_shape") or ()
            if value.is_scalar and len(declared) == 2:
                inputs[name] = replace(value, is_scalar=False)
        return self.run_functional(model, trail, inputs, flattened_ends(model.config["output_layers"]))

    def run_functional(
        self, model: Entry, trail: Trail, inputs: dict[str, Value], outputs: list[Tensor]
    ) -> list[Value]:
        calls, results = Calls(model, self._shop.is_keras_2), {(name, 0): [value] for name, value in inputs.items()}

        def value_of(tensor: Tensor, is_output: bool = False) -> Value:
            return results[calls.turn(tensor, is_output)][tensor.part]

        for turn in calls.leading_to(outputs, set(results)):
            given = mapped(list(calls.node(turn)), lambda item: isinstance(item, Tensor), value_of)
            results[turn] = self._call((*trail, calls.layers[turn[0]]), Node(*given))
        return [value_of(end, True) for end in outputs]

    def _call(self, trail: Trail, node: Node) -> list[Value]:
        self._calls += 1
        if self._calls > limits.LAYER_COUNT:
            raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
        layer, before = trail[-1], self.graph.last
        with located(layer.place), undamaged():
            if layer.kind == "TimeDistributed" and layer.layers[0].kind not in AT_ONCE:
                values = [self._step_by_step(Call(self._shop, trail, list(found(node, Value)), {}))]
            elif not layer.is_model:
                values = translated(self._shop, trail, node)
            else:
                values = self.run(layer, trail, nested_inputs(node))
        if layer.is_model:
            self._model_outputs.update(value.ref for value in values if value.ref > before)
            if len(values) == 1 and values[0].ref > before:
                self._name_after(layer, values[0].ref)
        elif layer.has_default_name:
            self._default_named.update(range(before + 1, self.graph.last + 1))
        return values

    def _step_by_step(self, call: Call) -> Value:
        (inner,), (count, *shape), steps = call.entry.layers, call.shape, []
        for step in range(count):
            given = call.reshaped(call.add("slice", [call.source], "step", start=step, stop=step + 1, axis=0), shape)
            (result,) = self._call((*call.trail, inner), Node([[Value(given)]], {}))
            if call.value.mask is not None or result.mask is not None:
                raise unsupported(f"TimeDistributed around {quoted(inner.kind)} on a masked sequence")
            steps.append(call.reshaped(result.ref, (1, *call.dims(result))))
        return Value(call.add("concatenate", steps, axis=0) if count > 1 else steps[0])

    def _name_after(self, model: Entry, value: int) -> None:
        """So that `--layer encoder` finds the output of the model `encoder`, unless the user named that layer."""
        if not self.graph.nodes[value].name:
            value -= 1  # past the layer's own activation
        if value in self._default_named and not model.has_default_name:
            self._default_named.remove(value)
            self._rename(value, self._shop.names.claim(model.name))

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
