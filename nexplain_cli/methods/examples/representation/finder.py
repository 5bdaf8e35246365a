"""What `knn` and `simplex` share: the representation h, of the queries and of every training row."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property

import numpy as np

from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import located, option
from nexplain_cli.methods.examples.body import body_until
from nexplain_cli.methods.examples.representation.lengths import lengths
from nexplain_cli.methods.examples.request import ExampleOptions, Finder
from nexplain_cli.methods.parallel import sharing_cores

BRIEF_SECONDS = 0.02


class RepresentationFinder(Finder):
    passes = 1  # over the training rows, per block of queries

    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        super().__init__(model, train, request)
        # Distances are differences, and float32 cannot tell 1.7e9 from 1.7e9 + 60.
        # Texts and photographs have no such values, and their models are too large to copy.
        precise = model if model.schema.kind in ("text", "image") else model.in_dtype("float64")
        self._body = body_until(precise, request.layer)
        self.network, self.settings["layer"] = self._body.network, self._body.layer

    @property
    def cheaper(self) -> str:
        return f"Use fewer {option('rows')}, or a narrower {option('layer')}."

    def seconds(self, queries: int | None) -> float:
        assert queries is not None
        products = self.passes * queries * len(self.train) * (self.network.output_size + 16)
        return products / 3e10 + (queries + len(self.train)) * self._body.seconds_per_row(self.train)

    def represent(self, rows: Rows, table: str) -> Array:
        points = self._body.represent(rows, table)
        if not np.isfinite(np.vdot(points, points)):
            with located(table):
                check_finite(32 * lengths(points), rows.numbers, "the distances")
        return points

    def represent_queries(self, queries: Rows) -> Array:
        """Brief work would wake BLAS's threads only to have them spin through the search."""
        is_brief = len(queries) * self.network.seconds_per_row < BRIEF_SECONDS
        with sharing_cores() if is_brief else nullcontext():
            return self.represent(queries, self.request.names[0])

    @cached_property
    def points(self) -> RowStore:
        """The training rows' representations."""

        def represented(rows: Rows) -> Rows:
            return Rows(rows.numbers, self.represent(rows, self.request.names[1]))

        return self._body.stored(self.train, represented, self.request.progress)

    def searched(self) -> Iterator[Rows]:
        """Numbered by their place."""
        done = 0
        for rows in self.points:
            places = np.arange(done, done := done + len(rows))
            self.request.progress("searching", done, len(self.train))
            yield Rows(places, rows.values)

    def gather(self, places: Array) -> Array:
        return self.points.take(places.ravel()).values.reshape(*places.shape, -1)


def relative_errors(points: Array, misses: Array) -> Array:
    """‖h − Σ w hⁿ‖ / ‖h‖; absolute where h = 0."""
    sizes = lengths(points)
    return lengths(misses) / np.where(sizes > 0, sizes, 1)
