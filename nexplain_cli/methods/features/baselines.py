"""What rows are compared with."""

from collections.abc import Iterator

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import AuxInputs, Trace, forward, output_of
from nexplain_cli.errors import InputError, choose, counted, listed, located, option, quoted
from nexplain_cli.methods.blocks import BLOCK_VALUES, rows_at_once
from nexplain_cli.methods.features.population import Population, by_step

DELETE, DELETED = "delete", "the text with its parts deleted"


class Baselines:
    """One or more rows to compare with, as the network's inputs."""

    is_by_row = False

    def __init__(
        self, name: str, words: str, model: Model, raw: RowStore | Array, averaged: Population | None = None
    ) -> None:
        """`raw` is rows of a table, or one vector of inputs before the scaler, which may mix a column's levels."""
        self.name, self.words, self._model, self.raw, self._averaged = name, words, model, raw, averaged
        if isinstance(raw, RowStore) and model.rows_differ:
            raise InputError(
                f"rows of varying length cannot be a baseline. Use one of: {listed(baseline_words(model))}."
            )

    @classmethod
    def named(cls, word: str, model: Model, rows: Population) -> "Baselines":
        word = choose("baseline", word, baseline_words(model))
        if word == "mean":
            return cls.mean_of(model, rows)
        if word in model.medium.own_baselines or model.rows_differ:
            return RowBaselines(word, model.medium.own_baselines.get(word, word), model, np.zeros(0))
        if (scaler := model.medium.scaler) and scaler.mean.any():
            return cls(word, "zero after scaling", model, scaler.mean + 0.0)
        return cls(word, word, model, np.zeros(model.network.input_size))

    @classmethod
    def at(cls, name: str, words: str, model: Model, inputs: Array, averaged: Population | None = None) -> "Baselines":
        """Returns the baseline at these inputs, which may be those of a single step."""
        if model.rows_differ:
            return RowBaselines(name, words, model, inputs, averaged)
        points = np.zeros(model.network.input_size)
        points[slice(None) if len(inputs) == len(points) else by_step(model)] = inputs
        return cls(name, words, model, points, averaged)

    @classmethod
    def mean_of(cls, model: Model, rows: Population) -> "Baselines":
        """Returns the rows' mean or, for a black box, which may do anything with an unreal row, a sample of them."""
        name = "train" if rows.is_training else "mean"
        these = counted(len(rows), "training row") if rows.is_training else f"these {counted(len(rows), 'row')}"
        if len(rows) == 1 and not rows.is_training and not model.rows_differ:
            raise InputError(
                f"{option('baseline', 'mean')} of a single row is that row, which explains nothing. Give "
                f"{option('train')}.",
                "baseline",
            )
        if model.is_black_box and not model.medium.default_baseline:
            sample = rows.sample()
            return cls(name, these if len(sample) == len(rows) else f"{len(sample)} of {these}", model, sample)
        return cls.at(name, f"the mean of {these}", model, rows.tally.mean, rows)

    def __len__(self) -> int:
        return len(self.raw) if isinstance(self.raw, RowStore) else 1

    def detached(self) -> "Baselines":
        """Returns the same without the rows that were averaged, to be sent to another process."""
        return type(self)(self.name, self.words, self._model, self.raw)

    def for_row(self, model: Model, row: Rows) -> "Baselines":
        return self

    @property
    def rows(self) -> RowStore | None:
        """The rows that this is, or is the mean of, where they are at hand."""
        if isinstance(self.raw, RowStore):
            return self.raw
        return None if self._averaged is None else self._averaged.read()

    def first(self, count: int) -> "Baselines":
        if not isinstance(self.raw, RowStore):
            return self
        return Baselines(self.name, self.words, self._model, RowStore([next(self.raw.blocks(count))]))

    def blocks(self, size: int) -> Iterator[Array]:
        if isinstance(self.raw, RowStore):
            return (self._model.medium.encode(rows).points for rows in self.raw.blocks(size))
        mean, scale = self._model.medium.scaler or (0, 1)
        return iter([np.array((self.raw - mean) / scale, self._model.dtype, ndmin=2)])

    def mean_output(self, network: Graph, aux_inputs: AuxInputs, smooth: bool) -> Array:
        """Returns a line per row of `aux_inputs`, or one for all. With `smooth`, a jump at a baseline is refused."""
        count = max(map(len, aux_inputs.values()), default=1)
        total: Array = np.zeros((count, network.output_size), self._model.dtype)
        with located(f"baseline {self.name}"), np.errstate(all="ignore"):
            for points in self.blocks(max(1, BLOCK_VALUES // (network.row_cost * count))):
                rows = np.arange(count).repeat(len(points))
                trace = forward(network, np.tile(points, (count, 1)), aux_inputs.take(rows))
                _refuse_jumps(trace, smooth)
                total += trace.output.reshape(count, len(points), -1).sum(axis=1)
        return total / len(self)


class RowBaselines(Baselines):
    """Each row makes its own. `raw` is one step's vector, if it has one, and constants keep their values."""

    is_by_row = True

    def for_row(self, model: Model, row: Rows) -> Baselines:
        if self.name in model.medium.own_baselines:
            return Baselines(self.name, self.words, model, model.medium.own_baseline(self.name, row)[0])
        own, scaler = model.medium.unscaled(row).points[0], model.medium.scaler
        points = scaler.mean + 0.0 if scaler else np.zeros(len(own))
        if len(self.raw):
            points[by_step(model)] = np.asarray(self.raw)
        constants = model.medium.segmentations(row)[0].partition.constants
        points[constants] = own[constants]
        return Baselines(self.name, self.words, model, points)


class LayerBaselines(Baselines):
    """What other baselines have become by some layer. `aux_inputs` is one row's."""

    def __init__(self, first: Baselines, before: Graph, aux_inputs: AuxInputs) -> None:
        super().__init__(first.name, first.words, first._model, first.raw)
        self._before, self._aux_inputs = before, aux_inputs

    def blocks(self, size: int) -> Iterator[Array]:
        for points in super().blocks(min(size, rows_at_once(self._before))):
            yield output_of(self._before, points, self._aux_inputs.take(np.zeros(len(points), np.intp)))


def baseline_words(model: Model) -> list[str]:
    return ["zero", "mean", *model.medium.own_baselines, *[DELETE] * model.medium.deletes]


def _refuse_jumps(trace: Trace, smooth: bool) -> None:
    graph = trace.graph
    for ref in graph.order:
        jumps = smooth and ref in graph.varying and graph.layer(ref).jumps(trace.io(ref, graph.varying))
        if jumps or not np.isfinite(trace.values[ref]).all():
            raise InputError(
                f"layer {quoted(graph.nodes[ref].name)} {'jumps' if jumps else 'overflows or has no value'} there, so "
                f"scores from it would mean nothing. Use another {option('baseline')}, such as mean or a file of "
                "typical rows."
            )
