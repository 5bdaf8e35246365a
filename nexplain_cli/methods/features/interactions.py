"""Shapley interaction values, in SHAP's convention: half the index on each side, and rows that sum to the values."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from nexplain_cli.engine.arrays import Array


@cache
def pair_weights(count: int) -> Array:
    """For every coalition, bit n for feature n, its worth's weight in each pair: (coalitions, features²)."""
    members = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
    by_others = np.array([1 / (2 * (count - 1) * math.comb(count - 2, size)) for size in range(count - 1)] + [0.0, 0.0])
    others = members.sum(axis=1)[:, None, None] - members[:, :, None] - members[:, None]
    weights = (2 * members[:, :, None] - 1) * (2 * members[:, None] - 1) * by_others[others]
    return (weights * (1 - np.eye(count))).reshape(len(members), -1)


def along_order(worth: Callable[[Array], Array], order: Array) -> Array:
    """What each feature adds in its turn with another present, less without it: (targets, features, features).

    `worth` takes coalitions as rows of truth values, and gives (targets, coalitions).
    """
    count, turns = len(order), np.argsort(order)
    prefixes = turns < np.arange(count + 1)[:, None]
    toggled = worth((prefixes ^ np.eye(count, dtype=bool)[:, None]).reshape(-1, count)).reshape(-1, count, count + 1)
    effects = (toggled - worth(prefixes)[:, None]) * np.where(prefixes.T, -1, 1)  # of each feature, on each prefix
    halves = np.diff(effects)[..., turns] * (1 - np.eye(count)) / 2
    return (halves + halves.mT) / 2


def beside_scores(scores: Array, pairs: Array) -> Array:
    """The scores, then their matrix with the diagonal that makes each row add up, along the last axis."""
    count = scores.shape[-1]
    matrix = pairs.reshape(*scores.shape, count)
    matrix = matrix + np.eye(count) * (scores - matrix.sum(axis=-1))[..., None]
    return np.concatenate([scores, matrix.reshape(*scores.shape[:-1], -1)], axis=-1)
