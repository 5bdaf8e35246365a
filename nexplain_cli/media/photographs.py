"""Image files as people have them, cut to a model's size. Pillow is imported only here."""

import io
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli import limits
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, import_extra, reading

SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp")
FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # in the order of Pillow's numbers
WHITE, DEEP_WHITE = 255.0, 65535.0
UNRESIZED = 0
KEPT_BYTES, MOST_KEPT = 16 << 20, 4096
_QUIET = threading.Lock()

Box = tuple[float, float, float, float]  # left, top, right, bottom


class Embedded(bytes):
    """An image file that a table holds."""

    name: str  # as its row's id
    place: str  # in messages


class Framed(NamedTuple):
    pixels: Array  # (height, width, channels), from 0 to 255 unless the model takes deep values
    size: tuple[int, int]  # the upright original's width and height
    box: Box  # the part of the original that `pixels` show


class Preparation(NamedTuple):
    """An image is resized, its centre is cut out, and the model is given (pixel - mean) / scale."""

    size: tuple[int, int] | None = None  # height and width, at the end; None until the model's own is filled in
    resize: int | tuple[int, int] | None = None  # before the cut: the shorter side, both, or UNRESIZED; None for `size`
    filter: str = "bilinear"
    rounds_crop: bool = False  # an odd margin is halved to the even number, as torchvision does, and not downwards
    on_white: bool = False  # what is transparent becomes white, in place of the colour that it hides
    mean: tuple[float, ...] = (0.0,)  # for pixels from 0 to 255: one, or one each for red, green and blue
    scale: tuple[float, ...] = (WHITE,)
    bgr: bool = False  # the model takes blue first
    grey: bool = False
    deep: bool = False  # the model takes a sixteen-bit file's own values

    def frame(self, cell: Any) -> Framed:
        """Returns the pixels of a path, a file's bytes or a Pillow image. The last files are cached."""
        if isinstance(cell, Embedded):
            return _kept_bytes(self, cell)
        if not isinstance(cell, str):
            return self._read(cell)
        with reading(cell):
            status = os.stat(cell)  # noqa: PTH116
        return _kept(self)(cell, (status.st_ino, status.st_mtime_ns, status.st_size))

    def settings(self, patch: int | None) -> dict[str, Any]:
        """Returns itself as the `image` of a model file."""
        unit = WHITE if max(self.mean + self.scale) <= WHITE else 1
        order, resize = -1 if self.bgr else 1, "none" if self.resize == UNRESIZED else self.resize
        content = {
            "size": list(self.size or ()),
            "resize": list(resize) if isinstance(resize, tuple) else resize,
            "filter": self.filter,
            "crop": "round" if self.rounds_crop else None,
            "transparency": "white" if self.on_white else "ignore",
            "channels": "bgr" if self.bgr else None,
            "mean": [float(f"{number / unit:.15g}") for number in self.mean[::order]],
            "scale": [float(f"{number / unit:.15g}") for number in self.scale[::order]],
            "patch": patch,
        }
        return {key: value for key, value in content.items() if value is not None}

    def _read(self, cell: Any, version: object = None) -> Framed:
        image = upright(cell, self.on_white, self.deep)
        with reading(_place(cell)):
            return self._cut(image)

    def _cut(self, image: Any) -> Framed:
        assert self.size is not None
        if self.deep and image.mode != "F":
            raise InputError("has eight bits, but the model's scale is for deeper values. Give the sixteen-bit file.")
        (height, width), (tall, wide) = self.size, _resized(image.height, image.width, self.size, self.resize)
        if tall * wide > limits.IMAGE_PIXELS:
            raise InputError(f"at {image.width:,} x {image.height:,} pixels it is too narrow to resize. Crop it.")
        top, left = (round(spare / 2) if self.rounds_crop else spare // 2 for spare in (tall - height, wide - width))
        image = image.convert("L") if self.grey and image.mode == "RGB" else image
        resized = image.resize((wide, tall), FILTERS.index(self.filter))
        pixels = np.atleast_3d(np.asarray(resized.crop((left, top, left + width, top + height))))
        if image.mode == "F":
            pixels = pixels if self.deep else pixels.clip(0, DEEP_WHITE).astype(float) * WHITE / DEEP_WHITE
            pixels = np.broadcast_to(pixels, (height, width, 1 if self.grey else 3))
        across, down = image.width / wide, image.height / tall
        return Framed(pixels, image.size, (left * across, top * down, (left + width) * across, (top + height) * down))


def _resized(height: int, width: int, size: tuple[int, int], resize: int | tuple[int, int] | None) -> tuple[int, int]:
    if not isinstance(resize, int):
        return resize or size
    if resize == UNRESIZED:
        return height, width
    longer = int(resize * max(height, width) / min(height, width))
    return (longer, resize) if width <= height else (resize, longer)


@lru_cache(2)
def _kept(preparation: Preparation) -> Callable[[str, object], Framed]:
    return lru_cache(min(MOST_KEPT, max(8, KEPT_BYTES // (3 * math.prod(preparation.size or ())))))(preparation._read)


_kept_bytes = lru_cache(8)(Preparation._read)  # few, since each key is a whole file


def _place(cell: Any) -> str:
    if isinstance(cell, str | Embedded):
        return cell if isinstance(cell, str) else cell.place
    return getattr(cell, "filename", "") or "an image"


def is_picture(given: Any) -> bool:
    """Returns whether it is a Pillow image, without importing Pillow."""
    return any(kind.__module__ == "PIL.Image" and kind.__name__ == "Image" for kind in type(given).__mro__)


def upright(cell: Any, on_white: bool, deep: bool = False) -> Any:
    """Returns the image turned as its EXIF tag says: in RGB, or in floating point if it has sixteen bits."""
    pillow, operations = import_extra("PIL.Image", "images"), import_extra("PIL.ImageOps", "images")
    with reading(_place(cell)), _decoding(pillow):
        if is_picture(cell):
            _check_size(cell)
            return _converted(operations.exif_transpose(cell), pillow, on_white)
        with open(cell, "rb") if isinstance(cell, str) else io.BytesIO(cell) as file:  # noqa: PTH123
            with _quiet():
                image = pillow.open(file, formats=("PNG", "JPEG", "WEBP"))
            _check_size(image)
            if deep and ";16" in str(image.tile) and not is_deep(image):
                raise InputError("has sixteen bits in several channels, of which Pillow keeps eight. Save it as grey.")
            image.load()
        with _quiet():
            operations.exif_transpose(image, in_place=True)
        return _converted(image, pillow, on_white)


def is_deep(image: Any) -> bool:
    return image.mode.startswith("I")


def viewable(cell: Any) -> Any:
    """Returns the image in RGB. One of sixteen bits is stretched, since a scan often uses only twelve."""
    if (image := upright(cell, on_white=True)).mode == "F":
        lowest, highest = image.getextrema()
        return image.point(lambda value: (value - lowest) * (WHITE / (highest - lowest or 1))).convert("RGB")
    return image


@contextmanager
def _quiet() -> Iterator[None]:
    """Pillow warns of odd tags, and of sizes that are refused here."""
    with _QUIET, warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _decoding(pillow: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except pillow.DecompressionBombError:
        raise _too_large() from None
    except pillow.UnidentifiedImageError:
        raise InputError("is not a whole PNG, JPEG or WebP image. Save it as one, or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"is cut short or damaged ({error!s:.80}). Copy or save it again, or remove it.") from None


def _check_size(image: Any) -> None:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise _too_large()
    if not image.width * image.height:
        raise InputError("has no pixels. Remove it.")


def _too_large() -> InputError:
    return InputError(f"has more than {limits.IMAGE_PIXELS:,} pixels, the limit. Shrink it first.")


def _converted(image: Any, pillow: Any, on_white: bool) -> Any:
    if image.mode == "F":
        raise InputError("holds floating-point values, whose range is not known. Convert it to mode 'L' or 'RGB'.")
    if is_deep(image):
        return pillow.fromarray(np.asarray(image, np.float32))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image) if on_white else image
    return image if image.mode == "RGB" else image.convert("RGB")
