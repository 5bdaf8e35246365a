"""The mean gradient along straight paths, a layer at a time.

A layer that is linear between switches turns a straight segment into a few straight segments. So each such layer cuts
the segments that reach it and hands them on, and sums their gradients on the way back. No layer sees the cuts of a
later one. Where the network curves or branches, `PathIntegral` takes over.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from nexplain_cli.engine.activations import Elementwise
from nexplain_cli.engine.layer import Array, Step
from nexplain_cli.engine.network import Network
from nexplain_cli.methods.explainer import chunks
from nexplain_cli.methods.features import dense_crossing
from nexplain_cli.methods.features.integral import PathIntegral, add_by_path
from nexplain_cli.methods.features.pieces import Paths, Pieces
from nexplain_cli.methods.features.problem import Front

# For some segments: how much an error in the gradient at each unit changes the scores.
Reach = Callable[[Array], Array]
DEEPEST = 64  # each level holds a block in memory, and two frames on the stack
SEGMENT_BUDGET = 1024


class Level:
    def __init__(self, network: Network, dtype: type, tolerance: float, budget: int, depth: int = 0) -> None:
        self._network, self._dtype, self._tolerance, self._budget = network, dtype, tolerance, budget
        self._depth = depth
        first, rest = network.split(lambda value: value == 1)
        self._layer = first.nodes[0].layer if first.nodes and first.degrees[-1] == 1 and depth < DEEPEST else None
        self._front = Front(rest, dtype)

    @cached_property
    def _next(self) -> "Level":
        return Level(self._front.rest, self._dtype, self._tolerance, min(self._budget, SEGMENT_BUDGET), self._depth + 1)

    def mean_gradients(self, starts: Array, ends: Array, seeds: Array, reach: Reach) -> Array:
        """(targets, segments, units), for seeds of (targets, segments, outputs)."""
        if not self._network.nodes:
            return seeds
        if self._layer is None:
            integral = PathIntegral(Paths(self._network, starts, ends), self._tolerance, self._budget)
            whole_reach = cache(lambda: reach(np.arange(len(starts))))
            return np.stack([integral.mean_gradient(seed, whole_reach) for seed in seeds])
        paths, size = Paths(self._network, starts, ends), self._network.input_size
        total = np.zeros((len(seeds), *starts.shape), seeds.dtype)
        if self._depth == 0 and dense_crossing.applies(self._layer, self._front.network, len(seeds)):
            for part in chunks(len(starts), size * len(seeds) * max(self._front.rest.input_size, seeds.shape[2])):
                some = paths.take(np.arange(len(starts))[part])
                beyond = partial(self._beyond, some, seeds[:, part], partial(_shifted, reach, part.start))
                total[:, part] = dense_crossing.mean_gradients(some, beyond)
            return total
        switches = self._layer.switches(starts, ends)
        pieces = Pieces.whole(len(starts)).cut_at([switches] if switches else [])
        for part in chunks(len(pieces.paths), 2 * len(seeds) * max(size, seeds.shape[2])):
            self._add(total, paths, pieces.take(part), seeds, reach)
        return total

    def _add(self, total: Array, paths: Paths, pieces: Pieces, seeds: Array, reach: Reach) -> None:
        layer, front = self._layer, self._front
        assert layer is not None
        if front.rest.nodes:
            ends = pieces.at_ends(lambda some, times: front.at(layer.forward(paths.points(some, times))))
            gradients = self._beyond(paths, seeds, reach, pieces, *ends)
        else:
            gradients = seeds[:, pieces.paths]
        step = self._step_at_middles(paths, pieces)
        for sums, gradient in zip(total, gradients, strict=True):
            weighted = gradient * pieces.widths[:, None].astype(gradient.dtype)
            add_by_path(sums, pieces.paths, layer.backward(front.pull(weighted), step)[0])

    def _beyond(self, paths: Paths, seeds: Array, reach: Reach, pieces: Pieces, starts: Array, ends: Array) -> Array:
        """The mean gradients on each piece, at the next level."""

        def further(segments: Array) -> Array:
            assert self._layer is not None
            some = pieces.take(segments)
            return self._front.reach(self._layer.tangent([reach(some.paths)], self._step_at_middles(paths, some)))

        return self._next.mean_gradients(starts, ends, seeds[:, pieces.paths], further)

    def _step_at_middles(self, paths: Paths, pieces: Pieces) -> Step:
        assert self._layer is not None
        middles = paths.points(pieces.paths, pieces.middles)
        # An activation's slope depends on its input alone.
        return Step((middles,), middles if isinstance(self._layer, Elementwise) else self._layer.forward(middles))


def _shifted(reach: Reach, first: int, segments: Array) -> Array:
    return reach(first + segments)
