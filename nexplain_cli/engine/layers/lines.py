"""Overlapping windows as shifted copies of a whole image, laid out as one line.

A strided view moves a few pixels at a time, and NumPy spends longer between them than on them. With a stride, each
cell of the kernel sees one phase of the image: every other pixel, say. A shift along the line wraps around the image's
edges, so those are mended afterwards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, Shape
from nexplain_cli.engine.layers.window import Axis, overlap

Index = tuple[slice, ...]
LEAST_POSITIONS = 32  # with fewer, even the whole line is short
MOST_CELLS = 128  # each is a turn of a Python loop


class _Cell(NamedTuple):
    number: int
    positions: slice  # along the line
    seen: slice  # by those positions, along the phase's line
    edges: tuple[Index, ...]  # the positions from which it sees padding


class _Phase(NamedTuple):
    pixels: Index
    filled: Index  # the positions that they take up
    cells: list[_Cell]


@dataclass(frozen=True, eq=False)
class Lines:
    """Between images of (rows, *extent) and their cells, (rows, cells, *positions)."""

    extent: Shape
    positions: Shape
    count: int  # of cells
    phases: list[_Phase]

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> "Lines | None":
        """None where a view is as quick, or a phase is longer than the positions, as it is without padding."""
        kernel, positions = tuple(axis.kernel for axis in axes), tuple(axis.positions for axis in axes)
        if (
            not overlap(axes)
            or any(axis.positions * axis.stride < axis.extent for axis in axes)
            or math.prod(positions) < LEAST_POSITIONS
            or math.prod(kernel) > MOST_CELLS
        ):
            return None
        cells: dict[Shape, list[_Cell]] = {}
        for number, cell in enumerate(np.ndindex(kernel)):
            offsets = (divmod(n * axis.dilation - axis.before, axis.stride) for n, axis in zip(cell, axes, strict=True))
            shifts, firsts = zip(*offsets, strict=True)
            cells.setdefault(firsts, []).append(_cell(number, shifts, positions))
        phases = [_phase(firsts, axes, own) for firsts, own in cells.items()]
        return cls(tuple(axis.extent for axis in axes), positions, math.prod(kernel), phases)

    def gather(self, images: Array, fill: float = 0) -> Array:
        rows, length = len(images), math.prod(self.positions)
        cells = np.empty((rows, self.count, *self.positions), images.dtype)
        lines = cells.reshape(rows, self.count, length)
        for phase in self.phases:
            pixels = images[:, *phase.pixels]
            if pixels.shape[1:] != self.positions:
                padded = np.full((rows, *self.positions), fill, images.dtype)
                padded[:, *phase.filled], pixels = pixels, padded
            line = pixels.reshape(rows, length)
            for cell in phase.cells:
                lines[:, cell.number, cell.positions] = line[:, cell.seen]
                for edge in cell.edges:
                    cells[:, cell.number][:, *edge] = fill
        return cells

    def scatter(self, cells: Array) -> Array:
        """The transpose of `gather`. It may overwrite `cells`."""
        rows, length, cells = len(cells), math.prod(self.positions), np.require(cells, requirements=("C", "W"))
        images, lines = np.zeros((rows, *self.extent), cells.dtype), cells.reshape(rows, self.count, length)
        for phase in self.phases:
            is_whole = images[:, *phase.pixels].shape[1:] == self.extent == self.positions
            sums = images if is_whole else np.zeros((rows, *self.positions), cells.dtype)
            line = sums.reshape(rows, length)
            for cell in phase.cells:
                for edge in cell.edges:
                    cells[:, cell.number][:, *edge] = 0
                line[:, cell.seen] += lines[:, cell.number, cell.positions]
            if not is_whole:
                images[:, *phase.pixels] = sums[:, *phase.filled]
        return images


def _cell(number: int, shifts: Shape, positions: Shape) -> _Cell:
    shift = sum(each * math.prod(positions[n + 1 :]) for n, each in enumerate(shifts))
    length, first, seen = max(0, math.prod(positions) - abs(shift)), max(0, -shift), max(0, shift)
    edges = tuple(
        (*[slice(None)] * n, slice(-each) if each < 0 else slice(-each, None)) for n, each in enumerate(shifts) if each
    )
    return _Cell(number, slice(first, first + length), slice(seen, seen + length), edges)


def _phase(firsts: Shape, axes: Sequence[Axis], cells: list[_Cell]) -> _Phase:
    pixels = [range(first, axis.extent, axis.stride) for first, axis in zip(firsts, axes, strict=True)]
    return _Phase(
        tuple(slice(each.start, None, each.step) for each in pixels), tuple(slice(len(each)) for each in pixels), cells
    )
