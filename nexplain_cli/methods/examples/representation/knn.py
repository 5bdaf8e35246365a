"""`knn`: the nearest training rows in a representation, weighted by a kernel; and what `simplex` shares with it."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from nexplain_cli.core.model import Model, check_finite
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.graph import arithmetic_seconds
from nexplain_cli.errors import InputError, located, option
from nexplain_cli.methods.blocks import sharing_cores
from nexplain_cli.methods.examples.backbone import Backbone, representation_of
from nexplain_cli.methods.examples.finder import MOST_PAIRS_HELD, ExampleOptions, Finder
from nexplain_cli.methods.examples.representation.neighbours import lengths, nearest, unit_near
from nexplain_cli.methods.examples.top_k import without_rounding

BRIEF_SECONDS = 0.02
DEFAULT_NEIGHBORS = 5


class RepresentationFinder(Finder):
    passes = 1  # over the training rows, per block of queries

    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        # Distances are differences, and float32 cannot tell 1.7e9 from 1.7e9 + 60.
        # Texts and photographs have no such values, and their models are too large to copy.
        precise = model.in_dtype("float64") if model.schema.numeric else model
        self._backbone = Backbone(precise, partial(representation_of, layer=options.layer))
        self.network, self.settings["layer"] = self._backbone.network, self._backbone.layer

    @property
    def cheaper(self) -> str:
        return f"Use fewer {option('rows')}, or a narrower {option('layer')}."

    def seconds(self, queries: int | None) -> float:
        assert queries is not None
        products = self.passes * queries * len(self.train) * (self.network.output_size + 16)
        return arithmetic_seconds(products) + (queries + len(self.train)) * self._backbone.seconds_per_row(self.train)

    def represent_queries(self, queries: Rows) -> Array:
        # Brief work would wake BLAS's threads only to have them spin through the search.
        is_brief, table = len(queries) * self.network.seconds_per_row < BRIEF_SECONDS, self.options.names[0]
        with sharing_cores() if is_brief else nullcontext():
            _check_distances(points := self._backbone.represent(queries, table), table)
        return points.values

    @cached_property
    def points(self) -> RowStore:
        """Returns the training rows' representations."""
        points = self._backbone.stored(self.train, table := self.options.names[1], self.options.progress)
        with sharing_cores():
            for rows in points:
                _check_distances(rows, table)
        return points

    def searched(self) -> Iterator[Rows]:
        """Yields the training rows' representations, numbered by their place."""
        done = 0
        for rows in self.points:
            places = np.arange(done, done := done + len(rows))
            self.options.progress("searching", done, len(self.train))
            yield Rows(places, rows.values)

    def gather(self, places: Array) -> Array:
        return self.points.take(places.ravel()).values.reshape(*places.shape, -1)


def _check_distances(points: Rows, table: str) -> None:
    if not np.isfinite(np.vdot(points.values, points.values)):
        with located(table):
            check_finite(32 * lengths(points.values), points.numbers, "the distances")


def relative_errors(points: Array, misses: Array) -> Array:
    """Returns ‖h − Σ w hⁿ‖ / ‖h‖ for each representation h, or the absolute error where h = 0."""
    sizes = lengths(points)
    return lengths(misses) / np.where(sizes > 0, sizes, 1)


class Knn(RepresentationFinder):
    def __init__(self, model: Model, train: RowStore, options: ExampleOptions) -> None:
        super().__init__(model, train, options)
        self.count = min(options.neighbors or DEFAULT_NEIGHBORS, len(train))
        self._kernel = options.kernel or "inverse-square"
        if options.bandwidth is not None and self._kernel != "rbf":
            raise InputError(
                f"{option('bandwidth')} belongs to the rbf kernel. Add {option('kernel', 'rbf')}, or leave it out.",
                "bandwidth",
            )
        self.settings |= {"neighbors": self.count, "kernel": self._kernel, "bandwidth": options.bandwidth}

    def block_size(self) -> int:
        return max(1, min(2048, 4 * MOST_PAIRS_HELD // (self.count * max(4, self.network.output_size))))

    def find(self, queries: Rows) -> dict[str, Any]:
        points = self.represent_queries(queries)
        places, distances = nearest(points, self.searched(), self.count)
        neighbours = self.gather(places)
        kernels = self._kernels(points, neighbours, distances)
        # 1/d² can leave the range of a float where its ratios do not.
        ratios = (distances[:, :1] / distances) ** 2 if self._kernel == "inverse-square" else kernels
        weights = np.where(distances[:, :1] == 0, distances == 0, ratios)
        largest = weights.max(axis=1, keepdims=True)
        weights = np.where(largest > 0, weights / largest, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        order = np.argsort(-without_rounding(weights), axis=1, kind="stable")[:, : self.top]
        columns = {"examples": places, "scores": weights, "distances": distances, "kernels": kernels}
        return {
            **{name: np.take_along_axis(column, order, axis=1) for name, column in columns.items()},
            "relative_errors": relative_errors(points, np.einsum("qk,qkd->qd", weights, neighbours - points[:, None])),
        }

    def _kernels(self, points: Array, neighbours: Array, distances: Array) -> Array:
        if self._kernel == "inverse-square":
            return np.minimum(1 / distances**2, np.finfo(float).max)
        if self._kernel == "rbf":
            bandwidths = self.options.bandwidth or distances[:, -1:]
            return np.exp(-0.5 * np.where(distances > 0, distances / bandwidths, 0) ** 2)
        points, neighbours = (each / unit_near(lengths(each))[..., None] for each in (points, neighbours))
        sizes = lengths(points)[:, None] * lengths(neighbours)
        return np.clip(np.einsum("qd,qkd->qk", points, neighbours) / np.where(sizes > 0, sizes, 1), 0, 1)
