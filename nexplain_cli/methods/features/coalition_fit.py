"""Shapley values as a least-squares fit to sampled coalitions, each paired with its complement.

Among coalitions of one size, the worth has a slope in each feature, and a Shapley value is an equal share of the whole
gain plus that slope's mean over the sizes. Sizes are drawn evenly, as in Leverage SHAP (Musco and Witter, 2025). The
fit has further terms whose own Shapley values are known, so that what they explain is no longer noise.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from nexplain_cli.engine.arrays import Array

MOST_DIRECTIONS, PAIRS_PER_CUBIC = 6, 10
SIZE_POWERS = np.array([1, 3, 5])
SHRINKAGE, CUBIC_SHRINKAGE = 2.0, 0.02  # of the further terms only, so the slopes stay unbiased
LISTED = 16  # a size with at most this many times its draws is drawn without repeats
FEWEST_SAMPLES = 3  # The fit has about two terms for each player, and needs more pairs than that.
MOST_PLAYERS, MOST_CELLS = 200, 5_000_000  # A cell is a player in a pair.


def can_fit(count: int, samples: int) -> bool:
    return samples >= FEWEST_SAMPLES and count <= MOST_PLAYERS and samples * count**2 <= MOST_CELLS


def multiplications(count: int, samples: int) -> int:
    """Returns about how many the fit itself takes, for one game."""
    return 600 * samples * count**2


def shapley_values(
    worth: Callable[[Array], Array], count: int, pairs: int, seed: int, steps: Array | None = None
) -> tuple[Array, Array]:
    """Returns the values and their standard errors, as (seeds, players). If the pairs are all there are, it is exact.

    `worth` takes truth values of (coalitions, players), and gives (seeds, coalitions). `steps` has a line for each
    player, with what it moves in the network's first layer. Without them, each is tried alone and left out alone.
    """
    design = _design(count, min(pairs, 2 ** (count - 1) - 1), seed, steps is None) if count > 1 else None
    members = np.vstack([np.ones((1, count), bool), *([design.members] if design else [])])
    gaps = np.subtract(*np.split(worth(np.vstack([members, ~members])), 2, axis=1))
    if design is None:
        return gaps, np.zeros_like(gaps)
    if steps is None:  # A model tends to saturate along the effects that the players have alone.
        steps = (gaps[:, 1 : 1 + count] @ design.members[:count]).T if count > 2 else np.ones((count, 1))
    scaled = np.nan_to_num(steps.astype(float) / abs(steps).max())  # No square may overflow.
    return _fitted(design, gaps[:, 1:], gaps[:, 0], scaled @ scaled.T)


class Design(NamedTuple):
    """A line for each pair, by its smaller coalition."""

    members: Array
    weights: Array
    unseen: Array  # the share of its size's pairs that were not drawn
    terms: Array  # (pairs, terms), starting with the slopes of all features but the last
    solver: Array  # (terms, pairs): from worths to the terms' coefficients


@lru_cache(4)
def _design(count: int, pairs: int, seed: int, has_singles: bool) -> Design:
    """Returns the pairs for two players or more. It holds every pair, if there are no more than were asked for."""
    generator, sizes = np.random.default_rng([seed, count]), np.arange(1, count // 2 + 1)
    shares = np.where(2 * sizes == count, 0.5, 1)  # the middle size holds its own complements
    available = shares * [min(math.comb(count, size), 1 << 50) for size in sizes.tolist()]
    draws = _allotted(pairs, shares, available, has_singles)
    members = np.vstack(
        [_drawn(count, *each, generator) for each in zip(sizes.tolist(), draws, available, strict=True)]
    )
    weights = (shares / (sizes * (count - sizes)) / draws).repeat(draws)
    unseen = np.where(available <= LISTED * draws, 1 - draws / available, 1).repeat(draws)
    lean = 1 - 2 * members.mean(axis=1, keepdims=True)
    slopes = members[:, :-1] - members[:, -1:].astype(float)
    bends = slopes * (lean**2 - np.mean((1 - 2 * np.arange(1, count) / count) ** 2))  # zero in the mean over sizes
    terms = np.hstack([slopes, bends, lean**SIZE_POWERS])
    shrinkage = np.repeat([0, SHRINKAGE * count / len(members), 1e-6], [count - 1, count - 1, len(SIZE_POWERS)])
    return Design(members, weights, unseen, terms, _solver(terms, weights, shrinkage))


def _allotted(pairs: int, shares: Array, available: Array, has_singles: bool) -> Array:
    """Returns the draws of each size, by `shares`. What the small sizes cannot use is passed on to the others."""
    draws = np.zeros(len(shares), int)
    draws[0] = available[0] * has_singles
    for n in range(has_singles, len(shares)):
        draws[n] = min(available[n], round((pairs - draws.sum()) * shares[n] / shares[n:].sum()))
    return draws if pairs < available.sum() else available.astype(int)


def _drawn(count: int, size: int, draws: int, available: float, generator: np.random.Generator) -> Array:
    if available > LISTED * draws:
        return generator.permuted(np.tile(np.arange(count) < size, (draws, 1)), axis=1)
    # Of the middle size, the first half are those that hold the first feature.
    chosen = np.array(list(combinations(range(count), size)))[generator.permutation(int(available))[:draws]]
    members = np.zeros((draws, count), bool)
    np.put_along_axis(members, chosen, True, axis=1)
    return members


def _solver(terms: Array, weights: Array, shrinkage: Array | float) -> Array:
    weighted = terms.T * weights
    products = weighted @ terms
    products[np.diag_indices_from(products)] += shrinkage * (products.diagonal() + 1e-9)
    return np.linalg.solve(products, weighted)


def _fitted(design: Design, gaps: Array, gains: Array, overlaps: Array) -> tuple[Array, Array]:
    """Returns the Shapley values and their standard errors, as (seeds, players).

    `gaps` is each coalition's worth less its complement's, as (seeds, pairs), and `gains` that of all the features.
    `overlaps` holds the inner products of what the features move in the network's first layer.
    """
    count, signs = design.members.shape[1], 2.0 * design.members - 1
    slopes = np.vstack([design.solver[: count - 1], -design.solver[: count - 1].sum(axis=0)])
    cubics, known = _cubics(signs, _directions(overlaps, len(signs)))
    even = signs.mean(axis=1) / 2  # what equal shares of a gain of 1 would give
    cubics, worths = cubics - known.sum(axis=1, keepdims=True) * even, gaps / 2 - gains[:, None] * even
    misses = cubics @ slopes.T - (known - known.mean(axis=1, keepdims=True))
    cubics, residuals = (each - each @ design.solver.T @ design.terms.T for each in (cubics, worths))
    solver = _solver(cubics.T, design.weights, CUBIC_SHRINKAGE)
    amounts = residuals @ solver.T
    scores = gains[:, None] / count + worths @ slopes.T - amounts @ misses
    # A pair's residual is smaller than its error, by the share that it has in its own fit.
    leverages = np.einsum("pt,tp->p", design.terms, design.solver) + np.einsum("tp,tp->p", cubics, solver)
    variances = (residuals - amounts @ cubics) ** 2 * design.unseen / np.maximum(1 - leverages, 0.05) ** 2
    return scores, np.sqrt(variances @ ((slopes - misses.T @ solver) ** 2).T)


def _directions(overlaps: Array, pairs: int) -> Array:
    """Returns the coalition's size, then the mixtures of players that move the first layer most, where it bends."""
    centred = overlaps - overlaps.mean(axis=0) - overlaps.mean(axis=1, keepdims=True) + overlaps.mean()
    strengths, vectors = np.linalg.eigh(centred)
    affordable = sum(PAIRS_PER_CUBIC * math.comb(n + 3, 3) <= pairs for n in range(1, MOST_DIRECTIONS + 1))
    leading = vectors.T[strengths > 1e-6 * overlaps.trace()][::-1][:affordable]
    return np.vstack([np.full(len(overlaps), len(overlaps) ** -0.5), leading])


def _cubics(signs: Array, directions: Array) -> tuple[Array, Array]:
    """Returns each product of three directions, as (products, pairs), and its exact Shapley values."""
    # Those with the size twice are among the design's terms already.
    triples = np.array(list(combinations_with_replacement(range(len(directions)), 3))[len(directions) :], int)
    triples = triples.reshape(-1, 3).T
    a, b, c = directions[triples]
    # A sign's square is 1. A lone sign then gives its feature 2, and a product of three gives each 2/3.
    known = -4 * a * b * c
    for own, one, other in ((a, b, c), (b, c, a), (c, a, b)):
        both = np.vecdot(one, other)[:, None]
        apart = (one.sum(axis=1)[:, None] - one) * (other.sum(axis=1)[:, None] - other) - (both - one * other)
        known += own * (2 * both + 2 / 3 * apart)
    return (directions @ signs.T)[triples].prod(axis=0), known
