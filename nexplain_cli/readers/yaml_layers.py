"""The `layers` list of a model file. The engine's catalogue says which keys each type takes."""

import math
from collections.abc import Callable
from typing import Any

from nexplain_cli.core.names import find_name
from nexplain_cli.engine.builder import NetworkBuilder
from nexplain_cli.engine.catalogue import TYPES, options_of
from nexplain_cli.engine.layer import Shape
from nexplain_cli.engine.network import Network
from nexplain_cli.errors import InputError, choose, located, quoted
from nexplain_cli.readers.arrays import ArraySource, as_vector
from nexplain_cli.readers.bare import LAYOUTS
from nexplain_cli.readers.section import Section, as_number, as_text

INPUT = "input"
SHARED_KEYS = ["name", "activation", "type", "inputs"]
MATRICES = ("weights", "factor", "offset")
VECTORS = ("bias", "gain", "mean", "variance", "coefficients")
ANY_SIGN = -(2**31)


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


OPTIONS: dict[str, Callable[[Section, str], Any]] = {
    **dict.fromkeys(["size", "stride", "dilation", "times"], Section.integers),
    **dict.fromkeys(["output_padding", "order"], lambda section, key: section.integers(key, low=0)),
    **dict.fromkeys(["shape", "axes"], lambda section, key: section.integers(key, low=ANY_SIGN)),
    **dict.fromkeys(["axis", "start", "stop", "step"], lambda section, key: section.integer(key, low=ANY_SIGN)),
    **dict.fromkeys(["ceil", "count_padding", "keep_axes"], Section.flag),
    "groups": Section.integer,
    "epsilon": Section.number,
    "padding": _padding,
    "channels": lambda section, key: section.choice(key, ["first", "last"]),
}


def read_layers(items: list[Any], arrays: ArraySource, input_shape: Shape | None) -> Network:
    builder: NetworkBuilder | None = None
    values = {INPUT: 0}
    for index, item in enumerate(items):
        with located(f"layer {index}"):
            layer_type = _type_of(item)
            required = options_of(layer_type) if layer_type in TYPES else {}
            section = Section(item, [*required, *SHARED_KEYS, *["layout"] * (layer_type == "dense")])
            name = section.optional_text("name") or ""
        with located(f"layer {quoted(name) if name else index}"):
            options = {key: _option(section, key, arrays) for key in required if required[key] or key in section}
            builder = builder or NetworkBuilder(_first_shape(layer_type, options, input_shape))
            inputs = _inputs(section, values) if "inputs" in section else [builder.last]
            if layer_type in TYPES:
                value = builder.add(layer_type, inputs, name, **options)
                value = builder.activate(section.optional_text("activation") or "identity", value)
            elif len(inputs) > 1:
                raise InputError(f"an activation reads 1 input, not {len(inputs)}. Check 'inputs'.")
            else:
                value = builder.activation_alone(section.text("activation"), inputs[0], name)
            values |= {name: value} if name else {}
    assert builder is not None
    network = builder.build()
    for stage in network.stages[:-1]:
        if not network.reader_counts[stage.last]:
            raise InputError(f"nothing reads layer {quoted(stage.name)}. Name it in some 'inputs', or remove it.")
    return network


def _type_of(item: Any) -> str:
    """Read before the other keys, since it says which of them are allowed."""
    keys = {key.strip().lower(): key for key in item} if isinstance(item, dict) else {}
    if "type" not in keys:
        return "dense"
    with located(f"line {item.lines[keys['type']]}"):
        return choose("layer type", "_".join(as_text(item[keys["type"]]).split()), [*TYPES, "activation"])


def _option(section: Section, key: str, arrays: ArraySource) -> Any:
    if key in MATRICES:
        array = arrays.get(section, key)
        return array.T if key == "weights" and section.choice("layout", LAYOUTS, LAYOUTS[0]) == "out-in" else array
    if key in VECTORS:
        return as_vector(arrays.get(section, key))
    return OPTIONS[key](section, key)


def _first_shape(layer_type: str, options: dict[str, Any], given: Shape | None) -> Shape:
    """A dense layer that takes a whole image needs no flatten before it."""
    if layer_type == "dense":
        rows = len(options["weights"]) if options["weights"].ndim else 1
        return given if given and math.prod(given) != rows else (rows,)
    if given:
        return given
    if layer_type == "batch_norm":
        return (options["mean"].size,)
    raise InputError(f"a model that starts with {layer_type} needs 'input_shape', as in 'input_shape: [1, 28, 28]'.")


def _inputs(section: Section, values: dict[str, int]) -> list[int]:
    names, known = section.texts("inputs"), list(values)
    with section.at("inputs"):
        if not names:
            raise InputError("is empty. Name an earlier layer, or 'input'.")
        # A search indexes every earlier name, which takes minutes over thousands of layers.
        return [values[name if name in values else known[find_name("earlier layer", name, known)]] for name in names]
