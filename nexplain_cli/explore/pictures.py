"""Image-shaped rows and their scores, as the page draws them. Pixels run line by line."""

import base64
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.render.pixels import as_image, heat_limit, shades


def frame(schema: Schema) -> dict[str, Any]:
    """The size of every picture, and the first column behind each pixel."""
    columns = as_image(np.arange(len(schema.columns)), schema)[:, :, 0]
    return {"height": columns.shape[0], "width": columns.shape[1], "columns": columns.ravel().tolist()}


def pictures(result: Attributions, examples: Array | None) -> dict[str, Any]:
    schema = result.metadata.schema
    return {
        "row": _rgba(result.inputs[0], schema),
        "heat": None if schema.groups else _heat(result.scores[0], schema),  # a group's score has no one place
        "examples": [] if examples is None else [_rgba(values, schema) for values in examples],
    }


def _rgba(values: Array, schema: Schema) -> str:
    """In base64. Without colour, high values are dark, as in the plots."""
    image = shades(values, schema)
    pixels = np.ones((*image.shape[:2], 4))
    pixels[:, :, :3] = image if image.ndim == 3 else 1 - image[:, :, None]
    return base64.b64encode((255 * pixels).round().astype(np.uint8).tobytes()).decode()


def _heat(scores: Array, schema: Schema) -> dict[str, Any]:
    summed = as_image(scores, schema).sum(axis=2)
    return {"scores": summed.ravel().tolist(), "limit": heat_limit(summed)}
