"""Ruling rows out by a matrix product, which bounds ‖q − t‖² from below by ‖q‖² + ‖t‖² − 2 q·t less its rounding."""

from collections.abc import Iterator

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import chunks
from nexplain_cli.methods.examples.representation.lengths import lengths, unit_near

BUNDLE = 16
Pairs = tuple[Array, Array]  # of a query and a place among some rows


class Sieve:
    """For rows no longer than `longest`. It works in a unit in which no square overflows and no distance is above 2."""

    def __init__(self, queries: Array, centre: Array, longest: float, dtype: type) -> None:
        self._centre, self.dtype, centred = centre, dtype, queries - centre
        self.unit = unit_near(max(longest + lengths(centre[None])[0], lengths(centred).max()))
        self.queries = centred / self.unit
        self.slack, self.tiny = 2 * (len(centre) + 8) * float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
        self._squares = np.vecdot(self.queries, self.queries)
        self._factors: Array = np.ones((len(queries), len(centre) + 1), dtype)
        self._factors[:, :-1] = -2 * self.queries

    def sketch(self, values: Array) -> Array:
        """Each row from the centre, in the unit and the precision; and then its square, less the rounding."""
        sketch: Array = np.empty((len(values), len(self._centre) + 1), self.dtype)
        points = np.divide(values - self._centre, self.unit, out=sketch[:, :-1])
        sketch[:, -1] = (1 - self.slack) * np.einsum("ij,ij->i", points, points)
        return sketch

    def in_unit(self, bars: Array) -> Array:
        return np.where(bars > 4 * self.unit, np.inf, np.minimum(bars, 4 * self.unit) / self.unit)

    def limits(self, bars: Array) -> Array:
        """For each query, what the product is under for any row that is nearer than the bar."""
        return np.where(bars > 0, self.in_unit(bars) ** 2 - (1 - self.slack) * self._squares, -np.inf) + self.tiny

    def candidates(self, sketch: Array, some: Array, limits: Array, count: int, settle: bool) -> Iterator[Pairs]:
        """The rows that may be under the limits of `some` queries. With `settle`, only the `count` nearest matter."""
        # Rows go in bundles, and one comparison rules out a whole bundle. The padding is infinitely far.
        size, bundle = len(sketch), min(BUNDLE, max(1, len(sketch) // (8 * count)))
        width = -(-size // bundle)
        for part in chunks(len(some), size, blocks=2):
            queries = some[part]
            bounds: Array = np.empty((len(queries), bundle * width), sketch.dtype)
            np.matmul(self._factors[queries], sketch.T, out=bounds[:, :size])
            bounds[:, size:] = np.inf
            bounds = bounds.reshape(-1, bundle, width)
            least, limit = bounds.min(axis=1), limits[queries]
            if settle and count < width:
                # These rows' own best set a bar, once their bounds are made upper bounds.
                kth = np.partition(least, count - 1, axis=1)[:, count - 1].astype(float)
                rounding = 2 * self.slack * (float(sketch[:, -1].max()) + self._squares[queries]) + self.tiny
                limit = np.minimum(limit, kth + rounding)
            limit = np.minimum(np.nextafter(limit.astype(self.dtype), np.inf), np.finfo(self.dtype).max)[:, None]
            query, column = np.divmod(np.flatnonzero(least <= limit), width)
            pair, depth = np.nonzero(bounds[query, :, column] <= limit[query])
            yield queries[query[pair]], depth * width + column[pair]
