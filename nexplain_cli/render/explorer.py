"""A row and its scores as the what-if page draws them. Pixels run line by line."""

import base64
import io
from typing import Any

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.results.records import present
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import counted, import_extra
from nexplain_cli.render.images import PatchMap, as_image, colours_of, heat_limit, overlay, photograph, shades
from nexplain_cli.render.lines import Line, waterfall
from nexplain_cli.render.question import row_question
from nexplain_cli.render.spans import whole_texts

THUMBNAIL = 128
LINES_SHOWN = 12


def frame(schema: Schema) -> dict[str, Any]:
    """Returns the size of every picture, and the first column behind each pixel."""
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
    """Returns the pixels in base64. Without colour, high values are dark, as in the plots."""
    image = shades(values, schema)
    pixels = np.ones((*image.shape[:2], 4))
    pixels[:, :, :3] = image if image.ndim == 3 else 1 - image[:, :, None]
    return base64.b64encode((255 * pixels).round().astype(np.uint8).tobytes()).decode()


def _heat(scores: Array, schema: Schema) -> dict[str, Any]:
    summed = as_image(scores, schema).sum(axis=2)
    return {"scores": summed.ravel().tolist(), "limit": heat_limit(summed)}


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


def feature_lines(result: Attributions) -> list[dict[str, Any]]:
    members = dict(result.metadata.schema.members)
    return [
        {**line._asdict(), "columns": members[line.feature] if place < LINES_SHOWN else []}
        for place, line in enumerate(waterfall(result, LINES_SHOWN))
    ]


def part_lines(result: Attributions) -> list[dict[str, Any]]:
    """Words and patches show their own scores, so one line holds their sum."""
    parts = counted(len(result.parts[0]), result.scored)
    line = Line(parts, "", float(result.scores[0].sum()), float(result.bases[0]))
    return [{**line._asdict(), "columns": []}] if result.metadata.complete else []


def passages(result: Attributions) -> list[dict[str, Any]]:
    """Returns each text in pieces. They are cut here, since a browser counts an emoji as two characters."""
    return [
        {"name": column, "pieces": [present(span._asdict()) for span in spans]}
        for column, spans in whole_texts(result).items()
    ]
