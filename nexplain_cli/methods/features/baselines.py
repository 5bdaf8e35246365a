"""What rows are compared with."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.walks import Held, Trace, forward
from nexplain_cli.errors import InputError, choose, located, quoted
from nexplain_cli.methods.explainer import BLOCK_VALUES, chunks


class Baselines:
    """One or more rows to compare with, as the network's inputs."""

    def __init__(self, name: str, model: Model, raw: RowStore | Array) -> None:
        """`raw` is rows of a table, or one vector of inputs before the scaler, which may mix a column's levels."""
        self.name, self._model, self.raw = name, model, raw

    @classmethod
    def named(cls, word: str, model: Model, all_rows: Callable[[], RowStore]) -> "Baselines":
        if choose("baseline", word, ["zero", "mean"]) == "zero":
            return cls(
                "zero",
                model,
                np.zeros(model.network.input_size) + (model.inputs.scaler.mean if model.inputs.scaler else 0),
            )
        rows = all_rows()
        # Summed as differences, a constant column has exactly its own value as the mean.
        first = model.inputs.unscaled(next(iter(rows)).take(slice(1))).points[0].astype(float)
        return cls.of_mean(model, sum(input_sums(model, block, first) for block in rows), len(rows), first)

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
