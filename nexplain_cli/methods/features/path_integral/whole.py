"""One quadrature rule over a whole path, for smooth networks with too many layers to search each for its steps.

A gentle path needs a few dozen gradients. It counts as gentle only if the scores add up, a rule of half the points
would agree, and no curved layer jumps between the points, since two jumps could cancel in the sum.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from nexplain_cli.engine.arrays import Array, row_products
from nexplain_cli.engine.graph import Ref
from nexplain_cli.engine.layer import Affine
from nexplain_cli.engine.walks import forward, vjp
from nexplain_cli.methods.blocks import BLOCK_VALUES, chunks, even_chunks, in_parallel
from nexplain_cli.methods.cost import Meter
from nexplain_cli.methods.features.path_integral.pieces import Paths
from nexplain_cli.methods.features.path_integral.segments import BLOCKS, GOAL

# Of a value's highest Chebyshev terms, beside its size plus one. Over n points, a jump of 1 leaves about 0.6 / n.
MOST_ROUGHNESS = 0.1
HOPELESS = 0.05  # a path whose scores miss their sum by this share gets no further points


class Lobatto(NamedTuple):
    """A Gauss-Lobatto rule on [0, 1]."""

    points: Array  # with both ends
    # Three rows, for values at the points: their integral, and their two highest Chebyshev terms. Those are about what
    # a rule with half as many points would miss.
    weights: Array


@cache
def lobatto(count: int) -> Lobatto:
    last = np.eye(count)[-1]
    points = np.array([-1, *legendre.legroots(legendre.legder(last)), 1])
    weights = 1 / (count * (count - 1) * legendre.legval(points, last) ** 2)
    return Lobatto((points + 1) / 2, np.vstack([weights, np.linalg.inv(chebyshev.chebvander(points, count - 1))[-2:]]))


def first_points(tolerance: float) -> int:
    return 32 if tolerance > 1e-5 else 48


class WholeIntegral:
    def __init__(self, paths: Paths, seeds: Array, gather: Callable[[Array], Array], tolerance: float) -> None:
        """Seeds are (seeds, paths, outputs). `gather` sums scores by feature."""
        self._paths, self._seeds, self._gather, self._tolerance = paths, seeds, gather, tolerance

    def found(self, budget: int, meter: Meter) -> tuple[Array, Array]:
        """Returns scores of (seeds, paths, features), and each path's relative error: infinite if it is not gentle."""
        paths = self._paths
        scores = self._gather(np.zeros((len(self._seeds), *paths.starts.shape), paths.starts.dtype))
        errors, is_open = np.full(len(paths.starts), np.inf), np.ones(len(paths.starts), bool)
        counts = first_points(self._tolerance), 3 * first_points(self._tolerance)
        for count in (count for count in counts if 2 * count <= budget):
            left = np.flatnonzero(is_open)
            groups = [left[part] for part in even_chunks(len(left), BLOCKS * BLOCK_VALUES // (count * self._cost))]
            applied = in_parallel(partial(self._apply, lobatto(count), meter), groups)
            for some, found in zip(groups, applied, strict=True):
                scores[:, some], errors[some], is_open[some] = found
        return scores, errors

    @property
    def _cost(self) -> int:
        return self._paths.network.row_cost

    def _apply(self, rule: Lobatto, meter: Meter, some: Array) -> tuple[Array, Array, Array]:
        """Returns the scores, their errors, and which paths are worth more points."""
        paths, seeds = self._paths.take(some), self._seeds[:, some]
        sums = np.zeros((len(seeds), len(some), len(rule.weights), paths.network.input_size))
        values, terms = np.zeros((len(seeds), len(some), len(rule.points))), _Terms(rule, paths)
        for part in chunks(len(rule.points), len(some) * self._cost, BLOCKS):
            times = rule.points[part]
            which = np.arange(len(some)).repeat(len(times))
            trace = forward(
                paths.network, paths.points(which, np.tile(times, len(some))), paths.aux_inputs.take(which),
                keep=paths.network.for_backward, check=terms.adder(part),
            )  # fmt: skip
            for target, seed in enumerate(seeds):
                values[target, :, part] = row_products(seed[which], trace.output).reshape(len(some), -1)
                sums[target] += rule.weights[:, part] @ vjp(trace, seed[which]).reshape(len(some), len(times), -1)
            meter.advance(len(which) / (len(self._paths.starts) * len(rule.points)))
        scores, *missable = (self._gather(each * paths.steps) for each in np.moveaxis(sums, 2, 0))
        sizes = np.maximum(np.linalg.norm(scores, axis=2), np.finfo(float).tiny)
        errors = (np.linalg.norm(missable, axis=(0, 3)) / sizes).max(axis=0)
        base, value = values[..., 0], values[..., -1]
        missed = abs(value - base - scores.sum(axis=2))
        adds_up = (missed <= self._tolerance / 2 * (abs(value) + abs(base))).all(axis=0)
        is_done = adds_up & (errors <= GOAL) & terms.are_smooth()
        has_hope = (missed <= HOPELESS * abs(scores).sum(axis=2)).all(axis=0)
        return scores, np.where(is_done, errors, np.inf), has_hope & ~is_done


class _Terms:
    """The mean and the highest Chebyshev terms of every curved layer's values along each path."""

    def __init__(self, rule: Lobatto, paths: Paths) -> None:
        self._rule, self._network, self._count = rule, paths.network, len(paths.starts)
        self._terms: dict[Ref, Array] = {}

    def adder(self, points: slice) -> Callable[[Ref, Array], None]:
        def add(ref: Ref, values: Array) -> None:
            if not isinstance(self._network.layer(ref), Affine):
                factors = self._rule.weights[:, points].astype(values.dtype)
                terms = factors @ np.moveaxis(values, 0, -1).reshape(-1, factors.shape[1]).T
                self._terms[ref] = self._terms[ref] + terms if ref in self._terms else terms

        return add

    def are_smooth(self) -> Array:
        roughness = np.zeros(self._count)
        for terms in self._terms.values():
            mean, *highest = abs(terms)
            by_path = (np.maximum(*highest) / (1 + mean)).reshape(-1, self._count)
            roughness = np.maximum(roughness, np.ascontiguousarray(by_path.T).max(axis=1))
        return roughness * len(self._rule.points) <= MOST_ROUGHNESS
