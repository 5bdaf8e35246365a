"""The standard normal distribution, vectorised: NumPy has no erf."""

import math
from functools import cache

import numpy as np

from nexplain_cli.engine.arrays import Array

# Outside this range the distribution function rounds to 0 or 1.
LOWEST, HIGHEST = -39, 9
POINTS_PER_UNIT = 256
DEGREE = 7
# −logit(Φ(z)) / z in powers of z², highest first: a minimax fit for |z| up to 6, which gives Φ to within 5e-8.
LOGIT = (-3.24806328e-09, 2.54430674e-07, -7.7917221e-06, 1.09774595e-04, 6.7498539e-05, -0.0726687513, -1.59576905)
CACHED_VALUES = 1 << 16


def density(z: Array) -> Array:
    z = np.clip(z, LOWEST, -LOWEST)
    return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)


def distribution(z: Array, times_z: bool = False) -> Array:
    """Returns Φ(z), to the precision of z. With `times_z` it returns GELU, which saves a pass."""
    if z.dtype != np.float32:
        return z * _from_table(z) if times_z else _from_table(z)
    cells, result = z.ravel(), np.empty(z.size, z.dtype)
    with np.errstate(over="ignore"):
        for start in range(0, z.size, CACHED_VALUES):
            part = slice(start, start + CACHED_VALUES)
            np.divide(cells[part] if times_z else 1, _reciprocal(cells[part], result[part]), out=result[part])
    return result.reshape(z.shape)


def through_gelu(gradient: Array, z: Array, output: Array) -> Array:
    """Returns the gradient times Φ(z) + z φ(z). It takes Φ as GELU's output over z, which costs far less."""
    cells, outputs, gradients, result = z.ravel(), output.ravel(), gradient.ravel(), np.empty(z.size, gradient.dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, z.size, CACHED_VALUES):
            part = slice(start, start + CACHED_VALUES)
            some, slope = cells[part], result[part]
            square = some * some
            is_tiny = square == 0
            square *= -0.5
            np.multiply(np.exp(square, out=square), some, out=slope)
            slope *= 1 / math.sqrt(2 * math.pi)
            slope += outputs[part] / some
            slope[is_tiny] = 0.5
            slope *= gradients[part]
    return result.reshape(z.shape)


def _reciprocal(z: Array, result: Array) -> Array:
    """Writes 1 / Φ(z) to `result`, from its logit."""
    square = (z * z).clip(0, 36)
    np.multiply(square, LOGIT[0], out=result)
    for coefficient, factor in zip(LOGIT[1:], (*[square] * (len(LOGIT) - 2), z), strict=True):
        result += coefficient
        result *= factor
    np.exp(result, out=result)
    result += 1
    return result


def _from_table(z: Array) -> Array:
    """Returns Φ(z) from a Taylor series about the nearest grid point, which is accurate in the lower tail too."""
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


def quantile(p: Array) -> Array:
    """Returns the inverse of Φ; NaN outside (0, 1)."""
    from statistics import NormalDist

    inside, z = (p > 0) & (p < 1), np.full_like(p, np.nan)
    z[inside] = list(map(NormalDist().inv_cdf, p[inside].tolist()))
    return z


@cache
def _taylor_table() -> list[Array]:
    """Returns the coefficients at each grid point, highest power first. Φ's derivatives are Hermite functions."""
    grid = np.arange(LOWEST * POINTS_PER_UNIT, HIGHEST * POINTS_PER_UNIT + 1) / POINTS_PER_UNIT
    table = [np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in grid.tolist()])]
    previous, derivative = np.zeros_like(grid), density(grid)
    for power in range(1, DEGREE + 1):
        table.append(derivative / (math.factorial(power) * float(POINTS_PER_UNIT) ** power))
        previous, derivative = derivative, -grid * derivative - (power - 1) * previous
    return table[::-1]
