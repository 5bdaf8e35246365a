"""A list of layers in a model file. The engine's catalogue says which keys each type takes."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from nexplain_cli import limits
from nexplain_cli.core.names import find_name
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.builder import INPUT, OUTPUT, GraphBuilder
from nexplain_cli.engine.catalogue import TYPES, options_of, trained_options
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layers.discrete import LOGIC
from nexplain_cli.engine.layers.rearrange import MODES
from nexplain_cli.engine.layers.resizing import COORDINATES, METHODS, ROUNDINGS
from nexplain_cli.errors import InputError, choose, located, quoted
from nexplain_cli.readers.models.weights.arrays import as_vector
from nexplain_cli.readers.models.weights.bare import WEIGHT_ORDERS
from nexplain_cli.readers.models.yaml.arrays import ArraySource
from nexplain_cli.readers.section import Section, as_number, as_text

SHARED_KEYS = ["name", "activation", "type", "inputs"]
OF_ATTENTION = ("query", "key", "value", "output", "relative_keys", "relative_queries")
MATRICES = ("slopes", "weights", "factor", "offset", "values", "recurrent", *OF_ATTENTION)
GAINS = ("gain", "query_gain", "key_gain")
BIASES = ("bias", "recurrent_bias", "query_bias", "key_bias", "value_bias", "output_bias")
VECTORS = (*BIASES, *GAINS, "mean", "variance", "coefficients", "keys", "edges", "factors", "rotary")
ANY_SIGN = -(2**31)
STEPS = "steps"  # in `times` and as a `factor`, the length of an input whose steps are free


def _padding(section: Section, key: str) -> Any:
    value = section[key]
    if isinstance(value, str) and value.strip()[:1].isalpha():
        return section.choice(key, ["same", "valid"])
    if not isinstance(value, list) or not any(isinstance(item, list) for item in value):
        return section.integers(key, low=0)
    with section.at(key):
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in value):
            raise InputError("expected [before, after] for each axis.")
        pairs = [[as_number(as_text(side), 0, 2**31) for side in pair] for pair in value]
        if any(side % 1 for pair in pairs for side in pair):
            raise InputError("expected whole numbers.")
    return [list(map(int, pair)) for pair in pairs]


CHOICES: dict[str, Iterable[str]] = {
    "method": METHODS,
    "coordinates": COORDINATES,
    "rounding": ROUNDINGS,
    "mode": MODES,
    "function": LOGIC,
    "layout": WEIGHT_ORDERS,
    "channels": ["first", "last"],
}
OPTIONS: dict[str, Callable[[Section, str], Any]] = {
    **dict.fromkeys(["size", "stride", "dilation", "times"], Section.integers),
    **dict.fromkeys(["output_padding", "order"], lambda section, key: section.integers(key, low=0)),
    **dict.fromkeys(["shape", "axes"], lambda section, key: section.integers(key, low=ANY_SIGN)),
    **dict.fromkeys(["axis", "start", "stop", "step"], lambda section, key: section.integer(key, low=ANY_SIGN)),
    **dict.fromkeys(["ceil", "count_padding", "keep_axes", "antialias", "exclude_outside"], Section.flag),
    **dict.fromkeys(["reverse", "reset_after", "zero_when_masked", "causal"], Section.flag),
    **dict.fromkeys(["gates", "returns", "cell_activation", "gate_activation"], Section.text),
    **dict.fromkeys(["groups", "heads", "key_value_heads", "window"], Section.integer),
    **dict.fromkeys(["cubic", "fill", "default"], lambda section, key: section.number(key, low=-math.inf)),
    "given": Section.texts,
    **dict.fromkeys(["scale", "epsilon"], Section.number),
    "indices": lambda section, key: section.integers(key, low=0, most=limits.LAYER_WIDTH),
    **dict.fromkeys(CHOICES, lambda section, key: section.choice(key, list(CHOICES[key]))),
    "padding": _padding,
}


def read_layers(
    items: list[Any],
    arrays: ArraySource,
    inputs: Mapping[str, Shape | None],
    outputs: Mapping[str, str | None],
    length: int | None = None,
) -> Graph:
    """Returns the graph. `outputs` names each output's layer, or None for the last.

    The shape of a lone input may be left to its first layer.
    """
    builder, values = GraphBuilder(), {}
    for index, item in enumerate(items):
        with located(f"layer {index}"):
            layer_type = _type_of(item)
            required = options_of(layer_type) if layer_type in TYPES else {}
            section = Section(item, [*required, *SHARED_KEYS])
            name = section.optional_text("name") or ""
        with located(f"layer {quoted(name) if name else index}"):
            options = {
                key: _option(section, key, arrays, length) for key in required if required[key] or key in section
            }
            if not index:
                for key, shape in inputs.items():
                    shape = shape if len(inputs) > 1 else _first_shape(layer_type, options, shape)
                    values[key] = builder.input(key, shape or ())
            sources = _inputs(section, values) if "inputs" in section else [builder.last if index else 0]
            if layer_type in TYPES:
                for key in trained_options(layer_type):
                    if key in section and isinstance(section[key], str) and section[key].strip()[:1].isalpha():
                        options[key] = builder.parameter(section[key].strip(), options[key])
                value = builder.add(layer_type, [] if layer_type == "constant" else sources, name, **options)
                value = builder.activate(section.optional_text("activation") or "identity", value)
            elif len(sources) > 1:
                raise InputError(f"an activation reads 1 input, not {len(sources)}. Check 'inputs'.")
            else:
                value = builder.activation_alone(section.text("activation"), sources[0], name)
            values |= {name: value} if name else {}
    ends = {key: builder.last if layer is None else _value("layer", layer, values) for key, layer in outputs.items()}
    return _all_read(builder.build(ends or {OUTPUT: builder.last}))


def _all_read(graph: Graph) -> Graph:
    for ref in sorted(set(range(len(graph.nodes))) - {*graph.order, *graph.inputs.values()}, reverse=True):
        raise InputError(
            f"nothing reads layer {quoted(graph.nodes[ref].name)}. Name it in some 'inputs', or remove it."
        )
    return graph


def _type_of(item: Any) -> str:
    """Returns the layer's type, which is read first since it says which other keys are allowed."""
    keys = {key.strip().lower(): key for key in item} if isinstance(item, dict) else {}
    if "type" not in keys:
        return "dense"
    with located(f"line {item.lines[keys['type']]}"):
        return choose("layer type", "_".join(as_text(item[keys["type"]]).split()), [*TYPES, "activation"])


