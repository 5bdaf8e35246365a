"""What the methods that compare a row with a baseline share, with their two ways to average over the baselines."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.segments import Partition
from nexplain_cli.engine.arrays import Array, flat, shaped
from nexplain_cli.engine.graph import Graph, Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.layers.discrete import Opaque
from nexplain_cli.engine.rounding import snapped
from nexplain_cli.engine.walks import AuxInputs, Trace, forward, jvp, vjp
from nexplain_cli.errors import InputError, option
from nexplain_cli.frozen import Frozen
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.explainer import Block, Explainer, References, Scored
from nexplain_cli.methods.features.baselines import DELETE, Baselines, LayerBaselines
from nexplain_cli.methods.targets import LabelFree
from nexplain_cli.options.commands import FeatureImportanceOptions

# Given a row of the block, some baselines and a count, it gives scores of (seeds, baselines, count, features).
Draw = Callable[[int, Array, int, np.random.Generator, Meter], Array]


class AffinePrefix:
    """A network's leading affine layers, which paths and coalitions cross only once, and the rest of it."""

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
        """Returns the same as `at`, from a pass that was already made."""
        steps = zip(self.front.layers, map(trace.io, self.front.order), strict=True)
        is_settled = all(snapped(layer, step) is step.output for layer, step in steps)
        return trace.flat(self.front.output) if is_settled else self.at(trace.inputs)

    def jvp(self, moves: Array) -> Array:
        return jvp(self._trace, moves)

    def vjp(self, gradients: Array) -> Array:
        return vjp(self._trace, gradients)

    def reach(self, moves: Array) -> Array:
        """Returns a bound on how much an error in the gradient at each unit after the prefix changes the scores."""
        reached = {self.front.source: shaped(abs(moves), self.front.input_shape)}
        for ref, layer in zip(self.front.order, self.front.layers, strict=True):
            assert isinstance(layer, Affine)
            reached[ref] = layer.magnitude(*(reached[source] for source in self.front.nodes[ref].inputs))
        return flat(reached[self.front.output])


class Setting(Frozen):
    """What holds for a whole run or, where each row has its own parts or baseline, for one row."""

    network: Graph
    prefix: AffinePrefix
    partition: Partition
    baselines: Baselines
    tolerance: float
    seed: int
    dtype: type
    has_parts: bool
    interactions: bool = False

    def landed(self, points: Array, starts: Array, ends: Array) -> Array:
        """Returns the points with a black box's exact ends, which a start plus its step may miss by a rounding."""
        return np.where(points == starts, points, ends) if isinstance(self.network.layers[0], Opaque) else points

    def draws_per_baseline(self, samples: int) -> int:
        """Returns at least two, which a standard error needs."""
        return max(2, math.ceil(samples / len(self.baselines)))

    @property
    def width(self) -> int:
        """How many numbers a method gives for a row and seed: the scores, then any matrix of their pairs."""
        return self.partition.count * (1 + self.partition.count * self.interactions)


class Pairs(NamedTuple):
    """Some rows of a block, each with each of some baselines; the baseline changes fastest."""

    rows: Array  # per pair, its row in the block
    baselines: Array
    which: Array  # per pair, its baseline
    starts: Array  # per pair, the baseline's value after the prefix
    moves: Array  # per pair, the row minus the baseline
    meter: Meter

    def take(self, index: Array) -> "Pairs":
        return Pairs(
            self.rows[index], self.baselines, self.which[index], self.starts[index], self.moves[index], self.meter
        )


