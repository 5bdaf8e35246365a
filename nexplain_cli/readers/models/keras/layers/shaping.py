"""Keras's layers that pool or move values."""

from dataclasses import replace
from typing import TypeVar

from nexplain_cli.readers.models.keras.call import Call, Value
from nexplain_cli.readers.models.keras.layers import activations, masking, weighted

Setting = TypeVar("Setting")
AT_ONCE = ("Dense", "Activation", "Dropout")  # under TimeDistributed; any other layer is called for each step


def identity(call: Call) -> int:
    return call.source


def pool(layer_type: str, call: Call) -> int:
    size = call.integers("pool_size")
    padding = {"valid": 0, "same": "same"}[call.config["padding"]]
    stride = call.integers("strides", size)
    return call.add(layer_type, [call.source], size=size, stride=stride, padding=padding, channels=call.channels)


def global_pool(layer_type: str, call: Call) -> int:
    return call.add(layer_type, [call.source], keep_axes=bool(call.config.get("keepdims")), channels=call.channels)


def flatten(call: Call) -> int:
    value, rank = call.source, len(call.shape)
    if call.channels == "first" and rank > 1:  # Keras flattens with the channels last in either format
        value = call.add("permute", [value], "channels_last", order=[*range(1, rank), 0])
    return call.add("flatten", [value])


def reshape(call: Call) -> int:
    return call.add("reshape", [call.source], shape=call.integers("target_shape"))


def permute(call: Call) -> int:
    return call.add("permute", [call.source], order=[axis - 1 for axis in call.integers("dims")])


def repeat_vector(call: Call) -> int:
    row = call.add("reshape", [call.source], "row", shape=[1, *call.shape])
    return call.add("repeat", [row], times=[*call.integers("n"), 1])


def time_distributed(call: Call) -> Value:
    return Value(_at_each_step(call), masking.past_steps(call))


def _at_each_step(call: Call) -> int:
    (inner,) = call.entry.layers
    if inner.kind == "Dense":
        return weighted.dense(replace(call, wrapped=inner))
    if inner.kind == "Activation":
        return call.activate(activations.function(call, inner.config["activation"], len(call.shape) - 1), call.source)
    return call.source


def zero_padding(call: Call) -> int:
    return call.add("pad", [call.source], padding=_with_channels(call, _sides(call, "padding"), [0, 0]))


def cropping(call: Call) -> int:
    sides = _with_channels(call, _sides(call, "cropping"), [0, 0])
    value, cut = call.source, [axis for axis, pair in enumerate(sides) if any(pair)]
    for axis in cut:
        start, stop = sides[axis][0], max(call.shape[axis] - sides[axis][1], 0)
        value = call.add("slice", [value], "" if axis == cut[-1] else f"axis{axis}", start=start, stop=stop, axis=axis)
    return value


def _sides(call: Call, key: str) -> list[list[int]]:
    numbers = call.integers(key)
    if len(numbers) != 2 * (len(call.shape) - 1) or min(numbers) < 0:
        raise ValueError(f"its {key} does not fit its input")
    return [numbers[start : start + 2] for start in range(0, len(numbers), 2)]


def _with_channels(call: Call, spatial: list[Setting], channel: Setting) -> list[Setting]:
    return [channel, *spatial] if call.channels == "first" else [*spatial, channel]
