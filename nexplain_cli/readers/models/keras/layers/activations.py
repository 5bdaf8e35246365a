"""Keras's activations, as functions and as layers, in the engine's words."""

from typing import Any

from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call
from nexplain_cli.readers.models.keras.config import is_built_in
from nexplain_cli.readers.models.keras.refusals import holds_code, unsupported

SAME_NAME = "relu relu6 selu gelu silu tanh sigmoid softplus softsign softmax log_softmax mish hard_sigmoid hard_swish"
FUNCTIONS = {
    **{name: name for name in SAME_NAME.split()},
    "linear": "identity",
    "swish": "silu",
    "hard_silu": "hard_swish",
    "exponential": "exp",
    "elu": "elu:1",
    "leaky_relu": "leaky_relu:0.2",
}


def fused(call: Call, value: int) -> int:
    """Adds the layer's own `activation`, which has no name so that it joins the layer."""
    return call.graph.activate(function(call, call.config.get("activation"), len(call.shape_of(value))), value)


def activation(call: Call) -> int:
    if call.layer.kind == "Softmax":
        call.refuse_masks()
        return softmax("softmax", call)
    ceiling, slope = call.config.get("max_value"), call.config.get("negative_slope")
    if ceiling is not None and slope and not call.config.get("threshold"):
        leaky = call.activate(f"leaky_relu:{float(slope)!r}", call.source, "leaky")
        return call.activate(f"clip:-inf:{float(ceiling)!r}", leaky)
    return call.activate(_layer(call, call.layer.kind, call.config, len(call.shape)), call.source)


def softmax(name: str, call: Call) -> int:
    """Translates the Softmax layer, and the operations softmax and log_softmax."""
    axis, *others = call.axes(rank := call.rank)
    if others:
        raise unsupported("Softmax over several axes")
    if axis == rank - 1:
        return call.activate(name, call.source)
    order = [*range(axis), rank - 1, *range(axis + 1, rank - 1), axis]
    weights = call.activate(name, call.add("permute", [call.source], "turned", order=order), "weights")
    return call.add("permute", [weights], order=order)


def prelu(call: Call) -> int:
    slopes = call.weights(alpha=True)["alpha"]
    if slopes.min() != slopes.max():
        return call.add("prelu", [call.source], slopes=slopes)
    return call.activate(f"leaky_relu:{float(slopes.max())!r}", call.source)


def function(call: Call, saved: Any, rank: int) -> str:
    """Returns the engine's name for a saved activation, which may be a name, a function or a layer."""
    if isinstance(saved, dict):
        is_function = saved["class_name"] in ("function", "__lambda__")
        if not is_built_in(saved) or saved["class_name"] == "__lambda__":
            raise holds_code("its custom activation")
        if saved["config"] == "gelu" and "ops" in saved.get("module", "").split("."):
            return "gelu_tanh"  # keras.ops.gelu approximates by default, unlike keras.activations.gelu
        if is_function:
            return function(call, saved["config"], rank)
        return _layer(call, saved["class_name"], saved["config"], rank)
    if saved == "hard_sigmoid" and call.state.is_keras_2:
        return "hard_sigmoid:0.2"
    if (saved or "linear") not in FUNCTIONS:
        raise unsupported(f"the activation {quoted(saved)}")
    return FUNCTIONS[saved or "linear"]


def _layer(call: Call, kind: str, config: dict[str, Any], rank: int) -> str:
    if kind == "Activation":
        return function(call, config["activation"], rank)
    if kind == "ReLU":
        ceiling, slope = config.get("max_value"), float(config.get("negative_slope", 0))
        if config.get("threshold") or (slope and ceiling is not None):
            raise unsupported("ReLU with a threshold, or as an activation with both a max_value and a negative_slope,")
        if ceiling is None:
            return f"leaky_relu:{slope!r}" if slope else "relu"
        return "relu6" if ceiling == 6 else f"clip:0:{float(ceiling)!r}"
    if kind == "LeakyReLU":
        return f"leaky_relu:{float(config['negative_slope' if 'negative_slope' in config else 'alpha'])!r}"
    if kind == "ELU":
        return f"elu:{float(config.get('alpha', 1))!r}"
    if kind != "Softmax":
        raise unsupported(f"{quoted(kind)} as another layer's activation")
    if config.get("axis", -1) not in (-1, rank, [-1], [rank]):
        raise unsupported("Softmax over any axis but the last")
    return "softmax"
