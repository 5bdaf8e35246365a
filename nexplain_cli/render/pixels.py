"""Image-shaped rows as pixels, for the plots and the page alike."""

import numpy as np

from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array


def as_image(values: Array, schema: Schema) -> Array:
    """(height, width, channels). Of three axes, the shorter end is taken for the channels."""
    image = np.atleast_3d(values.reshape(schema.image))
    image = np.nan_to_num(image) if schema.fillable else image
    return np.moveaxis(image, 0, 2) if image.shape[0] < image.shape[2] else image


def shades(values: Array, schema: Schema) -> Array:
    """From 0 to 1: (height, width, 3) for three channels, else (height, width)."""
    image = as_image(values, schema)
    image = (image - image.min()) / (np.ptp(image) or 1)
    return image if image.shape[2] == 3 else image.mean(axis=2)


def heat_limit(maps: Array) -> float:
    """Where the colours end, so that a single hot pixel does not wash out the rest."""
    return float(np.percentile(abs(maps[maps != 0]), 99)) if maps.any() else 1.0
