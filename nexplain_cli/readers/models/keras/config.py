"""A Keras model's JSON as a tree of layers and their calls, with the differences between Keras 2 and 3 removed."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nexplain_cli import limits
from nexplain_cli.errors import InputError, located, quoted
from nexplain_cli.readers.models.keras.refusals import holds_code, undamaged, unsupported

MODELS = ("Sequential", "Functional", "Model")
WRAPPERS, WRAPPED = ("Bidirectional", "TimeDistributed"), ("layer", "backward_layer")
PACKAGES = ("keras", "tf_keras", "keras_core", "tensorflow")


class TensorRef(NamedTuple):
    """Names one result of one of a layer's calls, as `keras_history` does."""

    layer: str
    call: int
    part: int


class InboundNode(NamedTuple):
    """The arguments of one call of a layer. Tensors lie among constants, in lists and dicts."""

    arguments: list[Any]
    keywords: dict[str, Any]


def _tensor_ref(history: list[Any]) -> TensorRef:
    return TensorRef(str(history[0]), int(history[1]), int(history[2]))


def _inbound_node(saved: Any) -> InboundNode:
    if isinstance(saved, dict) and "args" in saved:
        return InboundNode(list(saved["args"]), dict(saved.get("kwargs") or {}))
    keywords: dict[str, Any] = {}

    def first_argument(item: list[Any]) -> Any:
        """Keras 2 repeats the keywords with each of its parts."""
        keywords.update(item[3] if len(item) > 3 else {})
        return item[2] if item[0] == "_CONSTANT_VALUE" else _tensor_ref(item)

    argument = map_structure(saved, _is_history, first_argument)
    return InboundNode([argument], map_structure(keywords, _is_history, _tensor_ref))


def endpoints(saved: Any) -> list[tuple[str | None, TensorRef]]:
    """Returns a model's inputs or outputs in the file's order, each with its key if it is in a dict."""
    if _is_history(saved):
        return [(None, _tensor_ref(saved))]
    if isinstance(saved, dict):
        return [(inner or key, end) for key, part in saved.items() for inner, end in endpoints(part)]
    if not isinstance(saved, list) or not saved:
        raise ValueError("its inputs or outputs are not a list")
    return [pair for part in saved for pair in endpoints(part)]


def flat_endpoints(saved: Any) -> list[TensorRef]:
    return list(leaves(map_structure(saved, _is_history, _tensor_ref), TensorRef))


def map_structure(tree: Any, is_leaf: Callable[[Any], bool], change: Callable[[Any], Any]) -> Any:
    if is_leaf(tree):
        return change(tree)
    if isinstance(tree, dict):
        return {key: map_structure(part, is_leaf, change) for key, part in tree.items()}
    return [map_structure(part, is_leaf, change) for part in tree] if isinstance(tree, list) else tree


