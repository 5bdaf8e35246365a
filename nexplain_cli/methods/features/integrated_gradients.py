"""Integrated gradients (Sundararajan et al., 2017), integrated exactly rather than sampled on a grid."""

from functools import cache

import numpy as np

from nexplain_cli.engine.arrays import Array
from nexplain_cli.engine.layer import Affine
from nexplain_cli.methods.explainer import chunks
from nexplain_cli.methods.features.path_integral.integral import PathIntegral
from nexplain_cli.methods.features.path_integral.pieces import Paths, count_switches
from nexplain_cli.methods.features.path_integral.polyline import Level
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem, Setting

SECONDS_PER_PATH = 2.0


def _integrated_gradients(problem: Problem) -> Estimate:
    setting, cut = problem.setting, problem.setting.cut
    over_budget = np.zeros(len(problem.inputs), bool)
    levels = Level(cut.rest, setting.dtype, setting.tolerance, problem.samples)

    def score(pairs: Pairs) -> Array:
        paths = Paths(cut.rest, pairs.starts, problem.at_cut[pairs.rows], problem.held.take(pairs.rows))
        seeds, reach = problem.seeds[:, pairs.rows], cache(lambda: cut.reach(pairs.moves))
        gradients: Array = np.empty((len(seeds), *paths.starts.shape), setting.dtype)
        is_over = np.zeros(len(pairs.rows), bool)
        if cut.rest.row_cost > problem.samples:
            is_over = count_switches(paths) > problem.samples
        if len(blind := np.flatnonzero(is_over)):
            over_budget[pairs.rows[blind]] = True
            integral = PathIntegral(paths.take(blind), setting.tolerance, problem.samples, blind=True)
            gradients[:, blind] = [integral.mean_gradient(seed[blind], lambda: reach()[blind]) for seed in seeds]
        if len(exact := np.flatnonzero(~is_over)):
            for targets in chunks(len(seeds), 32 * cut.rest.row_cost):
                gradients[targets, exact] = levels.mean_gradients(
                    paths.take(exact), seeds[targets, exact], lambda some: reach()[exact[some]]
                )
        return np.stack([setting.layout.gather(pairs.moves * cut.pull(gradient)) for gradient in gradients])

    per_pair = 2 * cut.rest.row_cost + setting.network.input_size * (1 + len(problem.seeds))
    return Estimate(problem.averaged(per_pair, score), over_budget=over_budget)


def _budget(setting: Setting) -> int:
    affordable = SECONDS_PER_PATH / (2 * setting.cut.rest.seconds_per_row)
    return 2 ** int(np.log2(np.clip(affordable, 2**9, 2**17)))


def _passes(setting: Setting, budget: int) -> float:
    rest = setting.cut.rest
    switches = min(budget, sum(layer.size for layer in rest.layers if not isinstance(layer, Affine)) / 4)
    gradients = 1 + switches if rest.degree <= 2 else 50 + 3 * switches
    return len(setting.baselines) * (2 + 3 * gradients * rest.seconds_per_row / setting.network.seconds_per_row)


INTEGRATED_GRADIENTS = Method(_integrated_gradients, complete=True, passes=_passes, default_samples=_budget)
