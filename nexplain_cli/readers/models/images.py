"""A model with an image-shaped input, as a model of image files."""

import math
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.errors import InputError, option
from nexplain_cli.media.image import ImageMedium, PixelMedium, Raster
from nexplain_cli.media.photographs import WHITE, Preparation
from nexplain_cli.media.table import TableMedium

# A mean or a scale above the first is for pixels from 0 to 255, and one above the second for sixteen-bit values.
OF_BYTES, OF_DEEP_VALUES = 20, 257
NOT_USING = "Not using"  # begins the notice about a preprocessor that cannot be followed
IMAGENET_MEAN, IMAGENET_SCALE = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
PIXELS: dict[str, dict[str, Any]] = {
    "0-1": {"mean": (0.0,), "scale": (WHITE,)},
    "0-255": {"mean": (0.0,), "scale": (1.0,)},
    "imagenet": {"mean": IMAGENET_MEAN, "scale": IMAGENET_SCALE},
    "caffe": {"mean": (123.68, 116.779, 103.939), "scale": (1.0,), "bgr": True},
}


def unnamed_pixels(shape: Shape) -> Medium:
    """Returns a stand-in until `with_images` is called, which spares making a name for each pixel."""
    return TableMedium(Schema(("image",), shape=shape, kind="image", numeric=False))


def with_images(model: Model, preparation: Preparation, patch: int | None = None) -> Model:
    """Returns a model of image files. `patch` is the side of its own patches, if its files state one."""
    if isinstance(model.medium, ImageMedium):
        table, patch = model.medium.table, patch or model.medium.patch
    else:
        table = None if model.schema.kind == "image" else model.checked().schema
    raster = _raster(model, preparation.size)
    if preparation.bgr and raster.channels == 1:
        raise InputError("the model takes grey images, which have no blue to put first.")
    if any(len(numbers) not in (1, raster.channels) for numbers in (preparation.mean, preparation.scale)):
        raise InputError(f"the images' mean and scale need one number each, or one per channel: {raster.channels}.")
    if not all(0 < number < math.inf for number in preparation.scale):
        raise InputError("the images' scale must be above 0.")
    largest = _own_scaling(model) if preparation.scale == (1.0,) else 0
    is_deep = max(largest, *preparation.mean, *preparation.scale) > OF_DEEP_VALUES
    inputs = ImageMedium(
        **_shared(model.medium, schema=unnamed_pixels(model.schema.shape).schema, parts="patch"),
        raster=raster,
        patch=patch or _own_patch(model),
        preparation=preparation._replace(size=raster[:2], grey=raster.channels == 1, deep=is_deep),
        table=table,
    )
    return replace(model, medium=inputs)


def preparation_of(model: Model) -> Preparation | None:
    return model.medium.preparation if isinstance(model.medium, ImageMedium) else None


def with_pixels(model: Model, pixels: str | None) -> Model:
    """Returns a model of image files whose values are as `pixels` says, or else as its own first step needs them."""
    if pixels is None and not scales_bytes(model):
        _raster(model, None)
        raise InputError(
            f"the model does not say what range its pixels had in training. Give {option('pixels')}: 0-1, 0-255, "
            "imagenet (torchvision's mean and deviation) or caffe (Keras' VGG and ResNet50). For any other, write "
            "'image' in a model file." + "".join(f" {each}" for each in model.assumptions if each.startswith(NOT_USING))
        )
    return with_images(model, (preparation_of(model) or Preparation())._replace(**PIXELS[pixels or "0-255"]))


def with_patches(model: Model) -> Model:
    """Returns a model that reads a table of pixels with the parts and baselines of an image."""
    if isinstance(model.medium, PixelMedium) or not model.schema.image or model.schema.kind != "table":
        return model
    raster = Raster.of(model.schema.image)
    return replace(model, medium=PixelMedium(**_shared(model.medium), raster=raster, patch=_own_patch(model)))


def _shared(inputs: Medium, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(inputs, field.name) for field in fields(Medium)} | changes


def _raster(model: Model, size: tuple[int, int] | None) -> Raster:
    shape, table = model.schema.shape, model.schema.kind == "table"
    if isinstance(model.medium, ImageMedium):
        raster = model.medium.raster
    elif axes := model.checked().schema.image if table else tuple(length for length in shape if length > 1):
        raster = Raster.of(axes)
    elif table and size and len(shape) == 1 and shape[0] % math.prod(size) == 0 and not model.schema.categories:
        raster = Raster(*size, shape[0] // math.prod(size))
    else:
        raise InputError(
            f"the model's input, of shape {list(shape)}, is not an image. If it is a flat one, give its 'size' "
            "under 'image' in a model file."
        )
    if size not in (None, raster[:2]) or raster.channels not in (1, 3):
        wanted = f"{size[0]} high and {size[1]} wide" if size else "grey or RGB"
        raise InputError(f"the model's input has shape {list(shape)}, but its images are to be {wanted}.")
    return raster


def _own_patch(model: Model) -> int | None:
    """Returns the side of a transformer's patches, which are the touching windows of its first convolution."""
    recipes = [node.recipe for node in model.written.nodes if node.recipe]
    first = next((recipe for recipe in recipes if recipe.type == "conv"), None)
    if first is None or not any(recipe.type in ("attention", "matmul") for recipe in recipes):
        return None
    strides = set(np.ravel(first.options.get("stride", 1)).tolist())
    side = max(strides)
    return side if side > 1 and len(strides) == 1 and first.options["weights"].array.shape.count(side) >= 2 else None


def scales_bytes(model: Model) -> bool:
    """Returns whether the model begins by centring or shrinking its inputs as only a file's own values need."""
    return _own_scaling(model) > OF_BYTES


def _own_scaling(model: Model) -> float:
    """Returns the largest mean or scale of the model's first step, or 0 if that step does something else."""
    if (scaler := model.medium.scaler) is not None:
        return float(np.max(scaler))
    graph = model.medium.preprocessing or model.graph
    first = next((layer for layer in graph.layers if not _only_frames(layer)), None)
    if not isinstance(first, Rescale) or not first.factor.all():
        return 0
    return float(max((-first.offset / first.factor).max(), 1 / abs(first.factor).max()))


def _only_frames(layer: Layer) -> bool:
    """Returns whether a layer leaves the range of the values as it is, as a resize, a crop or a transpose does."""
    return isinstance(layer, Rearrangement) or layer.kind in ("resize", "pad")
