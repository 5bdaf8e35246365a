"""Rows as pixels, and scores by patch as a map over their image, for every view alike."""

from typing import NamedTuple

import numpy as np

from nexplain_cli.core.results.attributions import Attributions
from nexplain_cli.core.schema import Schema
from nexplain_cli.engine.arrays import Array
from nexplain_cli.media.image import blurred, grid_of, interpolating
from nexplain_cli.media.photographs import viewable

UNSIGNED = ("saliency", "grad-cam")
LONGEST_SIDE = 480  # of an image as it is drawn
SAMPLES = 112  # of a smoothed map, along its longer side
SMOOTHING, LEAST_SMOOTHING = 0.6, 0.012  # as shares of a part's side, and of the image's
# Okabe and Ito's colours, as in the other plots. Each map's colours run over equal steps of its scores.
SIGNED_COLOURS = ((0, 60, 130), (0, 114, 178), (255, 255, 255), (230, 110, 0), (170, 30, 0))
SIZE_COLOURS = ((255, 255, 255), (0, 158, 115), (0, 80, 55))


class Photograph(NamedTuple):
    pixels: Array  # (height, width, 3), from 0 to 1
    size: tuple[int, int]  # the original's width and height, in which boxes are counted


class PatchMap(NamedTuple):
    scores: Array  # (down, across)
    tops: Array  # and, last, the bottom
    lefts: Array  # and, last, the right

    @classmethod
    def of(cls, result: Attributions, index: int = 0) -> "PatchMap":
        assert result.row_parts is not None
        parts = result.row_parts[index]
        down, across = grid_of([parts[-1].name])
        right, bottom = parts[-1].place["box"][2:]
        tops, lefts = (
            [part.place["box"][n] for part in some] for n, some in ((1, parts[::across]), (0, parts[:across]))
        )
        scores = result.scores[index, : len(parts)].reshape(down, across)
        return cls(scores.astype(float), np.append(tops, bottom), np.append(lefts, right))

    def smoothed(self) -> Array:
        """Returns a finer map of scores per part, with neighbours blended, since single patches are noisy."""
        spans = [edges[-1] - edges[0] for edges in (self.tops, self.lefts)]
        places = [
            _owners(edges, max(len(edges) - 1, round(SAMPLES * span / max(spans))))
            for edges, span in zip((self.tops, self.lefts), spans, strict=True)
        ]
        share = max(SMOOTHING / min(self.scores.shape), LEAST_SMOOTHING)
        return blurred(self.scores[np.ix_(*places)][None, :, :, None], min(share, 0.1))[0, :, :, 0]

    def coarse(self, most: int) -> Array:
        """Returns the scores summed over square blocks, of which there are at most this many to a side."""
        step = -(-max(self.scores.shape) // most)
        down, across = (np.arange(0, count, step) for count in self.scores.shape)
        return np.add.reduceat(np.add.reduceat(self.scores, down, axis=0), across, axis=1)


def _owners(edges: Array, count: int) -> Array:
    """Returns the part at each of `count` even steps. In an enlarged image, several parts share a pixel's edges."""
    if (np.diff(edges) <= 0).any():
        return np.arange(count) * (len(edges) - 1) // count
    return np.searchsorted(edges, edges[0] + (np.arange(count) + 0.5) / count * (edges[-1] - edges[0]), "right") - 1


def has_boxes(result: Attributions) -> bool:
    return result.row_parts is not None and any("box" in part.place for part in result.row_parts[0][:1])


def photograph(values: Array, schema: Schema, longest: int = LONGEST_SIDE) -> Photograph:
    """Returns the picture of one raw row. In a table of grey pixels, high values are dark."""
    if schema.numeric:
        pixels = shades(values, schema)
        pixels = pixels if pixels.ndim == 3 else np.dstack([1 - pixels] * 3)
        return Photograph(pixels, (pixels.shape[1], pixels.shape[0]))
    image = viewable(values[0])
    size = image.size
    image.thumbnail((longest, longest))
    return Photograph(np.asarray(image) / 255, size)


def colours_of(method: str, side: int) -> tuple[tuple[int, int, int], ...]:
    return SIGNED_COLOURS[::side][2 if method in UNSIGNED else 0 :] if side else SIZE_COLOURS


def overlay(photo: Photograph, patches: PatchMap, method: str, side: int) -> tuple[Array, float]:
    """Returns the map over a pale copy of the image, and the score where its colours end. A cropped edge is faint."""
    heat, colours = patches.smoothed(), np.array(colours_of(method, side)) / 255
    limit = float(abs(heat).max()) or 1.0
    repeats = max(1, LONGEST_SIDE // 2 // max(photo.pixels.shape[:2]))
    grey = photo.pixels.mean(axis=2).repeat(repeats, axis=0).repeat(repeats, axis=1)
    down, across = (
        ((np.arange(count) + 0.5) * size / count - edges[0]) / (edges[-1] - edges[0])
        for count, size, edges in zip(grey.shape, photo.size[::-1], (patches.tops, patches.lefts), strict=True)
    )
    is_seen = np.outer((down >= 0) & (down < 1), (across >= 0) & (across < 1))
    strength = interpolating(down, len(heat)) @ heat @ interpolating(across, heat.shape[1]).T / limit
    stops = np.linspace(0 if method in UNSIGNED else -1, 1, len(colours))
    tint = np.dstack([np.interp(strength, stops, channel) for channel in colours.T])
    return np.where(is_seen[..., None], tint * (0.35 + 0.65 * grey[..., None]), 0.78 + 0.22 * grey[..., None]), limit


def as_image(values: Array, schema: Schema) -> Array:
    """Returns (height, width, channels). Of three axes, the shorter end is taken for the channels."""
    image = np.atleast_3d(values.reshape(schema.image))
    image = np.nan_to_num(image) if schema.fillable else image
    return np.moveaxis(image, 0, 2) if image.shape[0] < image.shape[2] else image


def shades(values: Array, schema: Schema) -> Array:
    """Returns values from 0 to 1: (height, width, 3) for three channels, else (height, width)."""
    image = as_image(values, schema)
    image = (image - image.min()) / (np.ptp(image) or 1)
    return image if image.shape[2] == 3 else image.mean(axis=2)


def heat_limit(maps: Array) -> float:
    """Returns where the colours end, so that a single hot pixel does not wash out the rest."""
    return float(np.percentile(abs(maps[maps != 0]), 99)) if maps.any() else 1.0
