"""Keras's layers that pool, move, resize or crop values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nexplain_cli.engine.layers.resizing import adaptive_windows
from nexplain_cli.engine.layers.window import per_axis, split_channels, with_channels
from nexplain_cli.errors import quoted
from nexplain_cli.readers.models.keras.call import Call
from nexplain_cli.readers.models.keras.refusals import unsupported

INTERPOLATIONS: dict[str, dict[str, Any]] = {
    "bilinear": {"method": "linear", "exclude_outside": True},
    "bicubic": {"method": "cubic", "cubic": -0.5, "exclude_outside": True},
    "nearest": {"method": "nearest", "rounding": "round_prefer_ceil"},
}
AUGMENTATIONS = (
    "AugMix CutMix MixUp RandAugment Solarization RandomBrightness RandomColorDegeneration RandomColorJitter "
    "RandomContrast RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight "
    "RandomHue RandomInvert RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness "
    "RandomShear RandomTranslation RandomWidth RandomZoom"
)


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
    return call.repeated(call.source, (*call.integers("n"), *call.shape))


def zero_padding(call: Call) -> int:
    return call.add("pad", [call.source], padding=_sides(call, "padding"))


def cropping(call: Call) -> int:
    sides = enumerate(_sides(call, "cropping"))
    return call.cropped(call.source, {axis: range(start, call.shape[axis] - end) for axis, (start, end) in sides})


def _sides(call: Call, key: str) -> list[list[int]]:
    """Returns the cells before and after each axis of the input, with none for its channels."""
    numbers = call.integers(key)
    if len(numbers) != 2 * (len(call.shape) - 1) or min(numbers) < 0:
        raise ValueError(f"its {key} does not fit its input")
    return np.reshape([0, 0, *numbers] if call.channels == "first" else [*numbers, 0, 0], (-1, 2)).tolist()


def augmentation(call: Call) -> int:
    """Does nothing, as at inference. Keras 3's `predict` overrules a saved `training`."""
    if call.state.is_keras_2 and call.keywords.get("training"):
        raise unsupported("calling it with 'training' set")
    return call.source


def up_sampling(call: Call) -> int:
    (_, extent), times = split_channels(call.shape, call.channels), call.integers("size")
    if (interpolation := call.config.get("interpolation", "nearest")) == "nearest":
        return call.add("repeat", [call.source], times=list(with_channels(1, tuple(times), call.channels)))
    return _resized(call, call.source, [size * count for size, count in zip(extent, times, strict=True)], interpolation)


def resizing(call: Call) -> int:
    """Translates the layer and the operation, which may leave its data format to Keras's global one."""
    if call.layer.is_operator and not call.config.get("data_format") and "channels_first" in call.state.data_formats:
        raise unsupported("resizing without a data_format, in a model with channels first,")
    source = _to_aspect(call) if call.config.get("crop_to_aspect_ratio") else call.source
    return _resized(call, source, _wanted(call), call.config.get("interpolation", "bilinear"))


def center_crop(call: Call) -> int:
    """An image that is too small is enlarged."""
    if all(np.less_equal(_wanted(call), split_channels(call.shape, call.channels)[1])):
        return _middle(call, _wanted(call))
    return _resized(call, _to_aspect(call), _wanted(call), "bilinear")


def random_crop(call: Call) -> int:
    """Outside training, this layer resized its input before Keras 3.8, and now does nothing."""
    source = augmentation(call)
    return source if call.state.version >= (3, 8) else _resized(call, _to_aspect(call), _wanted(call), "bilinear")


def adaptive_average_pool(call: Call) -> int:
    count, extent = split_channels(call.shape, call.channels)
    shape = with_channels(count, per_axis("output_size", call.integers("output_size"), len(extent)), call.channels)
    return call.add("resize", [call.source], shape=shape, method="area")


def adaptive_max_pool(call: Call) -> int:
    """The windows are laid side by side, and the shorter ones repeat their last cell."""
    (_, extent), value, sizes = split_channels(call.shape, call.channels), call.source, []
    wanted = per_axis("output_size", call.integers("output_size"), len(extent))
    for axis, (old, new) in enumerate(zip(extent, wanted, strict=True), call.channels == "first"):
        if new > old:
            raise unsupported("adaptive max pooling to a larger size")
        starts, stops = np.hsplit(adaptive_windows(old, new), 2)
        sizes.append(int((stops - starts).max()))
        if old % new:
            places = np.minimum(starts + np.arange(sizes[-1]), stops - 1).ravel()
            value = call.add("take", [value], f"axis{axis}", indices=places, axis=axis)
    return call.add("max_pool", [value], size=sizes, channels=call.channels)


def _wanted(call: Call) -> list[int]:
    return call.integers("size") if call.layer.is_operator else [*call.integers("height"), *call.integers("width")]


def _to_aspect(call: Call) -> int:
    (_, (height, width)), (new_height, new_width) = split_channels(call.shape, call.channels), _wanted(call)
    kept = min(height, width * new_height // new_width), min(width, height * new_width // new_height)
    return _middle(call, [max(size, 1) for size in kept])


def _middle(call: Call, extent: Sequence[int]) -> int:
    sizes = enumerate(extent, call.channels == "first")
    spans = {axis: range((call.shape[axis] - size) // 2, (call.shape[axis] + size) // 2) for axis, size in sizes}
    return call.cropped(call.source, spans)


def _resized(call: Call, source: int, extent: Sequence[int], interpolation: str) -> int:
    if interpolation not in INTERPOLATIONS:
        raise unsupported(f"{quoted(interpolation)} interpolation")
    shape = with_channels(split_channels(call.shape, call.channels)[0], tuple(extent), call.channels)
    if shape == call.shape_of(source):
        return source
    if interpolation != "bilinear" and not call.state.is_keras_2:
        call.state.assumptions.append(
            f"The file does not name its backend, so assuming that {call.layer.place} interpolates as in TensorFlow "
            f"and JAX. PyTorch's {interpolation} interpolation differs."
        )
    antialias = bool(call.config.get("antialias")) or None
    return call.add("resize", [source], shape=shape, antialias=antialias, **INTERPOLATIONS[interpolation])
