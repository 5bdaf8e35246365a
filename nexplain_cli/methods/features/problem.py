"""What every feature method is given: the network, the baselines, and a block of rows with their seeds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nexplain_cli.core.features import Features
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.engine.layer import Affine, Array
from nexplain_cli.engine.network import Network
from nexplain_cli.engine.rounding import snapped
from nexplain_cli.engine.walks import Trace, backward, forward, tangent
from nexplain_cli.errors import InputError, choose, located
from nexplain_cli.methods.explainer import BLOCK_VALUES, chunks


class Baselines:
    """One or more rows to compare with, as the network's inputs."""

    def __init__(self, name: str, model: Model, raw: RowStore | Array) -> None:
        """`raw` is rows of a table, or one vector of inputs before the scaler, which may mix a column's levels."""
        self.name, self._model, self.raw = name, model, raw

    @classmethod
    def named(cls, word: str, model: Model, whole_input: Callable[[], RowStore]) -> "Baselines":
        if choose("baseline", word, ["zero", "mean"]) == "zero":
            return cls("zero", model, np.zeros(model.network.input_size) + (model.scaler.mean if model.scaler else 0))
        rows = whole_input()
        # Summed as differences, a constant column has exactly its own value as the mean.
        first = model.layout.encode(next(iter(rows)).values[:1])[0].astype(float)
        return cls.of_mean(model, sum(input_sums(model, block.values, first) for block in rows), len(rows), first)

    @classmethod
    def of_mean(cls, model: Model, total: Any, count: int, origin: Array | float = 0) -> "Baselines":
        """From the `input_sums` of all the rows."""
        if count < 2:
            raise InputError("--baseline mean of a single row is that row, which explains nothing. Use zero or a file.")
        return cls("mean", model, origin + total / count)

    def __len__(self) -> int:
        return len(self.raw) if isinstance(self.raw, RowStore) else 1

    def first(self, count: int) -> "Baselines":
        if not isinstance(self.raw, RowStore):
            return self
        return Baselines(self.name, self._model, RowStore([next(self.raw.blocks(count))]))

    def blocks(self, size: int) -> Iterator[Array]:
        if isinstance(self.raw, RowStore):
            return (self._model.scaled(rows.values) for rows in self.raw.blocks(size))
        mean, scale = self._model.scaler or (0, 1)
        return iter([np.array((self.raw - mean) / scale, self._model.dtype, ndmin=2)])

    def mean_output(self, network: Network) -> Array:
        size = max(1, BLOCK_VALUES // network.row_cost)
        with located(f"baseline {self.name}"), np.errstate(all="ignore"):
            if not isinstance(self.raw, RowStore):
                return forward(network, next(self.blocks(1))).output[0]
            outputs = (self._model.run(network, rows).output.sum(axis=0) for rows in self.raw.blocks(size))
            return sum(outputs, np.zeros(1, self._model.dtype)) / len(self)


def input_sums(model: Model, values: Array, origin: Array | float = 0) -> Array:
    """Of the rows' inputs before the scaler, each less `origin`. A few at a time, since levels make rows wide."""
    total = np.zeros(model.network.input_size)
    with np.errstate(all="ignore"):
        for part in chunks(len(values), len(total)):
            total += (model.layout.encode(values[part]) - origin).sum(axis=0, dtype=float)
    return total


class Front:
    """The network cut after its leading affine layers, which paths and coalitions cross only once."""

    def __init__(self, network: Network, dtype: type) -> None:
        self.network, self.rest = network.split(lambda value: isinstance(network.layer(value), Affine))
        # An affine map has the same derivatives everywhere, so any trace serves.
        self._trace = forward(self.network, np.zeros((1, network.input_size), dtype))

    def at(self, inputs: Array) -> Array:
        return forward(self.network, inputs, snap=True).output

    def in_trace(self, trace: Trace) -> Array:
        """As `at`, from a pass that was already made."""
        steps = ((node.layer, trace.step(value)) for value, node in enumerate(self.network.nodes, 1))
        is_settled = all(snapped(layer, step) is step.output for layer, step in steps)
        return trace.values[self.network.output] if is_settled else self.at(trace.values[0])

    def push(self, moves: Array) -> Array:
        return tangent(self._trace, moves)

    def pull(self, gradients: Array) -> Array:
        return backward(self._trace, gradients)

    def reach(self, moves: Array) -> Array:
        """A bound on how much an error in the gradient at each unit of the cut changes the scores."""
        reached = [abs(moves)]
        for node in self.network.nodes:
            assert isinstance(node.layer, Affine)
            reached.append(node.layer.magnitude(*(reached[source] for source in node.inputs)))
        return reached[-1]


@dataclass(frozen=True, eq=False)
class Setting:
    """What holds for a whole run."""

    network: Network
    layout: Features
    baselines: Baselines
    tolerance: float
    seed: int
    dtype: type

    @cached_property
    def front(self) -> Front:
        return Front(self.network, self.dtype)


class Pairs(NamedTuple):
    """Some rows of a block, each with each of some baselines; the baseline changes fastest."""

    span: slice
    rows: Array  # per pair, its row in the block
    baselines: Array
    which: Array  # per pair, its baseline
    starts: Array  # per pair, the baseline's value at the cut
    moves: Array  # per pair, the row minus the baseline


@dataclass(frozen=True, eq=False)
class Problem:
    setting: Setting
    trace: Trace
    seeds: Array  # (targets, rows, outputs)
    samples: int
    pulse: Callable[[], None]  # shows that a slow block is alive

    @property
    def inputs(self) -> Array:
        return self.trace.values[0]

    @cached_property
    def at_cut(self) -> Array:
        return self.setting.front.in_trace(self.trace)

    def averaged(self, values_per_pair: int, score: Callable[[Pairs], Array]) -> Array:
        """The mean over baselines of scores of (targets, pairs, features), taken in bounded memory."""
        setting, count = self.setting, len(self.inputs)
        size = max(1, BLOCK_VALUES // values_per_pair)
        total: Array = np.zeros((len(self.seeds), count, len(setting.layout.reported)), setting.dtype)
        for baselines in setting.baselines.blocks(size):
            starts, step = setting.front.at(baselines), max(1, size // len(baselines))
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
    over_budget: Array | None = None  # per row


class Method(NamedTuple):
    score: Callable[[Problem], Estimate]
    complete: bool
    passes: Callable[[Setting, int], float]  # about how many forward passes a row takes, given `samples`
    default_samples: Callable[[Setting], int | None] = lambda setting: None
    uses_baseline: bool = True
