"""Integrated gradients (Sundararajan et al., 2017), integrated exactly rather than sampled on a grid."""

from functools import cache

import numpy as np

from nexplain_cli.engine.layer import Affine, Array
from nexplain_cli.methods.features.integral import PathIntegral
from nexplain_cli.methods.features.pieces import Paths
from nexplain_cli.methods.features.problem import Estimate, Method, Pairs, Problem, Setting

SECONDS_PER_PATH = 2.0


def _integrated_gradients(problem: Problem) -> Estimate:
    setting, front = problem.setting, problem.setting.front
    over_budget = np.zeros(len(problem.inputs), bool)

    def score(pairs: Pairs) -> Array:
        paths = Paths(front.rest, pairs.starts, problem.at_cut[pairs.rows])
        integral = PathIntegral(paths, setting.tolerance, problem.samples)
        over_budget[pairs.rows[integral.over_budget]] = True
        reach = cache(lambda: front.reach(pairs.moves))
        gradients = (front.pull(integral.mean_gradient(seed[pairs.rows], reach)) for seed in problem.seeds)
        return np.stack([setting.layout.gather(pairs.moves * gradient) for gradient in gradients])

    per_pair = 2 * front.rest.row_cost + setting.network.input_size * (1 + len(problem.seeds))
    return Estimate(problem.averaged(per_pair, score), over_budget=over_budget)


def _budget(setting: Setting) -> int:
    affordable = SECONDS_PER_PATH / (2 * setting.front.rest.seconds_per_row)
    return 2 ** int(np.log2(np.clip(affordable, 2**9, 2**17)))


def _passes(setting: Setting, budget: int) -> float:
    rest = setting.front.rest
    switches = min(budget, sum(node.layer.size for node in rest.nodes if not isinstance(node.layer, Affine)) / 4)
    gradients = 1 + switches if rest.degrees[-1] <= 2 else 50 + 3 * switches
    return len(setting.baselines) * (2 + 3 * gradients * rest.seconds_per_row / setting.network.seconds_per_row)


INTEGRATED_GRADIENTS = Method(_integrated_gradients, complete=True, passes=_passes, default_samples=_budget)
