"""The front of a model, which turns rows of any length into representations of one size."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows, in_blocks
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.errors import InputError, located, option, quoted
from nexplain_cli.methods.blocks import BLOCK_VALUES, SORTED_ROWS, by_size, rows_at_once
from nexplain_cli.methods.cost import Progress, typical_row
from nexplain_cli.methods.examples.representation.neighbours import ROWS_AT_ONCE
from nexplain_cli.methods.parallel import in_parallel

HELD_BYTES = 128 << 20
SECONDS_PER_REPORT = 1


def representation_of(model: Model, layer: str | int | None) -> tuple[Graph, str]:
    """The network that gives h, and the name of its last layer."""
    network = model.network
    if layer is None:
        layer = model.representation
    if layer is not None or model.task == "autoencoder":
        stage = model.head.narrowest if layer is None else model.stage(layer)
        return model.graph.until(stage.last), stage.name
    dense = [network.nodes[ref] for ref in network.order if isinstance(network.layer(ref), Dense)]
    ref = dense[-1].inputs[0] if dense and (model.head.has_logits or network.output_size == 1) else network.output
    return network.until(ref), network.nodes[ref].name


class Body:
    def __init__(self, model: Model, front: Callable[[Model], tuple[Graph, str]]) -> None:
        """`front` gives the network and its last layer's name, for the model at any length."""
        self._model, self._front = model, front
        self.network, self.layer = front(model)
        self._report: Callable[[int], None] = lambda done: None

    def represent(self, rows: Rows, table: str) -> Array:
        """In float64, whatever the model runs in."""
        with located(table):
            parts, order = by_size(self._model, rows, self._work_for, self._report)
        points = (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(np.float64, copy=False)
        return points[order] if self._model.resize else points

    def stored(
        self, train: RowStore, represent: Callable[[Rows], Rows], progress: Progress, share: int = 1
    ) -> RowStore:
        """Every training row, computed once. `share` such stores are held at a time."""
        size = max(1, min(ROWS_AT_ONCE, 4 * BLOCK_VALUES // self.network.output_size))
        step = SORTED_ROWS if self._model.resize else 1 + int(SECONDS_PER_REPORT / self.network.seconds_per_row)

        def represented() -> Iterator[Rows]:
            done = 0
            if self._model.resize:
                self._report = lambda more: progress("training rows", done + more, len(train))
            for rows in (map if self._model.resize else in_parallel)(represent, train.blocks(min(size, step))):
                yield rows
                progress("training rows", done := done + len(rows), len(train))
            self._report = lambda done: None

        return RowStore(in_blocks(represented(), size, join=True), memory=HELD_BYTES // share)

    def seconds_per_row(self, train: RowStore) -> float:
        """At the mean length of the first training rows."""
        _, sized = next(self._model.by_size(typical_row(self._model, next(iter(train)))))
        return self._network_of(sized).seconds_per_row

    def _work_for(self, sized: Model) -> tuple[Callable[[Rows], Array], int]:
        network = self._network_of(sized)
        return lambda rows: _detached(sized.run(network, rows, keep=()).output), rows_at_once(network)

    def _network_of(self, sized: Model) -> Graph:
        network = self.network if sized is self._model else self._front(sized)[0]
        if network.output_size != self.network.output_size:
            raise InputError(
                f"layer {quoted(self.layer)} grows with a row's length, so rows cannot be compared there. "
                f"Use a {option('layer')} after the pooling."
            )
        return network


def _detached(points: Array) -> Array:
    """A slice of each row would keep a whole layer's values alive. Rows that lie end to end are no such slice."""
    return points if len(points) > 1 and points.flags.c_contiguous else points.copy()


def body_until(model: Model, layer: str | int | None) -> Body:
    return Body(model, partial(representation_of, layer=layer))
