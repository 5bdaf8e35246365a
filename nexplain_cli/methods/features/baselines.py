"""What rows are compared with."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nexplain_cli.core.inputs.parts import NO_PART
from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import Held, Trace, forward, output_of
from nexplain_cli.errors import InputError, choose, listed, located, quoted
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks, rows_at_once
from nexplain_cli.methods.features.distributions import Distribution, distributions


class Baselines:
    """One or more rows to compare with, as the network's inputs."""

    is_by_row = False

    def __init__(self, name: str, model: Model, raw: RowStore | Array, averaged: RowStore | None = None) -> None:
        """`raw` is rows of a table, or one vector of inputs before the scaler, which may mix a column's levels."""
        self.name, self._model, self.raw, self._averaged = name, model, raw, averaged
        if isinstance(raw, RowStore) and _differ_by_row(model):
            raise InputError(
                f"rows of varying length cannot be a baseline. Use one of: {listed(baseline_words(model))}."
            )

    @classmethod
    def named(cls, word: str, model: Model, all_rows: Callable[[], RowStore]) -> "Baselines":
        word = choose("baseline", word, baseline_words(model))
        if word in model.inputs.own_baselines or _differ_by_row(model):
            return RowBaselines(word, model, _mean_step(model, all_rows()) if word == "mean" else np.zeros(1))
        if word == "zero":
            return cls(
                "zero",
                model,
                np.zeros(model.network.input_size) + (model.inputs.scaler.mean if model.inputs.scaler else 0),
            )
        rows = all_rows()
        # Summed as differences, a constant column has exactly its own value as the mean.
        first = model.inputs.unscaled(next(iter(rows)).take(slice(1))).points[0].astype(float)
        mean = cls.of_mean(model, sum(input_sums(model, block, first) for block in rows), len(rows), first)
        return cls(mean.name, model, mean.raw, rows)

    @classmethod
    def of_mean(cls, model: Model, total: Any, count: int, origin: Array | float = 0) -> "Baselines":
        """From the `input_sums` of all the rows."""
        if count < 2:
            raise InputError("--baseline mean of a single row is that row, which explains nothing. Use zero or a file.")
        return cls("mean", model, origin + total / count)

    def __len__(self) -> int:
        return len(self.raw) if isinstance(self.raw, RowStore) else 1

    def for_row(self, model: Model, row: Rows) -> "Baselines":
        return self

    def distributions(self, columns: Sequence[int]) -> dict[int, Distribution] | None:
        """Of the rows that this is the mean of, where they are at hand."""
        return None if self._averaged is None else distributions(self._model, self._averaged, columns)

    def first(self, count: int) -> "Baselines":
        if not isinstance(self.raw, RowStore):
            return self
        return Baselines(self.name, self._model, RowStore([next(self.raw.blocks(count))]))

    def blocks(self, size: int) -> Iterator[Array]:
        if isinstance(self.raw, RowStore):
            return (self._model.inputs.encode(rows).points for rows in self.raw.blocks(size))
        mean, scale = self._model.inputs.scaler or (0, 1)
        return iter([np.array((self.raw - mean) / scale, self._model.dtype, ndmin=2)])

    def mean_output(self, network: Graph, held: Held, smooth: bool) -> Array:
        """A line for each row of `held`, or one for all. With `smooth`, the network must not jump at a baseline."""
        count = max(map(len, held.values()), default=1)
        total: Array = np.zeros((count, network.output_size), self._model.dtype)
        with located(f"baseline {self.name}"), np.errstate(all="ignore"):
            for points in self.blocks(max(1, BLOCK_VALUES // (network.row_cost * count))):
                rows = np.arange(count).repeat(len(points))
                trace = forward(network, np.tile(points, (count, 1)), held.take(rows))
                _refuse_jumps(trace, smooth)
                total += trace.output.reshape(count, len(points), -1).sum(axis=1)
        return total / len(self)


class RowBaselines(Baselines):
    """Each row makes its own. For `zero` and `mean`, `raw` is one step's vector, and constants keep their values."""

    is_by_row = True

    def for_row(self, model: Model, row: Rows) -> Baselines:
        if self.name in model.inputs.own_baselines:
            return Baselines(self.name, model, model.inputs.own_baseline(self.name, row)[0])
        own, scaler = model.inputs.unscaled(row).points[0], model.inputs.scaler
        points = scaler.mean + 0.0 if scaler and self.name == "zero" else np.zeros(len(own))
        if self.name != "zero":
            points[_by_step(model)] = np.asarray(self.raw)
        constants = model.inputs.divisions(row)[0].partition.constants
        points[constants] = own[constants]
        return Baselines(self.name, model, points)


class LayerBaselines(Baselines):
    """What other baselines have become by some layer. `held` is one row's."""

    def __init__(self, first: Baselines, before: Graph, held: Held) -> None:
        super().__init__(first.name, first._model, first.raw)
        self._before, self._held = before, held

    def blocks(self, size: int) -> Iterator[Array]:
        for points in super().blocks(min(size, rows_at_once(self._before))):
            yield output_of(self._before, points, self._held.take(np.zeros(len(points), np.intp)))


def baseline_words(model: Model) -> list[str]:
    return ["zero", "mean", *model.inputs.own_baselines]


def _differ_by_row(model: Model) -> bool:
    return model.resize is not None or model.layout.medium == "text"


def _by_step(model: Model) -> Array:
    return model.inputs.by_step(model.network.input_size, model.network.input_shape[-1])


def _mean_step(model: Model, table: RowStore) -> Array:
    """The mean vector of a word, or of a time step."""
    total, count = np.zeros(1), 0
    for row in table.blocks(1):
        _, sized = next(model.by_size(row))
        steps = sized.inputs.unscaled(row).points[0, _by_step(sized)]
        real = sized.inputs.divisions(row)[0].partition.owners[_by_step(sized)[:, 0]] != NO_PART
        total, count = total + steps[real].sum(axis=0), count + real.sum()
    return total / max(1, count)


def _refuse_jumps(trace: Trace, smooth: bool) -> None:
    graph = trace.graph
    for ref in graph.order:
        jumps = smooth and ref in graph.varying and graph.layer(ref).jumps(trace.step(ref, graph.varying))
        if jumps or not np.isfinite(trace.values[ref]).all():
            raise InputError(
                f"layer {quoted(graph.nodes[ref].name)} {'jumps' if jumps else 'overflows or has no value'} there, so "
                "scores from it would mean nothing. Use another --baseline, such as mean or a file of typical rows."
            )


def input_sums(model: Model, rows: Rows, origin: Array | float = 0) -> Array:
    """Of the rows' inputs before the scaler, each less `origin`. A few at a time, since levels make rows wide."""
    total = np.zeros(model.network.input_size)
    with np.errstate(all="ignore"):
        for part in chunks(len(rows), model.inputs.row_cost):
            total += (model.inputs.unscaled(rows.take(part)).points - origin).sum(axis=0, dtype=float)
    return total
