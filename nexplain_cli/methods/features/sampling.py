"""Means and standard errors of random draws, taken equally against every baseline."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.methods.blocks import BLOCK_VALUES
from nexplain_cli.methods.features.problem import Estimate, Problem, Setting

# Given a row of the block, some baselines, a count and a generator: scores of (targets, baselines, count, features).
Draw = Callable[[int, Array, int, np.random.Generator], Array]


def draws_per_baseline(setting: Setting, samples: int) -> int:
    """A standard error needs two."""
    return max(2, math.ceil(samples / len(setting.baselines)))


def sampled(problem: Problem, draw: Draw, values_per_draw: int, blocks: int = 1) -> Estimate:
    setting = problem.setting
    count, at_once = draws_per_baseline(setting, problem.samples), max(1, blocks * BLOCK_VALUES // values_per_draw)
    sums, variances = np.zeros((2, len(problem.seeds), len(problem.inputs), setting.width))
    generators = [row_generator(row, setting.seed) for row in problem.inputs]
    for baselines in setting.baselines.blocks(max(1, at_once // count)):
        for row, generator in enumerate(generators):
            mean: Array | float = 0.0
            squares: Array | float = 0.0
            for done in range(0, count, at_once):
                size = min(at_once, count - done)
                scores = draw(row, baselines, size, generator)
                shift = scores.mean(axis=2) - mean
                squares = squares + scores.var(axis=2) * size + shift**2 * done * size / (done + size)
                mean = mean + shift * size / (done + size)
                problem.pulse()
            sums[:, row] += np.sum(mean, axis=1)
            variances[:, row] += np.sum(squares, axis=1) / (count - 1) / count
    return Estimate(sums / len(setting.baselines), np.sqrt(variances) / len(setting.baselines))


def row_generator(row: Array, seed: int) -> np.random.Generator:
    """Seeded by the row's values, so that its result does not depend on its place or its neighbours."""
    digest = hashlib.blake2b((row + 0.0).tobytes(), digest_size=16).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])