class Problem(Frozen):
    setting: Setting
    trace: Trace
    seeds: Array  # (seeds, rows, outputs)
    samples: int
    meter: Meter

    @property
    def inputs(self) -> Array:
        return self.trace.inputs

    @cached_property
    def aux_inputs(self) -> AuxInputs:
        return self.trace.aux_inputs

    def aux_inputs_for(self, row: int, count: int) -> AuxInputs:
        """Returns one row's auxiliary inputs, for this many points."""
        return self.aux_inputs.take(np.full(count, row))

    @cached_property
    def after_prefix(self) -> Array:
        prefix = self.setting.prefix
        is_traced = self.trace.values.keys() >= set(prefix.front.order)
        return prefix.in_trace(self.trace) if is_traced else prefix.at(self.inputs)

    def averaged(self, values_per_pair: int, score: Callable[[Pairs], Array], blocks: int = 1) -> Array:
        """Returns (seeds, rows, features): the mean over baselines of `score`, which gives (seeds, pairs, features)."""
        setting, count = self.setting, len(self.inputs)
        size = max(1, blocks * BLOCK_VALUES // values_per_pair)
        total: Array = np.zeros((len(self.seeds), count, setting.width), setting.dtype)
        for baselines in setting.baselines.blocks(size):
            starts, step = setting.prefix.at(baselines), max(1, size // len(baselines))
            for first in range(0, count, step):
                span = slice(first, min(first + step, count))
                rows, which = np.divmod(np.arange(first * len(baselines), span.stop * len(baselines)), len(baselines))
                moves = (self.inputs[span, None] - baselines).reshape(len(rows), -1)
                meter = self.meter.part(len(rows) / (count * len(setting.baselines)))
                scores = score(Pairs(rows, baselines, which, starts[which], moves, meter))
                total[:, span] += scores.reshape(len(scores), -1, len(baselines), scores.shape[-1]).sum(axis=2)
                meter.finish()
        return total / len(setting.baselines)

    def sampled(self, draw: Draw, values_per_draw: int, blocks: int = 1) -> tuple[Array, Array]:
        """Returns the mean and the standard error of draws that are taken equally against every baseline."""
        setting = self.setting
        count, at_once = setting.draws_per_baseline(self.samples), max(1, blocks * BLOCK_VALUES // values_per_draw)
        sums, variances = np.zeros((2, len(self.seeds), len(self.inputs), setting.width))
        generators = [row_generator(row, setting.seed) for row in self.inputs]
        all_draws = len(self.inputs) * len(setting.baselines) * count
        for baselines in setting.baselines.blocks(max(1, at_once // count)):
            for row, generator in enumerate(generators):
                mean: Array | float = 0.0
                squares: Array | float = 0.0
                for done in range(0, count, at_once):
                    size = min(at_once, count - done)
                    meter = self.meter.part(len(baselines) * size / all_draws)
                    scores = draw(row, baselines, size, generator, meter)
                    shift = scores.mean(axis=2) - mean
                    squares = squares + scores.var(axis=2) * size + shift**2 * done * size / (done + size)
                    mean = mean + shift * size / (done + size)
                    meter.finish()
                sums[:, row] += np.sum(mean, axis=1)
                variances[:, row] += np.sum(squares, axis=1) / (count - 1) / count
        return sums / len(setting.baselines), np.sqrt(variances) / len(setting.baselines)


def row_generator(row: Array, seed: int) -> np.random.Generator:
    """Returns a generator seeded by the row's values, so that its draws do not depend on the rows beside it."""
    digest = hashlib.blake2b((row + 0.0).tobytes(), digest_size=16).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])


class AgainstBaseline(Explainer):
    """A subclass gives `estimate` and `seconds`. One that does not need a baseline still takes its base from one."""

    def __init__(self, model: Model, request: FeatureImportanceOptions, references: References) -> None:
        super().__init__(model, request, references)
        assert references.baselines is not None
        baselines = references.baselines(isinstance(self.target, LabelFree) or "baseline" not in self.needs)
        if baselines.name == DELETE:
            raise InputError(
                f"{option('baseline', DELETE)} goes with shapley and occlusion, on a text's parts. Leave it out.",
                "baseline",
            )
        self.references = self.references._replace(baselines=lambda _: baselines)
        self.baselines = baselines if "baseline" in self.needs else None
        network, has_parts = self.scored_network, model.medium.parts is not None or self.tap is not None
        self.setting = Setting(
            network=network,
            prefix=AffinePrefix(network, model.dtype, network.input_size if has_parts else math.inf),
            partition=self.partition,
            baselines=baselines,
            tolerance=self.tolerance,
            seed=request.seed,
            dtype=model.dtype,
            has_parts=has_parts,
            interactions=request.interactions,
        )

    @abstractmethod
    def estimate(self, problem: Problem) -> Scored:
        """Returns the scores, without their bases."""

    @abstractmethod
    def seconds(self, setting: Setting, samples: int) -> float:
        """Returns the seconds of arithmetic for one row against one baseline."""

    def default_samples(self, setting: Setting) -> int:
        """Returns 0 where the method takes no samples."""
        return 0

    def samples(self, setting: Setting) -> int:
        default = self.default_samples(setting)
        return default and (self.request.samples or default)

    def cost(self, partition: Partition) -> float:
        setting = replace(self.setting, partition=partition)
        to_tap = self.target.network.seconds_per_row if self.tap else 0
        return len(setting.baselines) * self.seconds(setting, self.samples(setting)) + to_tap

    def settings(self) -> dict[str, Any]:
        baselines, samples = self.setting.baselines, self.samples(self.setting)
        return super().settings() | {
            "baseline": baselines.name,
            **({"compared_with": baselines.words} if "baseline" in self.needs else {}),
            "baseline_rows": len(baselines) if len(baselines) > 1 else None,
            "samples": samples or None,
            "seed": self.request.seed if samples and "seed" in self.options else None,
            **({"interactions": True} if self.request.interactions else {}),
        }

    def values_read(self) -> Collection[Ref]:
        return self.setting.prefix.front.order

    def path_starts(self) -> Array:
        baselines = self.setting.baselines
        return super().path_starts() if baselines.is_by_row or self.tap else next(baselines.blocks(8))

    @property
    def is_by_row(self) -> bool:
        """Whether each row has its own baseline or its own parts."""
        return self.setting.baselines.is_by_row or not self.model.medium.shares_parts

    def block_size(self) -> int:
        if self.is_by_row or (self.tap is not None and self.tap.before.aux_inputs):
            return 1
        return min(super().block_size(), max(1, BLOCK_VALUES // (self.target.count * self.setting.width or 1)))

    def score(self, block: Block) -> Scored:
        trace, baselines = block.trace, self.setting.baselines.for_row(self.model, block.rows)
        if self.tap:
            aux_inputs = AuxInputs({ref: trace.values[ref] for ref in self.tap.before.aux_inputs})
            baselines = LayerBaselines(baselines, self.tap.before, aux_inputs)
        bases = np.vecdot(block.seeds, self.base_output(baselines, trace.aux_inputs))
        partition = block.segmentations[0].partition if block.segmentations else self.partition
        setting = replace(self.setting, baselines=baselines, partition=partition)
        problem = Problem(setting, trace, block.seeds, self.samples(setting), block.meter)
        scored = self.estimate(problem) if partition.count else Scored(np.zeros((*block.seeds.shape[:2], 0)))
        if scored.errors is None and setting.has_parts and "seed" in self.options:
            # Other rows of the run may have enough parts to be sampled, and all must give the same arrays.
            scored = scored._replace(errors=np.zeros_like(scored.scores))
        return scored._replace(bases=bases)

    def base_output(self, baselines: Baselines, aux_inputs: AuxInputs) -> Array:
        """Returns the mean output at the baselines: a line for each row of `aux_inputs`, or one for all."""
        is_shared = baselines is self.setting.baselines and not aux_inputs
        return self._shared_output if is_shared else self._mean_output(baselines, aux_inputs)

    @cached_property
    def _shared_output(self) -> Array:
        return self._mean_output(self.setting.baselines, AuxInputs())

    def _mean_output(self, baselines: Baselines, aux_inputs: AuxInputs) -> Array:
        network = self.scored_network if self.tap else self.traced_network()
        return baselines.mean_output(network, aux_inputs, "baseline" in self.needs)
