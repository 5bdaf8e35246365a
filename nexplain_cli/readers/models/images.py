"""A model with an image-shaped input, as a model of image files, and how those are prepared.

A published model says how in transformers' `preprocessor_config.json`, or in timm's `pretrained_cfg`.
"""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from nexplain_cli.core.medium import Medium
from nexplain_cli.core.model import Model
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Shape
from nexplain_cli.engine.layer import Layer
from nexplain_cli.engine.layers.arithmetic import Rescale
from nexplain_cli.engine.layers.rearrange import Rearrangement
from nexplain_cli.errors import InputError, choose, listed, located, option, quoted, reading, refusing
from nexplain_cli.media.image import ImageMedium, PixelMedium, Raster
from nexplain_cli.media.photographs import FILTERS, UNRESIZED, WHITE, Preparation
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
PREPROCESSOR = "preprocessor_config.json"
CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
WHITENS = {"do_convert_rgb": True}
CROPPED = {"do_center_crop": True, "crop_size": 224}
SHORTEST = {"default_to_square": False}  # a bare number is the shorter side
COMMON = {
    "do_resize": True, "do_rescale": True, "do_normalize": True, "do_center_crop": False, "default_to_square": True,
    "rescale_factor": 1 / 255, "image_mean": 0.5, "image_std": 0.5, "size": 224, "resample": 3,
    "do_convert_rgb": False, "do_pad": False, "pad_size": None, "crop_size": None, "crop_pct": None,
}  # fmt: skip
# Each processor's defaults, where they are not the common ones.
PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {"resample": 2},
    "DeiT": {"size": 256, **CROPPED},
    "Siglip": {"size": [224, 224], **SHORTEST, **WHITENS},
    "ConvNext": {"size": 384, "crop_pct": 224 / 256, **SHORTEST},
    "Bit": {**CLIP, **CROPPED, **SHORTEST, **WHITENS},
    "CLIP": {**CLIP, **CROPPED, **SHORTEST, **WHITENS},
    "MobileNetV1": {"size": 256, "resample": 2, **CROPPED, **SHORTEST},
    "MobileNetV2": {"size": 256, "resample": 2, **CROPPED, **SHORTEST},
}
FIXED_SIZE = "Set 'do_resize' to true, and 'size' to a height and a width."
# The processor that transformers takes where a file names none, by the model's type.
BY_MODEL_TYPE = {**{kind.lower(): kind for kind in PROCESSORS}, "dinov2": "Bit", "resnet": "ConvNext", "swin": "ViT"}
# Settings that change no pixel of an image that Pillow has opened.
HARMLESS = (
    "image_processor_type", "feature_extractor_type", "processor_class", "data_format", "input_data_format", "device",
    "return_tensors", "disable_grouping", "image_seq_length", "do_reduce_labels", "reduce_labels",
)  # fmt: skip
CONVNEXT_WARPS_FROM = 384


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


def with_preprocessor_beside(model: Model, path: Path) -> Model:
    """Returns an exported model of images, or still one of tables if its preprocessor cannot be followed."""
    if (found := _beside(path)) is None or len(model.schema.shape) != 3:
        return model
    try:
        preparation = read_preprocessor(found)
        with located(found):
            return with_images(replace(model, files=(*model.files, found)), preparation)
    except InputError as error:
        return replace(model, assumptions=(*model.assumptions, f"{NOT_USING} {error}"))


def size_beside(path: Path) -> tuple[int, int] | None:
    """Returns the height and width that an exported file's preprocessor gives its images."""
    with suppress(InputError):
        return read_preprocessor(found).size if (found := _beside(path)) else None
    return None


def _beside(path: Path) -> Path | None:
    beside = (folder / PREPROCESSOR for folder in (path.parent, path.absolute().parent.parent))
    return next(filter(Path.is_file, beside), None)


def read_preprocessor(path: Path) -> Preparation:
    with reading(path), _well_formed():
        config = path.with_name("config.json")
        return from_preprocessor(
            *(orjson.loads(each.read_bytes()) if each.is_file() else {} for each in (path, config))
        )


