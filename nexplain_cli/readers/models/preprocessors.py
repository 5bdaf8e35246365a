"""How a published model prepares its images: transformers' `preprocessor_config.json`, and timm's `pretrained_cfg`."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, choose, listed, located, quoted, reading, refusing
from nexplain_cli.media.photographs import FILTERS, UNRESIZED, WHITE, Preparation
from nexplain_cli.readers.models.images import IMAGENET_MEAN, IMAGENET_SCALE, NOT_USING, with_images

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
