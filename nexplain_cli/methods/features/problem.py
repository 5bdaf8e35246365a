"""What every feature method is given: the network, the baselines and a block of rows with their seeds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.engine.rounding import snapped
from nexplain_cli.engine.walks import AuxInputs, Trace, forward, jvp, vjp
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.features.baselines import Baselines


class AffinePrefix:
    """The network cut after its leading affine layers, which paths and coalitions cross only once."""

    def __init__(self, network: Graph, dtype: type, widest: float = math.inf) -> None:
        """The front stops before a layer wider than `widest`."""
        self.front, self.rest = network.split(
            lambda ref: isinstance(network.layer(ref), Affine) and network.layer(ref).size <= widest
        )
        # An affine map has the same derivatives everywhere, so any trace serves.
        self._trace = forward(self.front, np.zeros((1, network.input_size), dtype))

    def at(self, inputs: Array) -> Array:
        return forward(self.front, inputs, snap=True).output

    def in_trace(self, trace: Trace) -> Array:
        """As `at`, from a pass that was already made."""
        steps = zip(self.front.layers, map(trace.io, self.front.order), strict=True)
        is_settled = all(snapped(layer, step) is step.output for layer, step in steps)
        return trace.flat(self.front.output) if is_settled else self.at(trace.inputs)

    def push(self, moves: Array) -> Array:
        return jvp(self._trace, moves)

    def vjp(self, gradients: Array) -> Array:
        return vjp(self._trace, gradients)

    def reach(self, moves: Array) -> Array:
        """A bound on how much an error in the gradient at each unit of the cut changes the scores."""
        reached = {self.front.source: shaped(abs(moves), self.front.input_shape)}
        for ref, layer in zip(self.front.order, self.front.layers, strict=True):
            assert isinstance(layer, Affine)
            reached[ref] = layer.magnitude(*(reached[source] for source in self.front.nodes[ref].inputs))
        return flat(reached[self.front.output])


@dataclass(frozen=True, eq=False)
class Setting:
    """What holds for a whole run or, where each row has its own parts or baseline, for one row."""

    network: Graph
    cut: AffinePrefix
    partition: Partition
    baselines: Baselines
    tolerance: float
    seed: int
    dtype: type
    has_parts: bool
    interactions: bool = False

    def landed(self, points: Array, starts: Array, ends: Array) -> Array:
        """A start plus its step may miss the end by a rounding, which is nothing to a layer, but not to a black box."""
        return np.where(points == starts, points, ends) if isinstance(self.network.layers[0], Opaque) else points

    @property
    def width(self) -> int:
        """How many numbers a method gives for a row and target: the scores, then any matrix of their pairs."""
        return self.partition.count * (1 + self.partition.count * self.interactions)


class Pairs(NamedTuple):
    """Some rows of a block, each with each of some baselines; the baseline changes fastest."""

    span: slice
    rows: Array  # per pair, its row in the block
    baselines: Array
    which: Array  # per pair, its baseline
    starts: Array  # per pair, the baseline's value at the cut
    moves: Array  # per pair, the row minus the baseline

    def take(self, index: Array) -> "Pairs":
        return Pairs(
            self.span, self.rows[index], self.baselines, self.which[index], self.starts[index], self.moves[index]
        )


@dataclass(frozen=True, eq=False)
class Problem:
    setting: Setting
    trace: Trace
    seeds: Array  # (targets, rows, outputs)
    samples: int
    pulse: Callable[[], None]  # shows that a slow block is alive

    @property
    def inputs(self) -> Array:
        return self.trace.inputs

    @cached_property
    def aux_inputs(self) -> AuxInputs:
        return self.trace.aux_inputs

    def aux_inputs_for(self, row: int, count: int) -> AuxInputs:
        """One row's held inputs, for this many points."""
        return self.aux_inputs.take(np.full(count, row))

    @cached_property
    def at_cut(self) -> Array:
        cut = self.setting.cut
        return cut.in_trace(self.trace) if self.trace.values.keys() >= set(cut.front.order) else cut.at(self.inputs)

    def averaged(self, values_per_pair: int, score: Callable[[Pairs], Array], blocks: int = 1) -> Array:
        """The mean over baselines of scores of (targets, pairs, features), taken in bounded memory."""
        setting, count = self.setting, len(self.inputs)
        size = max(1, blocks * BLOCK_VALUES // values_per_pair)
        total: Array = np.zeros((len(self.seeds), count, setting.width), setting.dtype)
        for baselines in setting.baselines.blocks(size):
            starts, step = setting.cut.at(baselines), max(1, size // len(baselines))
            for first in range(0, count, step):
                span = slice(first, min(first + step, count))
                rows, which = np.divmod(np.arange(first * len(baselines), span.stop * len(baselines)), len(baselines))
                moves = (self.inputs[span, None] - baselines).reshape(len(rows), -1)
                scores = score(Pairs(span, rows, baselines, which, starts[which], moves))
                total[:, span] += scores.reshape(len(scores), -1, len(baselines), scores.shape[-1]).sum(axis=2)
                self.pulse()
        return total / len(setting.baselines)


class Estimate(NamedTuple):
    """Arrays of (targets, rows, features)."""

    scores: Array
    errors: Array | None = None
    integral_errors: Array | None = None  # per row, relative to its scores; 0 where the integral is exact


class Method(NamedTuple):
    score: Callable[[Problem], Estimate]
    complete: bool
    passes: Callable[[Setting, int], float]  # about how many forward passes a row takes, given `samples`
    default_samples: Callable[[Setting], int | None] = lambda setting: None
    uses_baseline: bool = True
