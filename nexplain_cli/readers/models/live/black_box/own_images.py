"""A model of images from transformers or PEFT, as a black box."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import orjson

from nexplain_cli.core.model import Model
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.errors import InputError
from nexplain_cli.media.photographs import Preparation
from nexplain_cli.readers.models.images import unnamed_pixels, with_images
from nexplain_cli.readers.models.live.black_box.call import Call
from nexplain_cli.readers.models.live.black_box.passes import declared_by, outputs_of
from nexplain_cli.readers.models.live.black_box.reader import of_example_images
from nexplain_cli.readers.models.live.example import Example, cause_of, made_up_images
from nexplain_cli.readers.models.preprocessors import from_preprocessor
from nexplain_cli.readers.tables.frames import as_array

IMAGES_AT_ONCE = 16
GREY_LEVELS = 2.5  # by which two libraries' resampling may differ


def of_image_model(live: Any, processor: Any, example: Example) -> Model:
    """Patches are cut from what the model sees, if the processor can be followed, and else from the whole image."""
    images = made_up_images()
    try:
        inputs = [processor(image, return_tensors="pt") for image in images]
        pixels = as_array(inputs[0]["pixel_values"])
    except Exception as error:  # the library raises many kinds
        raise InputError(f"it came with no tokenizer or processor of images ({cause_of(error)}).") from error
    declared = declared_by(live, inputs[0])
    if (preparation := _preparation(processor, images, inputs)) is None:
        return of_example_images(partial(_by_processor, live, processor), example, declared)
    call = Call.tried(partial(_by_pixels, live, pixels.shape[1:]), np.asarray, pixels, 1, declared)
    model = Model.of(call.network(pixels.size), unnamed_pixels(pixels.shape[1:]))
    return with_images(call.described(model), preparation)


def _preparation(processor: Any, images: Sequence[Any], inputs: Sequence[Any]) -> Preparation | None:
    """Returns a preparation that gives the processor's own pixels for these images, or None if none is found."""
    for kind in ({}, {"image_processor_type": "ViT"}):  # Most processors differ only in their defaults.
        with suppress(InputError, ValueError):
            found = from_preprocessor(orjson.loads(processor.to_json_string()) | kind, {})
            theirs = [np.moveaxis(as_array(each["pixel_values"])[0], 0, -1) for each in inputs if len(each) == 1]
            pairs = zip(map(found.frame, images), theirs, strict=True)
            if all(abs(own.pixels - (each * found.scale + found.mean)).max() < GREY_LEVELS for own, each in pairs):
                return found
    return None


def _by_pixels(live: Any, shape: Shape, points: Array) -> Array:
    batches = np.array_split(points.reshape(-1, *shape), -(-len(points) // IMAGES_AT_ONCE))
    return np.concatenate([outputs_of(live, {"pixel_values": batch}) for batch in batches])


def _by_processor(live: Any, processor: Any, images: Sequence[Any]) -> Array:
    starts = range(0, len(images), IMAGES_AT_ONCE)
    batches = ([each.convert("RGB") for each in images[first : first + IMAGES_AT_ONCE]] for first in starts)
    return np.concatenate([outputs_of(live, processor(batch, return_tensors="pt")) for batch in batches])
