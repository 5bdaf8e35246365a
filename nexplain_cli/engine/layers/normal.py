"""The standard normal distribution, vectorised: NumPy has no erf."""

import math
from functools import cache

import numpy as np

from nexplain_cli.engine.arrays import Array

# Outside this range the distribution function rounds to 0 or 1.
LOWEST, HIGHEST = -39, 9
POINTS_PER_UNIT = 256
DEGREE = 7


def density(z: Array) -> Array:
    z = np.clip(z, LOWEST, -LOWEST)
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def distribution(z: Array) -> Array:
    """Φ(z) from a Taylor series about the nearest grid point, accurate in the lower tail too."""
    position = np.fmin(np.fmax(z, LOWEST), HIGHEST) * POINTS_PER_UNIT
    nearest = np.rint(position)
    offset = position - nearest
    index = nearest.astype(np.intp) - LOWEST * POINTS_PER_UNIT
    highest, *lower = _taylor_table()
    total = highest.take(index)
    for coefficients in lower:
        total *= offset
        total += coefficients.take(index)
    return total.astype(z.dtype, copy=False)


@cache
def _taylor_table() -> list[Array]:
    """Coefficients at each grid point, highest power first. Φ's derivatives are Hermite functions."""
    grid = np.arange(LOWEST * POINTS_PER_UNIT, HIGHEST * POINTS_PER_UNIT + 1) / POINTS_PER_UNIT
    table = [np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in grid.tolist()])]
    previous, derivative = np.zeros_like(grid), density(grid)
    for power in range(1, DEGREE + 1):
        table.append(derivative / (math.factorial(power) * float(POINTS_PER_UNIT) ** power))
        previous, derivative = derivative, -grid * derivative - (power - 1) * previous
    return table[::-1]
