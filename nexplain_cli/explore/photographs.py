"""An image, its map and its nearest training images, as the page shows them."""

import base64
import io
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import import_extra
from nexplain_cli.render.photographs import PatchMap, colours_of, overlay, photograph
from nexplain_cli.render.question import row_question

THUMBNAIL = 128


def photographs(result: Attributions, examples: Array | None) -> dict[str, Any]:
    schema = result.metadata.schema
    photo, side = photograph(result.inputs[0], schema), row_question(result).side
    heat, limit = overlay(photo, PatchMap.of(result), result.method, side)
    nearest = [] if examples is None else [photograph(values, schema, THUMBNAIL) for values in examples]
    return {
        "row": _address(photo.pixels),
        "heat": _address(heat),
        "limit": limit,
        "colours": colours_of(result.method, side),
        "examples": [_address(each.pixels) for each in nearest],
    }


def _address(pixels: Array) -> str:
    file = io.BytesIO()
    import_extra("PIL.Image", "images").fromarray((255 * pixels).round().astype(np.uint8)).save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
