"""A Keras model's JSON as a tree of layers, with the differences between Keras 2 and 3 removed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nexplain_cli import limits
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.keras.refusals import holds_code, undamaged, unsupported

MODELS = ("Sequential", "Functional", "Model")
PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow")
OPERATORS = ("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative")
TF_OPERATORS = {
    "__operators__.add": "Add",
    "math.add": "Add",
    "math.subtract": "Subtract",
    "math.multiply": "Multiply",
    "math.truediv": "Divide",
    "math.divide": "Divide",
    "math.negative": "Negative",
}


class Tensor(NamedTuple):
    """The result of one of a layer's calls."""

    layer: str
    call: int


@dataclass(eq=False)
class Entry:
    """A layer, an operator or a whole model. Each call lists its arguments: tensors and constants."""

    kind: str
    name: str
    config: dict[str, Any]
    built_shape: Any = None
    is_operator: bool = False
    calls: list[list[Any]] = field(default_factory=list)
    layers: list["Entry"] = field(default_factory=list)

    @property
    def is_model(self) -> bool:
        return self.kind in MODELS

    @property
    def place(self) -> str:
        return f"layer {quoted(self.name)}"

    @property
    def data_formats(self) -> set[str]:
        """Its own and its layers'."""
        own = {self.config["data_format"]} if self.config.get("data_format") else set()
        return own.union(*(layer.data_formats for layer in self.layers))

    @property
    def snake_kind(self) -> str:
        """The class as Keras spells it in default names and in an archive's groups: PReLU is p_re_lu."""
        return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", self.kind).lower()

    @property
    def has_default_name(self) -> bool:
        stem = "(sequential|functional|model)" if self.is_model else re.escape(self.snake_kind)
        return re.fullmatch(stem + r"(_\d+)?", self.name) is not None


def parse_config(text: str | bytes) -> Entry:
    if len(text) > limits.KERAS_CONFIG_BYTES:
        raise InputError(
            f"its description is over {limits.KERAS_CONFIG_BYTES:,} bytes, which is the limit. Use a smaller model."
        )
    try:
        raw = json.loads(text, object_hook=_plain)
    except RecursionError:
        raise ValueError("its description is nested too deeply") from None
    if raw["class_name"] not in MODELS or not is_built_in(raw):
        raise holds_code(f"the subclassed model {quoted(raw['class_name'])}")
    return _entry(raw, 0)


def is_built_in(raw: dict[str, Any]) -> bool:
    """Legacy files record no modules, so there a class is known by its name and its options alone."""
    return str(raw.get("module", "keras")).partition(".")[0] in PACKAGES


def _plain(item: dict[str, Any]) -> Any:
    kind = item.get("class_name")
    if kind == "__keras_tensor__":
        return _tensor(item["config"]["keras_history"])
    if kind in ("__tuple__", "TensorShape", "__numpy__", "__tensor__"):
        return item["items"] if "items" in item else item["config"]["value"]
    return item


def _tensor(history: list[Any]) -> Tensor:
    return Tensor(str(history[0]), int(history[1]))


def _entry(raw: dict[str, Any], depth: int) -> Entry:
    config = raw["config"]
    if isinstance(config, list):  # Sequential, before Keras 2.2.3
        config = {"layers": config}
    kind = str(raw["class_name"])
    entry = Entry(kind, str(raw.get("name") or config.get("name") or kind), config)
    entry.built_shape = config.get("build_input_shape") or (raw.get("build_config") or {}).get("input_shape")
    if not depth:
        _add_layers(entry, depth)
        return entry
    with located(entry.place), undamaged():
        if kind == "Lambda":
            raise holds_code("a Lambda layer")
        if not is_built_in(raw):
            raise holds_code(f"the custom class {quoted(kind)}")
        nodes = raw.get("inbound_nodes") or []
        entry.calls = [_arguments(node) for node in nodes]
        if kind == "TFOpLambda":
            if config["function"] not in TF_OPERATORS:
                raise unsupported(f"the operator {quoted(config['function'])}")
            entry.kind, entry.is_operator = TF_OPERATORS[config["function"]], True
        elif "module" in raw:
            entry.is_operator = "ops" in raw["module"].split(".")
        elif kind in OPERATORS:  # the layers of these names have a dtype
            entry.is_operator = "dtype" not in config and "trainable" not in config
        if entry.is_model:
            _add_layers(entry, depth)
    return entry


def _add_layers(model: Entry, depth: int) -> None:
    if depth >= limits.KERAS_DEPTH:
        raise InputError(f"models are nested over {limits.KERAS_DEPTH} deep, which is the limit. Nest fewer.")
    if "layers" not in model.config:
        raise holds_code("a subclassed model")
    if len(model.config["layers"]) > limits.LAYER_COUNT:
        raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
    model.layers = [_entry(raw, depth + 1) for raw in model.config["layers"]]


def _arguments(node: Any) -> list[Any]:
    if isinstance(node, dict):
        found, keywords = list(_leaves(node["args"])), dict(node.get("kwargs") or {})
    else:
        found, keywords = [], {}
        for item in [node] if isinstance(node[0], str) else node:
            found.append(item[2] if item[0] == "_CONSTANT_VALUE" else _tensor(item))
            keywords.update(item[3] if len(item) > 3 else {})
        if isinstance(other := keywords.get("y"), list) and isinstance(other[0], str):
            keywords["y"] = _tensor(other)
    found += _leaves([keywords.pop(key) for key in ("inputs", "x", "y", "x1", "x2") if key in keywords])
    for key, value in keywords.items():
        if key != "name" and value is not False and any(part is not None for part in _flat(value)):
            raise unsupported(f"calling it with {quoted(key)} set")
    return found


def _flat(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _leaves(arguments: list[Any]) -> Iterator[Any]:
    """A list of tensors is spread out; a list of numbers is one constant."""
    for argument in arguments:
        parts = list(argument.values()) if isinstance(argument, dict) else _flat(argument)
        yield from parts if any(isinstance(part, Tensor) for part in parts) else [argument]


def end_layer(model: Entry, side: str) -> str:
    """The name of a functional model's only input or output."""
    ends = model.config[f"{side}_layers"]
    while not (isinstance(ends, list) and isinstance(ends[0], str)):
        if not isinstance(ends, list | dict):
            raise ValueError(f"its {side}s are not a list")
        if len(ends) != 1:
            raise InputError(
                f"the model has {len(ends)} {side}s, and only one can be explained. "
                "Save a keras.Model(one_input, one_output), joining several with Concatenate."
            )
        (ends,) = ends.values() if isinstance(ends, dict) else ends
    return ends[0]


def input_shape(model: Entry) -> tuple[int, ...]:
    first = model.layers[0]
    if model.kind != "Sequential":
        first = {layer.name: layer for layer in model.layers}[end_layer(model, "input")]
    shape = first.config.get("batch_shape") or first.config.get("batch_input_shape") or model.built_shape
    if not shape and first.is_model:
        return input_shape(first)
    if not shape or len(shape) < 2 or not all(type(size) is int for size in shape[1:]):
        raise InputError("the model's input has no fixed shape. Start it with keras.Input(shape), giving every size.")
    return tuple(shape[1:])