def _option(section: Section, key: str, arrays: ArraySource, length: int | None) -> Any:
    if key == "times" and length and STEPS in (times := section.texts(key)):
        with section.at(key):
            if not all(each == STEPS or each.isdecimal() for each in times):
                raise InputError(f"expected whole numbers, or '{STEPS}'.")
        return tuple(length if each == STEPS else int(each) for each in times)
    if key == "factor" and length and section[key] == STEPS:
        return np.array(float(length))
    if key in MATRICES:
        return arrays.get(section, key)
    if key in VECTORS:
        return as_vector(arrays.get(section, key))
    return OPTIONS[key](section, key)


def _first_shape(layer_type: str, options: dict[str, Any], given: Shape | None) -> Shape:
    """Returns the input's shape. A dense layer that takes a whole image needs no flatten before it."""
    if layer_type == "dense":
        weights = options["weights"].T if options.get("layout") == "out-in" else options["weights"]
        rows = len(weights) if weights.ndim else 1
        return given if given and math.prod(given) != rows else (rows,)
    if given:
        return given
    if layer_type == "batch_norm":
        return (options["mean"].size,)
    raise InputError(f"a model that starts with {layer_type} needs 'input_shape', as in 'input_shape: [1, 28, 28]'.")


def _inputs(section: Section, values: dict[str, Ref]) -> list[Ref]:
    names = section.texts("inputs")
    with section.at("inputs"):
        if not names:
            raise InputError(f"is empty. Name an earlier layer, or '{INPUT}'.")
        return [_value("earlier layer", name, values) for name in names]


def _value(what: str, name: str, values: dict[str, Ref]) -> Ref:
    return values[name] if name in values else list(values.values())[find_name(what, name, list(values))]
