"""`simplex`: the convex combination of training rows nearest to the representation (Crabbé et al., 2021)."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.example_scores import NO_EXAMPLE
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.best import Best, without_rounding
from nexplain_cli.methods.examples.representation.finder import RepresentationFinder, relative_errors
from nexplain_cli.methods.examples.representation.lengths import lengths, unit_near
from nexplain_cli.methods.examples.representation.min_norm import is_origin, min_norm_point, promise
from nexplain_cli.methods.examples.representation.neighbours import nearest
from nexplain_cli.methods.examples.request import MOST_PAIRS_HELD

MOST_PASSES = 100


class Simplex(RepresentationFinder):
    """Solves over a pool of nearby rows, then adds the rows that would help, until a full pass finds none."""

    passes = 20

    @property
    def _pool_size(self) -> int:
        return min(len(self.train), 64 + min(self.network.output_size, 96))

    def block_size(self) -> int:
        per_query = (self._pool_size + min(len(self.train), self.network.output_size)) * self.network.output_size
        return max(1, min(512, 2 * MOST_PAIRS_HELD // per_query))

    def find(self, queries: Rows) -> dict[str, Any]:
        points = self.represent_queries(queries)
        pools, distances = nearest(points, self.searched(), self._pool_size)
        # Exact duplicates share all the weight.
        weights = np.where(distances[:, :1] == 0, distances == 0, np.arange(pools.shape[1]) == 0).astype(float)
        weights /= weights.sum(axis=1, keepdims=True)
        # Each query's gaps and misses are in a unit of its own, in which their squares stay in range.
        units = unit_near(np.sqrt(distances[:, :1]) * np.sqrt(distances[:, -1:]))
        errors, active = distances[:, 0] / units[:, 0], np.flatnonzero(distances[:, 0] > 0)
        for passes in range(MOST_PASSES):
            if not len(active):
                break
            gaps = (self.gather(pools[active]) - points[active, None]) / units[active, None]
            weights[active], misses, finished = min_norm_point(gaps, weights[active])
            error = np.linalg.norm(misses, axis=1)
            # A pass that gains nothing found only rows that helped by rounding.
            go_on = ~is_origin(misses, weights[active], np.linalg.norm(gaps, axis=2))
            go_on &= (error < errors[active]) | (not passes)
            errors[active], active = error, active[go_on]
            pools, weights = _heaviest_first(pools, weights)
            if not finished:
                self.trouble = "simplex ran out of steps before its optimum, so the weights are not the best ones."
            newcomers = self._helpful_rows(points[active], misses[go_on], units[active])
            extra = np.repeat(pools[:, :1], newcomers.shape[1], axis=1)
            extra[active] = np.where(newcomers < 0, extra[active], newcomers)
            pools, weights = np.hstack([pools, extra]), np.hstack([weights, np.zeros(extra.shape)])
            active = active[(newcomers >= 0).any(axis=1)]
        if len(active):
            self.trouble = (
                f"simplex still found better rows after {MOST_PASSES} passes, so the weights are not the best ones."
            )
        pools, weights = _heaviest_first(pools, weights)
        gaps = self.gather(pools) - points[:, None]
        shown = weights[:, : self.top] > 0
        return {
            "examples": np.where(shown, pools[:, : self.top], NO_EXAMPLE),
            "scores": weights[:, : self.top],
            "distances": lengths(gaps[:, : self.top]) * shown,
            "relative_errors": relative_errors(points, np.einsum("qk,qkd->qd", weights, gaps)),
        }

    def _helpful_rows(self, points: Array, misses: Array, units: Array) -> Array:
        """For each query, the training rows that break the optimality condition the most; -1 where there are few."""
        best = Best(len(points), self._pool_size)
        for block in self.searched() if len(points) else ():
            centre = block.values.mean(axis=0)
            rows, queries = block.values - centre, points - centre
            # r·(hⁿ − h) < ‖r‖² marks a row that helps.
            own = np.einsum("qd,qd->q", misses, queries)
            limits = own + units[:, 0] * np.einsum("qd,qd->q", misses, misses)
            query, place = np.divmod(np.flatnonzero(misses @ rows.T < limits[:, None]), len(rows))
            for part in chunks(len(query), 2 * points.shape[1]):
                gaps, miss = block.values[place[part]] - points[query[part]], misses[query[part]]
                gaps /= units[query[part]]
                products, squares = (np.einsum("pd,pd->p", gaps, other)[:, None] for other in (miss, gaps))
                offers = promise(miss, products, squares)[:, 0]
                helps = offers > 0
                best.offer(query[part][helps], block.numbers[place[part][helps]], -offers[helps], offers[helps])
        return best.result()[0]


def _heaviest_first(pools: Array, weights: Array) -> tuple[Array, Array]:
    """Without the columns in which no query has weight."""
    order = np.lexsort((pools, -without_rounding(weights)))[:, : (weights > 0).sum(axis=1).max()]
    return np.take_along_axis(pools, order, axis=1), np.take_along_axis(weights, order, axis=1)
