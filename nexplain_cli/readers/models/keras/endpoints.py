"""A whole Keras model's inputs as the table's columns, and its outputs as heads."""

import math
import re
from dataclasses import replace

from nexplain_cli.core.categories import Category
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.builder import INPUT, OUTPUT
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.keras.call import ImportState, KerasTensor, StringLevels, UniqueNames
from nexplain_cli.readers.models.keras.catalogue import CLASSES
from nexplain_cli.readers.models.keras.config import LayerConfig, TensorRef, endpoints, leaves
from nexplain_cli.readers.models.lengths import Extent, with_length


def add_inputs(model: LayerConfig, state: ImportState, length: Extent) -> list[tuple[str, KerasTensor]]:
    """Adds the model's inputs to the graph, and returns each with its name."""
    declared, made = _declared(model), []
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


def _declared(model: LayerConfig) -> list[tuple[str, LayerConfig, object]]:
    if model.kind != "Sequential":
        layers = {layer.name: layer for layer in model.layers}
        pairs = [(key or end.layer, layers[end.layer]) for key, end in endpoints(model.config["input_layers"])]
    else:
        pairs = [(model.layers[0].name, model.layers[0])]
    declared: list[tuple[str, LayerConfig, object]] = []
    for name, layer in pairs:
        shape = layer.input_shape or model.built_shape
        declared += _declared(layer) if not shape and layer.is_model else [(name, layer, shape)]
    return declared


def input_schema(schema: Schema, inputs: list[tuple[str, KerasTensor]], state: ImportState) -> Schema:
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


def output_heads(model: LayerConfig, state: ImportState) -> dict[str, TensorRef]:
    """Returns the outputs by name, without a custom layer that only combines others, as a VAE's sample does."""
    layers, outputs = {layer.name: layer for layer in model.layers}, endpoints(model.config["output_layers"])
    names, chosen = UniqueNames(), {}
    for key, end in outputs:
        layer = layers[end.layer]
        is_custom = layer.refusal or not (layer.is_model or layer.is_operator or layer.kind in CLASSES)
        read = {tensor.layer for tensor in leaves(layer.calls, TensorRef)}
        if is_custom and len(read) > 1 and read <= {other.layer for _, other in outputs}:
            state.assumptions.append(f"Leaving out the head {quoted(key or end.layer)}, which cannot be read.")
        else:
            chosen[names.claim(key or end.layer) if len(outputs) > 1 else OUTPUT] = end
    return chosen
