"""Gauss-Kronrod and Gauss-Lobatto rules on [0, 1]."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre

from nexplain_cli.engine.arrays import Array


class Quadrature(NamedTuple):
    points: Array
    weights: Array  # two rows: for the integral, and for its difference from the embedded Gauss rule


@cache
def kronrod(order: int) -> Quadrature:
    """The Gauss points of this order, and between them the roots of the Stieltjes polynomial."""
    gauss, gauss_weights = legendre.leggauss(order)
    grid, grid_weights = legendre.leggauss(2 * order + 2)
    basis = legendre.legvander(grid, order + 1)
    moments = (basis[:, :-1] * (grid_weights * basis[:, order])[:, None]).T @ basis
    stieltjes = np.append(np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1)
    points = np.concatenate([gauss, legendre.legroots(stieltjes)])
    weights = np.linalg.solve(legendre.legvander(points, 2 * order).T, np.eye(len(points))[0])
    return Quadrature(
        (points + 1) / 2, np.array([weights, weights - np.append(gauss_weights / 2, np.zeros(order + 1))])
    )


class Lobatto(NamedTuple):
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
