"""The front of a model, which turns rows of any length into representations of one size."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.blocks import BLOCK_VALUES, SORTED_ROWS, by_size, in_parallel, rows_at_once
from nexplain_cli.methods.cost import Progress, at_typical_size
from nexplain_cli.methods.examples.representation.neighbours import ROWS_AT_ONCE

HELD_BYTES = 128 << 20
SECONDS_PER_REPORT = 1


def representation_of(model: Model, layer: str | int | None) -> tuple[Graph, str]:
    """Returns the network that gives a row's representation, and the name of its last layer."""
    network = model.network
    if layer is None:
        layer = model.representation
    if layer is not None or model.task == "autoencoder":
        stage = model.head.narrowest if layer is None else model.stage(layer)
        return model.graph.until(stage.last), stage.name
    dense = [network.nodes[ref] for ref in network.order if isinstance(network.layer(ref), Dense)]
    ref = dense[-1].inputs[0] if dense and (model.head.has_logits or network.output_size == 1) else network.output
    return network.until(ref), network.nodes[ref].name


class Backbone:
    def __init__(self, model: Model, front: Callable[[Model], tuple[Graph, str]]) -> None:
        """`front` gives the network and its last layer's name, for the model at any length."""
        self._model, self._front = model, front
        self.network, self.layer = front(model)

    def represent(self, rows: Rows, table: str, report: Callable[[int], None] = lambda done: None) -> Rows:
        """Returns the rows with their values, and any second views, replaced by representations in float64."""
        if rows.views is not None:
            views = self.represent(replace(rows, values=rows.views, views=None), f"{table}'s views")
            rows = replace(rows, views=views.values)
        with located(table):
            parts, order = by_size(self._model, rows, self._work_for, report)
        points = (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(np.float64, copy=False)
        return replace(rows, values=points[order] if self._model.resize else points)

    def stored(self, train: RowStore, table: str, progress: Progress, stores: int = 1) -> RowStore:
        """Returns the representations of all the training rows. So many such `stores` share the memory."""
        size = max(1, min(ROWS_AT_ONCE, 4 * BLOCK_VALUES // self.network.output_size))

        def represented() -> Iterator[Rows]:
            def report(more: int) -> None:
                progress("training rows", done + more, len(train))

            blocks: Iterator[Rows]
            if self._model.resize:  # These rows are sorted by length, and share the cores within a block.
                blocks = map(partial(self.represent, table=table, report=report), train.blocks(min(size, SORTED_ROWS)))
            else:
                step = 1 + int(SECONDS_PER_REPORT / self.network.seconds_per_row)
                blocks = in_parallel(partial(self.represent, table=table), train.blocks(min(size, step)))
            done = 0
            for rows in blocks:
                yield rows
                report(len(rows))
                done += len(rows)

        return RowStore(in_blocks(represented(), size, join=True), memory=HELD_BYTES // stores)

    def seconds_per_row(self, train: RowStore) -> float:
        """Returns the arithmetic for a row of the mean length of the first training rows."""
        return self._network_of(at_typical_size(self._model, next(iter(train)))).seconds_per_row

    def _work_for(self, sized: Model) -> tuple[Callable[[Rows], Array], int]:
        network = self._network_of(sized)
        return lambda rows: _compact(sized.run(network, rows, keep=()).output), rows_at_once(network)

    def _network_of(self, sized: Model) -> Graph:
        network = self.network if sized is self._model else self._front(sized)[0]
        if network.output_size != self.network.output_size:
            raise InputError(
                f"layer {quoted(self.layer)} grows with a row's length, so rows cannot be compared there. "
                f"Use a {option('layer')} after the pooling."
            )
        return network


def _compact(points: Array) -> Array:
    """Copies a slice of each row, which would keep a whole layer's values alive."""
    return points if len(points) > 1 and points.flags.c_contiguous else points.copy()
