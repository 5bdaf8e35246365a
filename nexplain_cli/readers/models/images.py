"""A model with an image-shaped input, as a model of image files."""

import math
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.inputs.encoding import Inputs
from nexplain_cli.core.inputs.features import Features
from nexplain_cli.core.inputs.image import ImageInputs, PixelInputs, Raster
from nexplain_cli.core.inputs.photographs import WHITE, Framing
from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.engine.layers.rescale import Rescale
from nexplain_cli.errors import InputError

LEAST_DIVISOR = 20  # of pixels from 0 to 255; their standard deviation is about 60


class Preparation(NamedTuple):
    """What a model's files say about its images. `mean` and `scale` are for pixels from 0 to 255."""

    size: tuple[int, int] | None = None  # height and width; None for the model's own
    resize: int | tuple[int, int] | None = None  # this and the next two are as in `Framing`
    filter: str = "bilinear"
    rounds_crop: bool = False
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (WHITE,)


def unnamed_pixels(shape: Shape) -> Inputs:
    """For `Model.of`, ahead of `with_images`: it spares making a name for each pixel."""
    return Inputs(Features(("image",), shape=shape, medium="image"))


def with_images(model: Model, preparation: Preparation, patch: int | None = None) -> Model:
    """`patch` is the side of the model's own patches, if its files state one."""
    if isinstance(model.inputs, ImageInputs):
        table, patch = model.inputs.table, patch or model.inputs.patch
    else:
        table = None if model.layout.medium == "image" else model.checked().layout
    raster = _raster(model, preparation.size)
    if any(len(numbers) not in (1, raster.channels) for numbers in (preparation.mean, preparation.scale)):
        raise InputError(f"the images' mean and scale need one number each, or one per channel: {raster.channels}.")
    if not all(0 < number < math.inf for number in preparation.scale):
        raise InputError("the images' scale must be above 0.")
    inputs = ImageInputs(
        **_shared(model.inputs, layout=unnamed_pixels(model.layout.shape).layout, parts="patch"),
        raster=raster,
        patch=patch or _own_patch(model, raster),
        framing=Framing(raster[:2], *preparation[1:4], grey=raster.channels == 1),
        mean=preparation.mean,
        scale=preparation.scale,
        table=table,
    )
    return replace(model, inputs=inputs)


def preparation_of(model: Model) -> Preparation | None:
    if not isinstance(inputs := model.inputs, ImageInputs):
        return None
    framing = inputs.framing
    return Preparation(framing.size, framing.resize, framing.filter, framing.rounds_crop, inputs.mean, inputs.scale)


def with_assumed_images(model: Model) -> Model:
    """For a model whose files do not say how its images were prepared."""
    takes_bytes = scales_bytes(model)
    model = with_images(model, Preparation(scale=(1.0 if takes_bytes else WHITE,)))
    assert isinstance(model.inputs, ImageInputs)
    height, width, channels, _ = model.inputs.raster
    notice = (
        f"Assuming that images are resized to {width} x {height} in {'grey' if channels == 1 else 'RGB'}, with values "
        f"from 0 to {255 if takes_bytes else 1}. If training differed, say so with 'image' in a model file."
    )
    return replace(model, assumptions=(*model.assumptions, notice))


def with_patches(model: Model) -> Model:
    """A model that reads a table of pixels, with the parts and baselines of an image."""
    if isinstance(model.inputs, PixelInputs) or not model.layout.image or model.layout.medium != "table":
        return model
    raster = Raster.of(model.layout.image)
    return replace(model, inputs=PixelInputs(**_shared(model.inputs), raster=raster, patch=_own_patch(model, raster)))


def _shared(inputs: Inputs, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(inputs, field.name) for field in fields(Inputs)} | changes


def _raster(model: Model, size: tuple[int, int] | None) -> Raster:
    shape, table = model.layout.shape, model.layout.medium == "table"
    if isinstance(model.inputs, ImageInputs):
        raster = model.inputs.raster
    elif axes := model.checked().layout.image if table else tuple(length for length in shape if length > 1):
        raster = Raster.of(axes)
    elif table and size and len(shape) == 1 and shape[0] % math.prod(size) == 0 and not model.layout.categories:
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


def _own_patch(model: Model, raster: Raster) -> int | None:
    """A transformer starts with a convolution whose square windows just touch."""
    recipes = [node.recipe for node in model.written.nodes if node.recipe]
    first = next((recipe for recipe in recipes if recipe.type == "conv"), None)
    if first is None or not any(recipe.type in ("attention", "matmul") for recipe in recipes):
        return None
    strides = set(np.ravel(first.options.get("stride", 1)).tolist())
    side = max(strides)
    return side if side > 1 and len(strides) == 1 and first.options["weights"].array.shape.count(side) >= 2 else None


def scales_bytes(model: Model) -> bool:
    """Whether the model begins by shrinking its inputs as only pixels from 0 to 255 need."""
    if (scaler := model.inputs.scaler) is not None:
        return bool(scaler.scale.max() > LEAST_DIVISOR)
    graph = model.inputs.preprocessing or model.graph
    first = next((layer for layer in graph.layers if not _only_frames(layer)), None)
    return isinstance(first, Rescale) and bool(abs(first.factor).max() < 1 / LEAST_DIVISOR)


def _only_frames(layer: Layer) -> bool:
    """As a resize, a crop or a transpose does, which leave the range of the values as it is."""
    return isinstance(layer, Rearrangement) or layer.kind in ("resize", "pad")
