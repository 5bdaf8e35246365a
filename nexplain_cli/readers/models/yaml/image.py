"""A model file's `image`."""

from dataclasses import replace

from nexplain_cli.core.inputs.photographs import FILTERS, WHITE
from nexplain_cli.core.model import Model
from nexplain_cli.readers.models.images import Preparation, preparation_of, scales_bytes, with_images
from nexplain_cli.readers.section import Section, as_number

KEYS = ["size", "mean", "scale", "resize", "filter", "crop", "patch"]
CROPS = ("floor", "round")
OF_BYTES = "Taking the images' mean and scale as for values from 0 to 255, since one is above 1."
UNSCALED = "Leaving the images' values from 0 to 255, since the model begins by scaling them."


def written_size(file: Section) -> tuple[int, int] | None:
    if "image" not in file or "size" not in (section := file.section("image", KEYS)):
        return None
    sides = section.integers("size", most=2)
    return sides[0], sides[-1]


def with_written_images(model: Model, file: Section) -> Model:
    """What it leaves unsaid stays as a wrapped model has it."""
    section, before = file.section("image", KEYS), preparation_of(model)
    resize = section.integers("resize", most=2) if "resize" in section else None
    mean, scale = _numbers(section, "mean"), _numbers(section, "scale")
    if of_bytes := max(mean + scale, default=0) > 1:
        model = replace(model, assumptions=(*model.assumptions, OF_BYTES))
    unit = 1 if of_bytes else WHITE
    if before is None and not (mean or scale) and scales_bytes(model):
        model, before = replace(model, assumptions=(*model.assumptions, UNSCALED)), Preparation(scale=(1.0,))
    before = before or Preparation(scale=(unit,))
    preparation = Preparation(
        written_size(file),
        before.resize if resize is None else resize[0] if len(resize) == 1 else (resize[0], resize[1]),
        section.choice("filter", FILTERS, before.filter),
        section.choice("crop", CROPS, CROPS[before.rounds_crop]) == "round",
        tuple(number * unit for number in mean) or before.mean,
        tuple(number * unit for number in scale) or before.scale,
    )
    patch = section.integer("patch") if "patch" in section else None
    with file.at("image"):
        return with_images(model, preparation, patch)


def _numbers(section: Section, key: str) -> list[float]:
    texts = section.texts(key) if key in section else ()
    with section.at(key):
        return [as_number(text) for text in texts]
