"""The mean gradient along straight paths, a layer at a time.

A layer that is linear between breakpoints turns a straight segment into a few straight segments. Each such layer cuts
the segments that reach it and hands them on, and sums their gradients on the way back. No layer sees the cuts of a
later one. Where the network curves or branches, `PathIntegral` takes over.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import pairwise

import numpy as np

from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Layer, LayerIO
from nexplain_cli.engine.layers.activations import Elementwise
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.engine.rounding import INHERITED, relative_rounding
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks
from nexplain_cli.methods.features.against_baseline import AffinePrefix
from nexplain_cli.methods.features.path_integral.integral import PathIntegral, add_by_path
from nexplain_cli.methods.features.path_integral.pieces import Paths, Pieces

# For some segments: how much an error in the gradient at each unit changes the scores.
Reach = Callable[[Array], Array]
DEEPEST = 64  # each level holds a block in memory, and two frames on the stack
SEGMENT_BUDGET = 1024


class Level:
    def __init__(self, network: Graph, dtype: type, tolerance: float, budget: int, depth: int = 0) -> None:
        self._network, self._dtype, self._tolerance, self._budget = network, dtype, tolerance, budget
        self._depth = depth
        first, rest = network.split(lambda ref: network.nodes[ref].inputs == (network.source,))
        self._layer = first.layers[0] if len(first.layers) == 1 and first.degree == 1 and depth < DEEPEST else None
        self._prefix = AffinePrefix(rest, dtype)

    @cached_property
    def _next(self) -> "Level":
        return Level(
            self._prefix.rest, self._dtype, self._tolerance, min(self._budget, SEGMENT_BUDGET), self._depth + 1
        )

    @property
    def remainder(self) -> Graph:
        """The part of the network that is left to `PathIntegral`."""
        return self._network if self._layer is None else self._next.remainder

    def mean_gradients(self, paths: Paths, seeds: Array, reach: Reach) -> Array:
        """Returns (seeds, segments, units), for seeds of (seeds, segments, outputs)."""
        starts, size = paths.starts, self._network.input_size
        if self._network.source == self._network.output:
            return seeds
        if self._layer is None:
            integral = PathIntegral(paths, self._tolerance, self._budget)
            whole_reach = cache(lambda: reach(np.arange(len(starts))))
            return np.stack([integral.mean_gradient(seed, whole_reach) for seed in seeds])
        total = np.zeros((len(seeds), *starts.shape), seeds.dtype)
        if self._depth == 0 and _is_relu_then_dense(self._layer, self._prefix.front, len(seeds)):
            for part in chunks(len(starts), size * len(seeds) * max(self._prefix.rest.input_size, seeds.shape[2])):
                some = paths.take(np.arange(len(starts))[part])
                beyond = partial(self._beyond, some, seeds[:, part], partial(_shifted, reach, part.start))
                total[:, part] = _across_dense(self._layer, self._prefix.front, some, beyond)
            return total
        breakpoints = self._layer.breakpoints(self._shaped(starts), self._shaped(paths.ends))
        pieces = Pieces.uncut(len(starts)).cut_at([breakpoints] if breakpoints else [])
        for part in chunks(len(pieces.paths), 2 * len(seeds) * max(size, seeds.shape[2])):
            self._add(total, paths, pieces.take(part), seeds, reach)
        return total

    def _add(self, total: Array, paths: Paths, pieces: Pieces, seeds: Array, reach: Reach) -> None:
        layer, prefix = self._layer, self._prefix
        assert layer is not None
        if prefix.rest.order:
            ends = pieces.at_ends(lambda some, times: prefix.at(layer.forward(self._shaped(paths.points(some, times)))))
            gradients = self._beyond(paths, seeds, reach, pieces, *ends)
        else:
            gradients = seeds[:, pieces.paths]
        step = self._step_at_middles(paths, pieces)
        for sums, gradient in zip(total, gradients, strict=True):
            weighted = gradient * pieces.widths[:, None].astype(gradient.dtype)
            (passed,) = layer.vjp(shaped(prefix.vjp(weighted), layer.shape), step)
            assert passed is not None
            add_by_path(sums, pieces.paths, flat(passed))

    def _beyond(self, paths: Paths, seeds: Array, reach: Reach, pieces: Pieces, starts: Array, ends: Array) -> Array:
        """Returns the mean gradients on each piece, at the next level."""

        def further(segments: Array) -> Array:
            assert self._layer is not None
            some = pieces.take(segments)
            return self._prefix.reach(
                self._layer.jvp([self._shaped(reach(some.paths))], self._step_at_middles(paths, some))
            )

        onward = Paths(self._prefix.rest, starts, ends, paths.aux_inputs.take(pieces.paths))
        return self._next.mean_gradients(onward, seeds[:, pieces.paths], further)

    def _step_at_middles(self, paths: Paths, pieces: Pieces) -> LayerIO:
        assert self._layer is not None
        middles = self._shaped(paths.points(pieces.paths, pieces.middles))
        # An activation's slope depends on its input alone.
        return LayerIO((middles,), middles if isinstance(self._layer, Elementwise) else self._layer.forward(middles))

    def _shaped(self, points: Array) -> Array:
        return shaped(points, self._network.input_shape)


def _shifted(reach: Reach, first: int, segments: Array) -> Array:
    return reach(first + segments)


def _is_relu_then_dense(layer: Layer | None, front: Graph, targets: int) -> bool:
    is_dense = len(front.layers) == 1 and isinstance(front.layers[0], Dense) and len(front.input_shape) == 1
    is_small = front.input_size * front.output_size * targets <= 8 * BLOCK_VALUES  # a whole path is held at once
    return is_dense and is_small and isinstance(layer, Elementwise) and layer.kinks == (0,)


def _across_dense(
    activation: Layer, front: Graph, paths: Paths, beyond: Callable[[Pieces, Array, Array], Array]
) -> Array:
    """Returns the mean gradients as (seeds, paths, units). `beyond` gives the same after the dense layer, by piece.

    When one unit switches, the dense layer's output changes direction along that unit's row of weights. So the corners
    and the gradients are running sums over the breakpoints, and neither layer is evaluated at the cuts.
    """
    (dense,) = front.layers
    assert isinstance(activation, Elementwise)
    assert isinstance(dense, Dense)
    first, last = (activation.slope(LayerIO((z,), z)).astype(z.dtype) for z in (paths.starts, paths.ends))
    switching, every_path = first != last, np.arange(len(first))
    # From here on, arrays are (breakpoints, paths, ...). Units that do not switch pad the shorter paths, at time 1.
    times = np.where(switching, -paths.starts / np.where(switching, paths.steps, 1), 2)
    units = np.argsort(times, axis=1)[:, : switching.sum(axis=1).max()].T
    corners = np.ones((len(units) + 2, len(first)), times.dtype)
    corners[0], corners[1:-1] = 0, np.minimum(times[every_path, units], 1)
    widths, jumps = np.diff(corners, axis=0), (last - first)[every_path, units]
    rows = dense.matrix.take(units, axis=0)

    points = np.empty((len(corners), len(first), dense.size), first.dtype)
    points[0], points[1] = dense.forward(activation.forward(paths.starts)), dense.linear(first * paths.steps)
    np.multiply(rows, (jumps * paths.steps[every_path, units])[..., None], out=points[2:])
    _accumulate(points[1:])  # the direction on each piece
    points[1:] *= widths[..., None]
    _accumulate(points)
    largest = dense.magnitude(np.maximum(*(abs(activation.forward(z)) for z in (paths.starts, paths.ends))))
    largest += 0 if dense.shift is None else abs(dense.shift)
    points[abs(points) <= INHERITED * relative_rounding(dense.term_count(), points.dtype) * largest] = 0

    path, place = np.nonzero(widths.T > 0)
    pieces = Pieces(path, corners[place, path], corners[place + 1, path])
    gradients = beyond(pieces, points[place, path], points[place + 1, path]).swapaxes(0, 1)
    sums = np.zeros((*widths.shape, *gradients.shape[1:]), gradients.dtype)
    sums[place, path] = gradients * pieces.widths[:, None, None]
    _accumulate(sums[::-1])  # from each corner to the end
    total = first[:, None] * dense.transpose(sums[0].reshape(-1, dense.size))[0].reshape(*sums.shape[1:3], -1)
    total[every_path, :, units] += jumps[..., None] * np.vecdot(rows[:, :, None], sums[1:])
    return total.swapaxes(0, 1)


def _accumulate(terms: Array) -> None:
    """Makes running sums in place. `np.cumsum` would walk down one column at a time, several times more slowly."""
    for earlier, later in pairwise(terms):
        later += earlier
