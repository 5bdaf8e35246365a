"""A model of images reads files or tables of pixels, whichever it is given, and has options of its own."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.errors import InputError, import_extra, located, option
from nexplain_cli.media.image import ImageMedium, PixelMedium
from nexplain_cli.media.photographs import is_picture
from nexplain_cli.options.inputs import RunOptions
from nexplain_cli.readers.models.images import with_patches, with_pixels
from nexplain_cli.readers.tables.images import names_images
from nexplain_cli.readers.tables.lines import Lines
from nexplain_cli.readers.tables.workbook import WORKBOOKS, SheetLines

FIRST_LINES, MANY_NUMBERS = 100, 500


def with_image_options(model: Model, options: RunOptions) -> Model:
    column, patch, pixels = options.image_column, options.patch, options.pixels
    rows = options.train if options.input is None else options.input
    is_table = model.schema.kind == "table"
    if is_table and (column is not None or are_images(rows, bool(model.schema.image)) or (pixels and rows is None)):
        with located(rows if _is_path(rows) else option("pixels") if rows is None and pixels else "data"):
            model = with_pixels(model, pixels)
    elif isinstance(model.medium, ImageMedium) and column is None and _are_pixels(rows, model.medium):
        model = replace(model, medium=model.medium.for_tables()).checked()
    elif isinstance(model.medium, ImageMedium) and pixels:
        model = with_pixels(model, pixels)
    if pixels and (model.schema.kind != "image" or model.is_black_box):
        raise InputError(
            f"{option('pixels')} prepares image files for a network. Leave it out: these rows are given as they are.",
            "pixels",
        )
    model = replace(model, settings={**model.settings, "pixels": pixels}) if pixels else model
    names_own_baseline = isinstance(model.baseline, str) and model.baseline in PixelMedium.own_baselines
    if patch is not None or _asks_for_an_image(options) or names_own_baseline:
        model = with_patches(model)
    if model.schema.kind == "image" and model.head.encoder_assumption:
        model = replace(model, assumptions=(*model.assumptions, model.head.encoder_assumption))
    if column is not None:
        if model.schema.kind != "image":
            raise InputError(
                f"{option('image_column')} needs a model that reads images, and this one reads {model.schema.kind}.",
                "image_column",
            )
        model = model.with_medium(schema=replace(model.schema, columns=(column,)))
    return model if patch is None else _with_patch(model, patch, options.parts)


def _with_patch(model: Model, patch: int, parts: str | None) -> Model:
    if not isinstance(model.medium, PixelMedium):
        raise InputError(f"{option('patch')} needs a model whose input is an image. Leave it out.", "patch")
    if parts not in (None, "patch"):
        raise InputError(f"{option('patch')} does not go with {option('parts')} {parts}. Leave one out.", "patch")
    longest = max(model.medium.raster[:2])
    if patch > longest:
        raise InputError(
            f"{option('patch')} is a side in the model's pixels, a whole number from 1 to {longest}, not {patch}.",
            "patch",
        )
    return model.with_medium(patch=patch).with_parts("patch")


def _asks_for_an_image(options: RunOptions) -> bool:
    words = {each.lower() for each in (options.parts, options.baseline, options.method) if isinstance(each, str)}
    return bool(words & {*PixelMedium.part_kinds, *PixelMedium.own_baselines, "cam", "grad-cam"})


def _is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike)


def are_images(rows: Any, fits: bool) -> bool:
    """Returns whether the rows are images. Unless the model `fits` them, a folder or a list of names is not."""
    if _is_path(rows):
        return names_images(Path(rows)) and (fits or os.path.isfile(rows))  # noqa: PTH113
    first: Any = next(iter(rows), None) if isinstance(rows, list | tuple) or getattr(rows, "ndim", 0) == 1 else rows
    return (
        is_picture(first)
        or (fits and isinstance(first, bytes))
        or (fits and _is_path(first) and names_images(Path(first)))
    )


def _are_pixels(rows: Any, inputs: ImageMedium) -> bool:
    """Returns whether the rows hold pixels. A table of paths has fewer columns than an image has values."""
    if rows is None or isinstance(rows, Iterator) or are_images(rows, True):
        return False
    count = int(np.prod(inputs.raster[:3]))
    if _is_path(rows):
        return _has_columns(Path(rows), count)
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        return len(rows if isinstance(rows, Mapping) else rows.columns) >= count
    return not all(map(_is_path, rows)) if isinstance(rows, list | tuple) else hasattr(rows, "shape")


def _has_columns(path: Path, count: int) -> bool:
    """Returns whether a table has about this many columns. A pipe cannot be looked into, and is taken to."""
    if path.suffix.lower() == ".npy" or path == Path("-") or path.is_fifo():
        return True
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return len(import_extra("pyarrow.parquet", "parquet").read_schema(path)) >= count
        with path.open("rb") as file:
            is_workbook = path.suffix.lower() in WORKBOOKS and file.peek().startswith(b"PK")
            lines = (SheetLines(file, path.stat().st_size, ".") if is_workbook else Lines(file)).block()[:FIRST_LINES]
    except (OSError, ValueError):  # the table's reader will say what is wrong
        return False
    return any(len(re.findall(r"[\d.]+", line)) >= min(count, MANY_NUMBERS) for line in lines)