def leaves(tree: Any, kind: type) -> Iterator[Any]:
    """Yields the items of this type in the order in which Keras flattens, which sorts a dict's keys."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, list | tuple | dict):
        for part in [tree[key] for key in sorted(tree)] if isinstance(tree, dict) else tree:
            yield from leaves(part, kind)


def _is_history(item: Any) -> bool:
    return isinstance(item, list) and len(item) in (3, 4) and isinstance(item[0], str) and type(item[1]) is int


@dataclass(eq=False)
class LayerConfig:
    """A layer, an operator or a whole model."""

    kind: str
    name: str
    config: dict[str, Any]
    built_shape: Any = None
    is_operator: bool = False
    refusal: InputError | None = None  # raised if the layer is needed
    calls: list[InboundNode] = field(default_factory=list)
    layers: list["LayerConfig"] = field(default_factory=list)

    @property
    def is_model(self) -> bool:
        return self.kind in MODELS

    @cached_property
    def by_name(self) -> dict[str, "LayerConfig"]:
        return {layer.name: layer for layer in self.layers}

    @property
    def input_shape(self) -> Any:
        return self.config.get("batch_shape") or self.config.get("batch_input_shape")

    @property
    def place(self) -> str:
        return f"layer {quoted(self.name)}"

    @property
    def data_formats(self) -> set[str]:
        """The data formats that it and its layers name."""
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


def parse_config(text: str | bytes) -> LayerConfig:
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
    return _parse_layer(raw, 0)


def is_built_in(raw: dict[str, Any]) -> bool:
    """Legacy files record no modules, so there a class is known by its name and its options alone."""
    return str(raw.get("module", "keras")).partition(".")[0] in PACKAGES


def _plain(item: dict[str, Any]) -> Any:
    kind = item.get("class_name")
    if kind == "__keras_tensor__":
        return _tensor_ref(item["config"]["keras_history"])
    if kind in ("__tuple__", "TensorShape", "__numpy__", "__tensor__"):
        return item["items"] if "items" in item else item["config"]["value"]
    return item


def _parse_layer(raw: dict[str, Any], depth: int) -> LayerConfig:
    config = raw["config"]
    if isinstance(config, list):  # Sequential, before Keras 2.2.3
        config = {"layers": config}
    kind = str(raw["class_name"])
    layer = LayerConfig(kind, str(raw.get("name") or config.get("name") or kind), config)
    layer.built_shape = config.get("build_input_shape") or (raw.get("build_config") or {}).get("input_shape")
    if not depth:
        _add_layers(layer, depth)
        return layer
    with located(layer.place), undamaged():
        layer.calls = [_inbound_node(saved) for saved in raw.get("inbound_nodes") or []]
        if kind == "Lambda":
            layer.refusal = holds_code("a Lambda layer")
        elif not is_built_in(raw):
            layer.refusal = holds_code(f"the custom class {quoted(kind)}")
        elif kind in ("TFOpLambda", "SlicingOpLambda"):
            (call,) = layer.calls
            layer.kind, layer.config, call = _tf_operator(config["function"], call)
            layer.calls, layer.is_operator = [call], True
        elif "module" in raw:
            layer.is_operator = "ops" in raw["module"].split(".")
        elif not layer.is_model and kind != "InputLayer" and "trainable" not in config:  # a layer saves both
            layer.is_operator = "dtype" not in config or kind in ("Cast", "OnesLike", "ZerosLike")
        if kind in WRAPPERS or (layer.is_model and not layer.refusal):
            _add_layers(layer, depth)
    return layer


def _add_layers(model: LayerConfig, depth: int) -> None:
    if depth >= limits.KERAS_DEPTH:
        raise InputError(f"models are nested over {limits.KERAS_DEPTH} deep, which is the limit. Nest fewer.")
    if model.is_model and "layers" not in model.config:
        raise holds_code("a subclassed model")
    inner = model.config["layers"] if model.is_model else list(filter(None, map(model.config.get, WRAPPED)))
    if len(inner) > limits.LAYER_COUNT:
        raise InputError(f"the model has more than {limits.LAYER_COUNT:,} layers, which is the limit.")
    model.layers = [_parse_layer(raw, depth + 1) for raw in inner]


class TfFunction(NamedTuple):
    """A TensorFlow function that Keras 2 saves as a layer, in terms of an operation of Keras 3."""

    kind: str
    operands: str = ""  # after the first, which is saved without a keyword
    options: tuple[tuple[str, str, Any], ...] = ()  # TensorFlow's name, Keras's, and the default


AXIS = ("axis", "axis", None)
FILL = ("constant_values", "constant_values", 0)
REDUCING = (AXIS, ("keepdims", "keepdims", False))
UNARY = "negative exp log log1p sqrt square abs sin cos tanh sigmoid softplus relu relu6 selu silu elu softsign"
BINARY = "add subtract multiply divide maximum minimum equal not_equal less less_equal greater greater_equal"
REDUCTIONS = "sum mean max min any all"
TF_FUNCTIONS = {
    **{name: TfFunction(name.title()) for name in f"{UNARY} identity".split()},
    **{name: TfFunction(name.title().replace("_", ""), "y") for name in f"{BINARY} logical_and logical_or".split()},
    **{f"reduce_{name}": TfFunction(name.title(), "", REDUCING) for name in REDUCTIONS.split()},
    "truediv": TfFunction("Divide", "y"),
    "pow": TfFunction("Power", "y"),
    "is_nan": TfFunction("Isnan"),
    "logical_not": TfFunction("LogicalNot"),
    "where": TfFunction("Where", "x y"),
    "getitem": TfFunction("GetItem", "slice_spec"),
    "matmul": TfFunction("Matmul", "b", (("transpose_a", "transpose_a", False), ("transpose_b", "transpose_b", False))),
    "cast": TfFunction("Cast", "", (("dtype", "dtype", None),)),
    "concat": TfFunction("Concatenate", "", (AXIS,)),
    "stack": TfFunction("Stack", "", (("axis", "axis", 0),)),
    "split": TfFunction("Split", "", (("num_or_size_splits", "sizes", None), ("axis", "axis", 0))),
    "reshape": TfFunction("Reshape", "", (("shape", "newshape", None),)),
    "transpose": TfFunction("Transpose", "", (("perm", "axes", None),)),
    "pad": TfFunction("Pad", "", (("paddings", "pad_width", None), ("mode", "mode", "constant"), FILL)),
    "expand_dims": TfFunction("ExpandDims", "", (AXIS,)),
    "squeeze": TfFunction("Squeeze", "", (AXIS,)),
    "clip_by_value": TfFunction("Clip", "", (("clip_value_min", "x_min", None), ("clip_value_max", "x_max", None))),
    "l2_normalize": TfFunction("Normalize", "", (AXIS, ("epsilon", "squared_epsilon", 1e-12))),
    "softmax": TfFunction("Softmax", "", (("axis", "axis", -1),)),
    "log_softmax": TfFunction("LogSoftmax", "", (("axis", "axis", -1),)),
    "gelu": TfFunction("Gelu", "", (("approximate", "approximate", False),)),
    "leaky_relu": TfFunction("LeakyRelu", "", (("alpha", "negative_slope", 0.2),)),
}


def _tf_operator(name: str, node: InboundNode) -> tuple[str, dict[str, Any], InboundNode]:
    """Returns the operation of Keras 3 that does the same, with its options and its call."""
    module, _, last = name.removeprefix("compat.v1.").rpartition(".")
    # The first version's `where` chooses whole rows.
    if module not in ("", "math", "nn", "linalg", "__operators__") or last not in TF_FUNCTIONS or "v1.where" in name:
        raise unsupported(f"the operator {quoted(name)}")
    function, keywords = TF_FUNCTIONS[last], dict(node.keywords)
    operands = [keywords.pop(key) for key in function.operands.split()]
    given = {own: keywords.pop(key, None) for key, own, _ in function.options}
    options = {own: default if given[own] is None else given[own] for _, own, default in function.options}
    return function.kind, options, InboundNode([*node.arguments, *operands], keywords)
