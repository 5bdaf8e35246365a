"""A Keras model's JSON as a tree of layers, with the differences between Keras 2 and 3 removed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from nexplain_cli import limits
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.keras.nodes import Node, node, tensor
from nexplain_cli.readers.models.keras.operators.tensorflow import restated
from nexplain_cli.readers.models.keras.refusals import holds_code, undamaged

MODELS = ("Sequential", "Functional", "Model")
WRAPPERS = ("Bidirectional", "TimeDistributed")
PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow")


@dataclass(eq=False)
class Entry:
    """A layer, an operator or a whole model."""

    kind: str
    name: str
    config: dict[str, Any]
    built_shape: Any = None
    is_operator: bool = False
    refusal: InputError | None = None  # raised if the layer is needed
    calls: list[Node] = field(default_factory=list)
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
        return tensor(item["config"]["keras_history"])
    if kind in ("__tuple__", "TensorShape", "__numpy__", "__tensor__"):
        return item["items"] if "items" in item else item["config"]["value"]
    return item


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
        entry.calls = [node(saved) for saved in raw.get("inbound_nodes") or []]
        if kind == "Lambda":
            entry.refusal = holds_code("a Lambda layer")
        elif not is_built_in(raw):
            entry.refusal = holds_code(f"the custom class {quoted(kind)}")
        elif kind in ("TFOpLambda", "SlicingOpLambda"):
            (call,) = entry.calls
            entry.kind, entry.config, call = restated(config["function"], call)
            entry.calls, entry.is_operator = [call], True
        elif "module" in raw:
            entry.is_operator = "ops" in raw["module"].split(".")
        elif not entry.is_model and kind != "InputLayer":  # a layer saves both
            entry.is_operator = "trainable" not in config and (
                "dtype" not in config or kind in ("Cast", "OnesLike", "ZerosLike")
            )
        if kind in WRAPPERS:
            if depth >= limits.KERAS_DEPTH:
                raise ValueError("its description is nested too deeply")
            entry.layers = [_entry(config[key], depth + 1) for key in ("layer", "backward_layer") if config.get(key)]
        if entry.is_model and not entry.refusal:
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
