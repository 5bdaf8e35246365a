"""Images, from files or from a table of pixels, scored by patch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nexplain_cli.core.medium import Cells, Encoded, Medium
from nexplain_cli.core.rows import Rows
from nexplain_cli.core.schema import Schema
from nexplain_cli.core.segments import Part, Partition, Segmentation
from nexplain_cli.core.wiring import Wiring
from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.walks import AuxInputs
from nexplain_cli.media.photographs import Box, Preparation
from nexplain_cli.media.table import TableMedium

MOST_PATCHES_TO_A_SIDE = 14
BLUR = 5 / 32  # its standard deviation, as a share of the side: the label-free paper's 5 pixels of 32


class Raster(NamedTuple):
    """How a row of inputs holds an image."""

    height: int
    width: int
    channels: int = 1
    channels_first: bool = False

    @classmethod
    def of(cls, shape: Shape) -> "Raster":
        """Returns the raster of two or three axes. Of three, the shorter end is taken for the channels."""
        if len(shape) == 3 and shape[0] < shape[2]:
            return cls(shape[1], shape[2], shape[0], True)
        return cls(shape[0], shape[1], math.prod(shape[2:]))

    def images(self, rows: Array) -> Array:
        """Returns (rows, height, width, channels)."""
        if self.channels_first:
            return np.moveaxis(rows.reshape(-1, self.channels, self.height, self.width), 1, 3)
        return rows.reshape(-1, self.height, self.width, self.channels)

    def rows(self, images: Array) -> Array:
        return (np.moveaxis(images, 3, 1) if self.channels_first else images).reshape(len(images), -1)


class PixelMedium(TableMedium, kw_only=True):
    """Raw rows hold a column for each pixel and channel."""

    raster: Raster
    patch: int | None = None  # its side; None for the least that gives at most 14 to a side
    is_chosen: bool = False  # An option has named the parts or the patch.

    part_kinds = ("patch", "pixel")
    own_baselines: ClassVar[Mapping[str, str]] = {"blur": "a blurred copy", "black": "a black image"}

    @property
    def side(self) -> int:
        """The side of a part, in pixels. Those at the right and at the bottom may be cut short."""
        return 1 if self.parts == "pixel" else self.patch or -(-max(self.raster[:2]) // MOST_PATCHES_TO_A_SIDE)

    def segmentations(self, rows: Rows) -> list[Segmentation]:
        if self.parts is None:
            return super().segmentations(rows)
        return [Segmentation(self.partition, parts) for parts in self._parts(rows, *self.edges)]

    @property
    def typical_partition(self) -> Partition:
        return self.partition if self.parts else self.schema.partition

    @property
    def has_grid(self) -> bool:
        return self.parts is not None

    @property
    def has_chosen_grid(self) -> bool:
        return self.is_chosen

    @property
    def pixels(self) -> Cells:
        return Cells(self.raster[:2], self._owners(1))

    def with_parts(self, kind: str) -> Medium:
        return TableMedium.with_parts(replace(self, is_chosen=True), kind)

    def from_grid(self, maps: Array) -> Array:
        """The maps are interpolated at the middle of each part."""
        down, across = (
            interpolating((edges[:-1] + edges[1:]) / 2 / edges[-1], count)
            for edges, count in zip(self.edges, maps.shape[1:], strict=True)
        )
        return (down @ maps @ across.T).reshape(len(maps), -1)

    def grid_parts(self, rows: Rows, grid: Shape) -> list[tuple[Part, ...]]:
        if len(grid) != 2:
            return super().grid_parts(rows, grid)
        down, across = (np.linspace(0, size, count + 1) for size, count in zip(self.raster, grid, strict=False))
        return self._parts(rows, down, across)

    def own_baseline(self, name: str, rows: Rows) -> Array:
        images = self.images(rows)
        return self._from_images(rows, blurred(images) if name == "blur" else np.zeros_like(images)).points

    def images(self, rows: Rows) -> Array:
        return self.raster.images(self.schema.filled(rows.values))

    def _from_images(self, rows: Rows, images: Array) -> Encoded:
        return TableMedium.unscaled(self, Rows(rows.numbers, self.raster.rows(images)))

    def _frames(self, rows: Rows) -> list[tuple[tuple[int, int], Box]]:
        """Returns each original's width and height, and the part of it that the model sees."""
        size = self.raster.width, self.raster.height
        return [(size, (0, 0, *size))] * len(rows)

    def _parts(self, rows: Rows, down: Array, across: Array) -> list[tuple[Part, ...]]:
        frames = self._frames(rows)
        made = {
            (size, box): tuple(
                Part(f"{y},{x}", {"box": [left, top, right, bottom]})
                for y, (top, bottom) in enumerate(_spans(down / down[-1], box[1], box[3], size[1]))
                for x, (left, right) in enumerate(columns)
            )
            for size, box in set(frames)
            for columns in [_spans(across / across[-1], box[0], box[2], size[0])]
        }
        return [made[frame] for frame in frames]

    @property
    def edges(self) -> list[Array]:
        return [np.append(np.arange(0, size, self.side), size) for size in self.raster[:2]]

    @cached_property
    def partition(self) -> Partition:
        owners = self._owners(self.side)
        return Partition(owners, math.prod(len(edges) - 1 for edges in self.edges))

    def _owners(self, side: int) -> Array:
        """Returns the square of this side that each input lies in."""
        down, across = (np.arange(size) // side for size in self.raster[:2])
        patches = down[:, None] * (across[-1] + 1) + across
        owners = self.raster.rows(np.broadcast_to(patches[..., None], (1, *self.raster[:3])))[0]
        return owners[self._wiring.sources] if self._wiring else owners

    @property
    def _wiring(self) -> Wiring | None:
        return self.schema.wiring


class ImageMedium(PixelMedium, kw_only=True):
    """Raw rows hold a path or a Pillow image."""

    preparation: Preparation
    table: Schema | None = None  # of the same model, for a table of pixels; None if its columns are just numbered
    parts: str | None = "patch"

    default_baseline = "blur"
    prefers_cells = True
    has_free_columns = False

    @property
    def row_cost(self) -> int:
        return self.preprocessing.row_cost if self.preprocessing else math.prod(self.raster[:3])

    def unscaled(self, rows: Rows) -> Encoded:
        return self._from_images(rows, self.images(rows))

    def images(self, rows: Rows) -> Array:
        return np.stack([self.preparation.frame(cell).pixels for cell in rows.values[:, 0]])

    def description(self) -> dict[str, Any]:
        return {"image": self.preparation.settings(self.patch)}

    def for_tables(self) -> Medium:
        """Returns the same model's medium for rows that hold its inputs' values."""
        schema = self.table or Schema.numbered(self.schema.shape)
        return TableMedium(schema, self.scaler, self.preprocessing, self.aux_inputs, self.dtype)

    def _from_images(self, rows: Rows, images: Array) -> Encoded:
        images = (images - np.array(self.preparation.mean)) / np.array(self.preparation.scale)
        values = self.raster.rows(images[..., ::-1] if self.preparation.bgr else images)
        if self.preprocessing is None:
            return Encoded(values, AuxInputs())
        return self.for_tables().unscaled(Rows(rows.numbers, values))

    def _frames(self, rows: Rows) -> list[tuple[tuple[int, int], Box]]:
        return [self.preparation.frame(cell)[1:] for cell in rows.values[:, 0]]

    @property
    def _wiring(self) -> Wiring | None:
        return self.table.wiring if self.table else None


def grid_of(names: Sequence[str]) -> tuple[int, int]:
    """Returns how many parts there are down and across, from the names of all of them."""
    down, across = (int(half) + 1 for half in names[-1].split(","))
    return down, across


def interpolating(places: Array, count: int) -> Array:
    """Returns the (places, count) matrix that interpolates `count` samples at these places, from 0 to 1."""
    return (1 - abs((places * count - 0.5).clip(0, count - 1)[:, None] - np.arange(count))).clip(0)


def blurred(images: Array, share: float = BLUR) -> Array:
    """Returns (rows, height, width, channels) under a Gaussian that ends at two deviations and mirrors the edges."""
    down, across = (_blurring(size, share * min(images.shape[1:3])) for size in images.shape[1:3])
    return np.moveaxis(down @ np.moveaxis(images, 3, 1) @ across.T, 1, 3)


def _blurring(size: int, deviation: float) -> Array:
    offsets = np.arange(-round(2 * deviation), round(2 * deviation) + 1)
    weights = np.exp(-0.5 * (offsets / deviation) ** 2)
    sources, matrix = np.pad(np.arange(size), len(offsets) // 2, "reflect"), np.zeros((size, size))
    for start, weight in enumerate(weights / weights.sum()):
        matrix[np.arange(size), sources[start : start + size]] += weight
    return matrix


def _spans(edges: Array, start: float, end: float, size: int) -> list[tuple[int, int]]:
    """Returns the start and the end of each span, in whole pixels inside the original. None is empty."""
    places = np.rint(start + edges * (end - start)).clip(0, size).astype(int).tolist()
    return [(min(first, size - 1), min(size, max(last, first + 1))) for first, last in pairwise(places)]