def from_preprocessor(written: Mapping[str, Any], config: Mapping[str, Any]) -> Preparation:
    """Returns what transformers does with these settings. `config` is the model's."""
    with _well_formed():
        kind = _kind(written, config)
        given = {**COMMON, **PROCESSORS[kind], **{key: value for key, value in written.items() if value is not None}}
        given |= {key: False for key, value in written.items() if key.startswith("do_") and value is None}
        for key, value in given.items():
            if value and key not in (*COMMON, *HARMLESS) and not key.startswith("_"):
                raise _unsupported(key)
        resize = _size(given["size"], given["default_to_square"]) if given["do_resize"] else UNRESIZED
        size = _size(given["crop_size"], True) if given["do_center_crop"] else resize
        if kind == "ConvNext" and isinstance(resize, int) and resize:
            if size not in (resize, (resize, resize)):
                raise _unsupported("crop_size")
            size = resize, resize
            resize = int(resize / given["crop_pct"]) if resize < CONVNEXT_WARPS_FROM else size
        if isinstance(size, int):
            cause = "its 'size' is the shorter side" if size else "'do_resize' is off"
            raise InputError(f"{cause} and it crops nothing, so its images differ in shape. {FIXED_SIZE}")
        if given["do_pad"] and given["pad_size"] and _size(given["pad_size"], True) != size:
            raise _unsupported("do_pad")
        unit = 1 / given["rescale_factor"] if given["do_rescale"] else 1.0
        mean, scale = (given["image_mean"], given["image_std"]) if given["do_normalize"] else (0, 1)
        resampling, on_white = FILTERS[given["resample"]], bool(given["do_convert_rgb"])
        return Preparation(size, resize, resampling, False, on_white, _times(mean, unit), _times(scale, unit))


def _kind(written: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    name = written.get("image_processor_type") or written.get("feature_extractor_type")
    name = name or config.get("image_processor_type") or BY_MODEL_TYPE.get(config.get("model_type", ""), "")
    if (kind := name.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")) not in PROCESSORS:
        found = quoted(name) if name else "missing"
        raise InputError(f"its 'image_processor_type' is {found}. The known ones are those of {listed(PROCESSORS)}.")
    return kind


def _unsupported(key: str) -> InputError:
    return InputError(f"its setting {quoted(key)} is not supported. Remove it if the model can do without it.")


def from_timm(written: Mapping[str, Any]) -> Preparation:
    """Returns what timm's transform for evaluation does with these settings."""
    with _well_formed():
        height, width = map(int, written.get("input_size", (3, 224, 224))[1:])
        tall, wide = (math.floor(side / (written.get("crop_pct") or 0.875)) for side in (height, width))
        mode = choose("crop_mode", written.get("crop_mode") or "center", ["center", "squash"])
        if mode == "center" and tall != wide:
            raise InputError("its images are cropped to a shape that is not square. Set 'crop_mode' to 'squash'.")
        mean = _times(written["mean"], WHITE) if "mean" in written else IMAGENET_MEAN
        scale = _times(written["std"], WHITE) if "std" in written else IMAGENET_SCALE
        resampling = choose("interpolation", written.get("interpolation", "bicubic"), FILTERS)
        resize = tall if mode == "center" else (tall, wide)
        return Preparation((height, width), resize, resampling, True, False, mean, scale)


def _well_formed() -> AbstractContextManager[None]:
    message = "does not say how images are prepared ({!s:.80}). Save or download it again."
    return refusing((ArithmeticError, AttributeError, LookupError, TypeError, ValueError), message.format)


def _size(written: Any, is_square: bool) -> int | tuple[int, int]:
    if isinstance(written, Mapping):
        sides = {key: side for key, side in written.items() if side is not None}
        if sides.keys() == {"shortest_edge"}:
            return _side(sides["shortest_edge"])
        if sides.keys() != {"height", "width"}:
            raise InputError(f"its size is given by {listed(sides)}. {FIXED_SIZE}")
        written = [sides["height"], sides["width"]]
    if isinstance(written, list):
        return _side(written[0]), _side(written[1])
    return (_side(written), _side(written)) if is_square else _side(written)


def _side(written: Any) -> int:
    if int(written) < 1:
        raise ValueError(f"a size of {written}")
    return int(written)


def _times(numbers: Any, unit: float) -> tuple[float, ...]:
    each = [float(number) * unit for number in (numbers if isinstance(numbers, list | tuple) else [numbers])]
    return tuple(each[:1] if len(set(each)) == 1 else each)
