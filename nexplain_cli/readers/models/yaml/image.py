"""A model file's `image`."""

from nexplain_cli.core.model import Model
from nexplain_cli.media.photographs import FILTERS, UNRESIZED, WHITE, Preparation
from nexplain_cli.readers.models.images import preparation_of, scales_bytes, with_images
from nexplain_cli.readers.section import Section, as_number

KEYS = ["size", "mean", "scale", "channels", "transparency", "resize", "filter", "crop", "patch"]
CROPS, CHANNELS, TRANSPARENCY = ("floor", "round"), ("rgb", "bgr"), ("ignore", "white")


def written_size(file: Section) -> tuple[int, int] | None:
    if "image" not in file or "size" not in (section := file.section("image", KEYS)):
        return None
    sides = section.integers("size", most=2)
    return sides[0], sides[-1]


def with_written_images(model: Model, file: Section) -> Model:
    """Applies the file's `image`. What that leaves unsaid stays as a wrapped model has it."""
    section, own = file.section("image", KEYS), preparation_of(model)
    mean, scale = _numbers(section, "mean"), _numbers(section, "scale")
    unit = 1 if max(mean + scale, default=0) > 1 or (not (mean or scale) and scales_bytes(model)) else WHITE
    before = own or Preparation(on_white="from" not in file, scale=(unit,))
    bgr = section.choice("channels", CHANNELS, CHANNELS[before.bgr]) == "bgr"
    mean, scale = (numbers[::-1] if bgr else numbers for numbers in (mean, scale))
    preparation = Preparation(
        written_size(file),
        _resize(section) if "resize" in section else before.resize,
        section.choice("filter", FILTERS, before.filter),
        section.choice("crop", CROPS, CROPS[before.rounds_crop]) == "round",
        section.choice("transparency", TRANSPARENCY, TRANSPARENCY[before.on_white]) == "white",
        tuple(number * unit for number in mean) or before.mean,
        tuple(number * unit for number in scale) or before.scale,
        bgr,
    )
    patch = section.integer("patch") if "patch" in section else None
    with file.at("image"):
        return with_images(model, preparation, patch)


def _resize(section: Section) -> int | tuple[int, int]:
    if str(section["resize"]).lower() == "none":
        return UNRESIZED
    sides = section.integers("resize", most=2)
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def _numbers(section: Section, key: str) -> list[float]:
    texts = section.texts(key) if key in section else ()
    with section.at(key):
        return [as_number(text) for text in texts]
