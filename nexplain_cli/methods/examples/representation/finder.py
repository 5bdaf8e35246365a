"""What `knn` and `simplex` share: the representation h, of the queries and of every training row."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import Graph
from nexplain_cli.engine.layers.dense import Dense
from nexplain_cli.errors import located
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks
from nexplain_cli.methods.examples.representation.lengths import lengths
from nexplain_cli.methods.examples.representation.neighbours import ROWS_AT_ONCE
from nexplain_cli.methods.examples.request import ExampleOptions, Finder
from nexplain_cli.methods.parallel import in_parallel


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


class RepresentationFinder(Finder):
    passes = 1  # over the training rows, per block of queries
    cheaper = "Use fewer --rows, or a narrower --layer."

    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        super().__init__(model, train, request)
        # Distances are differences, and float32 cannot tell 1.7e9 from 1.7e9 + 60.
        self._double = model.in_dtype("float64")
        self.network, self.settings["layer"] = representation_of(self._double, request.layer)

    def seconds(self, queries: int | None) -> float:
        assert queries is not None
        products = self.passes * queries * len(self.train) * (self.network.output_size + 16)
        return products / 3e10 + (queries + len(self.train)) * self.network.seconds_per_row

    def represent(self, rows: Rows, table: str) -> Array:
        with located(table):
            parts = [
                self._double.run(self.network, rows.take(part)).output
                for part in chunks(len(rows), self.network.row_cost)
            ]
            points = parts[0] if len(parts) == 1 else np.concatenate(parts)
            check_finite(32 * lengths(points), rows.numbers, "the distances")
        return points

    @cached_property
    def points(self) -> RowStore:
        """The training rows' representations, numbered by their place."""

        def represented() -> Iterator[Rows]:
            blocks = self.train.blocks(max(1, min(ROWS_AT_ONCE, 4 * BLOCK_VALUES // self.network.output_size)))
            done = 0
            for points in in_parallel(partial(self.represent, table=self.request.names[1]), blocks):
                yield Rows(np.arange(done, done + len(points)), points)
                self.request.progress("training rows", done := done + len(points), len(self.train))

        return RowStore(represented(), memory=128 << 20)

    def searched(self) -> Iterator[Rows]:
        for rows in self.points:
            self.request.progress("searching", int(rows.numbers[-1]) + 1, len(self.train))
            yield rows

    def gather(self, places: Array) -> Array:
        return self.points.take(places.ravel()).values.reshape(*places.shape, -1)


def relative_errors(points: Array, misses: Array) -> Array:
    """‖h − Σ w hⁿ‖ / ‖h‖; absolute where h = 0."""
    sizes = lengths(points)
    return lengths(misses) / np.where(sizes > 0, sizes, 1)
