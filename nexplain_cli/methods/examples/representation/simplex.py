"""`simplex`: the convex combination of training rows nearest to the representation (Crabbé et al., 2021)."""

from typing import Any

import numpy as np

from nexplain_cli.core.results.example_scores import NO_EXAMPLE
from nexplain_cli.core.rows import Rows
from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.finder import MOST_PAIRS_HELD
from nexplain_cli.methods.examples.representation.knn import RepresentationFinder, relative_errors
from nexplain_cli.methods.examples.representation.neighbours import lengths, nearest, unit_near
from nexplain_cli.methods.examples.top_k import TopK, without_rounding

MOST_PASSES = 100
# A point improves on the present one only if it leans towards the origin by more than rounding.
LEAN = 1e-13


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
            weights[active], misses, finished = _min_norm_point(gaps, weights[active])
            error = np.linalg.norm(misses, axis=1)
            # A pass that gains nothing found only rows that helped by rounding.
            go_on = ~_is_origin(misses, weights[active], np.linalg.norm(gaps, axis=2))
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
        """Returns each query's rows that break the optimality condition the most, filled up with -1."""
        best = TopK(len(points), self._pool_size)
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
                offers = _promise(miss, products, squares)[:, 0]
                helps = offers > 0
                best.offer(query[part][helps], block.numbers[place[part][helps]], -offers[helps], offers[helps])
        return best.result()[0]


def _heaviest_first(pools: Array, weights: Array) -> tuple[Array, Array]:
    """Sorts each pool by weight, and drops the columns in which no query has any."""
    order = np.lexsort((pools, -without_rounding(weights)))[:, : (weights > 0).sum(axis=1).max()]
    return np.take_along_axis(pools, order, axis=1), np.take_along_axis(weights, order, axis=1)


def _is_origin(nearest: Array, weights: Array, lengths: Array) -> Array:
    return np.linalg.norm(nearest, axis=1) <= 1e-15 * (weights * lengths).sum(axis=1)


def _promise(nearest: Array, products: Array, squares: Array) -> Array:
    """Returns how much each point p offers, given nearest·p and ‖p‖². Nearby points offer the most."""
    size = np.einsum("qd,qd->q", nearest, nearest)[:, None]
    return (size - products) / squares - LEAN * np.sqrt(size / squares)


def _min_norm_point(points: Array, weights: Array) -> tuple[Array, Array, bool]:
    """Finds the minimum-norm point of many convex hulls at once (Wolfe, 1976).

    The points are (hulls, count, dimensions), and the starting weights lie on affinely independent ones. It returns the
    best weights, the points that they give, and whether every hull finished.
    """
    squares = np.einsum("qcd,qcd->qc", points, points)
    lengths, weights = np.sqrt(squares), weights.copy()
    nearest = np.einsum("qc,qcd->qd", weights, points)
    corral, active = weights > 0, np.arange(len(points))
    for _ in range(100 + 20 * min(points.shape[1:])):
        if not len(active):
            break
        target, foot = _affine_minimum(points, corral[active], active)
        blocked = corral[active] & (target <= 0)
        # Move towards the affine minimum until a weight reaches zero; that point leaves.
        current = weights[active]
        room = np.where(blocked, current / np.maximum(current - target, np.finfo(float).tiny), np.inf)
        step = np.minimum(room.min(axis=1, keepdims=True), 1)
        usable = np.isfinite(target).all(axis=1) & (step[:, 0] > 0)
        moved = np.where(room == step, 0, np.maximum(current + step * (target - current), 0))
        weights[active[usable]] = moved[usable]
        corral[active] = weights[active] > 0
        arrived = usable & ~blocked.any(axis=1)
        settled = active[arrived]
        nearest[settled] = foot[arrived]
        offers = _promise(nearest[settled], (points[settled] @ nearest[settled, :, None])[..., 0], squares[settled])
        offers[corral[settled] | np.isnan(offers)] = 0
        entering = (offers.max(axis=1) > 0) & ~_is_origin(nearest[settled], weights[settled], lengths[settled])
        entering &= corral[settled].sum(axis=1) <= points.shape[2]
        corral[settled[entering], offers.argmax(axis=1)[entering]] = True
        active = np.sort(np.concatenate([active[usable & ~arrived], settled[entering]]))
    return weights / weights.sum(axis=1, keepdims=True), nearest, not len(active)


def _affine_minimum(points: Array, corral: Array, hulls: Array) -> tuple[Array, Array]:
    """Returns the weights, summing to 1, that bring each corral's points nearest the origin; and that point.

    It uses QR, since normal equations would lose columns of a very different scale.
    """
    counts = corral.sum(axis=1)
    members = np.argsort(~corral, axis=1, kind="stable")[:, : counts.max()]
    real = np.arange(members.shape[1]) < counts[:, None]
    chosen = points[hulls[:, None], members]
    foot = chosen[:, 0, :, None]
    # Padding edges come last, so they do not disturb the real ones, and their columns of Q are dropped.
    q, r = np.linalg.qr(((chosen[:, 1:] - chosen[:, :1]) * real[:, 1:, None]).transpose(0, 2, 1))
    q = q * real[:, None, 1:]
    along = q.transpose(0, 2, 1) @ foot
    foot = foot - q @ along
    foot -= q @ (q.transpose(0, 2, 1) @ foot)
    diagonal = np.einsum("qii->qi", r)
    flat = (diagonal == 0) & real[:, 1:]
    diagonal[diagonal == 0] = 1
    others = np.where(flat, np.nan, np.linalg.solve(r, -along)[..., 0])
    target = np.zeros(corral.shape)
    np.put_along_axis(target, members, np.column_stack([1 - others.sum(axis=1), others]), axis=1)
    return target, foot[..., 0]
