"""A model file's `image`."""

from dataclasses import replace

from nexplain_cli.core.inputs.photographs import FILTERS, WHITE
from nexplain_cli.core.model import Model
from nexplain_cli.readers.models.images import Preparation, with_images
from nexplain_cli.readers.section import Section, as_number

KEYS = ["size", "mean", "scale", "resize", "filter", "crop", "patch"]
CROPS = ("floor", "round")
OF_BYTES = "Taking the images' mean and scale as for values from 0 to 255, since one is above 1."


def with_written_images(model: Model, file: Section) -> Model:
    section = file.section("image", KEYS)
    size, resize = (section.integers(key, most=2) if key in section else None for key in ("size", "resize"))
    mean, scale = _numbers(section, "mean"), _numbers(section, "scale")
    if of_bytes := max(mean + scale, default=0) > 1:
        model = replace(model, assumptions=(*model.assumptions, OF_BYTES))
    unit = 1 if of_bytes else WHITE
    preparation = Preparation(
        (size[0], size[-1]) if size else None,
        None if resize is None else resize[0] if len(resize) == 1 else (resize[0], resize[1]),
        section.choice("filter", FILTERS, "bilinear"),
        section.choice("crop", CROPS, "floor") == "round",
        tuple(number * unit for number in mean or [0.0]),
        tuple(number * unit for number in scale or [1.0]),
    )
    patch = section.integer("patch") if "patch" in section else None
    with file.at("image"):
        return with_images(model, preparation, patch)


def _numbers(section: Section, key: str) -> list[float]:
    texts = section.texts(key) if key in section else ()
    with section.at(key):
        return [as_number(text) for text in texts]
