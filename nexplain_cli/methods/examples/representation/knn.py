"""`knn`: the nearest training rows, weighted by a kernel."""

from typing import Any

import numpy as np

from nexplain_cli.core.model import Model
from nexplain_cli.core.row_store import RowStore
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.errors import InputError, choose, option
from nexplain_cli.methods.examples.best import without_rounding
from nexplain_cli.methods.examples.representation.finder import RepresentationFinder, relative_errors
from nexplain_cli.methods.examples.representation.lengths import lengths, unit_near
from nexplain_cli.methods.examples.representation.neighbours import nearest
from nexplain_cli.methods.examples.request import MOST_PAIRS_HELD, ExampleOptions

DEFAULT_NEIGHBORS = 5


class Knn(RepresentationFinder):
    def __init__(self, model: Model, train: RowStore, request: ExampleOptions) -> None:
        super().__init__(model, train, request)
        self.count = min(request.neighbors or DEFAULT_NEIGHBORS, len(train))
        self._kernel = choose("kernel", request.kernel or "inverse-square", ["inverse-square", "rbf", "cosine"])
        if request.bandwidth is not None and self._kernel != "rbf":
            raise InputError(
                f"{option('bandwidth')} belongs to the rbf kernel. Add {option('kernel', 'rbf')}, or leave it out."
            )
        self.settings |= {"neighbors": self.count, "kernel": self._kernel, "bandwidth": request.bandwidth}

    def block_size(self) -> int:
        return max(
            1, min(2048, MOST_PAIRS_HELD // self.count, 4 * MOST_PAIRS_HELD // (self.count * self.network.output_size))
        )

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
            bandwidths = self.request.bandwidth or distances[:, -1:]
            return np.exp(-0.5 * np.where(distances > 0, distances / bandwidths, 0) ** 2)
        points, neighbours = (each / unit_near(lengths(each))[..., None] for each in (points, neighbours))
        sizes = lengths(points)[:, None] * lengths(neighbours)
        return np.clip(np.einsum("qd,qkd->qk", points, neighbours) / np.where(sizes > 0, sizes, 1), 0, 1)
