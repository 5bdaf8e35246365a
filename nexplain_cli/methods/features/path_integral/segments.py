"""Integrated gradients as a sum over segments, for paths whose breakpoints cannot be listed.

Each segment takes DeepLIFT's multipliers between its two ends. They conserve its change, so the scores add up for any
number of segments, and they tend to the true gradient as it shrinks.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array, shaped
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Layer, LayerIO
from nexplain_cli.engine.layers.normalisation import Norm
from nexplain_cli.engine.replay import costly_values
from nexplain_cli.engine.walks import Trace, forward, vjp
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks, in_parallel
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.rules.differences import between

GOAL = 0.01  # of the scores' size
FIRST_SEGMENTS, MOST_FIRST_SEGMENTS = 16, 256
FIRST_SECONDS = 0.1  # a cheap path starts with more segments, and ends far inside the goal
BLOCKS = 48  # of values that one pass may hold; a layer's weights are read once for all its points
RUN = 4  # of spans that one thread scores in turn, where a pass holds a single point


def first_segments(network: Graph) -> int:
    return max(FIRST_SEGMENTS, min(int(FIRST_SECONDS / (3 * network.seconds_per_row)), MOST_FIRST_SEGMENTS))


class Spans(NamedTuple):
    """Intervals of time, each scored as two segments and as one: (spans, seeds, features)."""

    starts: Array
    ends: Array
    fine: Array
    coarse: Array

    def take(self, index: Array) -> "Spans":
        return Spans(*(part[index] for part in self))


def _joined(parts: Iterable[Spans]) -> Spans:
    return Spans(*map(np.concatenate, zip(*parts, strict=True)))


class SegmentIntegral:
    def __init__(self, path: Paths, seeds: Array, score: Callable[[Array], Array], budget: int, meter: Meter) -> None:
        """`path` is a single one, with seeds of (seeds, outputs). `score` turns its multipliers into scores."""
        self._path, self._seeds, self._score, self._budget, self._meter = path, seeds, score, budget, meter

    def refined(self) -> tuple[Array, float]:
        """Returns scores from at most `budget` segments, and how far they moved, relatively, from half as many."""
        count = max(1, min(self._budget, first_segments(self._path.network)) // 2)
        spans = self._scored(np.linspace(0, 1, count + 1)[None])
        while True:
            scores, moves = spans.fine.sum(axis=0), spans.fine - spans.coarse
            sizes = np.maximum(np.linalg.norm(scores, axis=1), np.finfo(float).tiny)
            error = float((np.linalg.norm(moves.sum(axis=0), axis=1) / sizes).max())
            if not error > GOAL or (room := self._budget // 2 - len(moves)) < 1:
                return scores, error
            # The spans that hold most of the difference are each cut in four, or in two near the end of the budget.
            urgency, cuts = (np.linalg.norm(moves, axis=2) / sizes).max(axis=1), 4 if room >= 3 else 2
            order = np.argsort(-urgency, kind="stable")
            worst = min(int(np.searchsorted(np.cumsum(urgency[order]), 0.7 * urgency.sum())) + 1, room // (cuts - 1))
            chosen, kept = spans.take(order[:worst]), spans.take(order[worst:])
            finer = self._scored(np.linspace(chosen.starts, chosen.ends, cuts + 1, axis=1))
            spans = _joined([kept, finer])

    def _scored(self, edges: Array) -> Spans:
        """`edges` has a line for each run of neighbouring spans, which share the points between them."""
        cost = 2 * self._path.network.row_cost
        if 2 * cost > BLOCKS * BLOCK_VALUES:
            runs = [line[first : first + RUN + 1] for line in edges for first in range(0, len(line) - 1, RUN)]
            # A row too large to hold goes alone, and shares the cores within its products.
            is_alone = costly_values(self._path.network, 1, self._path.network.for_backward) is not None
            if not is_alone and len(runs) % 2 and (half := (len(runs[-1]) - 1) // 2):
                runs[-1:] = runs[-1][: half + 1], runs[-1][half:]  # or one thread would finish it alone
            return _joined((map if is_alone else in_parallel)(self._score_in_turn, runs))
        runs = [line[part.start : part.stop + 1] for line in edges for part in chunks(len(line) - 1, cost, BLOCKS)]
        batches = [runs[part] for part in chunks(len(runs), cost * max(map(len, runs)), BLOCKS)]
        return _joined(in_parallel(self._score_runs, batches))

    def _score_runs(self, runs: list[Array]) -> Spans:
        times = np.concatenate([np.linspace(run[0], run[-1], 2 * len(run) - 1) for run in runs])
        firsts = np.cumsum([0, *(2 * len(run) - 1 for run in runs[:-1])])
        starts = np.concatenate([first + 2 * np.arange(len(run) - 1) for first, run in zip(firsts, runs, strict=True)])
        trace = self._trace(times)

        def score(low: Array | slice, high: Array | slice) -> Array:
            return self._across(trace.take(low), trace.take(high), times[high] - times[low])

        # Slices copy nothing, at the price of a segment from each run's end to the next one's start.
        halves = score(slice(-1), slice(1, None))
        wholes = score(slice(0, -1, 2), slice(2, None, 2)) if len(runs) == 1 else score(starts, starts + 2)
        return Spans(times[starts], times[starts + 2], halves[starts] + halves[starts + 1], wholes)

    def _score_in_turn(self, run: Array) -> Spans:
        """Holds three points at most, and hands each span's end to the next."""
        start, fine, coarse = self._trace(run[:1]), [], []
        for times in np.linspace(run[:-1], run[1:], 3, axis=1):
            middle, end, half = self._trace(times[1:2]), self._trace(times[2:]), np.diff(times[:2])
            fine.append(self._across(start, middle, half) + self._across(middle, end, half))
            coarse.append(self._across(start, end, 2 * half))
            start = end
            del middle  # before the next is made
        return Spans(run[:-1], run[1:], np.concatenate(fine), np.concatenate(coarse))

    def _trace(self, times: Array) -> Trace:
        path, zeros = self._path, np.zeros(len(times), np.intp)
        points = path.points(zeros, times)
        points[times == 1] = path.ends  # exactly, whatever the rounding
        return forward(path.network, points, path.aux_inputs.take(zeros), keep=path.network.for_backward)

    def _across(self, start: Trace, end: Trace, widths: Array) -> Array:
        """Returns the scores of the segments between these traces' rows."""
        rule = between(start, end, _discrete_gradient, "integrated-gradients")
        multipliers = (vjp(end, np.tile(seed, (len(widths), 1)), rule) for seed in self._seeds)
        # With the coarse ones, about twice the budget are scored.
        self._meter.advance(len(widths) / (2 * self._budget))
        return np.stack([self._score(each) for each in multipliers], axis=1) * widths[:, None, None]


def _discrete_gradient(layer: Layer, multiplier: Array, start: LayerIO, end: LayerIO) -> Array:
    """Returns the gradient midway, plus as much along the move as conserves the change (Gonzalez, 1996)."""
    middle = (start.inputs[0] + end.inputs[0]) / 2
    (gradient,) = layer.vjp(multiplier, LayerIO((middle,), layer.forward(middle)))
    assert gradient is not None
    span = layer.span if isinstance(layer, Norm) else (layer.size // layer.shape[-1], layer.shape[-1], 1)
    grouped, product = partial(shaped, shape=span), partial(np.einsum, "rbia,rbia->rba")
    multiplier, gradient, move = grouped(multiplier), grouped(gradient), grouped(end.inputs[0] - start.inputs[0])
    missed = product(multiplier, grouped(end.output - start.output)) - product(gradient, move)
    # Where what is missed is only rounding, dividing it by a tiny move would make it large.
    real = abs(missed) > np.finfo(move.dtype).eps * product(abs(multiplier), abs(grouped(end.output)))
    squares = product(move, move)
    return (
        gradient + np.divide(missed, squares, out=np.zeros_like(missed), where=real & (squares > 0))[:, :, None] * move
    )
